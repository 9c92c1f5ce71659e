"""The linear sets against dense formulas, cone programs and exact arithmetic."""

import copy
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import optirl
from optirl import LinUCB
from optirl.bounds.ridge import ucb_regret_bound
from optirl.confidence.bandit import linear_loops
from optirl.confidence.bandit.linear_loops import observe_all
from optirl.confidence.bandit.simd import SINGLES
from optirl.envs.bandits import unit_vectors
from optirl.radii.ellipsoids import oful_radius

NOISE, NORM, DELTA = 0.3, 1.5, 0.05


def sample(dim, rounds, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(rounds, dim)) * rng.uniform(0.1, 1, dim)
    rewards = rows @ unit_vectors(rng, dim) * 1.4 + NOISE * rng.normal(size=rounds)
    return rows, rewards, rng.normal(size=(13, dim))


def trained(rows, rewards, **settings):
    agent = LinUCB(rows.shape[1], NOISE, NORM, DELTA, **settings)
    agent.update(rows, rewards)
    return agent


def dense_fit(rows, rewards, arms, ridge):
    gram = rows.T @ rows + ridge * np.eye(rows.shape[1])
    weights = np.linalg.solve(gram, rows.T @ rewards)
    deviations = np.sqrt((arms * np.linalg.solve(gram, arms.T).T).sum(axis=1))
    loss = ((rows @ weights - rewards) ** 2).sum() + ridge * weights @ weights
    return arms @ weights, deviations, np.linalg.slogdet(gram / ridge)[1], loss


def dual(rows, rewards, arms, priors, ridge):
    """The mixture's upper bounds at one ridge, for priors given by their ridges."""
    fits = [dense_fit(rows, rewards, arms, prior) for prior in priors]
    exponents = [-(loss / NOISE**2 + information) / 2 for _, _, information, loss in fits]
    level = -2 * NOISE**2 * (logsumexp(exponents, b=1 / len(priors)) + math.log(DELTA))
    means, deviations, _, loss = dense_fit(rows, rewards, arms, ridge)
    return means + math.sqrt(level + ridge * NORM**2 - loss) * deviations


def test_oful_radius_matches_a_worked_example():
    agent = LinUCB(2, noise=0.5, norm_bound=1, confidence="oful", ridge=1)
    agent.update([[1, 0]] * 10 + [[0, 1]] * 5, np.zeros(15))
    assert agent.bounds([[1, 0]])[1] == pytest.approx(2.595393 / math.sqrt(11))


@pytest.mark.parametrize(("dim", "rounds"), [(1, 5), (7, 3), (8, 40), (9, 40), (35, 90)])
def test_oful_bounds_match_the_dense_formula(dim, rounds):
    rows, rewards, arms = sample(dim, rounds)
    ridge = (NOISE / NORM) ** 2
    means, deviations, information, _ = dense_fit(rows, rewards, arms, ridge)
    width = oful_radius(information, NOISE, NORM, ridge, DELTA) * deviations
    bounds = trained(rows, rewards, confidence="oful").bounds(arms)
    np.testing.assert_allclose(bounds, [means - width, means + width], rtol=1e-9)


@pytest.mark.parametrize("ridge", [None, 0.7])
@pytest.mark.parametrize("rounds", [2, 60])
def test_mixture_is_its_dual_on_the_grid_and_its_minimum_when_exact(ridge, rounds):
    rows, rewards, arms = sample(4, rounds)
    base = ridge or 4 * (NOISE / NORM) ** 2
    priors = [base] if ridge else base * 4.0 ** np.arange(6)
    on_grid = np.min(
        [dual(rows, rewards, arms, priors, base * 4.0**j) for j in range(-2, 6)], axis=0
    )
    decision = (agent := trained(rows, rewards, ridge=ridge)).decide(arms)
    lower, upper = decision.lower, decision.upper
    np.testing.assert_allclose(upper, on_grid, rtol=1e-9)

    least = [
        minimize_scalar(
            lambda log, arm=arm: dual(rows, rewards, arm[None], priors, math.exp(log))[0],
            bounds=(-18, 25),
        ).fun
        for arm in arms[:4]
    ]
    exact = trained(rows, rewards, ridge=ridge, exact=True).bounds(arms[:4])[1]
    np.testing.assert_allclose(exact, least, atol=1e-5)
    np.testing.assert_allclose(agent.bounds(arms[:4])[1], least, atol=1e-5)
    assert (exact <= upper[:4] + 1e-9).all()
    assert (upper[:4] - exact <= 0.03 * (upper - lower)[:4]).all()


