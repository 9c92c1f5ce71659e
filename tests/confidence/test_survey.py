import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern

import optirl
from optirl.classes.kernel_net import KernelNet
from optirl.confidence.survey import (
    Episodes,
    Layer,
    greatest_totals,
    raised_targets,
    survey_upper_bound,
)


def no_guess(layer, states):
    return np.zeros((len(states), 2))


def test_a_mixture_is_within_its_error_of_any_function_of_norm_one():
    rng = np.random.default_rng(0)
    kernel = Matern(0.4, nu=1.5)
    net = KernelNet.covering(optirl.KernelClass(kernel, 1.0), rng.random((200, 2)), 30)
    states = rng.random((50, 2))
    weights, errors, _ = net.mixtures(states)
    residuals = np.hstack([np.eye(len(states)), -weights.toarray()])
    gram = kernel(np.vstack([states, net.centres]))
    assert weights.min() >= 0
    assert errors == pytest.approx(np.sqrt(np.diag(residuals @ gram @ residuals.T)), abs=1e-5)
    assert errors.mean() < np.sqrt(2 - 2 * kernel(states, net.centres).max(axis=1)).mean()


@pytest.mark.parametrize("depth", [2, 5])
def test_greatest_totals_bound_those_of_every_policy(depth):
    rng = np.random.default_rng(depth)
    moves = [rng.random((2, size, 2)) for size in [1] + [2] * (depth - 1)]
    gains = rng.random((2, 3))
    best = np.zeros(3)
    for policy in itertools.product(*(np.ndindex((2,) * move.shape[1]) for move in moves)):
        weights = np.ones(1)
        for move, actions in zip(moves, policy, strict=True):
            weights = weights @ move[actions, np.arange(len(actions))]
        best = np.maximum(best, weights @ gains)
    found = greatest_totals([Layer(None, move, None, None) for move in moves], gains)
    assert found == pytest.approx(best) if depth == 2 else (found >= best).all()


def test_a_raised_target_makes_a_fair_bet_for_any_law():
    rng = np.random.default_rng(0)
    for _ in range(200):
        rewards, values, floors = rng.random((3, 4)) * [[1], [2], [2]]
        chances = rng.dirichlet(np.full(4, 0.3))
        bet = rng.uniform(0.01, 3)
        pivot = 3 - rng.uniform(0, 0.9) / bet
        heights, slopes = raised_targets(rewards[None], floors, 2.0, bet, pivot)
        raised = rewards + heights + slopes * (values - floors).clip(min=0)
        mean = chances @ (rewards + values)
        assert chances @ np.exp(bet * rng.random() * (mean - raised)) <= 1 + 1e-12


def test_one_gaussian_reward_gets_the_chernoff_bound():
    task = optirl.Task(horizon=1, n_actions=2, reward_range=(0, 0.1), start=np.zeros(1), noise=1.0)
    rewards = np.random.default_rng(0).normal(0.05, size=(10**4, 1))
    actions = np.arange(10**4)[:, None] % 2
    rewards[actions == 1] -= 0.5
    episodes = Episodes(np.zeros((10**4, 1, 1)), actions, rewards)
    functions = optirl.KernelClass(RBF(), 30.0, n_actions=2)
    stake = math.sqrt(2 * math.log(20) * 5000)
    chernoff = rewards[actions == 0].mean() + math.sqrt(2 * math.log(20) / 5000)
    found = survey_upper_bound(task, functions, episodes, no_guess, stake, 0.05)
    assert chernoff <= found <= chernoff + 0.002


def fork(count, start):
    """The first action picks one of two places. In place 1, the second action pays 0.8 or 0.3."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(count, 2))
    states = np.column_stack([start, actions[:, 0]])[:, :, None].astype(float)
    chances = np.column_stack([0.2 * start, actions[:, 0] * np.where(actions[:, 1], 0.8, 0.3)])
    return Episodes(states, actions, 1.0 * (rng.random((count, 2)) < chances))


@pytest.mark.parametrize("discount", [1.0, 0.5])
@pytest.mark.parametrize("random_start", [False, True])
def test_the_bound_is_just_above_the_optimal_value(discount, random_start):
    start = np.random.default_rng(1).integers(1 + random_start, size=8000)
    task = optirl.Task(horizon=2, n_actions=2, reward_range=(0, 1), discount=discount)
    task = task if random_start else replace(task, start=np.zeros(1))
    functions = optirl.KernelClass(RBF(0.2), 3.0, n_actions=2)
    found = survey_upper_bound(task, functions, fork(8000, start), no_guess, 100.0, 0.01)
    assert 0 <= found - (0.8 * discount + 0.1 * random_start) <= 0.15


@pytest.mark.parametrize(("norm_bound", "radius"), [(0.6, 0.0), (0.01, 0.6)])
def test_a_state_far_from_the_net_may_pay_what_the_class_allows(norm_bound, radius, monkeypatch):
    """Half the starts are state 1, where the action that is never taken may pay 0.6."""
    monkeypatch.setattr("optirl.confidence.survey.MOST_CENTRES", 1)
    states = np.arange(4000)[:, None] % 2
    actions = np.random.default_rng(0).integers(2, size=states.shape) * (1 - states)
    episodes = Episodes(1.0 * states[:, :, None], actions, np.zeros(states.shape))
    task = optirl.Task(horizon=1, n_actions=2, reward_range=(0, 1))
    functions = optirl.KernelClass(RBF(0.1), norm_bound, n_actions=2, radius=radius)
    assert survey_upper_bound(task, functions, episodes, no_guess, 50.0, 0.5) >= 0.3


def test_the_bound_follows_the_units_of_rewards_and_states():
    episodes = fork(500, np.zeros(500))
    bounds = []
    for scale, shift, length in (1.0, 0.0, 1.0), (1e6, -3e6, 1e-5):
        rewards = (shift, shift + scale)
        task = optirl.Task(horizon=2, n_actions=2, reward_range=rewards, start=np.zeros(1))
        functions = optirl.KernelClass(RBF(0.2 * length), 3 * scale, n_actions=2)
        moved = Episodes(
            episodes.states * length, episodes.actions, episodes.rewards * scale + shift
        )

        def guess(layer, states, shift=shift):
            return no_guess(layer, states) + (2 - layer) * shift

        found = survey_upper_bound(task, functions, moved, guess, 30 / scale, 0.05)
        bounds.append((found - 2 * shift) / scale)
    assert bounds[0] == pytest.approx(bounds[1])
