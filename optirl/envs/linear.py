"""A linear MDP given by its factors, with exact oracles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from optirl.envs.simulation import empty_columns, first_rows, pick, split, with_bernoulli
from optirl.envs.tabular import ReturnRange, TabularMDP, checked_bernoulli
from optirl.tasks.outcomes import Outcomes
from optirl.tasks.policies import Policy
from optirl.tasks.task import EPSILON, ZERO_ROW, Task, checked_mask, episode_length, fill_forbidden
from optirl.tasks.transitions import Columns
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import callee_compiler, compiler, kernel
from optirl_solvers.common.files import PathLike, read_arrays

STATES_PER_GUIDE = 8
BLOCK_ENTRIES = 2**20
MOST_CHECKED = 10**12  # Multiplications spent on proving that signed factors give probabilities.
MOST_ROWS = 2**24  # If all transitions (h, s, a, s') fit in these, a batch may be of any length.
BATCH_STEPS = 2**22  # Otherwise a run draws this many steps at a time.


@dataclass(frozen=True, slots=True, eq=False)
class LowRank:
    """The matrix ``left @ right``, which acts as a sparse one in products and slices."""

    left: FloatArray
    right: FloatArray
    __array_ufunc__ = None  # Makes ``array @ self`` call `__rmatmul__`.

    def __matmul__(self, other: Any) -> Any:
        return self.left @ (self.right @ other)

    def __rmatmul__(self, other: Any) -> Any:
        return (other @ self.left) @ self.right

    def __getitem__(self, index: Any) -> "LowRank":
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        return LowRank(self.left[rows], self.right[:, columns])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.left), self.right.shape[1]

    def tocsc(self) -> "LowRank":
        """Return this matrix, whose columns are as cheap to slice as its rows."""
        return self

    def blocks(self) -> Iterator[FloatArray]:
        """Yield the rows in order, a few at a time."""
        rows = max(BLOCK_ENTRIES // self.right.shape[1], 1)
        for first in range(0, len(self.left), rows):
            yield self.left[first : first + rows] @ self.right

    def toarray(self) -> FloatArray:
        """Return the whole matrix."""
        size = self.shape[0] * self.shape[1]
        checks.require_memory("Work on the whole table of a linear MDP", 4 * size)
        return self.left @ self.right


class Factors(NamedTuple):
    """A linear MDP. Each array but `features` has one row for each layer, or one for all."""

    features: FloatArray  # (S, A, d)
    mu: FloatArray  # (·, d, S)
    cumulative: FloatArray  # The running sums of |mu| over next states.
    rewards: FloatArray  # (·, S, A)
    signed: bool  # Whether features or mu has a negative entry.


class Sampler(NamedTuple):
    """The factors of a linear MDP, with what finds a next state in constant expected time."""

    factors: Factors
    masses: FloatArray  # (·, d): the sums of |mu|.
    guides: IntArray  # (·, d, n): no running sum before entry k passes k / n of the mass.

    @classmethod
    def of(cls, factors: Factors) -> "Sampler":
        """Build guides from which a draw passes at most `STATES_PER_GUIDE` states, on average."""
        sums = factors.cumulative
        n_guides = 1 << (sums.shape[2] // STATES_PER_GUIDE).bit_length()  # So k / n is exact.
        shares = np.arange(n_guides) / n_guides
        guides = [[row[:-1].searchsorted(shares * row[-1], "right") for row in mu] for mu in sums]
        return cls(factors, sums[:, :, -1].copy(), np.array(guides))


class Scratch(NamedTuple):
    """The space in which `_scatter` works, and leaves its answer."""

    tally: IntArray  # (S,): the steps to each state. The caller sets it back to 0.
    reached: IntArray  # (S,): a list of the states that got any.
    shares: FloatArray  # (d,)
    law: FloatArray  # (S,)
    heads: FloatArray  # (max(S, A),), for `split`.

    @classmethod
    def of(cls, factors: Factors) -> "Scratch":
        """Allocate it."""
        n_states, n_actions, dim = factors.features.shape
        tally = np.zeros(n_states, np.int64)
        heads = np.empty(max(n_states, n_actions))
        return cls(tally, tally.copy(), np.empty(dim), np.empty(n_states), heads)


_exact_callee = callee_compiler()  # A seed's draws must not depend on how sums are vectorised.


@_exact_callee
def _draw(
    model: Sampler, group: int, phi: FloatArray, shares: FloatArray, rng: np.random.Generator
) -> int:
    """Draw a next state from ``|φ|·|μ|``, one factor at a time, and thin that law to ``φ·μ``."""
    _, mu, sums, _, signed = model.factors
    while True:
        factor = pick(shares, rng.random())
        uniform = rng.random()
        target = uniform * model.masses[group, factor]
        state: int = model.guides[group, factor, int(uniform * model.guides.shape[2])]
        while state < sums.shape[2] - 1 and sums[group, factor, state] <= target:
            state += 1
        if not signed:
            return state
        probability = envelope = 0.0
        for i in range(len(phi)):
            probability += phi[i] * mu[group, i, state]
            envelope += abs(phi[i] * mu[group, i, state])
        if rng.random() * envelope < probability:
            return state


@_exact_callee
def _scatter(
    model: Sampler,
    layer: int,
    state: int,
    action: int,
    pool: int | np.int64,
    rng: np.random.Generator,
    space: Scratch,
) -> int:
    """Send `pool` steps from one pair into `space`, and return how many states they reach.

    They are drawn singly or as one multinomial, whichever is less work.
    """
    tally, reached, shares, law, heads = space
    phi = model.factors.features[state, action]
    group = min(layer, len(model.masses) - 1)
    n_states = len(tally)
    listed = 0
    trials = 0.0  # The proposals that one draw takes, on average.
    for i in range(len(phi)):
        shares[i] = abs(phi[i]) * model.masses[group, i]
        trials += shares[i]
    if pool * trials <= n_states:
        for i in range(len(phi)):
            shares[i] /= trials
        for _ in range(pool):
            successor = _draw(model, group, phi, shares, rng)
            if tally[successor] == 0:
                reached[listed] = successor
                listed += 1
            tally[successor] += 1
        return listed
    law[:] = 0.0
    for i in range(len(phi)):
        for successor in range(n_states):
            law[successor] += phi[i] * model.factors.mu[group, i, successor]
    for successor in range(n_states):
        law[successor] = max(law[successor], 0.0)
    split(rng, int(pool), law, tally, heads)
    for successor in range(n_states):
        if tally[successor]:
            reached[listed] = successor
            listed += 1
    return listed


@kernel
def trajectories(
    model: Sampler,
    policy: FloatArray,
    start: FloatArray,
    episodes: int,
    rng: np.random.Generator,
    space: Scratch,
) -> Columns:
    """Play `episodes` episodes step by step."""
    horizon = len(policy)
    columns = empty_columns(episodes * horizon)
    layers, states, actions, rewards, next_states, counts = columns
    paid = model.factors.rewards
    one = np.int64(1)
    for episode in range(episodes):
        state = pick(start, rng.random())
        for layer in range(horizon):
            step = episode * horizon + layer
            action = pick(policy[layer, state], rng.random())
            layers[step] = layer
            states[step] = state
            actions[step] = action
            counts[step] = 1.0
            rewards[step] = paid[min(layer, len(paid) - 1), state, action]
            _scatter(model, layer, state, action, one, rng, space)
            state = next_states[step] = space.reached[0]
            space.tally[state] = 0
    return columns


@compiler(_nrt=False)
def _fill_counts(
    model: Sampler,
    policy: FloatArray,
    start: FloatArray,
    episodes: int,
    rng: np.random.Generator,
    space: Scratch,
    visits: IntArray,
    choosing: IntArray,
    columns: Columns,
) -> int:
    """Draw the summed steps of `episodes` episodes into `columns`, and return the rows used.

    `visits` must be zeros of shape (2, S), for this layer and the next. `choosing` has shape (A,).
    """
    horizon, n_states, n_actions = policy.shape
    layers, states, actions, rewards, next_states, totals = columns
    used = 0
    split(rng, episodes, start, visits[0], space.heads)
    for layer in range(horizon):
        present = visits[layer % 2]
        arriving = visits[1 - layer % 2]
        paid = model.factors.rewards[min(layer, len(model.factors.rewards) - 1)]
        for state in range(n_states):
            if present[state] == 0:
                continue
            split(rng, present[state], policy[layer, state], choosing, space.heads)
            present[state] = 0
            for action in range(n_actions):
                if choosing[action] == 0:
                    continue
                listed = _scatter(model, layer, state, action, choosing[action], rng, space)
                for place in range(listed):
                    successor = space.reached[place]
                    layers[used] = layer
                    states[used] = state
                    actions[used] = action
                    rewards[used] = paid[state, action]
                    next_states[used] = successor
                    totals[used] = space.tally[successor]
                    arriving[successor] += space.tally[successor]
                    space.tally[successor] = 0
                    used += 1
    return used


def _by_layer(
    name: str, values: ArrayLike, horizon: int | None, shape: tuple[int, ...]
) -> FloatArray:
    """Return a copy with a leading axis of layers, of length 1 if they share one array."""
    array = checks.finite_array(name, values)
    if horizon is None:
        checks.require_shape(f"With no horizon, {name}", array.shape, shape)
    if array.shape not in (shape, (horizon, *shape)):
        raise InputError(
            f"{name} must have shape {shape}, or {(horizon, *shape)} to differ by layer, to match "
            f"the features and the horizon; got {array.shape}."
        )
    return array.reshape(-1, *shape).copy()


def _normalised(features: FloatArray, mu: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Check that each pair's law sums to 1, and take out what rounding to float32 leaves."""
    masses = mu.sum(axis=2, keepdims=True)
    totals = np.einsum("sad,hd->hsa", features, masses[..., 0])

    def law(index: int) -> str:
        layer, state, action = np.unravel_index(index, totals.shape)
        return f"features[{state}, {action}] @ mu" + f"[{layer}]" * (len(mu) > 1)

    checks.require_unit_sums(totals, law, ZERO_ROW)
    if np.abs(totals - 1).max() <= checks.SUM_ROUNDING:
        return features, mu
    sizes = np.abs(mu).sum(axis=2, keepdims=True)
    rounded = np.abs(masses[0] - masses) < 10 * checks.PROBABILITY_TOLERANCE * sizes
    stretch = np.divide(masses[0] - masses, sizes, np.zeros_like(sizes), where=rounded)
    return features / totals[0, ..., None], mu + stretch * np.abs(mu)


