"""The native planner beside SCIP 10 and Gurobi 14, on GOLF's program.

The rivals get the library's own mixed-integer encoding, on one thread; the native search uses both
cores. A gap is the upper bound less the value, as a share of the exploration bonus. Gurobi's size-
limited licence refuses the programs of 10 and 20 states. The planner was tuned on seeds below 100,
which are not used here.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from chains import FAMILIES, gap_share, golf_chain, random_chain
from harness import print_table

import optirl
from optirl.figures.base import add_legend, new_axes, save_figure, series_style

SCIP_SECONDS, GUROBI_SECONDS = 20, 3
SEED = 7000
# Sizes are (S, A, H, d, episodes). One-hot features have d = S·A.
SMALL = [(4, 2, 3, 3, 50), (5, 3, 3, 4, 400), (5, 2, 4, 3, 100), (6, 3, 4, 4, 100)]
# At the last size, SCIP spends its whole limit on the other two families.
CLOSABLE = [*product(FAMILIES, SMALL[:-1]), ("signed", SMALL[-1])]
PLOTTED = ("simplex", (20, 4, 5, 8, 500))
MEDIUM = [
    ("simplex", (10, 3, 5, 5, 200)),
    PLOTTED,
    ("signed", (20, 4, 5, 8, 500)),
    ("tabular", (20, 4, 5, 80, 500)),
    ("tabular", (6, 2, 10, 12, 200)),
]
LARGE = (50, 5, 10, 10, 2000)
GUROBI = [*CLOSABLE, *MEDIUM[:2]]
MANY = (300, 5, 10, 10, 3000)
HUGE = (1000, 10, 20, 32, 20_000)
IMAGE = Path(__file__).parents[1] / "docs" / "images" / "planner.png"


class Timed(NamedTuple):
    solution: optirl.Solution
    seconds: float


def timed(program, backend="native", **settings):
    began = time.perf_counter()
    solution = optirl.solve(program, backend, **settings)
    seconds = time.perf_counter() - began
    assert program.violation(solution.point) <= 0
    return Timed(solution, seconds)


def gaps(program, *runs):
    """Return each run's gap, after checking that no bound is below another run's value."""
    best = max(run.solution.value for run in runs)
    assert all(run.solution.upper_bound >= best - 1e-7 for run in runs)
    return [gap_share(program, run.solution, best) for run in runs]


def describe(program):
    return f"{program.n_states}, {program.n_actions}, {program.horizon}, {program.dim}"


def percent(share):
    return f"{share:,.0%}" if share >= 0.1 else f"{share:.1%}"


def verdict(met):
    return "yes" if met else "no"


def closed_rows():
    totals, worst = [0.0, 0.0], 0.0
    for family, size in CLOSABLE:
        program = random_chain(family, *size, SEED + SMALL.index(size))
        scip = timed(program, "scip", time_limit=SCIP_SECONDS)
        native = timed(program)
        difference = abs(native.solution.value - scip.solution.value)
        row = family, describe(program), 1e3 * native.seconds
        if scip.solution.gap > 1e-5:
            yield *row, "not closed", "", difference, ""
            continue
        totals = [totals[0] + native.seconds, totals[1] + scip.seconds]
        worst = max(worst, difference, native.solution.gap)
        yield *row, 1e3 * scip.seconds, f"{scip.seconds / native.seconds:,.0f}x", difference, ""
    ratio = totals[1] / totals[0]
    met = verdict(ratio >= 100 and worst <= 1e-5)
    yield "all closed", "", 1e3 * totals[0], f"{1e3 * totals[1]:,.0f}", f"{ratio:,.0f}x", worst, met


def gurobi_row(family, size):
    program = random_chain(family, *size, SEED)
    try:
        gurobi = timed(program, "gurobi", time_limit=GUROBI_SECONDS)
    except optirl.BackendError:
        return family, describe(program), "refused", "", "", "", ""
    # The native planner is timed until it is as close as Gurobi came.
    native = timed(program, gap=max(gurobi.solution.gap, 1e-6))
    shares = map(percent, gaps(program, gurobi, native))
    ratio = f"{gurobi.seconds / native.seconds:,.0f}x"
    return family, describe(program), 1e3 * gurobi.seconds, 1e3 * native.seconds, ratio, *shares


def medium_row(family, size):
    program = random_chain(family, *size, SEED)
    scip = timed(program, "scip", time_limit=SCIP_SECONDS)
    quick, slow = (timed(program, time_limit=limit) for limit in (SCIP_SECONDS / 100, 1))
    if (family, size) == PLOTTED:
        plot(program, scip)
    shares = gaps(program, scip, quick, slow)
    lead = quick.solution.value - scip.solution.value
    met = shares[1] <= shares[0] / 2 + 1e-5 and lead >= -1e-6 and shares[2] <= 0.1
    return family, describe(program), *map(percent, shares), lead, verdict(met)


def large_row(family):
    program = random_chain(family, *LARGE, SEED)
    scip = timed(program, "scip", time_limit=SCIP_SECONDS)
    native = timed(program, time_limit=5)
    shares = gaps(program, scip, native)
    lead = native.solution.value - scip.solution.value
    met = verdict(shares[1] <= 0.3)
    return family, describe(program), *map(percent, shares), lead, native.seconds, met


def huge_row(family, size, target, value_range):
    """Run in a fresh process, whose peak memory is then that of this one program."""
    timed(random_chain(family, *SMALL[0], SEED))
    program = random_chain(family, *size, SEED, value_range=value_range)
    plan, native = timed(program, effort=1e-3), timed(program, time_limit=2)
    unit = 1 if sys.platform == "darwin" else 1024
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    shares = gaps(program, plan, native)
    met = verdict(native.seconds <= 2.2 and megabytes < 2000 and shares[1] <= target)
    row = family, describe(program), str(value_range or "none"), *map(percent, shares)
    return *row, native.seconds, f"{megabytes:,.0f}", met


def huge_rows():
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        for (size, target), family in product([(MANY, 1), (HUGE, 3)], FAMILIES[:2]):
            for value_range in (None, (0, size[2])):
                yield pool.submit(huge_row, family, size, target, value_range).result()


def golf_rows():
    frozen_lake = optirl.TabularMDP.from_gymnasium("FrozenLake-v1", 20)
    for name, env, early in [
        ("linear MDP", optirl.linear_mdp(20, 4, 5, 8, SEED), 10**6),
        ("RiverSwim", optirl.riverswim(), 10**8),
        ("FrozenLake", frozen_lake, 10**8),
    ]:
        for episodes in (early, 10**13):
            program = golf_chain(env, episodes)
            plan = timed(program, gap=1e-9, effort=1e-3)
            native = timed(program, gap=1e-9, time_limit=1)
            scip = timed(program, "scip", gap=1e-9, time_limit=1)
            shares = map(percent, gaps(program, plan, native, scip))
            yield name, describe(program), f"{episodes:.0e}", 1e3 * plan.seconds, *shares


def compilation_rows():
    script = "import optirl; from chains import random_chain as chain; import time\n" + "".join(
        f"program = chain('signed', 3, 2, 3, 2, 20, 0); began = time.perf_counter();"
        f"optirl.solve(program, effort={effort}); print(time.perf_counter() - began)\n"
        for effort in (1e-3, 1)
    )
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            output = subprocess.check_output(
                [sys.executable, "-c", script],
                cwd=Path(__file__).parent,
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
            )
            yield state, *map(float, output.split())


def plot(program, longest_scip):
    limited = [timed(program, time_limit=limit) for limit in (0.02, 0.05, 0.2, 1, 3)]
    series = {
        "native": [timed(program, effort=1e-3), *limited],
        "CVXPY + SCIP": [*(timed(program, "scip", time_limit=t) for t in (1, 4)), longest_scip],
    }
    ax, best = new_axes(), series["native"][-1].solution.value
    for number, (label, runs) in enumerate(series.items()):
        shares = [100 * gap_share(program, run.solution, best) for run in runs]
        seconds = [run.seconds for run in runs]
        ax.loglog(seconds, shares, label=label, **series_style(number))
    ax.set(xlabel="seconds", ylabel="certified gap, % of the bonus")
    ax.set_ylim(top=200)
    ax.set_title(f"(S, A, H, d) = ({describe(program)})", fontsize="medium")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_major_formatter("{x:g}")
    save_figure(add_legend(ax), IMAGE)


def main():
    for backend in ("native", "scip"):  # Compile and import.
        timed(random_chain("signed", *SMALL[0], 0), backend)
    program = ["family", "S, A, H, d"]
    print_table(
        "Programs that SCIP closes (target: the same optimum to 1e-5, 100x faster in total)",
        [*program, "native ms", "SCIP ms", "ratio", "difference", "met"],
        closed_rows(),
    )
    if any(info.name == "gurobi" and info.available for info in optirl.list_backends()):
        print_table(
            f"Time to the gap that Gurobi reaches, within {GUROBI_SECONDS} s",
            [*program, "Gurobi ms", "native ms", "ratio", "Gurobi's gap", "native's gap"],
            (gurobi_row(family, size) for family, size in GUROBI),
        )
    print_table(
        "Gaps (target: at 0.2 s half of SCIP's and no lower value, at 1 s at most 10%)",
        [*program, "SCIP 20 s", "native 0.2 s", "native 1 s", "native's lead in value", "met"],
        (medium_row(family, size) for family, size in MEDIUM),
    )
    print_table(
        "Gaps on 50 states (target, set for d = 10: at most 30% in 5 s)",
        [*program, "SCIP 20 s", "native 5 s", "native's lead in value", "seconds", "met"],
        map(large_row, FAMILIES),
    )
    print_table(
        "Gaps on many states (target in 2 s and 2 GB: 100% at 300 states, 300% at 1,000)",
        [*program, "value range", "agent's plan", "native 2 s", "seconds", "peak MB", "met"],
        huge_rows(),
    )
    print_table(
        "Gaps on programs from GOLF's own runs",
        ["environment", "S, A, H, d", "episodes", "agent's plan ms", "agent's plan", "native 1 s",
         "SCIP 1 s"],
        golf_rows(),
    )  # fmt: skip
    print_table(
        "Seconds for a process's first solve, with compilation",
        ["cache", "an agent's plan", "then the search"],
        compilation_rows(),
    )


if __name__ == "__main__":
    main()
