"""AutoBandit's reward models: a blend of regressions, or the class that the user declared."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from optirl.classes.kernel_matrix import check_kernel
from optirl.heuristics.learner import Learner, require_room
from optirl.heuristics.regressions import KernelModels, RidgeModels
from optirl.storage.archive import Stored
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import inline_kernel, inner_kernel

SAMPLE = 512  # The distinct rows from which the scales are taken.
KNEE = 2.0  # In mean deviations. Beyond it, a kernel sees the logarithm of a column.
ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
FARTHEST = 16  # In upper quartiles of the non-zero deviations. A value farther out is clipped.
CENTER, REACH, SPREAD, LINEAR, KERNEL = range(5)  # The rows of `Columns.scales`.
LINEAR_RIDGE, KERNEL_RIDGE, LENGTH = 0.1, 0.03, 1.2  # Where the tuning starts.
LENGTH_STEP = 1.5
LENGTH_PRIOR = 8.0  # The precision of the length's logarithm.
CENTERS = (128, 192)  # A model may have twice the root of the rows seen, within these limits.
ALL_CENTERS = 8192  # Many arms share so many, down to 16 each.
REPEATS = 64  # Rows for each centre, at which an unseen arm has the widest deviation.
TRIAL_ROWS = 2048
LEAST_SHARE = 0.05  # An expert with less is not asked.
DECLARED_CENTERS = 256
WEIGHTS = 10  # At first, a function is thought to share its norm among so many features.
NOISE_ROWS = 4  # The rows' worth of evidence that the declared noise counts for.


@inline_kernel
def _log(value: float) -> float:
    """Return the logarithm of a normal number. Unlike `math.log`, this vectorises."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - ROOT_HALF_BITS) >> 52
    rest = np.int64(bits - (exponent << 52)).view(np.float64)  # From √½ to √2.
    ratio = (rest - 1) / (rest + 1)
    series = 0.0
    for power in range(19, 0, -2):  # ln rest = 2 artanh ratio, and |ratio| < 0.18.
        series = series * ratio * ratio + 2 / power
    return float(exponent * math.log(2) + ratio * series)


@inner_kernel
def _encode(
    rows: FloatArray, scales: FloatArray, flags: IntArray, linear: FloatArray, warped: FloatArray
) -> None:
    """Fill the features, which start as zeros."""
    for row in range(len(rows)):
        linear[row, 0] = 1.0
        for column in range(len(flags)):
            offset = rows[row, column] - scales[CENTER, column]
            spread = scales[SPREAD, column]
            place = column
            if math.isnan(offset):
                place = flags[column]
                plain = 1.0
                unbent = math.sinh(1)
            elif spread:
                plain = min(max(offset, -scales[REACH, column]), scales[REACH, column]) / spread
                unbent = plain / KNEE
            else:  # A column that had been constant has no unit yet.
                plain = np.sign(offset)
                unbent = plain * math.sinh(1)
            linear[row, 1 + place] = plain * scales[LINEAR, place]
            warped[row, place] = unbent
    for cell in range(warped.size):  # The inverse of sinh.
        value = warped.flat[cell]
        warped.flat[cell] = math.copysign(_log(abs(value) + math.sqrt(value**2 + 1)), value)
    for row in range(len(warped)):
        for place in range(warped.shape[1]):
            warped[row, place] *= scales[KERNEL, place]


