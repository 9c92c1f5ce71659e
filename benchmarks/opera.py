"""OPERA: native planning of a linear mixture against Clarabel, and CPU time against episodes."""

from functools import partial

import numpy as np
from harness import cpu_time, print_table

import optirl
from optirl.experiments.catalog import make_problem

TARGET = 50
ROOT_ONLY = 1e-3  # An effort that allows no branching.


def captured(episodes, **shape):
    """Return the parts of the program that OPERA faces after some episodes."""
    problem = make_problem("linear-mixture", **shape)
    agent = optirl.OPERA(problem.env.task, problem.estimation)
    optirl.run(problem.env, agent, episodes)
    program = agent.confidence_set.program()
    return program.family, program.ellipsoids, program.start


def drawn(n_states, n_actions, dim, horizon, simplex):
    """Return the parts of a program on dense random kernels."""
    rng = np.random.default_rng(0)
    kernels = rng.dirichlet(np.full(n_states, 0.3), (dim, n_states, n_actions))
    rewards = rng.random((dim, n_states, n_actions))
    data = rng.normal(size=(horizon, dim, dim)) * 30 ** rng.random((horizon, 1, dim))
    gram = np.eye(dim) + data @ data.transpose(0, 2, 1)
    center, radius = rng.dirichlet(np.ones(dim), horizon), np.full(horizon, 2.0)
    ellipsoids = optirl.LayerEllipsoids.from_gram(center, gram, radius)
    return optirl.MixtureFamily(kernels, rewards, simplex=simplex), ellipsoids, 0


def plan(parts, backend, effort):
    """Plan from the statistics, as an agent does: whitening is part of the time."""
    return optirl.solve(optirl.MixtureProgram(*parts), backend, effort=effort)


def relax(parts):
    """Solve only the relaxation, as one cone program: no ascent, no repair, no certificate."""
    optirl.MixtureProgram(*parts).encode().problem().solve("CLARABEL")


def planning_rows():
    programs = {
        "linear-mixture, 10³ episodes": captured(10**3),
        "linear-mixture, 10⁹ episodes": captured(10**9),
        "S=10 A=3 d=5 H=6, all valid kernels": drawn(10, 3, 5, 6, simplex=False),
        "S=30 A=4 d=8 H=10, simplex": drawn(30, 4, 8, 10, simplex=True),
    }
    for name, parts in programs.items():
        for splits, effort in ((0, ROOT_ONLY), (3, 0.1)):
            jobs = [partial(plan, parts, backend, effort) for backend in ("native", "clarabel")]
            ours, theirs = (job() for job in jobs)
            native, conic = cpu_time(jobs[0], 20), cpu_time(jobs[1], 1)
            bare = "" if splits else cpu_time(partial(relax, parts), 1) / native
            yield (
                name, splits, 1e3 * native, 1e3 * conic, conic / native, TARGET,
                ours.gap, theirs.gap, bare,
            )  # fmt: skip


def length_rows():
    for env, lengths in {
        "linear-mixture": (10**6, 10**12),
        "witness": (10**6, 10**12),
        "knr": (10**4, 10**6),
    }.items():
        optirl.run(env, "opera", 10)
        for episodes in lengths:
            yield env, f"{episodes:.0e}", cpu_time(partial(optirl.run, env, "opera", episodes), 1)


if __name__ == "__main__":
    header = "program", "splits", "native ms", "Clarabel ms", "ratio", "target"
    print_table(
        "One plan for a linear mixture, by the same search on both backends",
        (*header, "native gap", "Clarabel gap", "ratio to the bare relaxation"),
        planning_rows(),
    )
    print_table("Whole OPERA runs", ("environment", "episodes", "seconds"), length_rows())
