"""UCBVI, PSRL and LSVI-UCB beside NumPy loops and rlberry 0.5.0.

Every agent replans before each episode. The speed-up is over the faster rival. Times are CPU time,
and optirl's include setting the run up and computing its exact regret.

Usage: baselines.py [PYTHON], an interpreter that has requirements-rlberry.txt installed.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import baselines_numpy
import numpy as np
from harness import cpu_time, print_table
from threadpoolctl import threadpool_limits

import optirl

EPISODES = 1000
MDPS = {"RiverSwim": optirl.riverswim(), "Random, S=50, A=5, H=10": optirl.random_mdp(50, 5, 10)}
# At its proved radius an agent rarely changes its policy this early, which saves evaluating it.
ALWAYS = {"replan": "always", "radius_scale": 0.002}


def tables(mdp):
    transitions, rewards = mdp.layer_model(0)
    return transitions.toarray().reshape(*rewards.shape, -1), rewards, mdp.horizon


def rlberry_times(mdp):
    if len(sys.argv) < 2:
        return {}
    transitions, rewards, horizon = tables(mdp)
    request = json.dumps([transitions.tolist(), rewards.tolist(), horizon, EPISODES])
    command = [sys.argv[1], Path(__file__).with_name("baselines_rlberry.py")]
    return json.loads(subprocess.check_output(command, input=request, text=True).splitlines()[-1])


def microseconds(play, episodes=EPISODES, repeats=3):
    play(2)
    return 1e6 * cpu_time(lambda: play(episodes), repeats) / episodes


def speed_rows():
    for name, mdp in MDPS.items():
        world, rlberry = baselines_numpy.World(*tables(mdp)), rlberry_times(mdp)
        pairs = mdp.n_states * mdp.n_actions
        rotation, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((pairs, pairs)))
        one_hot, dense = (m.reshape(mdp.n_states, -1, pairs) for m in (np.eye(pairs), rotation))
        lsvi_ucb, dense_class = baselines_numpy.lsvi_ucb, optirl.LinearClass(dense)
        for label, settings, loop, target in (
            ("UCBVI", ALWAYS, baselines_numpy.ucbvi, 5),
            ("PSRL", {}, baselines_numpy.psrl, 5 if pairs < 100 else 2),
            ("LSVI-UCB", ALWAYS, partial(lsvi_ucb, features=one_hot), 5),
            (
                f"LSVI-UCB, {pairs} dense features",
                ALWAYS | {"function_class": dense_class},
                partial(lsvi_ucb, features=dense),
                2,
            ),
        ):
            agent = label.split(",")[0]
            ours = microseconds(partial(optirl.run, mdp, agent, **settings), repeats=5)
            numpy = microseconds(partial(loop, world), 300 if agent == "LSVI-UCB" else EPISODES)
            theirs = 1e6 * rlberry.get(agent, np.inf)
            ratio = min(numpy, theirs) / ours
            shown = round(theirs) if rlberry else "not run"
            met = "met" if ratio >= target else "missed"
            yield name, label, ours, round(numpy), shown, f"{ratio:.1f}x", f"{target}x, {met}"


def flatness_rows():
    for agent, settings, episodes in (
        ("ucbvi", ALWAYS, 1000),
        ("psrl", {}, 1000),
        ("lsvi-ucb", ALWAYS, 1000),
        ("f-lsvi", ALWAYS, 30),
    ):
        play = partial(optirl.run, MDPS["RiverSwim"], agent, **settings)
        short, long = microseconds(play, episodes), microseconds(play, 100 * episodes, 1)
        yield agent, episodes, round(short, 1), round(long, 1), long / short


with threadpool_limits(1):
    header = "MDP", "Agent", "optirl", "NumPy", "rlberry", "Speed-up", "Target"
    print_table(f"Baselines: µs per episode, over {EPISODES:,} episodes", header, speed_rows())
    header = "Agent", "K", "µs over K episodes", "µs over 100 K", "Ratio (target: flat)"
    print_table("Baselines: cost per episode as a run grows", header, flatness_rows())