def test_adaptive_set_matches_its_recursion():
    rows, rewards, arms = sample(3, 30)
    ridge = (NOISE / NORM) ** 2
    gram, sums = ridge * np.eye(3), np.zeros(3)
    squared = ridge * NORM**2 - 2 * NOISE**2 * math.log(DELTA)
    for row, reward in zip(rows, rewards, strict=True):
        weight = min(1, 1 / (row @ np.linalg.solve(gram, row)))
        error = reward - row @ np.linalg.solve(gram, sums)
        gram, sums = gram + weight * np.outer(row, row), sums + weight * reward * row
        squared += weight**2 * error**2 * row @ np.linalg.solve(gram, row)
    widths = np.sqrt(squared * (arms * np.linalg.solve(gram, arms.T).T).sum(axis=1))
    upper = trained(rows, rewards, confidence="adaptive").bounds(arms)[1]
    np.testing.assert_allclose(upper, arms @ np.linalg.solve(gram, sums) + widths, rtol=1e-9)


@pytest.mark.parametrize("backend", ["clarabel", "scs"])
@pytest.mark.parametrize("confidence", ["oful", "mixture", "logistic"])
def test_conic_backends_agree_with_the_native_one(confidence, backend):
    rows, rewards, arms = sample(3, 40)
    if confidence == "logistic":
        rewards = rewards + np.random.default_rng(1).logistic(size=40) > 0
    native = trained(rows, rewards, confidence=confidence, exact=True)
    conic = trained(rows, rewards, confidence=confidence, backend=backend)
    for agent in (native, trained(rows, rewards, confidence=confidence)):
        np.testing.assert_allclose(conic.bounds(arms[:3]), agent.bounds(arms[:3]), atol=1e-5)
    assert conic.select(arms[:3]) == native.select(arms[:3])


def test_bounds_come_from_the_backend():
    class Padded:
        name = "padded"

        def solve(self, program, options):
            found = optirl.solve(program)
            return optirl.Solution(
                point=found.point,
                value=found.value,
                upper_bound=found.value + 1,
                status=found.status,
            )

    rows, rewards, arms = sample(3, 20)
    lower, upper = trained(rows, rewards, confidence="oful").bounds(arms)
    agent = trained(rows, rewards, confidence="oful", backend=Padded())
    np.testing.assert_allclose(agent.bounds(arms), [lower - 1, upper + 1])
    agent.select(arms)
    assert agent.gap_sum == pytest.approx(1)


@pytest.mark.parametrize("per_arm", [False, True])
@pytest.mark.parametrize("confidence", ["oful", "mixture", "adaptive"])
@pytest.mark.parametrize(("dim", "count"), [(3, 5), (19, 43)])
def test_select_is_the_highest_upper_bound(confidence, per_arm, dim, count):
    rng = np.random.default_rng(2)
    weights = unit_vectors(rng, count, dim)
    agent = LinUCB(dim, NOISE, confidence=confidence, arms=count if per_arm else None, ties="first")
    offers = unit_vectors(rng, 200, dim) if per_arm else unit_vectors(rng, 200, count, dim)
    if not per_arm:
        offers[:, -1] = offers[:, 0]
    for offer in offers:
        choice = agent.select(offer)
        assert choice == agent.decide(offer).arm == agent.upper_bounds(offer).argmax()
        mean = offer @ weights[choice] if per_arm else offer[choice] @ weights[0]
        agent.learn(offer, choice, mean + NOISE * rng.normal())
    assert agent.select_many(offers).tolist() == list(map(agent.select, offers))


