from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import ConstantKernel

import optirl
from optirl.envs.stones import ContinuousStones, stones_kernel
from optirl.heuristics.kernel_iteration import KernelValueIteration


def stones_class(horizon, size=1.0):
    kernel, norm_bound = stones_kernel(horizon)
    return optirl.KernelClass(ConstantKernel(size**2) * kernel, norm_bound / size, n_actions=2)


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_it_crosses_the_stones_whatever_the_kernels_units(size):
    env = ContinuousStones(2)
    result = optirl.run(env, KernelValueIteration(env.task, stones_class(2, size)), 40)
    assert result.regret < 0.25 * 40 * env.optimal_value
    assert not result.certified


def test_it_guides_auto_and_resumes_from_a_file(tmp_path):
    env = ContinuousStones(2)
    agent = optirl.auto(env.task, stones_class(2))
    assert isinstance(agent.guide, KernelValueIteration)
    assert optirl.run(env, agent, 20).certified
    agent.save(tmp_path / "agent")
    loaded = optirl.load(tmp_path / "agent")
    assert optirl.run(env, loaded, 10).regret == optirl.run(env, agent, 10).regret


@pytest.mark.parametrize("start", [None, np.array([0.5])])
def test_one_noisy_step_finds_the_better_action(start):
    task = optirl.Task(horizon=1, n_actions=2, reward_range=(0, 1), return_range=(0, 1), noise=1.0)
    agent = KernelValueIteration(replace(task, start=start), stones_class(2))
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(400, 1))
    rewards = actions + rng.normal(size=(400, 1))
    agent.observe(optirl.Transitions.from_paths(np.full((400, 2, 1), 0.5), actions, rewards))
    assert agent.next_batch().policy(0, np.array([[0.5]])) == 1


@pytest.mark.parametrize(("discount", "best"), [(0.2, 0), (0.7, 1)])
def test_it_waits_for_a_larger_reward_only_if_the_discount_allows(discount, best):
    """From state 0, action 0 pays 0.3 and stays. Action 1 pays 0, and every later step pays 1."""
    ranges = {"reward_range": (0, 1), "return_range": (0, 1 / (1 - discount))}
    task = optirl.Task(horizon=None, discount=discount, n_actions=2, start=np.zeros(1), **ranges)
    agent = KernelValueIteration(task, stones_class(2))
    actions = np.random.default_rng(0).integers(2, size=(200, task.horizon))
    path = np.pad(np.maximum.accumulate(actions, axis=1), ((0, 0), (1, 0))).astype(float)
    rewards = np.where(path[:, :-1], 1.0, 0.3 * (1 - actions))
    agent.observe(optirl.Transitions.from_paths(path[..., None], actions, rewards))
    assert agent.next_batch().policy(task.horizon - 1, np.zeros((1, 1))) == best


def test_a_class_for_another_number_of_actions_is_refused():
    with pytest.raises(optirl.InputError, match="n_actions=2"):
        optirl.auto(ContinuousStones(2).task, optirl.KernelClass(ConstantKernel(), 1.0))
