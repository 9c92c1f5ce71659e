import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

import optirl
from optirl.heuristics import survey_guard
from optirl.heuristics.survey_guard import SurveyGuard

FUNCTIONS = optirl.KernelClass(RBF(2.0), 1.5, n_actions=2)


class Ramp(optirl.EpisodicEnvironment):
    """In the second layer, action 1 pays with a chance that grows with the state."""

    task = optirl.Task(horizon=2, n_actions=2, reward_range=(0, 1), start=np.zeros(1))
    places = np.array([[0.0], [0.5], [1.0]])
    chances = 0.2 + 0.2 * places[:, 0]
    optimal_value = 0.3

    def suboptimality(self, policy):
        return self.optimal_value - float((self.chances * policy(1, self.places)).mean())

    def sample_trajectories(self, policy, episodes, rng):
        where = rng.integers(3, size=episodes)
        path = np.zeros((episodes, 3, 1))
        path[:, 1] = self.places[where]
        actions = np.column_stack([policy(layer, path[:, layer]) for layer in (0, 1)])
        paid = rng.random(episodes) < self.chances[where] * actions[:, 1]
        return optirl.Transitions.from_paths(path, actions, np.outer(paid, [0.0, 1.0]))


def play(agent, rng, until):
    while not until(agent):
        policy, episodes = agent.next_batch()
        agent.observe(Ramp().sample_trajectories(policy, episodes, rng))


@pytest.fixture(scope="module")
def begun():
    """A guard in the middle of a short survey, which it buys whatever its worth."""
    agent = optirl.auto(Ramp.task, FUNCTIONS, proof_budget=1e-6)
    agent.due = 30
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey_guard, "COST", 500.0)
        patch.setattr(survey_guard, "LENGTH", 150.0)
        patch.setattr(survey_guard, "EXCESS", 0.0)
        patch.setattr(survey_guard, "SETTLED", np.inf)
        patch.setattr("optirl.agents.survey.BATCHES", 6)
        play(agent, np.random.default_rng(0), lambda agent: agent.survey and agent.survey.episodes)
        agent.due = 10**9
        yield agent


def test_a_survey_lowers_the_bound_and_resumes_from_a_file(begun, tmp_path):
    begun.save(tmp_path / "agent")
    agents = copy.deepcopy(begun), optirl.load(tmp_path / "agent")
    for agent in agents:
        play(agent, np.random.default_rng(1), lambda agent: agent.survey_bounds)
    assert agents[0].survey_bounds == agents[1].survey_bounds
    upper = agents[0].certificate().optimal_value[1]
    assert Ramp.optimal_value <= upper <= agents[0].survey_bounds[0] < 0.7


@pytest.mark.parametrize("on_policy", [True, False])
def test_episodes_of_another_policy_end_a_survey_unless_marked(begun, on_policy):
    agent = copy.deepcopy(begun)
    policy, _ = agent.next_batch()
    played = agent.survey.episodes
    rng = np.random.default_rng(1)
    data = Ramp().sample_trajectories(lambda layer, states: 1 - policy(layer, states), 2, rng)
    agent.observe(data, on_policy)
    assert agent.survey is None if on_policy else agent.survey.episodes == played


@pytest.mark.parametrize(("start", "unused"), [(np.zeros(1), 4 / 15), (None, 2 / 15)])
def test_all_surveys_together_take_only_the_unused_part_of_delta(start, unused):
    agent = optirl.auto(replace(Ramp.task, start=start), FUNCTIONS, delta=0.1)
    assert sum(map(agent._delta, range(1, 50))) == pytest.approx(0.1 * unused)


def test_steps_in_another_order_are_not_taken_for_episodes():
    rng = np.random.default_rng(0)
    data = optirl.Transitions.from_paths(rng.random((3, 3, 1)), np.zeros((3, 2), int), np.eye(3, 2))
    rows = data.episode_rows()
    assert (data.reward[rows] == np.eye(3, 2)).all()
    order = np.concatenate([rows[:, 0], rows[::-1, 1]])
    assert optirl.Transitions(3, *(column[order] for column in data.columns)).episode_rows() is None


def test_no_survey_is_bought_without_a_budget_a_horizon_or_rewards_that_vary():
    flat = optirl.Task(horizon=2, n_actions=2, reward_range=(1, 1), return_range=(0, 5))
    assert not isinstance(optirl.auto(flat, FUNCTIONS), SurveyGuard)
    endless = optirl.Task(horizon=None, discount=0.5, n_actions=2, reward_range=(0, 1))
    assert isinstance(optirl.auto(Ramp.task, FUNCTIONS), SurveyGuard)
    assert not isinstance(optirl.auto(Ramp.task, FUNCTIONS, proof_budget=0), SurveyGuard)
    assert not isinstance(optirl.auto(endless, FUNCTIONS), SurveyGuard)
