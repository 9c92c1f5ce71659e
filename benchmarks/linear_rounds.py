"""A round of `LinUCB` and of `auto` on a declared linear bandit, beside a NumPy loop.

The loop keeps one inverse Gram matrix by Sherman-Morrison, with a fixed radius and no checks.
`LinUCB` keeps eight fits, and `auto` also runs a guide and bounds its regret. Each plays 3,000
rounds of seed 0, with unit arms, σ = 0.1 and B = 1. Times are CPU time on one thread, as
medians of three turns.

By hand, the three take turns at blocks of 50 rounds of fresh arms, and drawing is not timed. The
time through `run` includes the checkpoints and the audit, and is held against the loop by hand.
There each round's arms are a window of one table, and the simulator's own time is taken off.

The ratios depend on the processor's vector registers, to which both NumPy's matrix product and
optirl's solves fit their blocks. So on a processor with AVX-512, a second table confines optirl,
NumPy and BLAS to AVX2. They also depend on BLAS's kernels: the loop is mostly one matrix product,
and flatters optirl if `OPENBLAS_CORETYPE` names an older processor.

Usage: python benchmarks/linear_rounds.py
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import subprocess
import sys
from itertools import islice
from time import process_time

import numpy as np
from bandit_baselines import NumpyShared, Shared
from harness import print_table

import optirl
from optirl.envs.bandits import unit_vectors
from optirl.envs.builtin.bandits import linear_bandit
from optirl_solvers.common.compile import AVX_512

SIZES = [(20, 6), (50, 32), (100, 64), (20, 256), (180, 120), (200, 128), (500, 256)]
ROUNDS, BLOCK = 3000, 50
TABLE_ROWS = 20_000
TURNS = 3
ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def by_hand(env, rounds):
    """Return the seconds that the loop, LinUCB and auto take for the same rounds."""
    task = env.task
    players = [
        NumpyShared(task.dim, env.arms),
        Shared(optirl.LinUCB(task.dim, task.noise, task.norm_bound)),
        Shared(optirl.auto(task)),
    ]
    seconds = np.zeros(len(players))
    stream = env.rounds(np.random.default_rng(0))
    for _ in range(rounds // BLOCK):
        turns = list(islice(stream, BLOCK))
        block = [(turn.offer, list(map(turn.reward, range(env.arms)))) for turn in turns]
        for place, player in enumerate(players):
            began = process_time()
            for offer, rewards in block:
                player.play(offer, rewards)
            seconds[place] += process_time() - began
    return seconds


class DrawnBeforehand(optirl.LinearBandit):
    def __init__(self, env):
        super().__init__(env.weights, env.arms)
        self._table = unit_vectors(np.random.default_rng(1), TABLE_ROWS, env.task.dim)

    def draw_arms(self, rng, rounds, arms, dim):
        first = rng.integers(TABLE_ROWS - rounds * arms)
        return self._table[first : first + rounds * arms].reshape(rounds, arms, dim)


def through_run(env, agent, rounds):
    env = DrawnBeforehand(env)
    began = process_time()
    for _ in islice(env.rounds(np.random.default_rng(0)), rounds):
        pass
    simulator = process_time() - began
    result = optirl.run(env, agent, rounds)
    seconds = process_time() - began - 2 * simulator
    assert result.certified, result.caveats
    return seconds


def turn(env):
    """Return the three times by hand, and then the four ratios."""
    loop, linucb, auto = by_hand(env, ROUNDS)
    linucb_run, auto_run = (through_run(env, name, ROUNDS) for name in ("linucb", "auto"))
    return loop, linucb, auto, loop / linucb, loop / linucb_run, auto / loop, auto_run / loop


def rows():
    for warm_up in (linear_bandit(6, 20), linear_bandit(96, 64)):  # Imports and compilation.
        by_hand(warm_up, 500)
        for name in ("linucb", "auto"):
            through_run(warm_up, name, 200)
    for arms, dim in SIZES:
        env = linear_bandit(dim, arms)
        times, ratios = np.split(np.median([turn(env) for _ in range(TURNS)], axis=0), [3])
        yield f"{arms}, {dim}", *(f"{1e6 * seconds / ROUNDS:,.0f}" for seconds in times), *ratios


if __name__ == "__main__":
    times = ["NumPy µs", "LinUCB µs", "auto µs"]
    ratios = ["NumPy / LinUCB", "through run", "auto / NumPy (target 2)", "through run"]
    title = f"A round, {'with' if AVX_512 else 'without'} AVX-512"
    print_table(title, ["arms, dim", *times, *ratios], rows())
    if AVX_512:
        subprocess.run([sys.executable, __file__], env=os.environ | ONLY_AVX2, check=True)
