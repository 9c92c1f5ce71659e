import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.gaussian_process.kernels import RBF

import optirl
from optirl import AutoBandit, InputError
from optirl.envs.builtin.bandits import kernel_bandit
from optirl.heuristics import learner
from optirl.heuristics.regressions import KernelModels
from optirl.heuristics.reward_models import Columns

NAMES = ["a", "b", "c"]


def table(rows, seed=0):
    """Return contexts, and rewards of three arms of which the best follows a ring."""
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(rows, 3))
    radius = np.hypot(contexts[:, 0], contexts[:, 1])
    means = np.column_stack([np.exp(-(radius**2)), np.full(rows, 0.4), np.tanh(radius) ** 8])
    return contexts, means + 0.05 * rng.normal(size=(rows, 1))


def play(agent, contexts, rewards):
    choices = []
    for context, paid in zip(contexts, rewards, strict=True):
        choices.append(arm := agent.select(context))
        agent.update(context, paid[arm], arm)
    return np.array(choices)


def test_digits_need_no_setting_and_the_result_says_it_is_uncertified():
    result = optirl.run("digits")
    assert result.regret < 0.115 * 1797
    assert (result.bound, result.details["chosen"]) == (None, "AutoBandit")
    assert "Guarded" in result.caveats[0]


def test_units_and_origins_change_no_choice():
    contexts, rewards = table(300)
    contexts[::7, 1] = math.nan
    plain = play(AutoBandit(3, arms=3), contexts, rewards)
    moved = contexts * [1e-9, -3.0, 1e12] + [0, 1e4, -5e12]
    assert (play(AutoBandit(3, arms=3), moved, 1e-7 * rewards - 1e-5) == plain).all()


def test_units_change_no_choice_among_rows():
    rng = np.random.default_rng(1)
    agents = AutoBandit(2), AutoBandit(2)
    for offer in rng.random((100, 8, 2)):
        moved, choice = offer * [1e6, 1e-6] + [3e6, 0], agents[0].select(offer)
        assert agents[1].select(moved) == choice
        reward = np.sin(5 * offer[choice, 0]) * offer[choice, 1] + 0.05 * rng.normal()
        agents[0].learn(offer, choice, reward)
        agents[1].learn(moved, choice, 500 * reward + 20)


@pytest.mark.parametrize("linear", [True, False])
def test_past_errors_choose_the_model_and_give_the_noise(linear):
    contexts, _ = table(3000)
    signal = contexts @ [1.0, -2.0, 0.0] if linear else np.sin(2 * contexts[:, 0]) * contexts[:, 1]
    agent = AutoBandit(3)
    agent.update(contexts, signal + 0.3 * np.random.default_rng(1).normal(size=3000))
    assert agent.details()["kernel_share"] == pytest.approx(float(not linear), abs=0.1)
    assert agent.details()["noise"] == pytest.approx(0.3, rel=0.15)
    assert np.median(abs(agent.predict(contexts) - signal)) < (0.02 if linear else 0.1)


def test_the_length_and_the_relevance_follow_the_function():
    contexts, noise = np.random.default_rng(0).random((2, 2048, 4))
    rough, smooth = AutoBandit(4), AutoBandit(4)
    rough.update(contexts, np.sin(20 * contexts[:, 0]) + 0.1 * noise[:, 0])
    smooth.update(contexts, (contexts**2).sum(axis=1) + 0.1 * noise[:, 0])
    assert 2 * rough.details()["kernel_length"] < smooth.details()["kernel_length"]
    assert rough.learner.relevance[0] > 1.5 * rough.learner.relevance[1:4].max()


def test_a_new_or_an_unlucky_arm_is_tried_again():
    agent = AutoBandit(0, arms=["steady"])
    agent.update(None, np.full(200, 0.5), "steady")
    agent.add_arm("better")
    assert agent.select() == "better"
    agent.update(None, 0.0, "better")
    for _ in range(1500):
        agent.update(None, 0.5 if (arm := agent.select()) == "steady" else 0.8, arm)
    assert agent.select() == "better"
    agent.remove_arm("better")
    assert (agent.arm_names, agent.select()) == (["steady"], "steady")


