"""Eluder dimensions: the exact search beside a compiled search over subsets, and intervals.

The plain search is timed at every 16th scale, and scaled. Those times are CPU time.
"""

import time
from functools import partial

import numpy as np
from harness import cpu_time, print_table

from optirl.dimensions import eluder_dimension
from optirl_solvers.common.compile import kernel

EPSILON = 0.1
STRIDE = 16  # The plain search is timed on one scale in 16, so that the benchmark stays short.


@kernel
def subset_search(squares, level):
    """Return the longest independent sequence at one scale; `squares` is points by witnesses."""
    n_points, n_witnesses = squares.shape
    large = np.zeros(n_witnesses, np.int64)
    for x in range(n_points):
        for g in range(n_witnesses):
            large[g] |= (squares[x, g] >= level) << x
    seen = np.zeros(1 << n_points, np.bool_)
    sums = np.zeros((n_points + 1, n_witnesses))
    subsets, options = np.zeros(n_points + 1, np.int64), np.zeros(n_points + 1, np.int64)
    for g in range(n_witnesses):
        options[0] |= large[g]
    depth = best = 0
    while depth >= 0:
        for x in range(n_points):
            subset = subsets[depth] | 1 << x
            if options[depth] >> x & 1 and not seen[subset]:
                seen[subset], following = True, 0
                for g in range(n_witnesses):
                    total = sums[depth + 1, g] = sums[depth, g] + squares[x, g]
                    following |= large[g] if total < level else 0
                depth += 1
                subsets[depth], options[depth], best = subset, following, max(best, depth)
                break
        else:
            depth -= 1
    return best


def exact_rows():
    times = []
    for seed in range(200, 220):
        values = np.random.default_rng(seed).random((12, 20))
        found = eluder_dimension(values, EPSILON)
        ours = cpu_time(partial(eluder_dimension, values, EPSILON))
        first, second = np.triu_indices(len(values), 1)
        squares = np.ascontiguousarray((values[first] - values[second]).T ** 2)
        levels = np.unique(squares[squares > EPSILON**2])
        # The scale of the sequence found, at which the plain search must find the same length.
        critical = (found.certificate.sizes.diagonal().min() * float(found.certificate.unit)) ** 2
        assert found.exact
        assert subset_search(squares, critical) == found.lower
        sampled = levels[STRIDE // 2 :: STRIDE]
        began = time.process_time()
        assert max(subset_search(squares, level) for level in sampled) <= found.upper
        plain = (time.process_time() - began) * len(levels) / len(sampled)
        yield seed, found.lower, ours, plain, f"{plain / ours:.0f}x", "100x"
        times.append((ours, plain))
    ours, plain = np.sum(times, axis=0).tolist()
    yield "all", "", ours, plain, f"{plain / ours:.0f}x", "100x"


def interval_rows():
    rng = np.random.default_rng(100)
    classes = {
        "uniform": rng.random((200, 1000)),
        "linear, d = 5": rng.uniform(-1, 1, (200, 5)) @ rng.uniform(-1, 1, (5, 1000)) / 5,
    }
    for name, values in classes.items():
        for limit in (1.0, 4.0):
            began = time.perf_counter()
            found = eluder_dimension(values, EPSILON, time_limit=limit)
            yield name, limit, time.perf_counter() - began, f"[{found.lower}, {found.upper}]"


if __name__ == "__main__":
    print_table(
        f"Exact eluder dimension of 12 random functions on 20 points (plain search: every "
        f"{STRIDE}th scale timed, then scaled to all)",
        ("seed", "dimension", "optirl (s)", "compiled subset search (s)", "ratio", "target"),
        exact_rows(),
    )
    print_table(
        "An interval for 200 functions on 1,000 points",
        ("class", "time limit (s)", "taken (s)", "interval"),
        interval_rows(),
    )