class Columns(Stored):
    """The features of a linear and of a kernel model, for rows like those given.

    A missing cell is NaN. It counts as its column's median, and sets an indicator: the column's
    own if `rows` miss it too, and otherwise one that all such columns share.

    Parameters
    ----------
    rows : ndarray of shape (n, dim)
    relevance : ndarray of shape (2 dim + 1,)
        For the kernel: the weight of each column, of its indicator, and of the shared indicator.
    """

    STATE = ("scales", "flags")

    def __init__(self, rows: FloatArray, relevance: FloatArray) -> None:
        dim = rows.shape[1]
        gaps = np.isnan(rows).any(axis=0)
        # The place of each column's indicator.
        self.flags = np.where(gaps, dim + np.cumsum(gaps), dim)
        self.scales = np.ones((5, dim + 1 + gaps.sum()))
        # Repeats are dropped, or a favourite arm would shrink every scale.
        distinct = list({row.tobytes(): place for place, row in enumerate(rows)}.values())
        sample = rows[distinct[:: len(distinct) // SAMPLE + 1]]
        ordered = np.sort(sample, axis=0)
        present = np.count_nonzero(sample == sample, axis=0)
        middle = ordered[(present - 1) // 2, range(dim)] + ordered[present // 2, range(dim)]
        self.scales[CENTER, :dim] = center = np.nan_to_num(middle / 2)
        deviations = np.sort(np.nan_to_num(abs(sample - center)), axis=0)
        quartile = deviations[-1 - np.count_nonzero(deviations, axis=0) // 4, range(dim)]
        self.scales[REACH, :dim] = reach = FARTHEST * quartile
        self.scales[SPREAD, :dim] = np.minimum(deviations, reach).sum(axis=0) / present.clip(min=1)
        linear, warped = self.encode(sample)
        linear = linear[:, 1:]
        self.scales[LINEAR] = _normalised(linear, 1.0, np.sqrt(_range(linear) * _deviation(linear)))
        self.scales[KERNEL] = _normalised(warped, relevance[self.sources], _range(warped))

    def check_state(self) -> None:
        """Raise `InputError` unless the loaded arrays agree, as compiled code assumes."""
        checks.require_shape("scales", self.scales.shape, (5, "features"))
        if not ((self.flags >= len(self.flags)) & (self.flags < self.width)).all():
            raise InputError("The stored indicators do not fit the stored columns.")

    @property
    def width(self) -> int:
        """The number of features, the intercept apart."""
        return int(self.scales.shape[1])

    @property
    def sources(self) -> IntArray:
        """The place of each feature in `relevance`."""
        dim = len(self.flags)
        return np.append(np.arange(dim + 1), dim + 1 + np.flatnonzero(self.flags > dim))

    def encode(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the linear features, which start with a 1, and the kernel's."""
        count = len(rows)
        width = self.scales.shape[1]
        linear = np.zeros((count, 1 + width))
        warped = np.zeros((count, width))
        _encode(rows, self.scales, self.flags, linear, warped)
        return linear, warped


def _range(features: FloatArray) -> FloatArray:
    spans = np.ptp(features, axis=0)
    return np.where(spans, spans, 1.0)


def _deviation(features: FloatArray) -> FloatArray:
    return np.where(np.ptp(features, axis=0), features.std(axis=0), 1.0)


def _normalised(features: FloatArray, weights: FloatArray | float, units: FloatArray) -> FloatArray:
    """Return multipliers in the ratios ``weights / units`` that give a total variance of 1."""
    multipliers = weights / units
    return multipliers / (math.sqrt(features.var(axis=0) @ multipliers**2) or 1.0)


@inner_kernel
def _mix_in(
    total: FloatArray,
    moments: FloatArray,
    share: float,
    variance: float,
    span: float,
    counts: FloatArray,
    models: IntArray,
) -> None:
    """Add an expert's share of the means and of the deviations to `total`.

    The noise of an arm with few rewards may be unlike the others', and as wide as their `span`.
    """
    for row in range(total.shape[1]):
        for place in range(len(models)):
            noise = variance + (span / (1 + counts[models[place]])) ** 2 / 8
            total[0, row, place] += share * moments[0, row, place]
            total[1, row, place] += share * math.sqrt(noise * moments[1, row, place])


class BlendedLearner(Learner):
    """Two experts, linear and kernel, which need to be told nothing."""

    STATE = ("columns", "relevance", "length", "step", "gain", "disagreement", "lowest", "highest")
    LEAST_RIDGE = 1e-4

    def __init__(self, dim: int, models: int) -> None:
        require_room(models, dim)
        self.relevance = np.ones(2 * dim + 1)  # The columns' weights in the kernel: see `Columns`.
        self.length = LENGTH  # The kernel's, in units of the rows' total deviation.
        self.step = 1 / LENGTH_STEP  # The next factor to try on the length.
        self.columns = Columns(np.zeros((1, dim)), self.relevance)
        # Halved at each tuning. gain / disagreement is the kernel's share of least squared error.
        self.gain = self.disagreement = self.lowest = self.highest = 0.0
        width = self.columns.width
        linear = RidgeModels(models, 1 + width, LINEAR_RIDGE)
        super().__init__(dim, [linear, KernelModels(models, width, 1, KERNEL_RIDGE, None)])
        self._played = 0

    def check_state(self) -> None:
        super().check_state()
        checks.require_shape("flags", self.columns.flags.shape, (self.history.dim,))
        self._require_dims(self.columns.width, self.columns.width)
        self._played = int(np.count_nonzero(self.counts))

    @property
    def span(self) -> float:
        """The range of the rewards so far."""
        return self.highest - self.lowest

    @property
    def _kernel(self) -> KernelModels:
        return cast(KernelModels, self.experts[1])

    def predict(self, rows: FloatArray, models: IntArray) -> FloatArray:
        total = np.zeros((2, len(rows), len(models)))
        span = self.span or 1.0  # While all rewards are equal, any unit serves.
        inputs = self.columns.encode(rows)
        for expert, share, features in zip(self.experts, self.shares, inputs, strict=True):
            if share:
                moments = expert.moments(features, models)
                _mix_in(total, moments, share, self._variance(expert), span, self.counts, models)
        # Repeats of a few arms cannot show that the models are too smooth, so in time an arm
        # unlike those played gets a deviation as wide as the span of the rewards.
        repeats = self.seen / self._kernel.sizes[0]
        if len(self.counts) == 1 and repeats > 8 and self._kernel.room(0):
            floor = span * np.sqrt(self._kernel.missed(inputs[1], 0) * (repeats / REPEATS))
            np.maximum(total[1], floor[:, None], out=total[1])
        return total

    def details(self) -> dict[str, Any]:
        return {
            "noise": math.sqrt(self.variance),
            "kernel_share": self.shares[1],
            "kernel_length": self.length,
            "linear_ridge": self.experts[0].ridge,
            "kernel_ridge": self.experts[1].ridge,
        }

    def add_row(self, row: FloatArray, reward: float, model: int) -> None:
        if not self.seen:
            self.origin = self.lowest = self.highest = reward
        self.lowest, self.highest = min(self.lowest, reward), max(self.highest, reward)
        self._played += not self.counts[model]
        super().add_row(row, reward, model)

    def _add_block(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        self.lowest = float(rewards.min(initial=self.lowest))
        self.highest = float(rewards.max(initial=self.highest))
        self._played += len(np.unique(models[self.counts[models] == 0]))
        super()._add_block(rows, rewards, models)

    def _advance(self, count: int, first: float, crossed: float, last: float) -> None:
        self.gain += first - crossed
        self.disagreement += first - 2 * crossed + last
        prior = self._variance(self.experts[0])  # A row's worth of equal shares.
        if prior:
            share = (self.gain + prior / 2) / (abs(self.disagreement) + prior)
            if self.seen > TRIAL_ROWS and share * self.gain < 4 * prior:
                share = 0.0  # The kernel costs time, and has not helped by two standard errors.
            share = 0.0 if share < LEAST_SHARE else 1.0 if share > 1 - LEAST_SHARE else share
            self.shares = [1 - share, share]
        if self.seen + count == self.due:
            self.gain = self.gain / 2
            self.disagreement = self.disagreement / 2
        super()._advance(count, first, crossed, last)

    def _features(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.columns.encode(rows)

    def _variance(self, expert: RidgeModels) -> float:
        return expert.loss / max(self.seen - self._played, 1)  # Each intercept uses up a row.

    def _refit(self, ridges: Sequence[float], determined: float) -> None:
        self._weigh_columns()
        self.columns = Columns(self.history.rows, self.relevance)
        plain, warped = self.columns.encode(self.history.rows)
        linear = self.history.fit(RidgeModels(len(self.counts), plain.shape[1], ridges[0]), plain)
        capacity = self._centers(determined)
        kernel, misfit = self._fit_kernel(warped, capacity, self.length, ridges[1])
        if kernel.loss and self.seen > 2 * self._played + 8:
            # The ridge moves with the length so that the prior on slopes stays the same.
            ridge = max(ridges[1] / self.step**2, self.LEAST_RIDGE)
            rival, rival_misfit = self._fit_kernel(warped, capacity, self.length * self.step, ridge)
            if rival_misfit < misfit:
                kernel = rival
                self.length = self.length * self.step
            else:
                self.step = 1 / self.step
        self.columns.scales[KERNEL] /= self.length
        self.experts = [linear, kernel]

    def _centers(self, determined: float) -> int:
        """Return the centres for each model. Noisy rewards determine few weights, and need few."""
        wanted = float(np.clip(2 * math.sqrt(self.seen), *CENTERS))
        if self.seen > TRIAL_ROWS and self._played > 1:
            wanted = min(wanted, 32 + 2 * determined / self._played)
        return self._capacity(int(min(wanted, max(ALL_CENTERS / len(self.counts), 16))))

    def _weigh_columns(self) -> None:
        """Weigh each column by the kernel fit's slopes along it (Radhakrishnan et al., 2024)."""
        sources = self.columns.sources
        slopes = self._kernel.sensitivities() * self.relevance[sources] ** 2
        varying = np.count_nonzero(slopes)
        if varying:
            # The floor lets a column that looked idle prove itself later.
            squares = np.full(len(self.relevance), 1 + varying / self.seen)
            squares[sources] += slopes * varying / slopes.sum()
            self.relevance = np.sqrt(squares)

    def _fit_kernel(
        self, warped: FloatArray, capacity: int, length: float, ridge: float
    ) -> tuple[KernelModels, float]:
        """Return the fit at this length, and -2 ln of its evidence times the length's prior."""
        fresh = KernelModels(len(self.counts), warped.shape[1], capacity, ridge, None)
        fit = self.history.fit(fresh, warped / length)
        residual = (self.seen - self._played) * math.log(fit.loss) if fit.loss else 0.0
        return fit, residual + fit.information() + LENGTH_PRIOR * math.log(length / LENGTH) ** 2


class DeclaredLearner(Learner):
    """Linear regression, or that with a given kernel, on the rows as they are.

    The declared `noise` and `norm_bound` are upper bounds, so they only start the estimates of
    the noise and of the ridge.
    """

    def __init__(self, dim: int, models: int, noise: float, norm_bound: float, kernel: Any) -> None:
        require_room(models, dim if kernel is None else DECLARED_CENTERS)
        self.noise = noise
        self.kernel = kernel
        ridge = (noise / norm_bound) ** 2
        if kernel is None:
            super().__init__(dim, [RidgeModels(models, 1 + dim, dim * ridge)])
            self.history.forget()  # The features never change.
        else:
            from sklearn.gaussian_process.kernels import Kernel

            checks.instance(
                "kernel", kernel, Kernel, "Pass one of scikit-learn's, such as RBF(0.5)."
            )
            check_kernel(kernel, np.zeros((1, dim)))
            self._first_ridge = WEIGHTS * ridge
            super().__init__(dim, [KernelModels(models, dim, 1, self._first_ridge, kernel)])

    def check_state(self) -> None:
        super().check_state()
        self._require_dims(self.history.dim)

    def predict(self, rows: FloatArray, models: IntArray) -> FloatArray:
        moments = self.experts[0].moments(self._features(rows)[0], models)
        moments[1] = np.sqrt(self.variance * moments[1])
        return moments

    def details(self) -> dict[str, Any]:
        return {"noise": math.sqrt(self.variance), "ridge": self.experts[0].ridge}

    def _features(self, rows: FloatArray) -> tuple[FloatArray]:
        if self.kernel is not None:
            return (rows,)
        features = np.zeros((len(rows), 1 + rows.shape[1]))  # The class has no intercept.
        features[:, 1:] = rows
        return (features,)

    def _variance(self, expert: RidgeModels) -> float:
        return (expert.loss + NOISE_ROWS * self.noise**2) / (self.seen + NOISE_ROWS)

    def _refit(self, ridges: Sequence[float], determined: float) -> None:
        # Rows from one low hill suggest a flat function, and the agent would then never leave it.
        ridge = min(ridges[0], self._first_ridge)
        capacity = self._capacity(DECLARED_CENTERS)
        fresh = KernelModels(len(self.counts), self.history.dim, capacity, ridge, self.kernel)
        self.experts = [self.history.fit(fresh, self.history.rows)]
