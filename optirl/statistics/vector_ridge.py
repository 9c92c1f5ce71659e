"""Ridge statistics on vector states, in memory that does not grow with the steps.

A step's own features enter exactly. Its next state is replaced by a centre of a net, and a kernel's
features by their part on a span. Both move its regression target, by amounts that are summed here.
"""

import math
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np

from optirl.classes.kernel import MAX_RANK, KernelClass, Span
from optirl.classes.linear import LinearClass, features_at
from optirl.statistics.fits import LinearFit
from optirl.statistics.net import StateNet, spreads
from optirl.statistics.ridge import by_layer, leverages
from optirl.storage.archive import Stored
from optirl.tasks.task import Task
from optirl.tasks.transitions import Transitions
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.programs.chain import BellmanChain

LEAST_RESIDUAL = 1e-8  # Of k(z, z). A pair this near the span never joins it.
JITTER = 1e-10  # Of k(z, z), on the anchors' diagonal. It keeps their factor well conditioned.
PAIRS_AT_ONCE = 32  # scikit-learn evaluates a kernel only on all pairs of two lists.
ROWS_AT_ONCE = 4096
ROWS_FACTORED = 128  # At once. Their leverages cost the square of this.
MAX_NUMBERS = 2**23  # In the features and sums of a program. The net is full when they reach it.
FINEST = 0.003  # ρ of an empty net, in standard deviations.
COARSEST = 3.0  # ρ of a full one.
SPAN_SHARE = 0.04  # Of λ / (10 + n): the squared length that the span may miss of the nth step.
MISFIT_SHARE = 0.2  # Of the mean e² so far: the span may miss that much too.