def _require_non_negative(features: FloatArray, mu: FloatArray) -> None:
    """Look at every transition probability, which signed factors leave no way around."""
    n_states, n_actions, dim = features.shape
    if n_states * n_actions * mu.size > MOST_CHECKED:
        raise InputError(
            "features or mu has negative entries, and there are too many transitions to check that "
            "none is negative. Use non-negative factors, which need no such check."
        )
    for layer, measures in enumerate(mu):
        blocks = LowRank(features.reshape(-1, dim), measures).blocks()
        deficits = np.concatenate([np.minimum(block, 0, out=block).sum(1) for block in blocks])
        if deficits.min() < -checks.PROBABILITY_TOLERANCE:
            state, action = divmod(deficits.argmin(), n_actions)
            raise InputError(
                f"features[{state}, {action}] @ mu{f'[{layer}]' * (len(mu) > 1)} must hold "
                f"probabilities, but its negative entries sum to {deficits.min():.3g}."
            )


def _chances(rewards: FloatArray) -> FloatArray:
    """Return mean rewards as probabilities, from which only rounding may have moved them."""
    chances = rewards.clip(0, 1)
    if np.abs(rewards - chances).max() > checks.PROBABILITY_TOLERANCE:
        raise InputError(
            "With bernoulli=True, features @ theta are probabilities and must be in [0, 1], but "
            f"they run from {rewards.min():.6g} to {rewards.max():.6g}. Rescale theta."
        )
    return chances


