import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF
from sklearn.tree import DecisionTreeRegressor

import optirl
from optirl import GOLF, InputError
from optirl.classes.linear import StateFeatures
from optirl.envs.ladder import ladder
from optirl.envs.stones import ContinuousStones, _dynamics, stones_kernel, stones_mdp
from optirl.experiments.catalog import make_problem

ONE_HOT = np.eye(6).reshape(2, 3, 6)


class Means(optirl.FunctionClass):
    """A class of a user's own: any table on the ladder."""

    def values(self, member, states):
        return member[states]

    def fit(self, design, targets):
        sums = np.zeros((2, 2, 3))
        np.add.at(sums, (0, design.states, design.actions), design.weights * targets)
        np.add.at(sums, (1, design.states, design.actions), design.weights)
        return sums[0] / np.maximum(sums[1], 1e-300)


@pytest.mark.parametrize("horizon", [2, 3, 6])
def test_every_backup_of_the_stones_lies_in_the_declared_ball(horizon):
    kernel, norm_bound = stones_kernel(horizon)
    positions = (np.arange(5 * horizon) + 0.5) / (5 * horizon)
    law, rewards = _dynamics(positions, horizon)
    corners = itertools.product([0.0, 1.0], repeat=horizon)

    for backup in [rewards, *(law @ corner for corner in corners)]:
        assert np.sum(backup * np.linalg.solve(kernel(positions[:, None]), backup)) <= norm_bound**2
    assert _dynamics(np.linspace(0, 1, 999), horizon)[0].min() >= 0


def test_continuous_values_match_simulation():
    env = ContinuousStones()

    def policy(layer, states):
        return ((3 * states[:, 0] + 0.9) % 2).astype(int)

    data = env.sample_trajectories(policy, 40_000, np.random.default_rng(0))

    assert data.total_reward / 40_000 == pytest.approx(env.value(policy), abs=0.01)
    assert 0 < env.suboptimality(policy) < 0.1


def test_the_program_on_the_states_seen_equals_the_program_on_all_states():
    env, positions = stones_mdp(3, 2)
    kernel, norm_bound = stones_kernel(3)
    settings = {"radius": "textbook", "radius_scale": 0.05, "ridge": 0.05}
    whole = GOLF(
        env.task, optirl.KernelClass(kernel, norm_bound, positions[:, None], 2), **settings
    )
    task = replace(env.task, n_states=None, start=positions[[1]])
    sampled = GOLF(task, optirl.KernelClass(kernel, norm_bound, n_actions=2), **settings)
    data = env.sample_trajectories(np.ones((3, 6), int), 12, np.random.default_rng(0))
    whole.observe(data)
    sampled.observe(
        replace(
            data, state=positions[data.state, None], next_state=positions[data.next_state, None]
        )
    )

    programs = [agent.confidence_set.program() for agent in (whole, sampled)]
    first, second = (optirl.solve(program, gap=1e-4) for program in programs)

    assert programs[1].n_states < programs[0].n_states
    assert first.value < 0.99
    assert second.value == pytest.approx(first.value, abs=2e-4)


@pytest.mark.parametrize("backend", ["clarabel", "scs"])
def test_kernel_golf_runs_on_a_conic_backend_from_the_command_line(backend, cli):
    settings = "--agent", "golf", "--horizon", "2", "--episodes", "1000", "--backend", backend

    result = cli.json("run", "kernel-mdp", *settings)

    assert result["certified"]
    assert result["regret"] < optirl.run("kernel-mdp", "uniform", 1000, horizon=2).regret / 2


@pytest.mark.parametrize("backend", ["clarabel", "scs"])
@pytest.mark.parametrize("name", ["kernel-mdp", "continuous-mdp"])
def test_backends_agree_on_kernel_programs_within_their_gaps(name, backend):
    problem = make_problem(name, horizon=2, **({"nodes": 2} if name == "kernel-mdp" else {}))
    agent = GOLF(problem.env.task, problem.function_class, radius_scale=0.02)
    optirl.run(problem.env, agent, 6)
    program = agent.confidence_set.program()

    native, conic = (optirl.solve(program, solver, effort=0.1) for solver in ("native", backend))

    assert program.encode().problem().is_dcp()
    assert max(program.violation(native.point), program.violation(conic.point)) <= 0
    assert max(native.value, conic.value) <= min(native.upper_bound, conic.upper_bound) + 1e-7
    assert native.value < 1