def _absorb(
    upper: FloatArray, features: FloatArray, counts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a Gram matrix's factor after some more rows, and each row's leverage in turn."""
    from scipy.linalg import lapack, solve_triangular

    squared_widths = np.empty(len(counts))
    for begin in range(0, len(counts), ROWS_FACTORED):
        part = slice(begin, begin + ROWS_FACTORED)
        rows = np.sqrt(counts[part])[:, None] * features[part]
        white = solve_triangular(upper, rows.T, trans="T", check_finite=False)
        # A row's pivot is 1 plus its squared width after the rows before it.
        own, failed = lapack.dpotrf(np.eye(len(rows)) + white.T @ white)
        lengths = np.einsum("ij,ij->j", white, white)
        precise = not failed and lengths.max() < 1e8
        squares = np.minimum(own.diagonal() ** 2 - 1 + 1e-6, lengths) if precise else lengths
        squared_widths[part] = squares.clip(min=0) / counts[part]
        upper = lapack.dtpqrt(0, min(len(upper), 16), upper, rows)[0]
    return np.sign(upper.diagonal())[:, None] * upper, leverages(squared_widths, counts)


class FeatureEmbedding(Stored):
    """A linear class's own features, which miss nothing."""

    def __init__(self, function_class: LinearClass, n_actions: int) -> None:
        self.function_class = function_class
        self.n_actions = n_actions

    @property
    def linear(self) -> LinearClass:
        """The class in these coordinates."""
        return self.function_class

    def _features(self, states: FloatArray) -> FloatArray:
        features = features_at(self.function_class.features, states)
        checks.require_shape("The features", features.shape, ("n", self.n_actions, "d"))
        return features

    def embed(
        self, states: FloatArray, actions: IntArray, tolerance: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates of pairs, and the length of what they miss of each."""
        return self._features(states)[np.arange(len(states)), actions], np.zeros(len(states))

    def distances(self, states: FloatArray, others: FloatArray) -> FloatArray:
        """Return ``max_a ‖φ(s, a) - φ(s', a)‖``, pair by pair."""
        gaps = self._features(states) - self._features(others)
        return np.asarray(np.linalg.norm(gaps, axis=2).max(axis=1))

    def blocks(self, states: FloatArray, actions: IntArray, dim: int) -> tuple[IntArray, IntArray]:
        """Return the diagonal block of the Gram matrix for each pair, and for each coordinate."""
        return np.zeros(len(states), np.int64), np.zeros(dim, np.int64)


class KernelEmbedding(Stored):
    """Orthonormal coordinates on a span that grows: a pair joins it if it is too far from it.

    A pair's coordinates are those on the span as it was just after that pair, so they depend on
    nothing later (Engel, Mannor and Meir, 2004). A span at its limit grows no more.
    """

    STATE = ("span",)

    def __init__(self, function_class: KernelClass) -> None:
        self.function_class = function_class
        self.span: Span | None = None

    @property
    def linear(self) -> LinearClass:
        """The class on the span so far."""
        return LinearClass(self.span)

    def embed(
        self, states: FloatArray, actions: IntArray, tolerance: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates of pairs in turn, and the length of what they miss of each.

        `tolerance` is the squared distance past which a pair joins the span.
        """
        functions = self.function_class
        points = functions.points(states)[np.arange(len(states)), actions]
        variances = functions.variances(points)
        span = self.span or Span(functions, points[:0], np.zeros((0, 0)))
        known = rank = len(span.anchors)
        basis = np.zeros((min(known + len(points), MAX_RANK), len(points)))
        if known:
            basis[:known] = span.coordinates(points)
        residual = variances - np.einsum("ij,ij->j", basis[:known], basis[:known])
        limits = np.maximum(tolerance, LEAST_RESIDUAL * variances)
        pivots: dict[int, float] = {}
        if not known:
            limits[0] = -1.0  # A program needs one coordinate.
        while rank < len(basis):
            far = residual > limits
            if not far.any():
                break
            at = int(far.argmax())
            covariances = functions.gram(points[[at]], points[at:])[0]
            column = covariances - basis[:rank, at] @ basis[:rank, at:]
            pivots[at] = math.sqrt(residual[at] + (JITTER * variances[at] or 1.0))
            basis[rank, at:] = column / pivots[at]
            residual[at:] -= basis[rank, at:] ** 2
            limits[at] = np.inf
            rank += 1
        if pivots:
            factor = np.pad(span.factor, (0, len(pivots)))
            factor[known:] = np.tril(basis[:rank, [*pivots]].T, known - 1)
            factor[known:, known:] += np.diag([*pivots.values()])
            self.span = Span(functions, np.vstack([span.anchors, points[[*pivots]]]), factor)
        return basis[:rank].T, np.sqrt(residual.clip(min=0))

    def distances(self, states: FloatArray, others: FloatArray) -> FloatArray:
        """As `FeatureEmbedding.distances`, in the kernel's space."""
        functions = self.function_class
        left = functions.points(states)
        right = functions.points(others)
        squares = []
        if functions.stationary:
            gaps = (left - right).reshape(-1, left.shape[2])
            origin = np.zeros((1, left.shape[2]))
            squares.append(2 * (functions.variances(origin) - functions.gram(origin, gaps)[0]))
        else:
            pairs = np.stack([left, right], axis=2).reshape(-1, left.shape[2])
            for begin in range(0, len(pairs), 2 * PAIRS_AT_ONCE):
                block = pairs[begin : begin + 2 * PAIRS_AT_ONCE]
                gram = functions.gram(block, block)
                own = gram.diagonal()
                squares.append(own[::2] + own[1::2] - 2 * gram.diagonal(1)[::2])
        widest = np.concatenate(squares).reshape(len(states), -1).max(axis=1)
        return np.asarray(np.sqrt(widest.clip(min=0)))

    def blocks(self, states: FloatArray, actions: IntArray, dim: int) -> tuple[IntArray, IntArray]:
        """As `FeatureEmbedding.blocks`. Unrelated actions have one each."""
        assert self.span is not None
        marks = self.function_class.points(states)[np.arange(len(states)), actions, -1]
        return marks.astype(np.int64), self.span.anchors[:, -1].astype(np.int64)


class VectorRidge(Stored):
    """Each group's ridge regression, where a group is a layer or, if `pooled`, all layers.

    Attributes
    ----------
    net : StateNet
        The states at which a program values its hypotheses.
    upper : ndarray of shape (groups, d, d)
        The Gram matrix, ridge included, is ``upper[g].T @ upper[g]``.
    reward_sum, next_sum : ndarrays of shape (groups, d) and (groups, d, N)
    misfit : ndarray of shape (groups,)
        Σ e², where a function of norm W has its Bellman error on a step moved by at most W e. That
        includes the class's `radius` ζ.
    moments : ndarray of shape (groups, 4, N + 1)
        The sums of 1, r, r² and e² over the steps into each cell, each weighed by its leverage.
        The last cell is for steps that no layer follows.
    has_moments : bool
        False for statistics from a version 2 file, which did not keep them.
    starts : ndarray of shape (N,)
        The episodes that began in each cell. A fixed start counts once.
    start_misfit : float
        Σ e over those starts.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        "embedding",
        "net",
        "upper",
        "reward_sum",
        "next_sum",
        "misfit",
        "moments",
        "has_moments",
        "starts",
        "start_misfit",
        "steps",
    )

    def __init__(
        self,
        task: Task,
        function_class: LinearClass | KernelClass,
        ridge: float,
        shift: float,
        max_centres: int,
        pooled: bool,
    ) -> None:
        if (
            isinstance(function_class, KernelClass)
            and function_class.inputs is None
            and function_class.n_actions != task.n_actions
        ):
            raise InputError(
                f"The task has {task.n_actions} actions, and the KernelClass has "
                f"{function_class.n_actions}. Pass it n_actions={task.n_actions}."
            )
        self.task = task
        self.function_class = function_class
        self.ridge = ridge
        self.shift = shift
        self.max_centres = max_centres
        self.pooled = pooled
        self.net = StateNet(max_centres)
        self.embedding = (
            KernelEmbedding(function_class)
            if isinstance(function_class, KernelClass)
            else FeatureEmbedding(function_class, task.n_actions)
        )
        groups = 1 if pooled else task.horizon
        self.upper, self.next_sum = np.zeros((2, groups, 0, 0))
        self.reward_sum = np.zeros((groups, 0))
        self.misfit = np.zeros(groups)
        self.moments = np.zeros((groups, 4, 1))
        self.has_moments = True
        self.starts = np.zeros(0)
        self.start_misfit = 0.0
        self.steps = 0

    @property
    def fill(self) -> float:
        """The share of the net's room that is taken."""
        numbers = self.next_sum[0].size * (self.task.horizon + self.task.n_actions)
        return max(len(self.net) / self.max_centres, numbers / MAX_NUMBERS)

    @property
    def information(self) -> FloatArray:
        """``Γ = ln det(gram / λ)`` for each layer."""
        diagonals = np.diagonal(self.upper, axis1=1, axis2=2)
        return self.by_layer(np.log(diagonals**2 / self.ridge).sum(axis=1).clip(min=0))

    def by_layer(self, table: FloatArray) -> FloatArray:
        """Return a copy of a table by groups, with a row for each layer."""
        return by_layer(table, self.task.horizon)

    def add(self, data: Transitions) -> None:
        """Add transitions that have passed `Transitions.check`, in their order."""
        for begin in range(0, len(data.layer), ROWS_AT_ONCE):
            part: list[Any] = [column[begin : begin + ROWS_AT_ONCE] for column in data.columns]
            self._add(self.task.start is None and data.episodes > 0, *part)

    def _add(
        self,
        with_starts: bool,
        layers: IntArray,
        states: FloatArray,
        actions: IntArray,
        rewards: FloatArray,
        next_states: FloatArray,
        counts: FloatArray,
    ) -> None:
        from scipy.sparse import csr_array

        self.steps += len(layers)
        features, errors = self._embed(states, actions)
        onward = np.full(len(layers), self.pooled) | (layers < self.task.horizon - 1)
        cells = np.full(len(layers), -1)
        self._resize(features.shape[1])
        first = layers == 0
        if with_starts and first.any():
            self._add_starts(states[first], counts[first])
        if onward.any():
            cells[onward], next_errors = self._cells(next_states[onward])
            errors[onward] += next_errors
        features = np.pad(features, ((0, 0), (0, self.upper.shape[1] - features.shape[1])))
        groups = layers % len(self.upper)
        blocks, owners = self.embedding.blocks(states, actions, features.shape[1])
        rewards = rewards - self.shift
        np.add.at(self.misfit, groups, counts * errors**2)
        influence = np.zeros(len(layers))
        for group, block in np.unique(np.column_stack([groups, blocks]), axis=0):
            rows = np.flatnonzero((groups == group) & (blocks == block))
            columns = np.flatnonzero(owners == block)
            if not len(columns):
                continue
            weights = counts[rows]
            taken = features[np.ix_(rows, columns)]
            square = group, *np.ix_(columns, columns)
            self.upper[square], influence[rows] = _absorb(self.upper[square], taken, weights)
            self.reward_sum[group, columns] += (weights * rewards[rows]) @ taken
            if onward[rows[0]]:
                reached, slots = np.unique(cells[rows], return_inverse=True)
                arrivals = csr_array((weights, (slots, np.arange(len(rows)))))
                self.next_sum[group][np.ix_(columns, reached)] += (arrivals @ taken).T
        if self.has_moments:
            terms = np.column_stack([np.ones(len(layers)), rewards, rewards**2, errors**2])
            terms *= self._moment_weights(influence, counts)[:, None]
            np.add.at(self.moments.transpose(0, 2, 1), (groups, cells), terms)

    def _moment_weights(self, influence: FloatArray, counts: FloatArray) -> FloatArray:
        return influence

    def _embed(self, states: FloatArray, actions: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates of pairs, and how far off Q* may be at each, as a share of W."""
        features, missed = self.embedding.embed(states, actions, self._tolerance())
        norm_bound = self.function_class.norm_bound
        assert norm_bound is not None
        return features, missed + self.function_class.radius / norm_bound

    def _tolerance(self) -> float:
        """A span far finer than the net would cost time, and take the net's room."""
        wanted = SPAN_SHARE * self.ridge / (10 + self.steps / len(self.upper))
        return max(wanted, MISFIT_SHARE * float(self.misfit.sum()) / max(self.steps, 1))

    def _cells(self, states: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each state's cell, and how far a function of norm 1 can differ at its centre."""
        radius = FINEST * (COARSEST / FINEST) ** self.fill if self.fill < 1 else math.inf
        seen = np.vstack([self.net.centres, states]) if len(self.net) else states
        cells = self.net.add(states, radius, spreads(seen))
        reached, slots = np.unique(cells, return_inverse=True)
        n_actions = self.task.n_actions
        centres = np.repeat(self.net.centres[reached], n_actions, axis=0)
        actions = np.tile(np.arange(n_actions), len(reached))
        features, missed = self._embed(centres, actions)
        self._resize(features.shape[1])
        moved = self.embedding.distances(states, self.net.centres[cells])
        return cells, moved + missed.reshape(-1, n_actions).max(axis=1)[slots]

    def _resize(self, dim: int) -> None:
        """Make room for new coordinates and centres, on which the steps so far are zero."""
        known, centres = self.next_sum.shape[1:]
        if isinstance(self.embedding, FeatureEmbedding) and known:
            checks.require_shape("The features", (dim,), (known,))
        if (dim, len(self.net)) == (known, centres):
            return
        size = 4 * self.task.horizon * dim * (dim + len(self.net))
        checks.require_memory(f"Statistics for {dim:,} features", size, "Lower max_steps.")
        more = (0, dim - known)
        new = (0, len(self.net) - centres)
        self.upper = np.pad(self.upper, ((0, 0), more, more))
        self.upper[:, known:, known:] = math.sqrt(self.ridge) * np.eye(dim - known)
        self.reward_sum = np.pad(self.reward_sum, ((0, 0), more))
        self.next_sum = np.pad(self.next_sum, ((0, 0), more, new))
        self.starts = np.pad(self.starts, new)
        if self.has_moments:
            self.moments = np.insert(self.moments, np.full(new[1], centres), 0.0, axis=2)

    def add_fixed_start(self) -> None:
        """Give the task's start a cell, if it has a fixed one that has none yet."""
        if self.task.start is not None and not self.starts.any():
            self._add_starts(self.task.start[None], np.ones(1))

    def _add_starts(self, states: FloatArray, counts: FloatArray) -> None:
        cells, errors = self._cells(states)
        np.add.at(self.starts, cells, counts)
        self.start_misfit += float(errors @ counts)

    def copy(self) -> Self:
        """Return statistics that share only the task and the class with these."""
        return deepcopy(self, {id(shared): shared for shared in (self.task, self.function_class)})

    def centre_features(self) -> FloatArray:
        """Return the coordinates of every action at the centres, of shape (N, A, d)."""
        return features_at(self.embedding.linear.features, self.net.centres)

    def fit(self, group: int, features: FloatArray) -> LinearFit:
        """Return a group's regression at the `centre_features`."""
        from scipy.linalg import lapack
        from scipy.linalg.blas import dtrmm

        whiten = lapack.dtrtri(self.upper[group])[0].T
        pairs = features.transpose(1, 0, 2).reshape(-1, features.shape[2])
        white = dtrmm(1.0, whiten, pairs.T, lower=True).T
        next_sum = dtrmm(1.0, whiten, self.next_sum[group], lower=True)
        return LinearFit(white, whiten @ self.reward_sum[group], next_sum, whiten)

    def chain(
        self, features: FloatArray, beta: FloatArray, value_range: tuple[float, float]
    ) -> BellmanChain:
        """Return GOLF's program on the centres in sorted order, with copies of these statistics."""
        order = np.lexsort(self.net.centres.T[::-1])
        factor = np.ascontiguousarray(self.by_layer(self.upper).transpose(0, 2, 1))
        next_sum = self.task.discount * self.next_sum.take(order, axis=2)
        sums = self.by_layer(self.reward_sum), self.by_layer(next_sum)
        start = self.starts[order] / self.starts.sum()
        return BellmanChain.from_factor(features[order], factor, *sums, beta, start, value_range)

    def check_state(self) -> None:
        """Refuse arrays that compiled loops could not index safely."""
        groups = 1 if self.pooled else self.task.horizon
        dim = self.reward_sum.shape[-1]
        checks.require_shape("reward_sum", self.reward_sum.shape, (groups, dim))
        checks.require_shape("misfit", self.misfit.shape, (groups,))
        checks.require_shape("upper", self.upper.shape, (groups, dim, dim))
        checks.require_shape("next_sum", self.next_sum.shape, (groups, dim, len(self.net)))
        checks.require_shape("starts", self.starts.shape, (len(self.net),))
        if self.has_moments:
            checks.require_shape("moments", self.moments.shape, (groups, 4, len(self.net) + 1))
