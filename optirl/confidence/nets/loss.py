"""The loss of a function's outputs, and its bounds over a cell."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import kl_div

from optirl.classes.enclosures.functions import AffineEnclosure
from optirl_solvers.common import BoolArray, FloatArray, IntArray
from optirl_solvers.common.checks import PROBABILITY_TOLERANCE
from optirl_solvers.common.compile import callee_kernel, kernel

ROUNDING = 1e-12  # Relative, in a term of the loss and in its derivatives.


class Minorant(NamedTuple):
    """On a cell, the loss is at least ``constant + slopes @ u + ½ ‖max(rows @ u - offsets, 0)‖²``.

    It is also at least `floor`, which is infinite if the cell cannot explain the data at all.
    """

    floor: float
    constant: float
    slopes: FloatArray
    rows: FloatArray
    offsets: FloatArray


class Loss(NamedTuple):
    """A negative log likelihood, less a constant, as a sum of convex terms in single outputs.

    A term in the output x, with weight a and target y, is ``a (x - y - y ln(x / y))`` if x is the
    chance of an outcome seen ``a y`` times in a trials, and otherwise ``a (x - y)² / 2``.

    The chances' linear parts add up to a constant, since each law sums to 1. With them every term
    is least at its own target, so an enclosure's error is multiplied by about √a, and not by a.
    """

    outputs: IntArray
    chances: BoolArray
    weights: FloatArray
    targets: FloatArray

    @classmethod
    def pooled(
        cls, outputs: IntArray, chances: BoolArray, weights: FloatArray, totals: FloatArray
    ) -> Self:
        """Merge the terms that share an output. `totals` are the weights times the targets."""
        keys = 2 * outputs + chances
        weight = np.bincount(keys, weights)
        total = np.bincount(keys, totals)
        kept = np.flatnonzero(weight)
        weights = weight[kept].astype(np.float64)
        return cls(kept // 2, kept % 2 == 1, weights, total[kept] / weights)

    def value(self, values: FloatArray) -> float:
        """Return the loss at a function's outputs. It is infinite where they are undefined."""
        return _value(*self, values)

    def expansion(self, values: FloatArray, jacobian: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient in the parameters, and their Fisher information."""
        x = values[self.outputs]
        slopes = jacobian[self.outputs]
        variances = np.where(self.chances, np.maximum(x, 1e-100), 1.0)
        gradient = (self.weights * (x - self.targets) / variances) @ slopes
        # A chance is known no better than to one count, however small it is.
        variances[self.chances] = np.maximum(variances, 0.1 / self.weights)[self.chances]
        return gradient, slopes.T @ (slopes * (self.weights / variances)[:, None])

    def ranges(self, threshold: float, size: int) -> tuple[FloatArray, FloatArray]:
        """Bound each of `size` outputs by its own term, wherever the loss is within `threshold`."""
        room = (1 + 1e-9) * min(max(threshold, 0.0), 1e100) / self.weights
        # A chance's term is at least (x - y)² / (2 max(x, y)).
        variances = np.where(self.chances, self.targets, 1.0)
        skew = self.chances * room
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        below = np.sqrt(2 * room * variances) + PROBABILITY_TOLERANCE * (variances == 0)
        np.maximum.at(low, self.outputs, self.targets - below)
        np.minimum.at(
            high, self.outputs, self.targets + skew + np.sqrt(skew**2 + 2 * room * variances)
        )
        return np.nextafter(low, -np.inf), np.nextafter(high, np.inf)

    def minorant(self, outputs: AffineEnclosure) -> Minorant:
        """Return a convex lower bound on the loss over a cell."""
        dim = outputs.slopes.shape[1]
        slopes = np.zeros(dim)
        offsets = np.empty(2 * len(self.outputs))
        rows = np.empty((len(offsets), dim))
        floor, constant, count = _minorant(*self, *outputs, slopes, rows, offsets)
        return Minorant(floor, constant, slopes, rows[:count], offsets[:count])

    def mean_ceiling(self, outputs: AffineEnclosure) -> float:
        """Bound from above the mean of the loss over a cell that lies within the box."""
        center, slopes, error, low, high = (each[self.outputs] for each in outputs)
        near = np.clip(center, low, high)
        with np.errstate(all="ignore"):
            gradient = (near - self.targets) / np.where(self.chances, near, 1.0)
            curvature = np.where(self.chances, self.targets / low**2, 1.0)
            spread = np.sqrt((center - near) ** 2 + (slopes**2).sum(axis=1) / 3) + error
            rise = gradient * (center - near) + np.abs(gradient) * error + curvature * spread**2 / 2
            by_taylor = np.where(self.chances & (low <= 0), np.inf, self._terms(near) + rise)
            by_ends = np.maximum(self._terms(low), self._terms(high))
            total = self.weights @ np.fmin(by_taylor, by_ends)
        rounding = ROUNDING * (total + self.weights @ (self.chances * self.targets) / 100)
        return float(total + rounding) if total == total else math.inf

    def _terms(self, x: FloatArray) -> FloatArray:
        surprise = kl_div(self.targets, np.maximum(x, 0.0))
        return np.where(self.chances, surprise, (x - self.targets) ** 2 / 2)


@callee_kernel
def _term(chance: bool, x: float, target: float) -> float:
    if not chance:
        return (x - target) ** 2 / 2
    if target == 0:
        return max(x, 0.0)
    if not x > 0:
        return math.inf
    ratio = (x - target) / target
    return target * (ratio - (math.log1p(ratio) if ratio > -0.5 else math.log(x / target)))


@kernel
def _value(
    outputs: IntArray,
    chances: BoolArray,
    weights: FloatArray,
    targets: FloatArray,
    values: FloatArray,
) -> float:
    total = 0.0
    for term in range(len(outputs)):
        total += weights[term] * _term(chances[term], values[outputs[term]], targets[term])
    return total if total == total else math.inf


@callee_kernel
def _least_curvature(start: float, end: float) -> float:
    """Return κ with ``-ln x >= its tangent at start + κ (x - start)² / 2``, as far as `end`."""
    ratio = (end - start) / start
    if ratio < 1e-3:
        return 1 / max(start, end) ** 2
    return 2 * (ratio - math.log1p(ratio)) / (end - start) ** 2 * (1 - 1e-9)


@kernel
def _minorant(
    outputs: IntArray,
    chances: BoolArray,
    weights: FloatArray,
    targets: FloatArray,
    center: FloatArray,
    slopes: FloatArray,
    error: FloatArray,
    low: FloatArray,
    high: FloatArray,
    linear: FloatArray,
    rows: FloatArray,
    offsets: FloatArray,
) -> tuple[float, float, int]:
    """Expand each term about the point of its output's range at which it is least."""
    floor = constant = size = 0.0
    count = 0
    dim = len(linear)
    for term in range(len(outputs)):
        at = outputs[term]
        chance = chances[term]
        weight = weights[term]
        target = targets[term]
        least, most = low[at], high[at]
        if chance:
            if least > 1 + PROBABILITY_TOLERANCE or most < -PROBABILITY_TOLERANCE:
                return math.inf, math.inf, 0
            least, most = max(least, 0.0), min(max(most, 0.0), 1 + PROBABILITY_TOLERANCE)
        best = min(max(target, least), most)
        height = weight * _term(chance, best, target)
        if least > most or not height < math.inf:
            return math.inf, math.inf, 0
        floor += height
        reach = 0.0
        for axis in range(dim):
            reach += abs(slopes[at, axis])
        if reach == 0:
            continue
        gradient = best - target
        if chance:
            gradient = gradient / best if target > 0 else 1.0
        for side in (-1.0, 1.0):
            # The output lies at least ``side * slopes @ u + distance`` to this side of the best.
            end = most if side > 0 else least
            distance = side * (center[at] - best) - error[at] * (1 + ROUNDING)
            if end == best or distance + reach <= 0:
                continue
            if distance > 0 and side * gradient > 0:
                constant += weight * side * gradient * distance
                size += weight * side * gradient * (distance + reach)
                for axis in range(dim):
                    linear[axis] += weight * gradient * slopes[at, axis]
            if not chance or target > 0:
                root = math.sqrt(weight * (target * _least_curvature(best, end) if chance else 1.0))
                if root < math.inf:
                    for axis in range(dim):
                        rows[count, axis] = root * side * slopes[at, axis]
                    offsets[count] = root * (ROUNDING * (abs(distance) + reach) - distance)
                    count += 1
    floor *= 1 - ROUNDING
    return floor, floor + constant - ROUNDING * size, count
