"""Bayesian ridge and kernel regressions that estimate their own ridge and noise level."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import blas, lapack

from optirl.classes.kernel_matrix import covariances, variances
from optirl.heuristics.rounded_fit import RoundedFit
from optirl.statistics.ridge import rotate_in, solve_transposed
from optirl.storage.archive import Stored
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import inner_kernel, simd_kernel
from optirl_solvers.common.vectors import dot

INTERCEPT_RIDGE = 1e-4  # Next to none, so that the rewards' origin does not matter.
DAMPING = 2.0  # The parameters' worth of evidence that a step credits to the present ridge.
# A row becomes a centre if the span misses this share of the ridge, or its square of the variance.
NOVELTY = 0.01
LONG_BATCH = 32  # From so many rows at once, a full kernel model works in single precision,
LONG_RUN = 1024  # if they and those learnt are so many.
MOST_LEVERAGE = 1e4  # Of a batch that is learnt so. Rounding errs by 1e-7 of this.


@inner_kernel
def solve(upper: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with ``upper^-1 vector``."""
    size = len(vector)
    for pivot in range(size - 1, -1, -1):
        entry = vector[pivot]
        row = upper[pivot, pivot + 1 : size]
        rest = vector[pivot + 1 :]
        for place in range(len(rest)):
            entry -= row[place] * rest[place]
        vector[pivot] = entry / upper[pivot, pivot]


@inner_kernel
def learn(factor: FloatArray, weights: FloatArray, joined: FloatArray) -> float:
    """Add a row, padded and then joined by its target, to a model. Return its mean beforehand.

    The last entry of `joined` is left with the root of the loss's growth.
    """
    predicted = dot(joined, weights)
    rotate_in(factor, joined, 1.0, joined)
    for place in range(len(weights)):
        weights[place] = factor[place, -1]
    solve(factor, weights)
    return predicted


@simd_kernel
def linear_moments(
    row: FloatArray, models: IntArray, factors: FloatArray, weights: FloatArray, out: FloatArray
) -> None:
    """Write each model's mean and variance at `row` to `out`, of shape (2, 1, models)."""
    for place, model in enumerate(models):
        out[0, 0, place] = dot(weights[model], row)
        out[1, 0, place] = solve_transposed(factors[model], row.copy())


@inner_kernel
def to_similarities(squared_distances: FloatArray) -> None:
    """Overwrite each r² with ``(1 + 2r) / (1 + r)²``.

    That is the Matérn 3/2 kernel averaged over an exponential law of inverse lengths, so it is
    positive definite, and forgives a poor choice of length.
    """
    for place in range(len(squared_distances)):
        distance = math.sqrt(abs(squared_distances[place]))
        squared_distances[place] = (1 + 2 * distance) / (1 + distance) ** 2


@inner_kernel
def kernel_features(
    row: FloatArray, centers: FloatArray, root: FloatArray, out: FloatArray
) -> float:
    """Write the Nyström features of `row` to `out`, and return the variance that they miss."""
    for place in range(len(out)):
        out[place] = 0.0
    for column in range(len(row)):
        value = row[column]
        others = centers[column]
        for place in range(len(out)):
            out[place] += (others[place] - value) ** 2
    to_similarities(out)
    return 1 - solve_transposed(root, out)


@simd_kernel
def kernel_moments(
    row: FloatArray,
    models: IntArray,
    centers: FloatArray,
    roots: FloatArray,
    sizes: IntArray,
    factors: FloatArray,
    weights: FloatArray,
    ridge: float,
    out: FloatArray,
) -> None:
    """Write each model's mean and variance at `row` to `out`, of shape (2, 1, models)."""
    for place, model in enumerate(models):
        features = np.empty(sizes[model])
        features[0] = 1.0
        missed = kernel_features(row, centers[model], roots[model], features[1:])
        out[0, 0, place] = dot(weights[model], features)
        out[1, 0, place] = solve_transposed(factors[model], features)
        if sizes[model] < weights.shape[1]:
            out[1, 0, place] += abs(missed) / ridge


