"""Timing and reporting shared by the benchmarks."""

import time
from collections.abc import Callable, Iterable, Sequence

from threadpoolctl import threadpool_limits


def best_time(
    job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the least seconds that `job` took in `repeats` calls, by default on the wall clock."""
    times = []
    for _ in range(repeats):
        began = clock()
        job()
        times.append(clock() - began)
    return min(times)


def cpu_time(job: Callable[[], object], repeats: int = 3) -> float:
    """Return `best_time` in CPU seconds with one BLAS thread, which other jobs disturb less."""
    with threadpool_limits(1):
        return best_time(job, repeats, time.process_time)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
