"""The CPU time of short episodic runs, in which the cost of each batch outweighs the episodes'.

Each figure is the mean over five seeds of the least of three runs, with compiled code loaded.
"""

from functools import partial

from harness import cpu_time, print_table

import optirl

RUNS = (
    ("riverswim", "golf"),
    ("riverswim", "ucbvi"),
    ("riverswim", "lsvi-ucb"),
    ("riverswim", "psrl"),
    ("linear-mdp", "golf"),
    ("finite-class", "golf"),
)
EPISODES = (100, 1_000, 10_000)


def typical(env: str, agent: str, episodes: int) -> float:
    """Return the mean over seeds of the least time, in milliseconds."""
    seconds = [cpu_time(partial(optirl.run, env, agent, episodes, seed=seed)) for seed in range(5)]
    return 1000 * sum(seconds) / len(seconds)


if __name__ == "__main__":
    print_table(
        "Milliseconds of a run",
        ["", *(f"{episodes:,} episodes" for episodes in EPISODES)],
        ((f"{agent} on {env}", *(typical(env, agent, n) for n in EPISODES)) for env, agent in RUNS),
    )