def test_it_leaves_a_local_peak_among_fixed_arms():
    env = kernel_bandit(seed=4)  # The first arms tried suggest a smooth function.
    trace = optirl.run(env, AutoBandit(2), 2000).trace
    assert trace.regret[-1] - trace.regret[trace.episodes == 1000] < 100


def test_a_missing_cell_is_information_even_if_it_first_comes_late(monkeypatch):
    monkeypatch.setattr(learner, "KEPT_ROWS", 64)
    contexts, _ = table(400)
    contexts[200::2, 2] = math.nan
    agent = AutoBandit(3)
    agent.update(contexts, contexts[:, 0] + 5 * np.isnan(contexts[:, 2]))
    assert agent.predict([[1, 0, None], [1, 0, 0]]) == pytest.approx([6, 1], abs=0.1)


def test_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(learner, "KEPT_ROWS", 256)
    agent, sizes = AutoBandit(3, arms=3), []
    for rows in (600, 6000):
        contexts, rewards = table(rows, rows)
        arms = np.arange(rows) % 3
        agent.update(contexts, rewards[range(rows), arms], arms)
        sizes.append(len(pickle.dumps(agent)))
    assert sizes[1] < sizes[0] + 100
    assert (agent.select_many(contexts) == rewards.argmax(axis=1)).mean() > 0.9


@pytest.mark.parametrize("declared", [{}, {"noise": 1, "norm_bound": 1, "kernel": RBF(1.0)}])
def test_batches_choose_and_predict_as_single_rounds_do(declared):
    contexts, rewards = table(200)
    agent = AutoBandit(3, arms=NAMES, **declared)
    agent.update(contexts, rewards[range(200), np.arange(200) % 3], NAMES * 66 + ["a", "b"])
    twin, fresh = pickle.loads(pickle.dumps(agent)), table(400, 1)[0]
    assert agent.select_many(fresh).tolist() == [twin.select(row) for row in fresh]
    assert agent.predict(fresh)[5] == pytest.approx(agent.predict(fresh[5]))
    assert agent.predict(fresh, ["c"])[:, 0] == pytest.approx(agent.predict(fresh)[:, 2])


def test_a_full_kernel_model_treats_long_batches_as_it_does_short_ones():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 3))
    targets, one = np.sin(rows[:, 0]) + 5, np.array([0])
    long, short = (KernelModels(1, 3, 20, 0.03, None) for _ in range(2))
    for fit in (long, short):
        fit.add(rows[:100], targets[:100], 0)
    long.add(rows[100:], targets[100:], 0)
    for row, target in zip(rows[100:], targets[100:], strict=True):
        short.add_row(row, target, 0)
    singly = np.hstack([short.moments(row[None], one) for row in rows])
    assert long.moments(rows, one) == pytest.approx(singly, rel=1e-6)


@pytest.mark.parametrize(("unit", "capacity"), [(1.0, 20), (1e-45, 31), (1e45, 32)])
def test_single_precision_agrees_with_a_fit_row_by_row(unit, capacity):
    rows = np.random.default_rng(0).standard_normal((1500, 3))
    targets = unit * (np.sin(rows[:, 0]) + 5)
    one = np.array([0])
    long, short = (KernelModels(1, 3, capacity, 0.03, None) for _ in range(2))
    for fit in (long, short):
        fit.add(rows[:100], targets[:100], 0)
    steps = (
        lambda fit: fit.set_ridge(0.5),
        lambda fit: fit.add_row(rows[0], 9 * unit, 0),
        lambda fit: fit.add(rows[:5], 2 * targets[:5], 0),
    )
    long.add(rows[100:], targets[100:], 0)
    for row, target in zip(rows[100:], targets[100:], strict=True):
        short.add_row(row, target, 0)
    assert long.loss / short.loss == pytest.approx(1, rel=1e-4)
    for step in steps:  # Each must drop the rounded copy.
        step(long)
        step(short)
        singly = np.hstack([short.moments(row[None], one) for row in rows[:70]])
        np.testing.assert_allclose(long.moments(rows[:70], one), singly, rtol=2e-5)
        np.testing.assert_allclose(long.means(rows[:70], one), singly[0].T, rtol=2e-5)


