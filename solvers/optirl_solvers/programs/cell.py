"""The convex program that bounds a loss from below on one cell of a covering net."""

import math
from dataclasses import dataclass

import numpy as np

from optirl_solvers.backends.cvxpy_solver import CvxpyBackend
from optirl_solvers.common import BoolArray, FloatArray, checks
from optirl_solvers.common.compile import callee_kernel, kernel, simd_kernel
from optirl_solvers.programs.base import Encoding
from optirl_solvers.solution import Solution, SolveOptions, Stopwatch

ROUNDING = 2.0**-52


@dataclass(frozen=True, eq=False)
class CellProgram:
    """Maximise ``direction @ u - ½ ‖max(rows @ u - offsets, 0)‖²`` over the cube [-1, 1]^d.

    As ``½ max(t, 0)² >= y t - ½ y²`` for y >= 0, any such multipliers bound the maximum by
    ``offsets @ y + ½ ‖y‖² + ‖direction - rows' y‖₁``. Every backend reports such a bound.

    Attributes
    ----------
    direction : ndarray of shape (d,)
    rows : ndarray of shape (m, d)
    offsets : ndarray of shape (m,)
    """

    direction: FloatArray
    rows: FloatArray
    offsets: FloatArray

    def __post_init__(self) -> None:
        checks.require_shape("rows", self.rows.shape, (len(self.offsets), len(self.direction)))

    def multipliers(self, point: FloatArray) -> FloatArray:
        """Return the multipliers that are optimal if `point` is."""
        return np.maximum(self.rows @ point - self.offsets, 0.0)

    def value(self, point: FloatArray) -> float:
        """Return the objective at a point."""
        excess = self.multipliers(point)
        return float(self.direction @ point - excess @ excess / 2)

    def violation(self, point: FloatArray) -> float:
        """Return the excess over the cube: at most 0 inside."""
        return float(np.abs(point).max()) - 1

    def dual(self, multipliers: FloatArray) -> tuple[float, FloatArray]:
        """Return c and g such that the objective is at most ``c + g @ u`` throughout the cube."""
        slopes = np.empty(len(self.direction))
        checks.require_shape("multipliers", multipliers.shape, self.offsets.shape)
        return _dual(self.direction, self.rows, self.offsets, multipliers, slopes), slopes

    def encode(self) -> Encoding:
        """Return a fresh CVXPY encoding, with one second-order cone. The hinges come first."""
        import cvxpy as cp

        scale = max(1.0, float(np.abs(self.rows).max(initial=0.0)))
        point = cp.Variable(len(self.direction), name="u")
        objective = self.direction / scale @ point
        constraints = [point >= -1, point <= 1]
        if len(self.offsets):
            excess = cp.Variable(len(self.offsets), name="excess")
            half_square = cp.Variable(name="half_square")
            hinges = excess >= (self.rows @ point - self.offsets) / math.sqrt(scale)
            cone = cp.SOC(half_square + 0.5, cp.hstack([excess, half_square - 0.5]))
            objective = objective - half_square
            constraints = [hinges, cone, *constraints]
        return Encoding(point=point, objective=objective, constraints=constraints, scale=scale)

    def solve_native(self, options: SolveOptions) -> Solution:
        """Solve by Newton's method on the coordinates that no face holds back."""
        stopwatch = Stopwatch(options)
        point = np.zeros(len(self.direction))
        if options.warm_start is not None and options.warm_start.shape == point.shape:
            point[:] = options.warm_start
        value, upper = _maximize(self.direction, self.rows, self.offsets, options.gap, point)
        return stopwatch.conclude(point, value, upper)

    def solve_conic(self, solver: CvxpyBackend, options: SolveOptions) -> Solution:
        """Solve with a CVXPY solver, and evaluate the dual function at what it returns."""
        stopwatch = Stopwatch(options)
        encoding = self.encode()
        guess = encoding.run(solver, stopwatch)
        point = np.zeros(len(self.direction)) if guess is None else guess.clip(-1.0, 1.0)
        candidates = [self.multipliers(point)]
        if len(self.offsets) and (duals := encoding.constraints[0].dual_value) is not None:
            candidates.append(np.maximum(duals, 0.0) * math.sqrt(encoding.scale))
        upper = min(height + np.abs(slopes).sum() for height, slopes in map(self.dual, candidates))
        return stopwatch.conclude(point, self.value(point), upper)


