"""The CPU time of short episodic runs, in which the cost of each batch outweighs the episodes'.

Each figure is the mean over five seeds of the least of three runs, with compiled code loaded.
"""

import time

from harness import print_table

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


def milliseconds(env: str, agent: str, episodes: int, seed: int) -> float:
    """Return the CPU time of one run."""
    began = time.process_time()
    optirl.run(env, agent, episodes, seed=seed)
    return 1000 * (time.process_time() - began)


def typical(env: str, agent: str, episodes: int) -> float:
    """Return the mean over seeds of the least time."""
    return sum(min(milliseconds(env, agent, episodes, s) for _ in range(3)) for s in range(5)) / 5


if __name__ == "__main__":
    print_table(
        "Milliseconds of a run",
        ["", *(f"{episodes:,} episodes" for episodes in EPISODES)],
        ((f"{agent} on {env}", *(typical(env, agent, n) for n in EPISODES)) for env, agent in RUNS),
    )