def test_the_kernel_sees_each_column_through_the_inverse_of_sinh():
    columns = Columns(np.array([[0.0, 1.0], [1.0, 1.0], [-1.0, 1.0]]), np.ones(5))
    columns.scales[:] = np.array([0.0, 1e9, 0.5, 1.0, 1.0])[:, None]
    values = np.append(np.geomspace(1e-3, 1e8, 99) * (-1) ** np.arange(99), 0.0)
    warped = columns.encode(np.column_stack([values, np.full(100, np.nan)]))[1]
    np.testing.assert_allclose(warped[:, 0], np.arcsinh(values), rtol=1e-12)
    np.testing.assert_allclose(warped[:, 1:], np.tile([0.0, 1.0], (100, 1)), rtol=1e-12)


def test_rows_far_from_all_that_was_learnt_keep_double_precision():
    rows = np.random.default_rng(0).standard_normal((2020, 1))
    rows[20:] = 30.0
    targets = np.sin(rows[:, 0])
    long, short = (KernelModels(1, 1, 8, 1e-4, None) for _ in range(2))
    for fit in (long, short):
        fit.add(rows[:20], targets[:20], 0)
    long.add(rows[20:], targets[20:], 0)
    for first in range(20, 2020, 20):
        short.add(rows[first : first + 20], targets[first : first + 20], 0)
    np.testing.assert_allclose(long.weights, short.weights, atol=1e-7)


def test_screening_a_long_batch_keeps_the_choices_and_the_means():
    contexts, rewards = table(6000)
    arms = np.random.default_rng(1).choice(3, 6000, p=[0.6, 0.39, 0.01])
    agent = AutoBandit(3, arms=3)
    agent.update(contexts, rewards[range(6000), arms], arms)
    fresh = table(5000, 1)[0]
    choices, means = agent.choose_predicted(fresh)
    assert (choices != means.argmax(axis=1)).mean() > 0.02  # So the bonuses matter.
    assert (choices != agent.select_many(fresh)).mean() < 0.001
    np.testing.assert_allclose(means, agent.predict(fresh), atol=1e-4)


def test_a_decision_is_the_highest_upper_end_with_the_floors_probability():
    agent = AutoBandit(3, arms=NAMES, exploration=0.3)
    contexts, rewards = table(60)
    agent.update(contexts, rewards[:, 0], NAMES * 20)
    record = agent.decide(contexts[0])
    assert record.probabilities == pytest.approx(0.1 + 0.7 * np.eye(3)[record.upper.argmax()])
    assert record.means == pytest.approx(agent.predict(contexts[0]))
    assert (record.upper == agent.bounds(contexts[0])[1]).all()
    assert not record.certified


def test_frames_and_sparse_rows_are_the_array():
    contexts, rewards = table(40)
    contexts, arms = contexts.clip(min=0), np.arange(40) % 3
    frame = pd.DataFrame(contexts, columns=list("xyz"))
    found = []
    for learnt, asked in [
        (contexts, contexts),
        (frame, frame[list("zxy")]),
        (csr_array(contexts), csr_array(contexts)),
    ]:
        agent = AutoBandit(3, arms=3)
        agent.update(learnt, rewards[:, 0], arms)
        found.append(agent.predict(asked))
    assert (found[0] == found[1]).all()
    assert (found[0] == found[2]).all()
    assert agent.select(csr_array(contexts[:1])) == agent.select(contexts[0])


@pytest.mark.parametrize("wild", [1e50, 1e-200, 0.0])
def test_a_wild_cell_spoils_little(wild):
    contexts, rewards = table(700)
    contexts[3, 2] = contexts[300, 0] = wild
    choices = play(AutoBandit(3, arms=3), contexts, rewards)
    assert (choices == rewards.argmax(axis=1))[520:].mean() > 0.75


