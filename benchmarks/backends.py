"""GOLF's plans and single confidence bounds: the native backend beside Clarabel.

Both get the plans of a real run, with the agent's default budget and warm start. At that budget
either can stop at a local optimum, so on other runs Clarabel's value is now and then the higher.
Times are CPU time.
"""

import copy
from functools import partial

import numpy as np
from harness import cpu_time, print_table

import optirl

PLANS = 20  # Spread evenly over a run.
TARGET = 100


class Recorder:
    """The native backend, keeping a copy of all that it is asked."""

    name = "recorder"

    def __init__(self):
        self.calls = []

    def solve(self, program, options):
        settings = {"gap": options.gap, "effort": options.effort, "warm_start": options.warm_start}
        self.calls.append(copy.deepcopy((program, settings)))
        return optirl.solve(program, **settings)


def plan_row(name, env):
    recorder = Recorder()
    optirl.run(env, optirl.GOLF(env.task, backend=recorder), 10**12)
    picks = np.linspace(0, len(recorder.calls) - 1, PLANS).astype(int)
    seconds, leads = {"native": 0.0, "clarabel": 0.0}, []
    for program, settings in (recorder.calls[pick] for pick in picks):
        values = {}
        for backend in seconds:
            plan = partial(optirl.solve, program, backend, **settings)
            values[backend] = plan().value
            seconds[backend] += cpu_time(plan, 2) / PLANS
        lead = values["native"] - values["clarabel"]
        if abs(lead) > settings["gap"]:
            bonus = max(values.values()) - program.value(program.plug_in_point())
            leads.append(lead / bonus)
    lower, higher = sum(lead < 0 for lead in leads), sum(lead > 0 for lead in leads)
    ratio = seconds["clarabel"] / seconds["native"]
    size = f"{program.n_states}, {program.n_actions}, {program.horizon}, {program.dim}"
    met = "yes" if ratio >= TARGET and not lower else "no"
    times = (1e3 * time for time in seconds.values())
    return (
        name,
        size,
        *times,
        f"{ratio:.0f}x",
        f"{lower} / {higher}",
        -min([-0.0, *leads]),
        met,
    )


def support_row(dim, in_ball):
    rng = np.random.default_rng(dim)
    features, center = rng.normal(size=(2 * dim, dim)), rng.normal(size=dim)
    gram, direction = features.T @ features + np.eye(dim), rng.normal(size=dim)
    peak = optirl.solve(optirl.Support(optirl.Ellipsoid(center, gram, 3.0), direction)).point
    norm_bound = 0.99 * np.linalg.norm(peak) if in_ball else None  # So that the ball binds.

    def bound(backend):
        region = optirl.Ellipsoid(center, gram, 3.0).intersect(norm_bound=norm_bound)
        return optirl.solve(optirl.Support(region, direction), backend).value

    difference = bound("native") - bound("clarabel")
    native, clarabel = (cpu_time(partial(bound, name), 5) for name in ("native", "clarabel"))
    region = "ellipsoid in a ball" if in_ball else "ellipsoid"
    return region, dim, 1e3 * native, 1e3 * clarabel, f"{clarabel / native:.1f}x", difference


def main():
    environments = {
        "linear-mdp": optirl.linear_mdp(),
        "riverswim": optirl.riverswim(),
        "larger linear MDP": optirl.linear_mdp(n_states=30, n_actions=4, horizon=10, dim=8),
    }
    print_table(
        f"One GOLF plan, mean of {PLANS} (target: {TARGET}x, and never lower in value)",
        [
            "environment",
            "S, A, H, d",
            "native ms",
            "Clarabel ms",
            "ratio",
            "native lower / higher",
            "worst shortfall, of the bonus",
            "met",
        ],
        (plan_row(name, env) for name, env in environments.items()),
    )
    print_table(
        "One upper confidence bound, with the region built afresh",
        ["region", "d", "native ms", "Clarabel ms", "ratio", "native minus Clarabel"],
        (support_row(dim, in_ball) for in_ball in (False, True) for dim in (5, 100)),
    )


if __name__ == "__main__":
    main()
