"""`replay` from a CSV file, beside NumPy loops, and at ten times the rows.

The default agent also tunes itself, watches for changes, and fits a kernel model with over 100
centres for each action, where `linucb` has 10 weights. The batched NumPy loop makes no checks,
keeps one plain ellipsoid for each action, and computes no interval. Times are CPU time, the
system's included, as medians of five turns. They cover reading the file.
"""

import tempfile
import timeit
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from harness import print_table

from optirl.offline.choices import batches
from optirl.offline.replay import replay

ARMS, NUMBERS, ROWS = 5, 6, 100_000
TURNS = 5


def write_log(path, rows):
    rng = np.random.default_rng(0)
    contexts, actions = rng.standard_normal((rows, NUMBERS)).round(3), rng.integers(ARMS, size=rows)
    chances = 1 / (1 + np.exp(-contexts[np.arange(rows), actions]))
    pd.DataFrame(contexts).add_prefix("x").assign(
        device=rng.choice(["phone", "tablet", "desk"], rows),
        action=np.array(list("abcdefghij"))[actions],
        reward=(rng.random(rows) < chances).astype(int),
        propensity=1 / ARMS,
    ).to_csv(path, index=False)


def load(path):
    log = pd.read_csv(path)
    contexts = pd.get_dummies(log.iloc[:, :-3]).assign(one=1).to_numpy(float)
    actions = pd.factorize(log.action)[0]
    return contexts, actions, log.reward.to_numpy(), log.propensity.to_numpy()


def row_loop(path):
    """Sherman-Morrison LinUCB and a plain weighted mean: no checks, and no interval."""
    contexts, *columns = load(path)
    dim, total = contexts.shape[1], 0.0
    inverses, sums = np.tile(np.eye(dim), (ARMS, 1, 1)), np.zeros((ARMS, dim))
    for context, action, reward, propensity in zip(contexts, *columns, strict=True):
        solved = inverses @ context
        variances = solved @ context
        if ((solved * sums).sum(axis=1) + np.sqrt(variances)).argmax() == action:
            total += reward / propensity
        inverses[action] -= np.outer(solved[action], solved[action] / (1 + variances[action]))
        sums[action] += reward * context
    return total / len(contexts)


def batch_loop(path):
    """The same, vectorised over the batches that `replay` uses."""
    contexts, actions, rewards, propensities = load(path)
    dim, total = contexts.shape[1], 0.0
    grams, sums = np.tile(np.eye(dim), (ARMS, 1, 1)), np.zeros((ARMS, dim))
    for rows in batches(len(actions), None):
        seen = contexts[rows]
        solved = seen @ np.linalg.inv(grams)
        widths = np.sqrt(np.einsum("and,nd->an", solved, seen))
        chosen = (np.einsum("and,ad->an", solved, sums) + widths).argmax(axis=0)
        total += (chosen == actions[rows]) @ (rewards[rows] / propensities[rows])
        for arm in range(ARMS):
            played = actions[rows] == arm
            grams[arm] += seen[played].T @ seen[played]
            sums[arm] += rewards[rows][played] @ seen[played]
    return total / len(contexts)


def cpu_seconds(job, path):
    return timeit.timeit(lambda: job(path), timer=process_time, number=1)


def measure(small, large):
    jobs = {
        'optirl.replay, "linucb"': lambda path: replay(path, "linucb"),
        'optirl.replay, "auto"': replay,
        'optirl.replay, "oful"': lambda path: replay(path, agent_settings={"confidence": "oful"}),
        "NumPy, in the same batches": batch_loop,
    }
    loop = cpu_seconds(row_loop, small)
    yield "NumPy, row by row", loop, 1.0, "-", "-", "-"
    turns = [
        [(cpu_seconds(job, small), cpu_seconds(job, large)) for job in jobs.values()]
        for _ in range(TURNS)
    ]
    medians = np.median(turns, axis=0)
    for name, (short, long) in zip(jobs, medians, strict=True):
        yield name, short, loop / short, long, long / short, long / medians[0, 1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "small.csv"), Path(folder, "large.csv")]
        write_log(paths[0], ROWS)
        write_log(paths[1], 10 * ROWS)
        print_table(
            f"Replaying a file with {ARMS} actions and {NUMBERS + 4} features",
            [
                "method",
                "10⁵ rows (s)",
                "speed-up (target 2)",
                "10⁶ rows (s)",
                "growth (linear: 10)",
                "over linucb (target 2)",
            ],
            measure(*paths),
        )