@pytest.mark.parametrize("confidence", ["oful", "mixture"])
@pytest.mark.parametrize(
    ("dim", "rounds", "scale"), [(3, 900, 1), (21, 60, 1e-9), (40, 900, 1e9), (9, 60, 1e25)]
)
def test_a_screened_batch_chooses_as_single_rounds_do(confidence, dim, rounds, scale):
    # Two arms have no data, and two have the same. The contexts are far from isotropic.
    rng, spread = np.random.default_rng(4), scale * np.geomspace(1, 1e-3, dim)
    agent = LinUCB(dim, NOISE, 1 / scale, confidence=confidence, arms=9)
    rows, played = spread * rng.normal(size=(rounds, dim)), rng.integers(6, size=rounds)
    rewards = (rows * unit_vectors(rng, 6, dim)[played]).sum(axis=1) / scale
    agent.update(rows, rewards, played)
    agent.update(rows[played == 0], rewards[played == 0], 6)
    contexts = spread * rng.normal(size=(500, dim))
    contexts[100] = 0.0
    twin = copy.deepcopy(agent)
    assert agent.select_many(contexts).tolist() == [twin.decide(row).arm for row in contexts]


@pytest.mark.parametrize("confidence", ["oful", "mixture", "adaptive"])
@pytest.mark.parametrize(("dim", "scale"), [(96, 1), (101, 1e-9), (131, 1e9)])
def test_solves_in_single_precision_change_no_choice(confidence, dim, scale):
    # Each arm has a twin that single precision cannot tell from it.
    rng, used = np.random.default_rng(7), 0
    agent, weights = LinUCB(dim, NOISE, 1 / scale, confidence=confidence), unit_vectors(rng, dim)
    model, (rounded, tiles), ceilings = agent.model, agent.model._singles, np.empty(SINGLES)
    for arms in scale * unit_vectors(rng, 150, 35, dim) * rng.uniform(0.5, 1, (150, 35, 1)):
        offer = np.vstack([arms, arms * (1 + 1e-9 * rng.normal(size=arms.shape))])
        exact, fit_state = agent.upper_bounds(offer), model.fit_states[0]
        means, radii, widths = (
            part[fit_state["tightest"], :SINGLES] for part in model.ellipsoids(offer, np.array([0]))
        )
        factor = model.factors[0, fit_state["tightest"]]
        radius = linear_loops.round_model(factor, fit_state, model._work, rounded)
        tiles[0, :dim] = offer[:SINGLES].T
        linear_loops.tile_ceilings(rounded, radius, *tiles, ceilings)
        assert (ceilings >= means + radii * widths).all()
        used += radius < linear_loops.LOOSEST * radii[0]
        choice = agent.select(offer)
        assert exact[choice] == exact.max()
        agent.update(offer[choice], offer[choice] @ weights / scale + NOISE * rng.normal())
    assert used > 50
    for factor in (1e-70, 1e-42, 1e50):  # Past the range of single precision.
        extreme = offer / scale * factor
        assert agent.select(extreme) == agent.upper_bounds(extreme).argmax()
    for entry in (math.nan, math.inf, 1e61):
        offer[-1, -1] = entry
        with pytest.raises(optirl.InputError, match="row 69"):
            agent.select(offer)


def test_an_arm_at_the_norm_bound_leaves_the_ridge_that_rules_out_its_rivals():
    rng = np.random.default_rng(0)
    rows, offer = unit_vectors(rng, 300, 19), unit_vectors(rng, 43, 19)
    agent = LinUCB(19, NOISE, 1.0)
    agent.update(rows, rows @ offer[0])
    for _ in agent.model.ridges:
        agent.select(offer[1:])
    ridge_index = agent.model.fit_states["tightest"][0]
    assert agent.select(offer) == 0
    assert agent.model.fit_states["tightest"][0] == ridge_index


@pytest.mark.parametrize("confidence", ["oful", "mixture"])
def test_a_compressed_batch_equals_single_updates(confidence):
    rows, rewards, _ = sample(4, 400)
    rows[:, 2], rows[:, 3] = 0.0, rows[:, 0]
    played = np.random.default_rng(0).choice(3, size=400, p=[0.6, 0.05, 0.35])
    batch, single = (LinUCB(4, 2.0, NORM, confidence=confidence, arms=4) for _ in range(2))
    batch.update(rows, rewards, played)
    for observation in zip(rows, rewards, played, strict=True):
        single.update(*observation)
    for name in ("information", "losses", "radii", "count", "energy"):
        np.testing.assert_allclose(
            batch.model.fit_states[name], single.model.fit_states[name], rtol=1e-9
        )
    np.testing.assert_allclose(batch.bounds(np.ones(4)), single.bounds(np.ones(4)), rtol=1e-7)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("spread", [0.0, 2.0**-20])