@simd_kernel
def _dual(
    direction: FloatArray,
    rows: FloatArray,
    offsets: FloatArray,
    multipliers: FloatArray,
    slopes: FloatArray,
) -> float:
    height = size = 0.0
    for axis in range(len(slopes)):
        slopes[axis] = direction[axis]
        size += abs(direction[axis])
    for row in range(len(offsets)):
        y = multipliers[row]
        if y > 0:
            height += y * (offsets[row] + y / 2)
            size += y * (abs(offsets[row]) + y)
            for axis in range(len(slopes)):
                slopes[axis] -= y * rows[row, axis]
                size += y * abs(rows[row, axis])
    return height + ROUNDING * (len(offsets) + len(slopes) + 8) * size


@callee_kernel
def _newton_step(
    hessian: FloatArray, gradient: FloatArray, free: BoolArray, factor: FloatArray, step: FloatArray
) -> None:
    """Solve the free coordinates' system by Cholesky's method, damped so that it is definite."""
    dim = len(step)
    for i in range(dim):
        for j in range(i + 1):
            total = hessian[i, j] if free[i] and free[j] else 0.0
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            if i == j:
                factor[i, i] = math.sqrt(max(total, 0.0) + 1e-12 * hessian[i, i] + 1e-9)
            else:
                factor[i, j] = total / factor[j, j]
        step[i] = gradient[i] if free[i] else 0.0
        for k in range(i):
            step[i] -= factor[i, k] * step[k]
        step[i] /= factor[i, i]
    for i in range(dim - 1, -1, -1):
        for k in range(i + 1, dim):
            step[i] -= factor[k, i] * step[k]
        step[i] /= factor[i, i]


@callee_kernel
def _best_length(gain: float, excess: FloatArray, rates: FloatArray, longest: float) -> float:
    """Maximise ``gain t - ½ ‖max(excess + t rates, 0)‖²`` for t up to `longest`."""
    low, high, length = 0.0, math.inf, min(1.0, longest)
    for _ in range(30):
        slope = gain
        curvature = 0.0
        for row in range(len(excess)):
            if excess[row] + length * rates[row] > 0:
                slope -= rates[row] * (excess[row] + length * rates[row])
                curvature += rates[row] * rates[row]
        if abs(slope) <= 1e-4 * curvature * length or (slope > 0 and length == longest):
            return length
        if slope > 0:
            low = length
        else:
            high = length
        length = min(length + slope / curvature, longest)
        if not low < length < high:
            length = (low + min(high, longest)) / 2
    return low


@kernel
def _maximize(
    direction: FloatArray, rows: FloatArray, offsets: FloatArray, gap: float, point: FloatArray
) -> tuple[float, float]:
    """Move `point` to the maximum. Return its value and the least dual bound that was met."""
    count, dim = rows.shape
    excess = np.empty(count)
    rates = np.empty(count)
    gradient = np.empty(dim)
    step = np.empty(dim)
    free = np.empty(dim, np.bool_)
    hessian = np.empty((dim, dim))
    factor = np.empty((dim, dim))
    value = -math.inf
    upper = math.inf
    last = 20 + 6 * dim
    for iteration in range(last + 1):
        value = 0.0
        for i in range(dim):
            point[i] = math.copysign(1.0, point[i]) if abs(point[i]) > 1 - 1e-14 else point[i]
            value += direction[i] * point[i]
            for j in range(dim):
                hessian[i, j] = 0.0
        for row in range(count):
            total = -offsets[row]
            for i in range(dim):
                total += rows[row, i] * point[i]
            excess[row] = total
            if total > 0:
                value -= total * total / 2
                for i in range(dim):
                    for j in range(i + 1):
                        hessian[i, j] += rows[row, i] * rows[row, j]
        bound = _dual(direction, rows, offsets, excess, gradient)
        for i in range(dim):
            bound += abs(gradient[i])
            free[i] = abs(point[i]) < 1 or gradient[i] * point[i] < 0
        upper = min(upper, bound)
        if upper - value <= gap or iteration == last:
            break
        blocked = True
        while blocked:
            _newton_step(hessian, gradient, free, factor, step)
            blocked = False
            for i in range(dim):
                if abs(point[i]) == 1 and step[i] * point[i] > 0:
                    free[i], blocked = False, True
        gain = 0.0
        longest = math.inf
        for i in range(dim):
            gain += direction[i] * step[i]
            if step[i] != 0:
                longest = min(longest, (math.copysign(1.0, step[i]) - point[i]) / step[i])
        if not longest < math.inf:
            break
        for row in range(count):
            rates[row] = 0.0
            for i in range(dim):
                rates[row] += rows[row, i] * step[i]
        length = _best_length(gain, excess, rates, longest)
        if not length > 0:
            break
        for i in range(dim):
            point[i] += length * step[i]
    return value, upper
