"""LSVI-UCB's backward induction on finitely many states, for one-hot and for general features.

A Cholesky factor gives the widths of n pairs in n·d² steps. Here each layer keeps its features and
its sums already multiplied by a square root of the inverse Gram matrix (Potter's square-root
filter), so that adding a step and reading all the widths each take n·d.
"""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from optirl.classes.coordinates import LinearModel, linear_model
from optirl.classes.linear import LinearClass, Linearity
from optirl.confidence.bonus.base import BonusSet, act_greedily, backward_induction
from optirl.radii.ellipsoids import oful_radius
from optirl.statistics.counts import Tallies, TransitionCounts
from optirl.statistics.ridge import information_gain
from optirl.storage.archive import Stored
from optirl.tasks.task import Task, Units
from optirl.tasks.transitions import Columns, Transitions
from optirl_solvers.common import FloatArray, IntArray, checks
from optirl_solvers.common.compile import inner_kernel, kernel, simd_kernel
from optirl_solvers.common.vectors import dot

_oful_radius = kernel(oful_radius)


@inner_kernel
def _shrink(table: FloatArray, direction: FloatArray, visits: float, overlap: FloatArray) -> float:
    """Whiten anew after `visits` to a feature, and return the growth of the log determinant."""
    leverage = 0.0
    overlap[:] = 0.0
    for axis in range(len(direction)):
        weight = direction[axis]
        if weight != 0:
            leverage += visits * weight * weight
            row = table[axis]
            for column in range(len(row)):
                overlap[column] += weight * row[column]
    root = math.sqrt(1 + leverage)
    for axis in range(len(direction)):
        weight = direction[axis] * visits / (root * (root + 1))
        if weight != 0:
            row = table[axis]
            for column in range(len(row)):
                row[column] -= weight * overlap[column]
    return math.log1p(leverage)


@simd_kernel
def _add(
    columns: Columns, shift: float, n_states: int, tables: FloatArray, information: FloatArray
) -> None:
    layers, states, actions, rewards, next_states, counts = columns
    _, dim, width = tables.shape
    direction = np.empty(dim)
    overlap = np.empty(width)
    visits = 0.0
    for row in range(len(layers)):
        layer = layers[row]
        state = states[row]
        action = actions[row]
        table = tables[layer]
        for axis in range(dim):
            direction[axis] = table[axis, action * n_states + state]
            table[axis, width - 1 - n_states + next_states[row]] += counts[row] * direction[axis]
            table[axis, width - 1] += counts[row] * (rewards[row] - shift) * direction[axis]
        visits += counts[row]
        ahead = row + 1
        same_state = ahead < len(layers) and layers[ahead] == layer and states[ahead] == state
        if not (same_state and actions[ahead] == action):  # One update serves a run of equal pairs.
            information[layer] += _shrink(table, direction, visits, overlap)
            visits = 0.0


@inner_kernel
def _predict(table: FloatArray, values: FloatArray, fit: FloatArray, leverage: FloatArray) -> None:
    """Fill in each pair's ridge fit to ``r + values[s']``, and ``φ' gram⁻¹ φ``, for one layer."""
    pairs = len(fit)
    fit[:] = 0.0
    leverage[:] = 0.0
    for axis in range(len(table)):
        row = table[axis]
        sums = table[axis, pairs:]
        weight = sums[len(values)]
        for state in range(len(values)):
            weight += sums[state] * values[state]
        for pair in range(pairs):
            fit[pair] += weight * row[pair]
            leverage[pair] += row[pair] * row[pair]


class WhitenedStatistics(Stored):
    """Statistics for features of shape (S, A, d), with `shift` taken off each reward.

    Attributes
    ----------
    tables : ndarray of shape (H, d, A·S + S + 1)
        Whitened columns: the feature of pair ``a * S + s``, the sum of the features that led to
        each state, and the sum of features times rewards.
    information : ndarray of shape (H,)
        Γ_h = ln det(gram_h / ridge).
    """

    STATE = ("tables", "information")

    def __init__(self, features: FloatArray, horizon: int, ridge: float, shift: float) -> None:
        self.features = features
        self.horizon = horizon
        self.ridge = ridge
        self.shift = shift
        n_states, n_actions, dim = features.shape
        shape = horizon, dim, n_states * (n_actions + 1) + 1
        checks.require_memory(f"Statistics for {dim:,} features", math.prod(shape))
        self.tables = np.zeros(shape)
        self.information = np.zeros(horizon)
        self.tables[:, :, : n_states * n_actions] = features.T.reshape(dim, -1) / math.sqrt(ridge)

    def add(self, data: Transitions) -> None:
        """Add transitions that have passed `Transitions.check`."""
        _add(data.columns, self.shift, len(self.features), self.tables, self.information)