@pytest.mark.slow
def test_kernel_golf_keeps_the_truth_over_many_seeds():
    problem = make_problem("kernel-mdp", horizon=3, nodes=2)
    env, kept = problem.env, {1.0: 0, 0.05: 0}
    for seed, scale in itertools.product(range(20), kept):
        agent = GOLF(env.task, problem.function_class, delta=0.2, radius_scale=scale)
        optirl.run(env, agent, 300, seed=seed)
        program = agent.confidence_set.program()
        optimal = env.optimal_action_values.reshape(3, -1)
        truth = np.linalg.lstsq(program.features.reshape(12, -1), optimal.T)[0].T
        kept[scale] += program.violation(truth) <= 0

    assert kept[1.0] >= 19
    assert kept[0.05] <= 10


def test_kernel_golf_on_continuous_states_is_optimistic_learns_and_resumes(tmp_path):
    problem = make_problem("continuous-mdp", horizon=2)
    agent = GOLF(problem.env.task, problem.function_class)

    result = optirl.run(problem.env, agent, 2000)
    agent.save(tmp_path / "golf.npz")
    loaded = optirl.load(tmp_path / "golf.npz")

    assert result.regret < result.bound < result.trivial_bound
    assert result.plans.upper_bound.min() >= result.optimal_value
    assert result.regret < 0.2 * 2000 * result.optimal_value  # The last plan may be exploring.
    assert optirl.run(problem.env, loaded, 50).regret == optirl.run(problem.env, agent, 50).regret


def test_the_default_class_on_vector_states_certifies_nothing():
    task = replace(ContinuousStones().task, start=np.zeros(1))  # Linear functions are 0 there.
    agent = GOLF(task)
    agent.next_batch()

    assert agent.plan.upper_bound < 1e-6
    with pytest.raises(InputError, match="No function class was given"):
        agent.certificate()


def test_limits_of_size_are_refused_by_name():
    tree = optirl.RegressorClass(DecisionTreeRegressor(), StateFeatures(2))
    with pytest.raises(InputError, match="more than 50 distinct steps"):
        optirl.run("continuous-mdp", "golf", 100, function_class=tree, beta=1.0, max_steps=50)
    rough = optirl.KernelClass(RBF(1e-3), 1.0)
    with pytest.raises(InputError, match="more than 1,000 dimensions"):
        rough.span(rough.points(np.arange(1001.0)[:, None])[:, 0])


@pytest.mark.parametrize(
    ("functions", "settings"),
    [
        (Means(), {"beta": 4.0}),
        (optirl.RegressorClass(DecisionTreeRegressor(random_state=0), ONE_HOT), {"beta": 4.0}),
        (optirl.GeneralizedLinearClass(ONE_HOT[:, :, :3], [[0, 1]] * 3, "tanh"), {"beta": "cover"}),
    ],
    ids=["own", "tree", "generalized-linear"],
)
def test_any_class_that_can_be_fitted_learns_and_is_labelled_local(functions, settings):
    env = ladder(2)
    agent = GOLF(env.task, functions, **settings)

    result = optirl.run(env, agent, 20_000)
    plan, chosen = agent.confidence_set.plan(), agent.confidence_set

    assert result.regret < 0.05 * result.episodes
    assert result.bound is None
    assert "local search" in result.caveats[0]
    assert "local minimum" in result.caveats[1]
    assert 0.5 < chosen.excess_losses(plan.hypothesis).max() / chosen.threshold() <= 1 + 1e-9
    assert plan.upper_bound == 1


def test_a_class_that_returns_nan_is_refused():
    class Broken(Means):
        def values(self, member, states):
            return np.full((len(states), 3), np.nan)

        def fit(self, design, targets):
            return None

    with pytest.raises(InputError, match=r"values.*finite"):
        GOLF(ladder().task, Broken(), beta=1.0).next_batch()
    with pytest.raises(InputError, match=r"values.*finite"):
        optirl.ClassUCB(Broken(), noise=1.0, beta=1.0).select([0.5])


