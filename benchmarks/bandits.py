"""The speed of `LinUCB` and `KernelUCB`, beside NumPy loops and other libraries.

The libraries are contextualbandits, MABWiser, bayesianbandits, River and coba. optirl is called
through its public methods, with validation. Times are CPU time on one thread. The NumPy loops keep
one ellipsoid, where the default set fits five to eight. At (128, 200) the library's batches are
sensitive to load: on an idle machine their ratio has been as low as 1.8. These tables depend on the
processor too: [linear_rounds](#linear_rounds) has the less favourable case for shared weights. The
agents also test their assumptions, which adds about 15% to a round of `KernelUCB` on fixed arms.

Usage: bandits.py [online] [batch] [kernel] [fixed] [long], with requirements-bandits.txt installed.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import importlib.util
import math
import sys
import warnings
from functools import partial
from itertools import islice
from time import process_time

import bandit_baselines as baselines
import numpy as np
from bandit_baselines import Shared
from harness import print_table

from optirl.agents.bandits.kernel_ucb import KernelUCB
from optirl.agents.bandits.linucb import LinUCB
from optirl.envs.bandits import unit_vectors
from optirl.envs.builtin.bandits import contextual_bandit, kernel_bandit, linear_bandit

SIZES = [(8, 10), (32, 50), (128, 200)]
ROUNDS, BLOCK = 5000, 50
LIBRARY_SECONDS = 0.4  # A library plays fewer rounds if it is slow; its rounds all cost the same.
TOLD = {"noise": 0.1, "norm_bound": 1.0, "delta": 0.05}


class PerArm(Shared):
    def play(self, context, rewards):
        arm = self.agent.select(context)
        self.agent.update(context, rewards[arm], arm)

    def train(self, contexts, arms, rewards):
        self.agent.update(contexts, rewards, arms)

    def choose_all(self, contexts):
        return self.agent.select_many(contexts)


def ours(confidence, per_arm, dim, arms):
    agent = LinUCB(dim, **TOLD, confidence=confidence, arms=arms if per_arm else None)
    return PerArm(agent) if per_arm else Shared(agent)


def installed(players):
    return {name: make for name, make in players.items() if importlib.util.find_spec(name)}


def play(player, env, arms, rounds, seconds=math.inf, block=BLOCK):
    """Return the microseconds a round of each block, and the choices."""
    stream, times, choices = env.rounds(np.random.default_rng(0)), [], []
    while len(choices) < rounds and sum(times) < seconds:
        data = [
            (player.prepare(turn.offer), list(map(turn.reward, range(arms))))
            for turn in islice(stream, block)
        ]
        began = process_time()
        choices += [player.play(offer, rewards) for offer, rewards in data]
        times.append(process_time() - began)
    return 1e6 * np.array(times) / block, choices


def round_time(make, env, size, repeats=1, **limits):
    play(make(*size), env, size[1], 1, block=1)  # Imports and compilation.
    return min(play(make(*size), env, size[1], ROUNDS, **limits)[0].mean() for _ in range(repeats))


def fastest(times):
    name = min(times, key=times.get, default="none installed")
    return name, times.get(name, math.nan)


def online():
    def rows():
        for per_arm in (False, True):
            for size in SIZES:
                env = (contextual_bandit if per_arm else linear_bandit)(*size)
                timed = partial(round_time, env=env, size=size, repeats=3 if size[0] < 128 else 1)
                oful, default = (timed(partial(ours, c, per_arm)) for c in ("oful", "mixture"))
                loop = timed(baselines.NumpyPerArm if per_arm else baselines.NumpyShared)
                libraries = installed(baselines.PER_ARM if per_arm else baselines.SHARED)
                brief = partial(timed, repeats=1, seconds=LIBRARY_SECONDS, block=5)
                name, library = fastest({name: brief(make) for name, make in libraries.items()})
                yield (
                    *("per arm" if per_arm else "shared", size, oful, default, loop),
                    *(f"{library:.0f} ({name})", loop / oful, library / oful, default / oful),
                )

    header = ["weights", "dim, arms", "oful µs", "default µs", "NumPy µs", "fastest library µs"]
    targets = ["NumPy / oful (≥ 2)", "library / oful (≥ 2)", "default / oful"]
    print_table(f"LinUCB: select and update, {ROUNDS:,} rounds", header + targets, rows())


def batch_rate(make, dim, arms):
    """Return the contexts scored in a second, after 50 rewards for each arm."""
    rng, player = np.random.default_rng(0), make(dim, arms)
    seen, played = unit_vectors(rng, 50 * arms, dim), np.arange(50 * arms) % arms
    means = (seen * unit_vectors(rng, arms, dim)[played]).sum(axis=1)
    player.train(seen, played, means + 0.1 * rng.standard_normal(len(seen)))
    contexts = unit_vectors(rng, 5_000 if dim > 100 else 20_000, dim)
    player.choose_all(contexts[:1000])  # Imports and compilation.
    began = process_time()
    player.choose_all(contexts)
    return len(contexts) / (process_time() - began)


def batch():
    def rows():
        for size in SIZES:
            oful, default = (batch_rate(partial(ours, c, True), *size) for c in ("oful", "mixture"))
            libraries = installed(baselines.BATCH)
            name, time = fastest({n: 1 / batch_rate(make, *size) for n, make in libraries.items()})
            rates = f"{oful:,.0f}", f"{default:,.0f}", f"{1 / time:,.0f} ({name})"
            yield size, *rates, oful * time, default * time

    header = ["dim, arms", "oful", "default", "fastest library"]
    targets = ["oful / library (≥ 2)", "default / library (≥ 2)"]
    print_table("LinUCB: contexts scored in a second, one thread each", header + targets, rows())


def kernel_table(fresh):
    rounds, arms = 2000, 200
    env = kernel_bandit(dim=3, arms=arms, fresh=fresh, length_scale=0.3, norm=1.0)
    numpy_loop = baselines.NumpyKernel if fresh else baselines.NumpyKernelFixed

    def timed(make):
        play(make(), env, arms, 400)  # Imports and compilation.
        runs = [play(make(), env, arms, rounds) for _ in range(1 if fresh else 3)]
        return min(times.mean() for times, _ in runs), runs[0][1]

    loop, expected = timed(partial(numpy_loop, rounds, 3 if fresh else env.arms, 0.3, **TOLD))

    def rows():
        for confidence in ("oful", "mixture"):
            ridge = TOLD["noise"] ** 2 if confidence == "oful" else None  # The NumPy loop's.
            make = partial(
                KernelUCB, env.kernel, **TOLD, confidence=confidence, ridge=ridge, ties="first"
            )
            time, choices = timed(lambda make=make: Shared(make()))
            same = f"{np.equal(choices, expected).sum():,}"
            same = same if confidence == "oful" else "another set"
            yield confidence, f"{time:,.1f}", f"{loop:,.1f}", loop / time, same

    header = ["set", "µs a round", "NumPy µs", "NumPy / optirl (oful: ≥ 2)"]
    title = f"KernelUCB: {arms} {'fresh' if fresh else 'fixed'} arms, {rounds:,} rounds"
    print_table(title, [*header, "equal choices"], rows())


def kernel():
    kernel_table(fresh=True)


def fixed():
    kernel_table(fresh=False)


def long():
    rounds, arms, rank = 100_000, 50, 128
    env = kernel_bandit(dim=2, arms=arms, fresh=True, length_scale=0.3, norm=1.0)
    agent = KernelUCB(env.kernel, **TOLD, rank=rank)
    tenths = play(Shared(agent), env, arms, rounds)[0].reshape(10, -1).mean(axis=1)
    state = sum(part.nbytes for part in vars(agent.model).values() if isinstance(part, np.ndarray))
    print_table(
        f"KernelUCB with rank={rank}: {arms} fresh arms, {rounds:,} rounds",
        ["µs a round, first tenth", "last tenth", "last / first", "points", "state, MB"],
        [(tenths[0], tenths[-1], tenths[-1] / tenths[0], len(agent.model.points), state / 1e6)],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    everyone = baselines.SHARED | baselines.PER_ARM
    if missing := sorted(set(everyone) - set(installed(everyone))):
        print(f"Not installed, so not compared: {', '.join(missing)}.")
    parts = {part.__name__: part for part in (online, batch, kernel, fixed, long)}
    for name in sys.argv[1:] or parts:
        parts[name]()
