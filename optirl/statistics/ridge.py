"""Sufficient statistics of ridge regression on each layer of an MDP.

Their size, and the cost of adding a batch, do not grow with the episodes played.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from optirl.statistics.counts import TransitionCounts
from optirl.statistics.fits import Fit, LinearFit, TabularFit, pair_table, row_norms
from optirl.storage.archive import Stored
from optirl.storage.state import Stateful
from optirl.tasks.task import Task
from optirl.tasks.transitions import Columns, Transitions
from optirl_solvers.common import FloatArray, IntArray, checks
from optirl_solvers.common.compile import inner_kernel, kernel, simd_kernel
from optirl_solvers.common.vectors import SparseRows, row_blocks
from optirl_solvers.programs.chain import BellmanChain, TabularChain

LONG_BATCH = 1024  # Rows of a group. From here on, LAPACK is quicker than a loop over them.
MOST_BLOCKED_FEATURES = 128  # A block must have several times as many rows.

Table = TypeVar("Table", bound=NDArray[Any])


@simd_kernel
def rotate_in(upper: FloatArray, vector: FloatArray, count: float, row: FloatArray) -> float:
    """Add ``count · vector vector'`` to the Gram matrix ``upper' upper``, in place.

    Givens rotations stay accurate where a summed Gram matrix fails. Columns past the square part,
    such as targets, are rotated along. `row` is scratch space.
    Returns the growth of the Gram matrix's log determinant.
    """
    growth = 0.0
    root = math.sqrt(count)
    for column in range(len(row)):
        row[column] = root * vector[column]
    for pivot in range(len(upper)):
        if row[pivot] == 0:
            continue
        ratio = row[pivot] / upper[pivot, pivot]
        growth += math.log1p(ratio * ratio)
        cosine = 1 / math.sqrt(1 + ratio * ratio)
        sine = ratio * cosine
        kept = upper[pivot, pivot:]
        incoming = row[pivot:]
        for column in range(len(kept)):
            old = kept[column]
            kept[column] = cosine * old + sine * incoming[column]
            incoming[column] = cosine * incoming[column] - sine * old
    return growth


@kernel
def add_rows(
    layers: IntArray,
    rows: FloatArray,
    counts: FloatArray,
    upper: FloatArray,
    information: FloatArray,
) -> None:
    """Add each row, as many times as its count, to the factor and the Γ of its layer."""
    scratch = np.empty(rows.shape[1])
    for row in range(len(rows)):
        information[layers[row]] += rotate_in(upper[layers[row]], rows[row], counts[row], scratch)


@kernel
def _add_linear(
    columns: Columns,
    shift: float,
    features: FloatArray,
    upper: FloatArray,
    reward_sum: FloatArray,
    by_state: FloatArray,
    information: FloatArray,
) -> None:
    layers, states, actions, rewards, next_states, counts = columns
    scratch = np.empty(features.shape[2])
    visits = 0.0
    for row in range(len(layers)):
        layer = min(layers[row], len(by_state) - 1)
        state = states[row]
        action = actions[row]
        count = counts[row]
        reward = rewards[row] - shift
        next_state = next_states[row]
        for i in range(len(scratch)):
            weighted = count * features[state, action, i]
            reward_sum[layer, i] += weighted * reward
            by_state[layer, next_state, i] += weighted
        if not len(upper):
            continue
        visits += counts[row]
        ahead = row + 1
        same_state = ahead < len(layers) and layers[ahead] == layers[row] and states[ahead] == state
        if same_state and actions[ahead] == action:
            continue  # One rotation serves a run of rows for the same pair.
        information[layer] += rotate_in(upper[layer], features[state, action], visits, scratch)
        visits = 0.0


@inner_kernel
def solve_transposed(upper: FloatArray, vector: FloatArray) -> float:
    """Overwrite `vector` with ``upper^-T vector``, and return its squared norm."""
    size = len(vector)
    squares = 0.0
    for pivot in range(size):
        vector[pivot] = entry = vector[pivot] / upper[pivot, pivot]
        squares += entry * entry
        row = upper[pivot, pivot + 1 : size]
        rest = vector[pivot + 1 :]
        for place in range(len(rest)):
            rest[place] -= entry * row[place]
    return squares


@kernel
def _squared_widths(
    layers: IntArray, states: IntArray, actions: IntArray, features: FloatArray, upper: FloatArray
) -> FloatArray:
    squares = np.empty(len(layers))
    scratch = np.empty(features.shape[2])
    for row in range(len(layers)):
        pair = layers[row], states[row], actions[row]
        if row and pair == (layers[row - 1], states[row - 1], actions[row - 1]):
            squares[row] = squares[row - 1]
            continue
        for i in range(len(scratch)):
            scratch[i] = features[states[row], actions[row], i]
        squares[row] = solve_transposed(upper[min(layers[row], len(upper) - 1)], scratch)
    return squares


def by_layer(table: Table, horizon: int) -> Table:
    """Copy a table with an entry for each group to one with an entry for each layer."""
    return cast(Table, table.repeat(horizon // len(table), axis=0))


class LinearStatistics(Stored):
    """Statistics for features of shape (S, A, d), with `shift` taken off each reward.

    The penalty is ``ridge * ‖metric @ θ‖²``, for an upper triangular `metric`: by default I.
    Each layer is a group of its own, unless they are `pooled` into one.

    Attributes
    ----------
    upper : ndarray of shape (groups, d, d)
        The Gram matrix of group h, ridge included, is ``upper[h].T @ upper[h]``.
    reward_sum : ndarray of shape (groups, d)
    next_sum : ndarray of shape (groups, d, S)
    information : ndarray of shape (groups,)
        Γ_h = ln det(gram_h), less its value before any data.
    """

    STATE = ("upper", "reward_sum", "next_sum", "information")

    def __init__(
        self,
        features: FloatArray,
        horizon: int,
        ridge: float,
        shift: float,
        metric: FloatArray | None = None,
        pooled: bool = False,
    ) -> None:
        self.features = features
        self.horizon = horizon
        self.ridge = ridge
        self.shift = shift
        n_states, _, self.dim = features.shape
        checks.require_memory(
            f"Statistics for {self.dim:,} features, {n_states:,} states and horizon {horizon:,}",
            4 * horizon * self.dim * (self.dim + n_states),
        )
        metric = np.eye(self.dim) if metric is None else metric
        groups = 1 if pooled else horizon
        self.upper = np.tile(math.sqrt(ridge) * metric, (groups, 1, 1))
        self.reward_sum = np.zeros((groups, self.dim))
        self._by_state = np.zeros((groups, n_states, self.dim))  # A step then adds to one row.
        self.information = np.zeros(groups)

    @property
    def next_sum(self) -> FloatArray:
        return self._by_state.mT

    @next_sum.setter
    def next_sum(self, sums: FloatArray) -> None:
        self._by_state = sums.mT.copy()

    def add(self, data: Transitions, gram: bool = True) -> None:
        """Add transitions that have passed `Transitions.check`. Without `gram`, only sum."""
        by_blocks = gram and self._is_long(data)
        upper = self.upper if gram and not by_blocks else self.upper[:0]
        sums = self.reward_sum, self._by_state, self.information
        _add_linear(data.columns, self.shift, self.features, upper, *sums)
        if by_blocks:
            self._add_grams(data)

    def _is_long(self, data: Transitions) -> bool:
        """Say whether `_blocks` pay. The loops take each pair once, so are quick for few states."""
        rows = min(len(data.layer) // len(self.upper), len(self.features))
        return rows >= LONG_BATCH and self.dim <= MOST_BLOCKED_FEATURES

    def _blocks(self, data: Transitions) -> Iterator[tuple[int, IntArray, FloatArray]]:
        """Yield a group, some of its rows, and their features."""
        table = self.features.reshape(-1, self.dim)
        pairs = data.state * self.features.shape[1] + data.action
        groups = np.minimum(data.layer, len(self.upper) - 1)
        for group in range(len(self.upper)):
            rows = np.flatnonzero(groups == group)
            for block in row_blocks(len(rows), self.dim):
                yield group, rows[block], table.take(pairs[rows[block]], axis=0)

    def _add_grams(self, data: Transitions) -> None:
        """Rotate in each block's triangular factor, which has the Gram matrix of its rows."""
        for group, rows, features in self._blocks(data):
            weighted = np.sqrt(data.count[rows, None]) * features
            factor = np.array(np.linalg.qr(weighted, mode="r"), order="C")
            groups = np.full(len(factor), group)
            add_rows(groups, factor, np.ones(len(factor)), self.upper, self.information)

    def chain(
        self,
        beta: FloatArray,
        start: FloatArray,
        value_range: tuple[float, float],
        discount: float = 1.0,
    ) -> BellmanChain:
        """Return GOLF's program on a copy of these statistics."""
        factor = by_layer(self.upper.transpose(0, 2, 1), self.horizon)
        reward_sum = by_layer(self.reward_sum, self.horizon)
        next_sum = np.multiply(discount, self.next_sum, order="C")
        if len(next_sum) < self.horizon:
            next_sum = np.broadcast_to(next_sum, (self.horizon, *next_sum.shape[1:]))
        return BellmanChain.from_factor(
            self.features, factor, reward_sum, next_sum, beta, start, value_range
        )

    def squared_widths(self, data: Transitions) -> FloatArray:
        """Return each row's ``‖φ‖²`` in its group's inverse Gram norm."""
        if not self._is_long(data):
            return _squared_widths(data.layer, data.state, data.action, self.features, self.upper)
        inverses = self._inverses()
        squares = np.empty(len(data.layer))
        for group, rows, features in self._blocks(data):
            squares[rows] = row_norms(features @ inverses[group]) ** 2
        return squares

    def target_sums(self, group: int, values: FloatArray) -> FloatArray:
        """Return ``Σ φ (r + values[s'])``."""
        return np.asarray(self.reward_sum[group] + self.next_sum[group] @ values)

    @cached_property
    def _pairs(self) -> FloatArray:
        return self.features.transpose(1, 0, 2).reshape(-1, self.dim)

    def widths(self) -> FloatArray:
        """Return ``‖φ‖`` in each group's inverse Gram norm, of shape (groups, S, A)."""
        inverses = self._inverses()
        blocks = row_blocks(len(self._pairs), len(inverses) * self.dim)
        widths = [row_norms(self._pairs[block] @ inverses) for block in blocks]
        return pair_table(np.concatenate(widths, axis=1), len(self.features))

    def _inverses(self) -> FloatArray:
        from scipy.linalg.lapack import dtrtri

        return np.array([dtrtri(upper)[0] for upper in self.upper])

    def _whitened(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        inverses = self._inverses()
        whiten = inverses.mT
        rewards = np.matvec(whiten, self.reward_sum)
        return self._pairs @ inverses, rewards, whiten @ self.next_sum, whiten

    def joint_fit(self) -> LinearFit:
        """Return the regressions of all groups in one."""
        return LinearFit(*self._whitened())

    def fits(self) -> list[LinearFit]:
        """Return each group's regression."""
        return list(map(LinearFit, *self._whitened()))

    def evaluate(
        self, policy: FloatArray, start: FloatArray, discount: float = 1.0
    ) -> tuple[float, FloatArray]:
        """Return a policy's least-squares value, and ``‖c_h‖`` in each inverse Gram norm.

        c_h is the policy's discounted mean feature in layer h, under the fitted model.
        """
        from scipy.linalg import cho_solve

        mass = start
        value = 0.0
        norms = np.empty(self.horizon)
        for layer in range(self.horizon):
            group = min(layer, len(self.upper) - 1)
            upper = self.upper[group]
            mean_feature = np.tensordot(mass[:, None] * policy[layer], self.features)
            weights = cho_solve((upper, False), mean_feature, check_finite=False)
            norms[layer] = np.linalg.norm(upper @ weights)
            value += float(weights @ self.reward_sum[group])
            mass = discount * weights @ self.next_sum[group]
        return value, norms


@kernel
def information_gain(visits: FloatArray, ridge: float) -> float:
    """Return ``Γ = Σ ln(1 + visits / ridge)``, with few logarithms."""
    total = 0.0
    excess = 0.0  # The product so far less 1, which a large ridge cannot round away.
    for count in visits:
        if count > 0:
            excess += (1 + excess) * (count / ridge)
            if excess > 1e100:
                total = total + math.log1p(excess)
                excess = 0.0
    return total + math.log1p(excess)


@kernel
def _layer_gains(visits: FloatArray, ridge: float) -> FloatArray:
    gains = np.empty(len(visits))
    for layer in range(len(visits)):
        gains[layer] = information_gain(visits[layer], ridge)
    return gains


class TabularStatistics(TransitionCounts):
    """Each group's counts, with the methods of `LinearStatistics` for one-hot features."""

    def __init__(self, task: Task, ridge: float, pooled: bool = False) -> None:
        super().__init__(task, pooled, listed=True)
        self.ridge = ridge
        self.dim = self.visits.shape[1]

    @property
    def information(self) -> FloatArray:
        """Γ_h = ln det(gram_h / ridge), of shape (groups,)."""
        return _layer_gains(self.visits, self.ridge)

    def chain(
        self,
        beta: FloatArray,
        start: FloatArray,
        value_range: tuple[float, float],
        discount: float = 1.0,
    ) -> BellmanChain:
        weight = by_layer(self.by_state(self.visits + self.ridge), self.task.horizon)
        reward_sum = by_layer(self.by_state(self.reward_sum), self.task.horizon)
        offsets, states, counts = self.successors_by_state()[0]
        next_counts = SparseRows(offsets, states, discount * counts)
        return TabularChain(weight, reward_sum, next_counts, beta, start, value_range)

    def _next_counts(self, group: int) -> SparseRows:
        return self.successors.counts.block(group, self.dim)

    def squared_widths(self, data: Transitions) -> FloatArray:
        groups = np.minimum(data.layer, len(self.visits) - 1)
        visits: FloatArray = self.visits[groups, data.action * self.n_states + data.state]
        return 1 / (visits + self.ridge)

    def target_sums(self, group: int, values: FloatArray) -> FloatArray:
        return np.asarray(self.reward_sum[group] + self._next_counts(group).times(values))

    def widths(self) -> FloatArray:
        return pair_table((self.visits + self.ridge) ** -0.5, self.n_states)

    def joint_fit(self) -> TabularFit:
        gram = self.visits.ravel() + self.ridge
        return TabularFit(gram, self.reward_sum.ravel(), self.successors.counts)

    def fits(self) -> list[TabularFit]:
        return [
            TabularFit(visits + self.ridge, self.reward_sum[group], self._next_counts(group))
            for group, visits in enumerate(self.visits)
        ]

    def evaluate(
        self, policy: FloatArray, start: FloatArray, discount: float = 1.0
    ) -> tuple[float, FloatArray]:
        mass = start
        value = 0.0
        norms = np.empty(len(policy))
        for layer in range(len(policy)):
            share = (mass * policy[layer].T).ravel()
            group = min(layer, len(self.visits) - 1)
            weights = share / (self.visits[group] + self.ridge)
            norms[layer] = math.sqrt(weights @ share)
            value += float(weights @ self.reward_sum[group])
            mass = self._next_counts(group).column_sums(discount * weights, self.n_states)
        return value, norms


def leverages(squared_widths: FloatArray, counts: FloatArray) -> FloatArray:
    """Bound the summed leverages of each row's steps, in whatever order a batch took them.

    With w the row's width before the batch, its j-th step has at most ``w² / (1 + j w²)``.
    """
    first = squared_widths / (1 + squared_widths)
    return np.asarray(first + np.log1p(first * np.maximum(counts - 1, 0)))


@kernel
def _add_moments(columns: Columns, shift: float, pairs: FloatArray, moments: FloatArray) -> None:
    layers, states, actions, rewards, next_states, weights = columns
    for row in range(len(layers)):
        group = min(layers[row], len(pairs) - 1)
        term = weights[row]
        pairs[group, actions[row] * moments.shape[2] + states[row]] += term
        for power in range(3):
            moments[group, power, next_states[row]] += term
            term *= rewards[row] - shift


@inner_kernel
def residual_squares(
    pairs: FloatArray,
    moments: FloatArray,
    group: int,
    values: FloatArray,
    predictions: FloatArray,
    products: float,
) -> float:
    """Return the sum of `Residuals`, given the weighted sum of targets times predictions."""
    total = -2 * products
    for state in range(len(values)):
        value = values[state]
        total += (moments[group, 0, state] * value + 2 * moments[group, 1, state]) * value
        total += moments[group, 2, state]
    for pair in range(pairs.shape[1]):
        total += pairs[group, pair] * predictions[pair] * predictions[pair]
    return max(total, 0.0)


class Residuals(Stateful):
    """The moments that give ``Σ weight · (r + V(s') - prediction)²`` for any V and any fit.

    `sums` must be empty statistics, grouped as the regressions are.

    Attributes
    ----------
    pairs : ndarray of shape (groups, A·S)
        The total weight of each pair.
    moments : ndarray of shape (groups, 3, S)
        The weighted sums of 1, r and r², by next state.
    """

    STATE = ("sums", "pairs", "moments")

    def __init__(
        self, sums: LinearStatistics | TabularStatistics, n_states: int, n_actions: int
    ) -> None:
        self.sums = sums
        groups = len(sums.reward_sum)
        self.pairs = np.zeros((groups, n_actions * n_states))
        self.moments = np.zeros((groups, 3, n_states))

    def add(self, data: Transitions, weights: FloatArray) -> None:
        """Add rows, each with the total weight of its steps."""
        weighted = replace(data, count=weights + 1e-300)  # A count of 0 would mark a free slot.
        if isinstance(self.sums, LinearStatistics):
            self.sums.add(weighted, gram=False)
        else:
            self.sums.add(weighted)
        _add_moments(weighted.columns, self.sums.shift, self.pairs, self.moments)

    def squares(self, group: int, fit: Fit, values: FloatArray, predictions: FloatArray) -> float:
        """Return the sum for `predictions` that are ``fit.backup(values)``."""
        products = float(fit.weights(values) @ self.sums.target_sums(group, values))
        return residual_squares(self.pairs, self.moments, group, values, predictions, products)
