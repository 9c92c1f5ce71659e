import itertools
import math

import numpy as np
import pytest

import optirl
from optirl.bounds.eluder import coupling_budget, layer_regret_bound
from optirl.bounds.ridge import linear_regret_bound
from optirl.classes.finite import HypothesisClass, ProductClass, hypothesis_table
from optirl.envs.builtin.model_families import witness
from optirl.experiments.catalog import make_problem


def choices(agent, env, batches, seed):
    rng, made = np.random.default_rng(seed), []
    for _ in range(batches):
        policy, episodes = agent.next_batch()
        made.append((np.ravel(agent.plan.hypothesis).tolist(), policy.tolist(), episodes))
        agent.observe(env.sample_counts(policy, episodes, rng))
    return made


@pytest.mark.parametrize(("replan", "batches"), [("always", 400), ("rare", 150)])
@pytest.mark.parametrize("seed", range(2))
def test_the_bellman_error_makes_the_same_choices_as_golf(replan, batches, seed):
    problem = make_problem("finite-class")
    env, functions = problem.env, problem.function_class
    settings = {"replan": replan, "batch_growth": 0.25}
    golf = optirl.GOLF(env.task, functions, **settings)
    opera = optirl.OPERA(env.task, optirl.BellmanError(env.task, functions), **settings)

    made = choices(opera, env, batches, seed)

    assert made == choices(golf, env, batches, seed)
    assert len({str(hypothesis) for hypothesis, *_ in made}) > 2


@pytest.mark.parametrize(
    ("beta", "members"),
    [(0.02, {(0, 0)}), (0.1, {(0, 0), (1, 0)}), (0.3, {(0, 0), (0, 1), (1, 0), (1, 1)})],
)
@pytest.mark.parametrize("listed", [False, True])
def test_sets_of_a_two_layer_mdp_worked_by_hand(beta, members, listed):
    last = np.array([[[2, 1], [1, 4]], [[2, 3], [1, 4]], [[2, 1], [2, 0]]]) / 4
    moves = np.tile([[0.75, 0.25], [0.25, 0.75]], (2, 1, 1))
    env = optirl.TabularMDP([moves, moves], [np.zeros((2, 2)), last[0]], 2)
    functions = ProductClass([[moves @ table.max(axis=1) for table in last], last])
    if listed:
        functions = HypothesisClass(hypothesis_table(functions, env.task))
    confidence_set = optirl.OPERA(env.task, optirl.BellmanError(env.task, functions)).confidence_set
    confidence_set.beta[:] = beta
    for episode in [([0, 1, 0], [1, 1], [0, 1])] * 2 + [([0, 0, 0], [0, 1], [0, 0.25])]:
        confidence_set.add(optirl.Transitions.from_episode(*episode))

    first, second = confidence_set.allowed()

    pairs = list(itertools.product(range(3), repeat=2))
    kept = first.diagonal() & second[0] if listed else (first.T & second[0]).ravel()
    assert set(itertools.compress(pairs, kept)) == members


class ValueTargeted(optirl.ModelEstimation):
    """A vector loss that depends on the played model, beside the plain next state."""

    def loss(self, layer, step, played, f, g, v):
        values, states = self.next_values[layer], np.arange(self.task.n_states)
        means = np.einsum("gsay,py->pgsa", self.transitions, values)
        first = means[played, g, step.state, step.action] - values[played, step.next_state]
        second = (self.transitions @ states)[g, step.state, step.action] - step.next_state
        return np.stack(np.broadcast_arrays(first, second / 10), axis=-1)


def test_sums_of_a_vector_loss_use_the_hypothesis_that_gathered_each_episode():
    env, models, rewards, _ = witness(4, 2, 2)
    estimation = ValueTargeted(env.task, models, rewards, 1.6)
    agent = optirl.OPERA(env.task, estimation, radius_scale=0.2, replan="always")
    rng, expected, played = np.random.default_rng(0), np.zeros((4, len(models))), set()
    for _ in range(60):
        data = env.sample_trajectories(agent.next_batch().policy, 1, rng)
        agent.observe(data)
        played.add(agent.plan.hypothesis)
        for h, s, a, y in zip(range(4), data.state, data.action, data.next_state, strict=True):
            values = estimation.next_values[h][agent.plan.hypothesis if h < 3 else 0]
            expected[h] += (models[:, s, a] @ values - values[y]) ** 2
            expected[h] += (models[:, s, a] @ np.arange(6) - y) ** 2 / 100

    excess = [table[0] for table in agent.confidence_set.excess_losses()]

    assert len(played) > 1
    assert excess == pytest.approx(expected - expected.min(axis=1, keepdims=True))
    result = optirl.run(env, optirl.OPERA(env.task, estimation), 10**9)
    assert result.regret < result.bound < 0.1 * 10**9


