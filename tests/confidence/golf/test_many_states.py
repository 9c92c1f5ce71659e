"""Linear GOLF's ways with many states agree with those for few."""

import numpy as np
import pytest

import optirl
from optirl.envs.linear import Sampler
from optirl.statistics import ridge
from optirl_solvers.common import vectors
from optirl_solvers.native.chain import solve as chains

ENV = optirl.stationary_linear(1500, 2, 3, 4)
DATA = ENV.sample_counts(np.full((3, 1500, 2), 0.5), 30_000, np.random.default_rng(0))


def confidence_set():
    agent = optirl.GOLF(ENV.task)
    agent.observe(DATA)
    return agent.confidence_set


@pytest.mark.parametrize("pooled", [False, True])
def test_a_long_batch_adds_what_its_rows_do_one_by_one(pooled, monkeypatch):
    def added():
        sums = ridge.LinearStatistics(ENV.task.features, 3, 0.01, 0.0, pooled=pooled)
        sums.add(DATA)
        return sums.upper, sums.information, sums.squared_widths(DATA)

    by_blocks = added()
    monkeypatch.setattr(ridge, "LONG_BATCH", 10**9)
    for found, expected in zip(by_blocks, added(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_the_size_of_blocks_changes_no_radius_and_no_upper_bound(monkeypatch):
    def proved():
        return *members.radii(), optirl.solve(members.program(), effort=1e-3).upper_bound

    members = confidence_set()
    whole = proved()
    monkeypatch.setattr(vectors, "CACHED_ENTRIES", 1)
    assert proved() == pytest.approx(whole, rel=1e-7)
    assert whole[-1] < 1


def test_a_climb_of_one_step_is_feasible_and_nearly_as_high_as_a_whole_one(monkeypatch):
    program = confidence_set().program()
    plug_in = program.plug_in_point()
    whole = optirl.solve(program, gap=1.0, effort=1e-3, warm_start=plug_in)
    monkeypatch.setattr(chains, "CLIMBING_WORK", 1.0)
    for warm_start in (None, plug_in):
        step = optirl.solve(program, gap=1.0, effort=1e-3, warm_start=warm_start)
        assert program.violation(step.point) <= 0
        assert whole.value - step.value < 0.02 * (whole.value - program.value(plug_in))


def test_a_guide_is_the_first_state_that_its_draws_can_reach():
    sums = ENV.factors.cumulative[0]
    guides = Sampler.of(ENV.factors).guides[0]
    targets = sums[:, -1:] * np.arange(guides.shape[1]) / guides.shape[1]
    assert (guides == (sums[:, None] <= targets[:, :, None]).sum(axis=2)).all()


def test_a_run_counts_no_layers_of_one_linear_model_but_samples_them():
    agent = optirl.GOLF(ENV.task)
    assert optirl.run(ENV, agent, 20).certified
    assert agent.data_checks.layers.counts.empty
    assert agent.data_checks.layers.sample is not None
    agent.observe(DATA, on_policy=False)
    assert not agent.data_checks.layers.counts.empty
