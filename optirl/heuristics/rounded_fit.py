"""A full kernel model in single precision, for long batches of rows.

A tile of rows goes from its distances to its moments while it is in the processor's nearest cache.
Means err by about a millionth of the rewards' scale, which a heuristic can afford.
"""

import numpy as np
from scipy.linalg import blas

from optirl.confidence.bandit import ldl, simd
from optirl.confidence.bandit.linear_loops import SPARE, Singles, fill_tile, solve_tile
from optirl.confidence.bandit.ridge import aligned
from optirl.confidence.bandit.simd import DEPTH, SINGLES, WIDTH, quick_kernel, step_kernel
from optirl_solvers.common import FloatArray


@quick_kernel
def _round_factor(upper: FloatArray, targets: FloatArray, out: Singles) -> None:
    """Write an upper Cholesky factor to zeros, in the form that `solve_tile` reads."""
    size = len(upper)
    for row in range(size):
        scale = 1 / upper[row, row]
        top = ldl.panel_start(row - row % WIDTH) + row % WIDTH
        out[top + ldl.SCALES] = scale
        out[top + ldl.TARGETS] = targets[row]
        for first in range(row - row % WIDTH, size, WIDTH):
            line = out[ldl.panel_start(first) + ldl.ENTRIES + WIDTH * row :]
            entries = upper[row, first : first + WIDTH]
            for place in range(len(entries)):
                line[place] = entries[place] * scale if first + place > row else 0.0


@step_kernel
def _similarities(tile: Singles, centers: Singles, out: Singles) -> None:
    """Write the tile's `to_similarities` with each centre but the first, which gives 1."""
    one = simd.repeat(np.float32(1))
    simd.store(out, 0, simd.repeat(np.float32(0)))
    for first in range(0, len(out), DEPTH):
        squares = simd.load_block(out, 0, 0)
        for axis in range(len(tile)):
            values = simd.load(tile, SINGLES * axis)
            squares = simd.plus_squared_gaps(squares, centers, axis * len(out) + first, values)
        for place in range(DEPTH):
            if first + place:
                distance = simd.root(squares[place])
                shifted = simd.plus_product(one, one, distance)
                above = simd.plus_product(shifted, one, distance)
                similarity = simd.over(above, simd.times(shifted, shifted))
                simd.store(out, SINGLES * (first + place), similarity)
    simd.store(out, 0, one)


@quick_kernel
def _tiled_moments(
    rows: FloatArray,
    centers: Singles,
    rounded: Singles,
    tile: Singles,
    solved: Singles,
    moments: Singles,
    whitened: Singles,
) -> None:
    """Write the rows' `moments`, and as many of their `whitened` features as there is room for."""
    length = moments.shape[1]
    for first in range(0, len(rows), SINGLES):
        fill_tile(rows[first:], tile)
        _similarities(tile, centers, solved)
        mean, variance = solve_tile(rounded, solved, solved)
        simd.store(moments, first, mean)
        simd.store(moments, length + first, variance)
        for column in range(len(whitened)):
            top = ldl.panel_start(column - column % WIDTH) + column % WIDTH
            scale = simd.spread(rounded, top + ldl.SCALES)
            feature = simd.times(simd.load(solved, SINGLES * column), scale)
            simd.store(whitened, column * length + first, feature)


@quick_kernel
def _tiled_means(
    rows: FloatArray,
    centers: Singles,
    coefficients: Singles,
    tile: Singles,
    similarities: Singles,
    means: Singles,
) -> None:
    for first in range(0, len(rows), SINGLES):
        fill_tile(rows[first:], tile)
        _similarities(tile, centers, similarities)
        mean = simd.repeat(np.float32(0))
        for column in range(len(coefficients)):
            values = simd.load(similarities, SINGLES * column)
            mean = simd.plus_product(mean, values, simd.spread(coefficients, column))
        simd.store(means, first, mean)


def _tile(height: int) -> Singles:
    return aligned((height, SINGLES // 2)).view(np.float32)


class RoundedFit:
    """One model of `KernelModels`, given its part of `centers`, `roots` and `factors`."""

    def __init__(self, centers: FloatArray, root: FloatArray, factor: FloatArray) -> None:
        self.size = len(factor)
        padded = ldl.padded(self.size)
        self.centers = np.zeros((len(centers), padded), np.float32)
        self.centers[:, 1 : self.size] = centers
        self.tile = _tile(len(centers))
        self.solved = _tile(padded)
        # One solve takes the similarities through the centres' factor and the fit's.
        upper = np.eye(self.size)
        upper[1:, 1:] = root
        upper = blas.dtrmm(1.0, factor[:, :-1].T, upper.T, side=1, lower=1, overwrite_b=True).T
        self.unit = float(abs(factor[:, -1]).max()) or 1.0  # Rewards may be of any size.
        targets = factor[:, -1] / self.unit
        self.coefficients = blas.dtrsv(upper.T, targets, lower=1, trans=1).astype(np.float32)
        self.rounded = np.zeros(ldl.packed_size(padded) + SPARE, np.float32)
        _round_factor(upper, targets, self.rounded)

    def means(self, rows: FloatArray) -> FloatArray:
        """Return the means alone, which need no solve."""
        out = np.empty(len(rows) + SINGLES, np.float32)
        _tiled_means(rows, self.centers, self.coefficients, self.tile, self.solved, out)
        return np.asarray(out[: len(rows)].astype(float) * self.unit)

    def moments(self, rows: FloatArray) -> FloatArray:
        """Return the means and the variances, of shape (2, rows)."""
        return self._solve(rows, 0)[0]

    def whiten(self, rows: FloatArray) -> tuple[FloatArray, Singles]:
        """Return the means, and each row's features, whitened by the fit, as a column.

        Columns of zeros follow, up to a whole tile, so that BLAS can take the array as it is.
        """
        moments, whitened = self._solve(rows, self.size)
        whitened[:, len(rows) :] = 0
        return moments[0], whitened

    def _solve(self, rows: FloatArray, kept: int) -> tuple[FloatArray, Singles]:
        count = len(rows)
        out = np.empty((2 + kept, count + -count % SINGLES), np.float32)
        _tiled_moments(rows, self.centers, self.rounded, self.tile, self.solved, out[:2], out[2:])
        return out[:2, :count] * np.array([[self.unit], [1.0]]), out[2:]