@pytest.mark.parametrize("declared", [{}, {"noise": 1e-9, "norm_bound": 1e3}])
def test_exact_rewards_on_one_repeated_row_stay_finite(declared):
    agent, rows = AutoBandit(2, **declared), np.array([[1e4, 1e4], [1e4, 2e4]])
    agent.update(np.tile(rows[:1], (40_000, 1)), np.full(40_000, 3.0))
    assert np.isfinite(agent.bounds(rows)).all()
    assert agent.predict(rows)[0] == pytest.approx(3.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda agent: agent.update([1, 2, math.inf], 1.0, "a"),
        lambda agent: agent.update(np.array([1, 2, 1e200]), 1.0, "a"),
        lambda agent: agent.update(np.ones(3), 2.0, "a"),
        lambda agent: agent.update(np.ones((2, 3)), [1.0, 0.0], ["a", "z"]),
        lambda agent: agent.select(np.ones(4)),
        lambda agent: agent.select(optirl.Ball()),
        lambda agent: agent.predict(np.ones((2, 4))),
        lambda agent: AutoBandit(3, noise=1.0),
        lambda agent: AutoBandit(3, noise=1.0, norm_bound=1.0, kernel="rbf"),
        lambda agent: AutoBandit(1, noise=1.0, norm_bound=1.0).update([math.nan], 1.0),
        lambda agent: AutoBandit(10**6, arms=5),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call):
    agent = AutoBandit(3, arms=NAMES, reward_range=(0, 1))
    before = pickle.dumps(agent.learner), agent.tie_seed
    with pytest.raises(InputError):
        call(agent)
    assert (pickle.dumps(agent.learner), agent.tie_seed) == before


@pytest.mark.parametrize("rows", [0, 1, 50, 200])
def test_a_saved_agent_goes_on_as_the_original(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "KEPT_ROWS", 128)
    contexts, rewards = table(rows + 80)
    contexts[::5, 0] = math.nan
    agent = AutoBandit(3, arms=[0, 1])
    agent.add_arm(2)
    play(agent, contexts[:rows], rewards[:rows])
    agent.save(tmp_path / "agent")
    loaded, rest = optirl.load(tmp_path / "agent"), (contexts[rows:], rewards[rows:])
    assert (play(loaded, *rest) == play(agent, *rest)).all()
    assert (loaded.predict(contexts) == agent.predict(contexts)).all()


def test_a_declared_kernel_has_less_regret_than_kernel_ucb():
    env = kernel_bandit(3, 40, fresh=True, norm=10.0)
    guided = optirl.run(env, episodes=200)
    assert guided.certified
    assert guided.regret <= guided.bound
    assert guided.regret < optirl.run(env, "kernel-ucb", 200).regret


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("smooth", [False, True])
def test_a_declared_class_plays_alike_in_other_units(unit, smooth):
    rng, kernels = np.random.default_rng(0), (RBF(0.5), unit**2 * RBF(0.5 * unit))
    agents = [
        AutoBandit(2, noise=noise, norm_bound=norm_bound, kernel=kernel if smooth else None)
        for noise, norm_bound, kernel in zip((0.1, 30.0), (2.0, 600 / unit), kernels, strict=True)
    ]
    for offer in rng.normal(size=(80, 10, 2)):
        choice = agents[0].select(offer)
        assert agents[1].select(unit * offer) == choice
        reward = np.sin(offer[choice, 0]) + 0.1 * rng.normal()
        agents[0].update(offer[choice], reward)
        agents[1].update(unit * offer[choice], 300 * reward)


def test_a_batch_of_far_larger_rows_keeps_a_declared_model_finite():
    agent = AutoBandit(2, noise=1.0, norm_bound=1.0)
    agent.update(np.ones((64, 2)), np.ones(64))
    agent.update(np.full((40, 2), 1e12), np.full(40, 1e12))
    assert agent.predict([[2.0, 2.0]]) == pytest.approx(2.0, rel=1e-3)


def test_a_delta_that_is_meant_for_other_problems_changes_nothing():
    plain, told = (optirl.run("iris", episodes=20, **given) for given in ({}, {"delta": 0.1}))
    assert told.summary() == plain.summary()
