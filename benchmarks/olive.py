"""OLIVE in CPU time: whole runs, growth with the class, and elimination against NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import cpu_time, print_table

import optirl
from optirl.classes.finite import HypothesisClass
from optirl.confidence.olive import ListedSurvivors

LAYER = 1
SMALL = {"horizon": 3, "n_actions": 3, "lane_states": 3}
CACHED_VALUES = 2**17  # NumPy works in blocks that stay in the processor's cache.


def numpy_pass(actions, values, next_values, data):
    """Sum each function's weighted errors over the steps, from precomputed greedy tables."""
    rows = data.layer == LAYER
    x, a, r, y = data.state[rows], data.action[rows], data.reward[rows], data.next_state[rows]
    sums, step = np.zeros(actions.shape[1]), max(CACHED_VALUES // actions.shape[1], 1)
    for first in range(0, len(x), step):
        part = slice(first, first + step)
        errors = values[x[part]] - r[part, None] - next_values[y[part]]
        sums += np.einsum("nf,nf->f", actions[x[part]] == a[part, None], errors)
    return sums


def eliminate(survivors, data):
    survivors.error_sums.clear()
    survivors.add_training(LAYER, data)
    return survivors.error_sums[LAYER]


def elimination() -> Iterator[list[object]]:
    cases = [
        ("low-rank", optirl.low_rank(n_functions=100_000, **SMALL), 2_000),
        ("low-rank", optirl.low_rank(n_functions=1_000), 200_000),
        ("block-mdp", optirl.block_mdp(n_functions=1_000), 200_000),
    ]
    for name, (env, functions), episodes in cases:
        policy = np.eye(env.n_actions)[functions[0].argmax(axis=2)]
        policy[LAYER] = 1 / env.n_actions
        data = env.sample_trajectories(policy, episodes, np.random.default_rng(0))
        here, ahead = functions[:, LAYER], functions[:, LAYER + 1]
        tables = here.argmax(axis=2).T.copy(), here.max(axis=2).T.copy(), ahead.max(axis=2).T.copy()
        ours = partial(eliminate, ListedSurvivors(env.task, HypothesisClass(functions)), data)
        theirs = partial(numpy_pass, *tables, data)
        np.testing.assert_allclose(ours(), theirs(), atol=1e-6)
        fast, slow = cpu_time(ours), cpu_time(theirs, 2)
        yield [name, f"{len(functions):,}", f"{episodes:,}", fast, slow, slow / fast, "5x"]


def scaling() -> Iterator[list[object]]:
    for size in (10_000, 30_000, 100_000, 300_000):
        env, functions = optirl.low_rank(n_functions=size, **SMALL)
        job = partial(optirl.run, env, "olive-multi", function_class=HypothesisClass(functions))
        seconds = cpu_time(job, 2)
        yield [f"{size:,}", job().details["phases"], seconds, 1e6 * seconds / size]


def whole_runs() -> Iterator[list[object]]:
    for env in ("low-rank", "block-mdp"):
        for agent in ("olive", "olive-multi", "olive-generative"):
            job = partial(optirl.run, env, agent, agents=8)
            result = job()
            yield [env, agent, result.details["phases"], float(result.episodes), cpu_time(job, 1)]


if __name__ == "__main__":
    print_table(
        "OLIVE at the theorem's sample sizes, ε = 0.1 (target: seconds a run)",
        ["Environment", "Agent", "Phases", "Episodes", "Seconds"],
        whole_runs(),
    )
    print_table(
        "A whole run against the size of the class (target: linear)",
        ["Functions", "Phases", "Seconds", "µs for each function"],
        scaling(),
    )
    print_table(
        "Elimination on one layer's trajectories",
        ["Environment", "Functions", "Episodes", "optirl, s", "NumPy, s", "Ratio", "Target"],
        elimination(),
    )