@pytest.mark.parametrize("noise", [0.1, 0.4])
def test_a_local_search_on_vector_states_takes_beta_from_its_errors(noise):
    task = optirl.Task(horizon=1, n_actions=2, reward_range=(0, 1), return_range=(0, 1))
    functions = optirl.ParametricClass(lambda theta, s: theta + 0 * s, [[0, 1]] * 2)
    agent, rng, regret = GOLF(task, functions), np.random.default_rng(0), 0.0
    while agent.episodes < 2000:
        policy, n = agent.next_batch()
        paths = rng.integers(3, size=(n, 2, 1)).astype(float)
        actions = policy(0, paths[:, 0])[:, None]
        rewards = 0.4 + 0.2 * actions + noise * rng.choice([-1, 1], (n, 1))
        agent.observe(optirl.Transitions.from_paths(paths, actions, rewards))
        regret += 0.2 * (1 - actions).sum()

    expected = 2 * noise**2 * np.log(agent.episodes)
    assert expected < agent.confidence_set.threshold() < 2 * expected  # Optimism adds errors.
    assert regret < 0.02 * agent.episodes


def test_callable_features_on_finite_states_equal_their_table():
    env = optirl.linear_mdp(4, 2, 2, 2)
    tabled = GOLF(env.task)
    called = GOLF(env.task, optirl.LinearClass(lambda states: env.task.features[states]))

    assert optirl.run(env, called, 10**4).regret == optirl.run(env, tabled, 10**4).regret


@pytest.mark.parametrize("name", ["riverswim", "kernel-mdp", "continuous-mdp"])
def test_a_tolerant_plan_is_a_random_member_near_the_best(name):
    problem = make_problem(name, horizon=3)
    agent = GOLF(problem.env.task, problem.function_class, tolerance=0.01, radius_scale=0.1)
    optirl.run(problem.env, agent, 100)
    chosen = agent.confidence_set

    plans = [chosen.plan() for _ in range(4)]
    chosen.tolerance = 0.0
    best = chosen.plan()

    assert max(chosen.program().violation(plan.hypothesis) for plan in plans) <= 0
    assert min(plan.value for plan in plans) >= best.value - 0.0101
    assert len({plan.hypothesis.tobytes() for plan in plans}) == 4


def least_upper_bound(episodes, noise=0.0, **declared):
    """Two steps at one state each pay 0.5 on average, so V* is 1."""
    rng = np.random.default_rng(0)
    task = optirl.Task(
        horizon=2,
        n_actions=1,
        reward_range=(0, 1),
        return_range=(0, 2),
        start=np.ones(1),
        noise=noise,
    )
    agent = GOLF(task, optirl.LinearClass(StateFeatures(1), 1.0, **declared))
    path = np.ones((episodes, 3, 1))
    rewards = 0.5 + noise * rng.normal(size=(episodes, 2))
    agent.observe(optirl.Transitions.from_paths(path, np.zeros((episodes, 2), int), rewards))
    program = agent.confidence_set.program()
    return agent.confidence_set.plan().upper_bound, np.sqrt(program.beta)


def test_vector_states_carry_a_declared_radius_and_noise():
    exact, radii = least_upper_bound(10**4)
    assert 1 < exact < 1.1
    # The first layer pays ζ for itself and ζ for the next, the last pays ζ, and so does the start.
    loose, widened = least_upper_bound(10**4, radius=0.01)
    np.testing.assert_allclose(widened - radii, [2.0, 1.0], atol=0.02)
    assert loose - exact == pytest.approx(0.04, abs=1e-3)
    noisy, wide = least_upper_bound(10**4, noise=3.0)
    assert noisy > 1
    assert (wide > 3 * np.sqrt(2 * np.log(1 / 0.05))).all()


@pytest.mark.parametrize(("horizon", "optimal"), [(3, 0.875), (None, 1.0)])
def test_vector_states_take_a_discount(horizon, optimal):
    task = optirl.Task(
        horizon=horizon,
        discount=0.5,
        n_actions=1,
        reward_range=(0, 1),
        return_range=(0, 2 * optimal),
        start=np.ones(1),
        stationary=True,
    )
    agent = GOLF(task, optirl.LinearClass(StateFeatures(1), 1.0))
    shape = 3000, task.horizon
    path = np.ones((3000, task.horizon + 1, 1))
    agent.observe(optirl.Transitions.from_paths(path, np.zeros(shape, int), np.full(shape, 0.5)))
    assert optimal < agent.confidence_set.plan().upper_bound < optimal + 0.1