class RidgeRule(NamedTuple):
    """The constants of the radius, and the tables of shape (H, A·S) that a plan fills in."""

    noise: float
    norm_bound: float
    ridge: float
    layer_delta: float
    log_cover: float  # Of the next-value functions in the union bound.
    rounding: float  # What moving to one of them, and any error of the class, add to the radius.
    radius_scale: float
    caps: FloatArray
    start: FloatArray
    action_values: FloatArray
    leverages: FloatArray  # φ' gram⁻¹ φ.


@kernel
def radius(rule: RidgeRule, information: float) -> float:
    """Return β, by which ``‖φ‖`` in the inverse Gram norm is multiplied, at ``Γ = information``."""
    spread = information + 2 * rule.log_cover
    proved = _oful_radius(spread, rule.noise, rule.norm_bound, rule.ridge, rule.layer_delta)
    return rule.radius_scale * (proved + rule.rounding)


@simd_kernel
def plan_one_hot(rule: RidgeRule, tallies: Tallies) -> tuple[IntArray, float]:
    """Fill in the rule's tables, and return the optimistic policy and its value."""
    offset = np.empty(tallies.visits.shape)
    for layer in range(len(offset)):
        visits = tallies.visits[layer]
        paid = tallies.reward_sum[layer]
        share = rule.leverages[layer]
        beta = radius(rule, information_gain(visits, rule.ridge))
        row = offset[layer]
        for pair in range(len(row)):
            share[pair] = 1 / (visits[pair] + rule.ridge)
            row[pair] = paid[pair] * share[pair] + beta * math.sqrt(share[pair])
        rule.action_values[layer] = rule.caps[layer]
    spread = np.zeros(offset.shape)
    counts = tallies.successors, tallies.weights
    return backward_induction(
        *counts, rule.leverages, offset, spread, rule.action_values, rule.start, 1.0
    )


@simd_kernel
def _plan_features(
    rule: RidgeRule, tables: FloatArray, information: FloatArray, error: float
) -> tuple[IntArray, float]:
    horizon = len(tables)
    n_states = len(rule.start)
    policy = np.empty((horizon, n_states), np.int64)
    values = np.zeros(n_states)
    for layer in range(horizon - 1, -1, -1):
        row = rule.action_values[layer]
        leverage = rule.leverages[layer]
        cap = rule.caps[layer]
        _predict(tables[layer], values, row, leverage)
        beta = radius(rule, information[layer])
        for pair in range(len(row)):
            row[pair] = min(max(row[pair] + beta * math.sqrt(leverage[pair]) + error, 0.0), cap)
        act_greedily(row, values, policy[layer])
    return policy, dot(rule.start, values)