def whiten(rows: FloatArray, upper: FloatArray) -> FloatArray:
    """Return ``rows @ inv(upper)``."""
    if not rows.size:
        return rows
    if len(rows) < 2 * len(upper):
        return np.asarray(blas.dtrsm(1.0, upper.T, rows.T, lower=1)).T
    inverse = lapack.dtrtri(upper)[0]  # A product is twice as quick as a solve.
    return np.asarray(blas.dtrmm(1.0, inverse, rows, side=1))


def squared_norms(rows: FloatArray) -> FloatArray:
    """Return the squared norm of each row."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def with_zeros(array: FloatArray, count: int) -> FloatArray:
    """Return `array` with `count` more entries of zeros on its first axis."""
    longer = np.zeros((len(array) + count, *array.shape[1:]))
    longer[: len(array)] = array
    return longer


class RidgeModels(Stored):
    """A linear regression for each model, whose first feature is the intercept's.

    The prior variance of a weight is σ²/`ridge`, and all variances are given in units of σ².
    """

    STATE: ClassVar[tuple[str, ...]] = ("ridge", "loss", "factors", "weights", "sizes")

    def __init__(self, models: int, width: int, ridge: float) -> None:
        self.ridge = ridge
        self.loss = 0.0  # The least penalised squared loss, summed over the models.
        # For each model, the upper Cholesky factor R of its Gram matrix, then ``R @ weights``.
        self.factors = np.zeros((0, width, width + 1))
        self.weights = np.zeros((0, width))
        self.sizes = np.zeros(0, dtype=np.int64)  # The features in use, which come first.
        self.open(models)

    def check_state(self) -> None:
        """Raise `InputError` unless the loaded arrays agree, as compiled code assumes."""
        count, width = self.weights.shape
        checks.require_shape("factors", self.factors.shape, (count, width, width + 1))
        checks.require_shape("sizes", self.sizes.shape, (count,))
        if not ((self.sizes >= 1) & (self.sizes <= width)).all():
            raise InputError("The stored sizes do not fit the stored models.")

    @property
    def dim(self) -> int:
        """The length of a row, less the intercept's feature."""
        return int(self.weights.shape[1] - 1)

    def open(self, count: int) -> None:
        """Start `count` more models."""
        start, width = self.weights.shape
        self.factors = with_zeros(self.factors, count)
        self.weights = with_zeros(self.weights, count)
        self.sizes = np.append(self.sizes, np.full(count, width))
        self.factors[start:, range(width), range(width)] = math.sqrt(self.ridge)
        self.factors[start:, 0, 0] = math.sqrt(INTERCEPT_RIDGE)

    def moments(self, rows: FloatArray, models: IntArray) -> FloatArray:
        """Return the means and the variances, of shape (2, rows, models)."""
        out = np.empty((2, len(rows), len(models)))
        if len(rows) == 1:
            linear_moments(rows[0], models, self.factors, self.weights, out)
        else:
            for place, model in enumerate(models):
                out[:, :, place] = self._posterior(rows, model)
        return out

    def means(self, rows: FloatArray, models: IntArray) -> FloatArray:
        """Return the means alone, of shape (models, rows)."""
        return self.weights[models] @ rows.T

    def add_row(self, row: FloatArray, target: float, model: int) -> float:
        """Learn one row, and return the mean that the model gave it beforehand."""
        size = len(row)
        joined = np.zeros(self.factors.shape[2])
        joined[:size] = row
        joined[-1] = target
        predicted = learn(self.factors[model], self.weights[model, :size], joined)
        self.loss += joined.item(-1) ** 2
        return predicted

    def add(self, rows: FloatArray, targets: FloatArray, model: int) -> FloatArray:
        """Learn many rows, and return the means that the model gave them beforehand."""
        predicted = rows @ self.weights[model, : rows.shape[1]]
        self._refactor(model, rows.T @ rows, targets @ rows, float(targets @ targets))
        return predicted

    def determined(self) -> float:
        """Return the effective number of weights that the data determine, intercepts apart."""
        total = 0.0
        for factor, size in zip(self.factors, self.sizes, strict=True):
            inverse = lapack.dtrtri(factor[:size, :size].T, lower=1)[0][:, 1:]
            total += size - 1 - self.ridge * np.einsum("ij,ij", inverse, inverse)
        return max(float(total), 0.0)

    def better_ridge(self, determined: float, variance: float) -> float:
        """Return the ridge after a step of MacKay's (1992) iteration for the most evidence.

        At its fixed point, the penalty over the noise `variance` equals `determined`.
        """
        penalty = self.ridge * squared_norms(self.weights[:, 1:]).sum() / variance
        # The floor keeps the ridge above the Gram matrix's rounding, however long the run.
        least = 1e-11 * self._diagonals()[:, 1:].max() ** 2
        return float(max(self.ridge * (determined + DAMPING) / (penalty + DAMPING), least))

    def set_ridge(self, ridge: float) -> None:
        """Change the ridge, as if it had been this from the start."""
        for model, size in enumerate(self.sizes):
            change = np.diag(np.append(0.0, np.full(size - 1, ridge - self.ridge)))
            self._refactor(model, change, 0.0, 0.0)
            unused = range(size, self.weights.shape[1])
            self.factors[model, unused, unused] = math.sqrt(ridge)
        self.ridge = ridge

    def information(self) -> float:
        """Return the sum over the models of ``ln det(gram / ridge)``, up to a constant."""
        diagonals = self._diagonals()
        return float(2 * np.log(diagonals).sum() - diagonals[:, 1:].size * math.log(self.ridge))

    def _diagonals(self) -> FloatArray:
        return np.diagonal(self.factors, axis1=1, axis2=2)

    def _posterior(self, features: FloatArray, model: int) -> tuple[FloatArray, FloatArray]:
        size = features.shape[1]
        whitened = whiten(features, self.factors[model, :size, :size])
        return features @ self.weights[model, :size], squared_norms(whitened)

    def _refactor(
        self, model: int, gram: FloatArray, moment: FloatArray | float, squares: float
    ) -> None:
        """Add to a model's Gram matrix, to its sum of targets times rows, and to its squares."""
        size = len(gram)
        factor = self.factors[model]
        upper = factor[:size, :size]
        old = factor[:size, -1].copy()
        new = moment + old @ upper
        gram += upper.T @ upper
        lower, failed = lapack.dpotrf(gram.T, lower=1)
        if failed:  # The ridge is lost in rounding until the next tuning raises it.
            gram[range(size), range(size)] *= 1 + 1e-10
            lower = lapack.dpotrf(gram.T, lower=1)[0]
        upper[:] = lower.T
        factor[:size, -1] = new = blas.dtrsv(upper.T, new, lower=1)
        self.weights[model, :size] = blas.dtrsv(upper.T, new, lower=1, trans=1)
        self.loss = max(float(self.loss + squares + old @ old - new @ new), 0.0)