def test_widths_survive_a_million_collinear_updates(spread, compressed):
    row = np.array([600.0, 800.0])
    pair = np.array([row, row + spread * np.array([800.0, -600.0])])
    agent = LinUCB(2, noise=1.0, confidence="oful", ridge=1.0)
    rows, rewards, model = np.tile(pair, (500_000, 1)), np.zeros(1_000_000), agent.model
    if compressed:
        agent.update(rows, rewards)
    else:  # The loop of single updates.
        zeros = rewards.astype(int)
        observe_all(model.factors, model.fit_states, zeros, rows, rewards, rewards + 1, model._work)
        model._refresh(model.fit_states, 0)
    exact = np.array([[Fraction(entry) for entry in line] for line in pair.tolist()])
    (a, b), (_, d) = 500_000 * exact.T @ exact + np.eye(2, dtype=int)
    determinant = a * d - b * b
    radius = oful_radius(math.log(determinant), 1.0, 1.0, 1.0, 0.05)
    for x, y in [(600, 800), (800, -600), (1, 0)]:
        width = radius * math.sqrt((d * x * x - 2 * b * x * y + a * y * y) / determinant)
        assert agent.bounds([[x, y]])[1][0] == pytest.approx(width, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("confidence", ["mixture", "logistic"])
def test_bounds_do_not_depend_on_the_features_units(confidence, scale):
    rows, rewards, arms = sample(3, 40)
    rewards = rewards.clip(0, 1)
    scaled = LinUCB(3, 0.5, NORM / scale, confidence=confidence)
    plain = LinUCB(3, 0.5, NORM, confidence=confidence)
    scaled.update(rows * scale, rewards)
    plain.update(rows, rewards)
    np.testing.assert_allclose(scaled.bounds(arms * scale), plain.bounds(arms), rtol=1e-7)


def test_logistic_bounds_match_a_grid_and_its_level_covers_the_mixture():
    rng = np.random.default_rng(3)
    rows, arms = unit_vectors(rng, 150, 2), unit_vectors(rng, 6, 2)
    rewards = rng.logistic(size=150) < rows @ [2.0, -1.5]
    agent = LinUCB(2, norm_bound=3, confidence="logistic")
    agent.update(rows, rewards)
    grid = np.mgrid[-3:3:301j, -3:3:301j].reshape(2, -1).T
    grid = grid[(grid**2).sum(axis=1) <= 9]
    losses = np.logaddexp(0, grid @ rows.T).sum(axis=1) - grid @ (rewards @ rows)
    region = agent.confidence_set()
    level = region.fit.least + region.room
    mixture = -logsumexp(-losses, b=1 / len(grid)) - math.log(0.05)
    assert mixture <= level <= mixture + 2.5
    chances = 1 / (1 + np.exp(-grid[losses <= level] @ arms.T))
    lower, upper = agent.bounds(arms)
    for slack in (upper - chances.max(axis=0), chances.min(axis=0) - lower):
        assert ((slack >= 0) & (slack < 5e-3)).all()
    assert agent.select(arms) == upper.argmax()
    assert (region.ceilings(arms) >= np.log(upper / (1 - upper))).all()


def test_the_adaptive_regret_bound_covers_rounds_that_its_weights_discount():
    # Every arm is new and as unknown as the rest, and only the last one pays.
    env = optirl.LinearBandit(np.eye(40)[-1], arms=np.eye(40), noise=0.001)
    result = optirl.run(env, LinUCB(40, 0.001, confidence="adaptive", ties="first"), 39)
    assert result.regret == pytest.approx(39)
    assert result.regret <= result.bound


def test_regret_bound_is_the_worst_case_of_its_premises():
    # Equal steps that each lose exactly C meet every premise with equality.
    radius, gap, rounds = 0.8, 2.0, 50
    information = rounds * math.log1p((gap / (2 * radius)) ** 2)
    bound = ucb_regret_bound(rounds, radius, information, gap_bound=gap)
    assert bound == pytest.approx(gap * rounds)
    assert bound <= max(gap, 2 * radius) * math.sqrt(2 * rounds * information)