class EllipticalSet(BonusSet):
    """A ridge ellipsoid for each layer, wide enough for any next values that the agent can reach.

    A fit's error is convex in the next values, so a union over the ``2^S`` corners of
    ``[0, V_max]^S`` covers them all. The arguments are those of `LSVIUCB`.
    """

    STATE: ClassVar[tuple[str, ...]] = ("planned_leverages",)

    def __init__(
        self,
        task: Task,
        function_class: LinearClass | None,
        delta: float,
        radius_scale: float,
        planned_episodes: int,
        ridge: float | None,
        precision_growth: float,
    ) -> None:
        n_states, self.start = task.finite("LSVI-UCB")
        model = None if function_class is None else linear_model(task, function_class, ridge)
        units = model.units if model else Units.of(task)
        super().__init__(task, delta, radius_scale, planned_episodes, units)
        self.function_class = function_class
        self.ridge = ridge
        self.model = model
        self.error = 0.0 if function_class is None else function_class.radius  # ζ.
        self.precision_growth = checks.at_least("precision_growth", precision_growth, 1)
        shape = task.horizon, n_states * task.n_actions
        self.norm_bound = model.norm_bound if model else units.target_bound * math.sqrt(shape[1])
        self.penalty = model.ridge if model else units.ridge(ridge, self.norm_bound)  # λ.
        self.log_cover = n_states * math.log(2)
        self.rounding = 0.0
        self.upper_values = np.zeros(shape)
        self.planned_leverages = np.zeros(shape)
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """Make the empty statistics."""

    @abstractmethod
    def leverages(self) -> FloatArray:
        """Return ``φ' gram_h⁻¹ φ`` for each layer and pair."""

    @property
    def rule(self) -> RidgeRule:
        """What the compiled plans need besides the statistics."""
        return RidgeRule(
            noise=float(self.task.target_noise(self.units.target_bound)),
            norm_bound=self.norm_bound,
            ridge=self.penalty,
            layer_delta=self.shares.coverage / self.task.horizon,
            log_cover=self.log_cover,
            rounding=self.rounding + self.error * math.sqrt(self.episodes),
            radius_scale=self.radius_scale,
            caps=self.caps,
            start=self.start,
            action_values=self.upper_values,
            leverages=self.planned_leverages,
        )

    def stale(self) -> bool:
        """Say whether some pair's squared width has shrunk by more than `precision_growth`."""
        return bool((self.planned_leverages > self.precision_growth * self.leverages()).any())


class OneHotSet(EllipticalSet):
    """The ellipsoids of one-hot features, whose Gram matrices are diagonal."""

    STATE = ("counts",)

    def _prepare(self) -> None:
        self.counts = TransitionCounts(self.task, pooled=False)

    def leverages(self) -> FloatArray:
        return 1 / (self.counts.visits + self.penalty)

    def learn(self, data: Transitions) -> None:
        self.counts.add(data)

    def induct(self) -> tuple[IntArray, float, FloatArray]:
        return *plan_one_hot(self.rule, self.counts.tallies), self.upper_values.copy()


class FeatureSet(EllipticalSet):
    """The ellipsoids of a table of features."""

    STATE = ("statistics",)
    model: LinearModel

    def _prepare(self) -> None:
        features = self.model.features
        shift = self.units.shift
        self.statistics = WhitenedStatistics(features, self.task.horizon, self.penalty, shift)
        if self.task.noise or self.error:  # The size of the cover below allows for neither.
            return
        # With very many states, a cover of the weights and the bonus matrix beats the corners.
        dim = features.shape[2]
        episodes = self.planned_episodes
        noise = self.units.target_bound / 2
        reach = float(np.linalg.norm(features, axis=2).max()) / math.sqrt(self.penalty)
        worst = dim * math.log1p(episodes * reach**2 / dim)
        corners = self.rule._replace(radius_scale=1.0)
        largest = radius(corners, worst)
        mesh = noise / (2 * math.sqrt(episodes))  # ρ; rounding then costs 2ρ√K = σ.
        weights = dim * math.log1p(4 * noise * math.sqrt(episodes) * reach / mesh)
        matrices = dim**2 * math.log1p(8 * math.sqrt(dim) * (largest * reach / mesh) ** 2)
        if radius(corners._replace(log_cover=weights + matrices, rounding=noise), worst) < largest:
            self.log_cover = weights + matrices
            self.rounding = noise

    @property
    def linearity(self) -> Linearity:
        ranges = self.units.shift, self.units.value_bound
        return Linearity(self.model.features, *ranges, self.error, backups=True)

    def leverages(self) -> FloatArray:
        features = self.statistics.tables[:, :, : self.upper_values.shape[1]]
        return np.asarray(np.einsum("hdp,hdp->hp", features, features))

    def learn(self, data: Transitions) -> None:
        self.statistics.add(data)

    def induct(self) -> tuple[IntArray, float, FloatArray]:
        planned = _plan_features(
            self.rule, self.statistics.tables, self.statistics.information, self.error
        )
        return *planned, self.upper_values.copy()