def test_the_witness_constraint_is_the_worst_over_discriminators():
    env, models, rewards, _ = witness(3, 2, 1)
    agent = optirl.OPERA(env.task, optirl.Witness(env.task, models, rewards))
    data = env.sample_trajectories(np.full((3, 3, 3), 1 / 3), 50, np.random.default_rng(0))
    agent.observe(data)
    s, a, y = (column[data.layer == 1] for column in (data.state, data.action, data.next_state))
    tests = [one > other for one in models for other in models]
    losses = np.array([(((models * v).sum(3)[:, s, a] - v[s, a, y]) ** 2).sum(1) for v in tests])

    expected = (losses - losses.min(axis=1, keepdims=True)).max(axis=0)

    assert agent.confidence_set.excess_losses()[1][0] == pytest.approx(expected)
    count = len({test.tobytes() for test in tests}) * 3 * len(models)
    assert agent.confidence_set.beta == pytest.approx(0.5 * math.log(count / 0.025))


class Scalar(optirl.ModelEstimation):
    def __init__(self, task, models, rewards, noise, formula):
        super().__init__(task, models, rewards, noise)
        self.means, self.formula = models @ np.arange(task.n_states), formula

    def loss(self, layer, step, played, f, g, v):
        return self.formula(self.means[g, step.state, step.action], step.next_state, g)


@pytest.mark.parametrize(
    ("noise", "formula", "cause"),
    [
        (3.0, lambda mean, seen, g: mean - seen + 0.01, "Realizability"),
        (0.1, lambda mean, seen, g: mean - seen, "needs noise"),
        (30.0, lambda mean, seen, g: (mean - seen) * (1 + g / 10), "not decomposable"),
        (3.0, lambda mean, seen, g: 0 * mean, "dominance"),
    ],
)
def test_a_loss_that_breaks_an_assumption_gets_no_bound(noise, formula, cause):
    env, models, rewards, _ = witness(4, 2, 2)
    result = optirl.run(
        env, "opera", 1, estimation=Scalar(env.task, models, rewards, noise, formula)
    )
    assert result.bound is None
    assert cause in result.caveats[0]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda mean, seen, g: mean.ravel(), "must broadcast"),
        (lambda mean, *_: mean * np.nan, "finite"),
    ],
)
def test_a_malformed_loss_is_refused_before_any_episode(formula, cause):
    env, models, rewards, _ = witness(4, 2, 2)
    with pytest.raises(optirl.InputError, match=cause):
        optirl.OPERA(env.task, Scalar(env.task, models, rewards, 1.0, formula))


def test_an_empty_set_is_reported_with_its_cause():
    env, models, rewards, truth = witness(4, 2, 2)
    wrong = optirl.Witness(env.task, models[truth == 0], rewards)
    agent = optirl.OPERA(env.task, wrong)
    agent.observe(env.sample_counts(np.full((4, 6, 3), 1 / 3), 10**6, np.random.default_rng(0)))
    with pytest.raises(optirl.EmptySetError, match="does not hold the truth"):
        agent.next_batch()


def test_bounds_match_hand_worked_values():
    beta = 0.5 * math.log(300 / 0.025)
    settings = {"noise": 0.5, "error_bound": 1.0, "pairs": 300, "delta": 0.025}
    assert coupling_budget(beta, **settings) == pytest.approx(34.548916)
    assert coupling_budget(beta, **settings, exploration=3) == pytest.approx(3 * 34.548916)
    bound = layer_regret_bound(
        lambda _: 4, 50, rounds=10**4, coupling_bound=1, kappa=0.5, overshoot=1
    )
    assert bound == pytest.approx(2 * (4 + 2 * 2000))
    bound = linear_regret_bound(
        np.array([3.0]), np.array([2.0]), error_slopes=np.array([0.5]), rounds=100,
        value_bound=1.0, delta=math.exp(-2), exploration=2,
    )  # fmt: skip
    assert bound == pytest.approx(20 * math.sqrt((2 / math.log(10 / 9) / 8 + 2) / 0.1175031))


def test_a_certificate_needs_the_environment_itself_among_the_models():
    models = np.zeros((2, 3, 2, 3))
    models[..., 1] = 1
    models[:, 0, 1, 1:] = [[0.95, 0.05], [0.85, 0.15]]
    told = np.array([[0.5, 0.4], [0, 0], [1, 1]])
    paid = np.array([[0.5, 0.0], [0, 0], [1, 1]])  # The loss never looks at rewards.

    def run(rewards, **settings):
        env = optirl.TabularMDP(models[0], rewards, 2)
        estimation = optirl.Witness(env.task, models, told)
        return optirl.run(env, "opera", 10**6, estimation=estimation, **settings)

    misled = run(paid, epsilon=0.15)
    assert misled.details["suboptimality"] > 0.15
    assert misled.details["certified_suboptimality"] is None
    assert "No listed model" in misled.caveats[0]
    assert run(told, epsilon=0.15).certified
    # The regret bound needs only optimism, though the returns may refute the models first.
    bounded = [result for seed in range(4) if (result := run(paid, seed=seed)).certified]
    assert bounded
    assert all(result.regret <= result.bound for result in bounded)


def test_a_class_without_its_backups_is_called_incomplete():
    assert "not complete" in optirl.run("low-rank", "opera", 10).caveats[0]


def test_a_run_that_stops_itself_is_bounded_at_the_length_it_reached():
    stopped = optirl.run("witness", "opera", epsilon=0.1)
    assert stopped.regret <= stopped.bound < 100 * stopped.episodes
