"""A draw that passes checkpoints records what one that stops at each would."""

import numpy as np
import pytest

import optirl


class Stepwise(optirl.TabularMDP):
    """A run cuts the batches of a subclass at every checkpoint."""


@pytest.mark.parametrize("settings", [{}, {"noise": 0.1}, {"discount": 0.7, "horizon": None}])
def test_passing_checkpoints_changes_no_reward_and_no_regret(settings):
    rng = np.random.default_rng(0)
    model = rng.dirichlet(np.ones(3), (3, 2)), 1 + rng.random((3, 2))
    passed, cut = (
        optirl.run(kind(*model, **{"horizon": 3} | settings), "golf", 2345, radius="textbook")
        for kind in (optirl.TabularMDP, Stepwise)
    )

    np.testing.assert_array_equal(passed.trace.episodes, cut.trace.episodes)
    np.testing.assert_allclose(passed.trace.reward, cut.trace.reward)
    np.testing.assert_allclose(passed.trace.regret, cut.trace.regret, atol=1e-9)
    assert passed.bound <= 1.05 * cut.bound
    assert passed.certified