def _lifted(rows: FloatArray) -> FloatArray:
    """Return ``(x, ‖x‖², 1)``, whose product with a `_reflected` row is their squared distance."""
    return np.column_stack([rows, squared_norms(rows), np.ones(len(rows))])


def _reflected(rows: FloatArray) -> FloatArray:
    return np.column_stack([-2 * rows, np.ones(len(rows)), squared_norms(rows)])


def _squared_distances(rows: FloatArray, others: FloatArray) -> FloatArray:
    return np.asarray(_lifted(rows) @ _reflected(others).T)


class KernelModels(RidgeModels):
    """Ridge regression on an intercept and Nyström features. Each model has its own centres.

    While a model has room for more, it is a Gaussian process up to `NOVELTY`. Later rows are
    projected on the span of its centres, so the cost of a row stays bounded.

    Parameters
    ----------
    kernel : scikit-learn kernel or None
        It is used as it is, with no intercept. None is a heavy-tailed kernel of length 1.
    """

    STATE = ("centers", "roots")

    def __init__(self, models: int, dim: int, capacity: int, ridge: float, kernel: Any) -> None:
        self.kernel = kernel
        self.unit = 1.0 if kernel is None else variances(kernel, np.zeros((1, dim))).item() or 1.0
        self.centers = np.zeros((0, dim, capacity))
        # Upper Cholesky factors of the centres' kernel matrices.
        self.roots = np.zeros((0, capacity, capacity))
        self._copies: dict[int, RoundedFit] = {}  # Each lasts until its model changes.
        super().__init__(models, 1 + capacity, ridge)

    def check_state(self) -> None:
        super().check_state()
        count = len(self.weights)
        capacity = self.weights.shape[1] - 1
        checks.require_shape("centers", self.centers.shape, (count, "dim", capacity))
        checks.require_shape("roots", self.roots.shape, (count, capacity, capacity))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copies": {}}  # They hold scratch space, which joblib would freeze.

    @property
    def dim(self) -> int:
        """The length of a row."""
        return int(self.centers.shape[1])

    def open(self, count: int) -> None:
        super().open(count)
        self.centers = with_zeros(self.centers, count)
        self.roots = with_zeros(self.roots, count)
        self.sizes[len(self.sizes) - count :] = 1

    def moments(self, rows: FloatArray, models: IntArray) -> FloatArray:
        out = np.empty((2, len(rows), len(models)))
        if len(rows) == 1 and self.kernel is None:
            arrays = self.centers, self.roots, self.sizes, self.factors, self.weights
            kernel_moments(rows[0], models, *arrays, self.ridge, out)
            return out
        for place, model in enumerate(models):
            if self._is_long(rows, model):
                out[:, :, place] = self._rounded(model).moments(rows)
                continue
            features, missed = self._features(rows, model)
            out[:, :, place] = self._posterior(features, model)
            if self.room(model):  # What a full model misses it never learns, so is not explored.
                out[1, :, place] += abs(missed) / self.ridge
        return out

    def means(self, rows: FloatArray, models: IntArray) -> FloatArray:
        out = np.empty((len(models), len(rows)))
        for place, model in enumerate(models):
            if self._is_long(rows, model):
                out[place] = self._rounded(model).means(rows)
            else:
                out[place] = self.moments(rows, models[place : place + 1])[0, :, 0]
        return out

    def add_row(self, row: FloatArray, target: float, model: int) -> float:
        self._copies.pop(model, None)
        size = self.sizes.item(model)
        features = np.empty(size + 1)
        if self.kernel is None:
            features[0] = 1.0
            missed = kernel_features(row, self.centers[model], self.roots[model], features[1:size])
        else:
            (features[:size],), (missed,) = self._features(row[None], model)
        if not self.room(model) or missed <= self._novelty():
            return super().add_row(features[:size], target, model)
        features[size] = math.sqrt(missed)
        self.centers[model, :, size - 1] = row
        self.roots[model, :size, size - 1] = features[1:]
        self.sizes[model] = size + 1
        return super().add_row(features, target, model)

    def add(self, rows: FloatArray, targets: FloatArray, model: int) -> FloatArray:
        """Learn many rows, and return the earlier means. The first novel rows become centres."""
        means = self._add_long(rows, targets, model) if self._is_long(rows, model) else None
        if means is not None:
            return means
        features, missed = self._features(rows, model)
        while len(novel := np.flatnonzero(missed > self._novelty())[: self.room(model)]):
            added = self._extend(model, rows, features[:, 1:], novel)
            features = np.concatenate([features, added], axis=1)
            missed -= squared_norms(added)
            missed[novel] = 0.0
        return super().add(features, targets, model)

    def sensitivities(self) -> FloatArray:
        """Return the squared slopes of the fits along each column, summed over the centres."""
        total = np.zeros(self.centers.shape[1])
        for model, count in enumerate((self.sizes - 1).tolist()):
            centers = self.centers[model, :, :count].T
            coefficients = self.weights[model, 1:].copy()
            solve(self.roots[model], coefficients[:count])
            shrunk = 1 / (1 + np.sqrt(np.abs(_squared_distances(centers, centers))))
            pulls = shrunk * shrunk * shrunk * coefficients[:count]  # Of the kernel, in r².
            total += ((pulls @ centers - pulls.sum(axis=1)[:, None] * centers) ** 2).sum(axis=0)
        return total

    def missed(self, rows: FloatArray, model: int) -> FloatArray:
        """Return the share of each row's prior variance that the model's centres do not span."""
        return abs(self._features(rows, model)[1])

    def room(self, model: int) -> int:
        """Return the number of centres that a model can still take."""
        return int(self.weights.shape[1] - self.sizes.item(model))

    def _novelty(self) -> float:
        return min(max(NOVELTY * self.ridge, 1e-9 * self.unit), NOVELTY**2 * self.unit)

    def _similarities(self, rows: FloatArray, others: FloatArray) -> FloatArray:
        if self.kernel is not None:
            return covariances(self.kernel, rows, others)
        values = _squared_distances(others, rows)  # Transposed, as BLAS is quicker on columns.
        to_similarities(values.reshape(-1))
        return values.T

    def _is_long(self, rows: FloatArray, model: int) -> bool:
        """Say whether there are many rows, and a full model that ignores what it misses."""
        if len(rows) < LONG_BATCH or self.kernel is not None or self.room(model):
            return False
        learnt = self.factors.item(model, 0, 0) ** 2  # The intercept's feature counts the rows.
        return bool(learnt + len(rows) >= LONG_RUN)

    def _rounded(self, model: int) -> RoundedFit:
        if model not in self._copies:
            arrays = self.centers[model], self.roots[model], self.factors[model]
            self._copies[model] = RoundedFit(*arrays)
        return self._copies[model]

    def _refactor(
        self, model: int, gram: FloatArray, moment: FloatArray | float, squares: float
    ) -> None:
        self._copies.pop(model, None)
        super()._refactor(model, gram, moment, squares)

    def _add_long(self, rows: FloatArray, targets: FloatArray, model: int) -> FloatArray | None:
        """Do `add` in single precision, unless the rows hold too much that is new.

        Whitened by the fit, the earlier rows have the Gram matrix I, which dwarfs the rounding.
        """
        means, whitened = self._rounded(model).whiten(rows)
        gram = blas.ssyrk(1.0, whitened.T, trans=1, lower=1).astype(float)
        if not gram.trace() < MOST_LEVERAGE:
            return None
        del self._copies[model]
        errors = targets - means
        unit = abs(errors).max() or 1.0
        gram.T.reshape(-1)[:: len(gram) + 1] += 1
        lower = lapack.dpotrf(gram, lower=1, overwrite_a=True, clean=False)[0]
        moment = whitened[:, : len(rows)] @ (errors / unit).astype(np.float32)
        step = unit * blas.dtrsv(lower, moment, lower=1)
        factor = self.factors[model]
        factor[:] = blas.dtrmm(1.0, lower, factor.T, side=1, lower=1, overwrite_b=True).T
        factor[:, -1] += step
        self.weights[model] = factor[:, -1]
        solve(factor, self.weights[model])
        self.loss += max(float(errors @ errors - step @ step), 0.0)
        return means

    def _features(self, rows: FloatArray, model: int) -> tuple[FloatArray, FloatArray]:
        """Return the rows' features, and the prior variance that those miss."""
        count = self.sizes.item(model) - 1
        features = np.empty((len(rows), 1 + count), order="F")
        features[:, 0] = self.kernel is None
        if count:
            similarities = self._similarities(rows, self.centers[model, :, :count].T)
            features[:, 1:] = whiten(similarities, self.roots[model, :count, :count])
        prior = 1.0 if self.kernel is None else variances(self.kernel, rows)
        return features, prior - squared_norms(features[:, 1:])

    def _extend(
        self, model: int, rows: FloatArray, features: FloatArray, novel: IntArray
    ) -> FloatArray:
        """Make centres of those `novel` rows that differ enough, and return the new features."""
        rest = self._similarities(rows, rows[novel])
        old = features.shape[1]
        if old:
            rest -= features @ features[novel].T
        corner, order, rank, _ = lapack.dpstrf(rest[novel], tol=self._novelty())
        corner = np.triu(corner[:rank, :rank])
        order = order[:rank] - 1
        new = slice(old, old + rank)
        self.centers[model, :, new] = rows[novel[order]].T
        self.roots[model, :old, new] = features[novel[order]].T
        self.roots[model, new, new] = corner
        self.sizes[model] += rank
        return whiten(rest.take(order, axis=1), corner)