class LinearMDP(TabularMDP):
    """``P(s' | s, a) = φ(s, a)·μ(s')`` and ``r(s, a) = φ(s, a)·θ`` (Jin et al., 2020).

    It has the oracles of `TabularMDP`, at a cost linear in S·A·d: the table of transitions is
    formed only for what cannot do without it, such as a generative model. Simulation is exact, and
    a batch of n episodes has at most ``min(n, S·A·S)`` rows in a layer.

    Parameters
    ----------
    features : array of shape (S, A, d)
        φ, which agents are told.
    mu : array of shape (d, S) or (H, d, S)
        μ, the factor of the transitions.
    theta : array of shape (d,) or (H, d)
        θ, the weights of the rewards.
    horizon, start, return_range, reward_range, bernoulli, noise, available, discount
        As in `TabularMDP`.

    Notes
    -----
    Factors may have negative entries. Their products are then checked once, in time S·A·S·d.

    Examples
    --------
    >>> features = [[[1, 0], [0.5, 0.5]], [[0, 1], [1, 0]]]
    >>> optirl.LinearMDP(features, mu=[[1, 0], [0, 1]], theta=[0, 1], horizon=2).optimal_value
    1.25
    """

    ARRAYS: ClassVar[tuple[str, ...]] = ("features", "mu", "theta")
    LAYERED: ClassVar[dict[str, int]] = {"mu": 3, "theta": 2}

    def __init__(
        self,
        features: ArrayLike,
        mu: ArrayLike,
        theta: ArrayLike,
        horizon: int | None = None,
        start: int | ArrayLike = 0,
        return_range: ReturnRange = None,
        *,
        reward_range: ArrayLike | None = None,
        bernoulli: bool = False,
        noise: float = 0.0,
        available: ArrayLike | None = None,
        discount: float = 1.0,
    ) -> None:
        episode_length(horizon, discount)  # Refuse either before the factors are read.
        phi = checks.real_array("features", features, ("S", "A", "d"))
        n_states, n_actions, dim = phi.shape
        mask = checked_mask(available, n_states, n_actions)
        phi = checks.finite_array("features", fill_forbidden(phi, mask)).copy()
        measures = _by_layer("mu", mu, horizon, (dim, n_states))
        weights = _by_layer("theta", theta, horizon, (dim,))
        layers = max(len(measures), len(weights))
        checks.require_memory("This linear MDP", 3 * (phi.size + layers * phi[..., 0].size))
        phi, measures = _normalised(phi, measures)
        signed = bool(phi.min() < 0 or measures.min() < 0)
        if signed:
            _require_non_negative(phi, measures)
        rewards = np.ascontiguousarray(np.einsum("sad,hd->hsa", phi, weights))
        if np.ptp(rewards) <= dim * EPSILON * np.abs(rewards).max():
            rewards[:] = np.median(rewards)  # Rounding is not to give a constant reward a range.
        self.bernoulli = checked_bernoulli(bernoulli, noise)
        if self.bernoulli:
            rewards = _chances(rewards)
            reward_range = (0.0, 1.0) if reward_range is None else reward_range
        self.factors = Factors(phi, measures, np.abs(measures).cumsum(2), rewards, signed)
        shape = layers, n_states, n_actions
        self._set_task(
            shape,
            horizon,
            start,
            reward_range,
            return_range,
            discount,
            features=phi,
            available=mask,
            noise=noise,
        )
        if self.most_rows > MOST_ROWS:
            self.most_counted = max(BATCH_STEPS // self.horizon, 1)

    @property
    def most_rows(self) -> int:
        """All transitions (h, s, a, s')."""
        return self.horizon * self.n_states**2 * self.n_actions

    def tabulated(self) -> TabularMDP:
        """Return the same MDP as a table, which is quicker to play if there are few states."""
        phi, mu, _, rewards, signed = self.factors
        task = self.task
        shape = 1 if task.stationary else self.horizon, self.n_states, self.n_actions
        checks.require_memory("The table of this linear MDP", 10.0 * np.prod(shape) * self.n_states)
        table = phi @ mu[:, None]
        table[table < signed * checks.SUM_ROUNDING] = 0.0
        layers = 0 if task.stationary else slice(None)
        tabular = TabularMDP(
            np.broadcast_to(table, (*shape, self.n_states))[layers],
            np.broadcast_to(rewards, shape)[layers],
            None if task.infinite else self.horizon,
            self.start,
            task.return_range,
            reward_range=task.reward_range,
            features=phi,
            bernoulli=self.bernoulli,
            noise=task.noise,
            available=task.available,
            discount=task.discount,
        )
        tabular.task = replace(tabular.task, linear_mdp=True)
        return tabular

    @cached_property
    def outcomes(self) -> Outcomes:  # type: ignore[override]
        """The table of outcomes, formed when it is first asked for."""
        return self.tabulated().outcomes

    def layer_model(self, layer: int) -> tuple[Any, FloatArray]:
        """Return a layer's transitions, `LowRank` of shape (S·A, S), and rewards (S, A)."""
        phi, mu, _, rewards, _ = self.factors
        layer = checks.integer("layer", layer, 0, self.horizon - 1)
        transitions = LowRank(phi.reshape(-1, phi.shape[2]), mu[layer % len(mu)])
        return transitions, rewards[layer % len(rewards)].copy()

    def _backup(self, layer: int, values: FloatArray) -> FloatArray:
        transitions, rewards = self.layer_model(layer)
        return np.asarray(rewards + (transitions @ values).reshape(rewards.shape))

    def _evaluate(self, table: FloatArray, values: FloatArray) -> None:
        for h in reversed(range(self.horizon)):
            following = self.task.discount * values[h + 1]
            values[h] = np.einsum("sa,sa->s", table[h], self._backup(h, following))

    def _stationary_values(self, shares: FloatArray) -> FloatArray:
        """Solve ``V = r + γ Φ μ V`` in its d unknowns, ``μ V``."""
        phi, mu, _, rewards, _ = self.factors
        flows = self.task.discount * np.einsum("sa,sad->sd", shares, phi)
        paid = np.einsum("sa,sa->s", shares, rewards[0])
        weights = np.linalg.solve(np.eye(phi.shape[2]) - mu[0] @ flows, mu[0] @ paid)
        return np.asarray(paid + flows @ weights)

    def occupancy(self, policy: Policy) -> FloatArray:
        table = self.action_probabilities(policy)
        mass = self.start
        for layer, shares in enumerate(table):
            shares *= mass[:, None]
            mass = (shares.ravel() @ self.layer_model(layer)[0]).clip(min=0)
        return table

    @property
    def draws_in_order(self) -> bool:
        return super().draws_in_order and not self.bernoulli

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler.of(self.factors)

    def _trajectories(self, table: FloatArray, episodes: int, rng: np.random.Generator) -> Columns:
        space = Scratch.of(self.factors)
        columns = trajectories(self._sampler, table, self.start, episodes, rng, space)
        return with_bernoulli(columns, rng) if self.bernoulli else columns

    def _counts(self, table: FloatArray, episodes: int, rng: np.random.Generator) -> Columns:
        rows = episodes * self.horizon
        if episodes > self.n_states**2:  # Otherwise the policy's transitions are more than that.
            rows = min(rows, int(np.count_nonzero(table)) * self.n_states)
        checks.require_memory(
            f"The steps of {episodes:,} episodes", 6 * rows, "Draw fewer at once."
        )
        columns = empty_columns(rows)
        visits = np.zeros((2, self.n_states), np.int64)
        spaces = Scratch.of(self.factors), visits, np.zeros(self.n_actions, np.int64)
        used = _fill_counts(self._sampler, table, self.start, episodes, rng, *spaces, columns)
        columns = first_rows(columns, used)
        return with_bernoulli(columns, rng) if self.bernoulli else columns

    def _extreme_paid(self, means: FloatArray, sign: float) -> FloatArray:
        """Return the most (`sign` 1) or the least (-1) that pairs with these means can pay."""
        if not self.bernoulli:
            return means
        return np.asarray(np.ceil(means) if sign > 0 else np.floor(means))

    def _extreme_rewards(self) -> tuple[float, float]:
        means = self.factors.rewards
        return self._extreme_paid(means, -1).min(), self._extreme_paid(means, 1).max()

    def _best_outcomes(self, layer: int, sign: float, values: FloatArray) -> FloatArray:
        def best_reached(weights: FloatArray, worth: FloatArray, least: float = 0.0) -> FloatArray:
            return np.asarray(np.where(weights > least, worth, -np.inf).max(axis=1))

        law, rewards = self.layer_model(layer)
        if self.factors.signed:
            ahead = np.hstack([best_reached(b, values, checks.SUM_ROUNDING) for b in law.blocks()])
        else:
            ahead = best_reached(law.left, best_reached(law.right, values))
        paid = self._extreme_paid(rewards, sign)
        return np.asarray((sign * paid + ahead.reshape(rewards.shape)).max(axis=1))

    @property
    def true_task(self) -> Task:
        """`task` with the tightest ranges, unless signed factors make them dear to find."""
        return self.task if self.factors.signed else super().true_task


def read_mdp(
    path: PathLike,
    horizon: int | None = None,
    return_range: ReturnRange = None,
    discount: float | None = None,
) -> TabularMDP:
    """Return the finite MDP of an ``.npz``: a `LinearMDP` if it has factors and no table."""
    arrays = read_arrays(path)
    factored = "transitions" not in arrays and ("mu" in arrays or "theta" in arrays)
    return (LinearMDP if factored else TabularMDP).from_file(path, horizon, return_range, discount)
