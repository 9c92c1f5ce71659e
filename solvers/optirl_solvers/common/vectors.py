"""Short vectors and sparse matrices, in the forms that compiled loops take."""

from typing import NamedTuple

import numpy as np

from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import inline_kernel, kernel

CACHED_ENTRIES = 2**15  # A few arrays of this size stay in a core's own cache.


@inline_kernel
def dot(left: FloatArray, right: FloatArray) -> float:
    """Return the inner product of `right` with as many leading entries of `left`."""
    total = 0.0
    for i in range(len(right)):
        total += left[i] * right[i]
    return total


@kernel
def aligned_empty(length: int) -> FloatArray:
    """Return an empty array that starts a cache line, so that no vector store straddles two."""
    buffer = np.empty(length + 7)
    skip = -np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[skip : skip + length]


def best_values(table: FloatArray) -> FloatArray:
    """Return ``table.max(axis=-1)``, which NumPy itself finds slowly where that axis is short."""
    best = table[..., 0].copy()
    for action in range(1, table.shape[-1]):
        np.maximum(best, table[..., action], out=best)
    return best


def row_blocks(rows: int, width: int) -> list[slice]:
    """Cut rows of `width` entries into blocks, which stay in the cache from pass to pass."""
    size = max(CACHED_ENTRIES // max(width, 1), 256)
    return [slice(first, first + size) for first in range(0, rows, size)]


class SparseRows(NamedTuple):
    """Row i holds the entries from ``offsets[i]`` up to ``offsets[i + 1]``, in any order.

    SciPy's own CSR matrix cannot enter a kernel, and takes longer to build than a small plan takes
    to solve. The arrays are never written to, so matrices may share them.
    """

    offsets: IntArray  # (rows + 1,), starting at 0.
    columns: IntArray  # (entries,)
    values: FloatArray  # (entries,)

    @classmethod
    def empty(cls, n_rows: int) -> "SparseRows":
        """Return rows with no entries."""
        return cls(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.int64), np.zeros(0))

    @classmethod
    def from_dense(cls, table: FloatArray) -> "SparseRows":
        """Return what is not zero in a table. Its last axis is the columns, and the rest rows."""
        flat = table.reshape(-1, table.shape[-1])
        rows, columns = np.nonzero(flat)
        offsets = rows.searchsorted(np.arange(len(flat) + 1))
        return cls(offsets, columns.copy(), flat[rows, columns].astype(np.float64))

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def widths(self) -> IntArray:
        """The number of entries in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def rows(self) -> IntArray:
        """The row of each entry."""
        return np.arange(self.n_rows).repeat(self.widths)

    def block(self, index: int, n_rows: int) -> "SparseRows":
        """Return block `index` of `n_rows` rows. A matrix of one block gives it for any index."""
        if n_rows == self.n_rows:
            return self
        offsets = self.offsets[index * n_rows : (index + 1) * n_rows + 1]
        entries = slice(offsets[0], offsets[-1])
        return SparseRows(offsets - offsets[0], self.columns[entries], self.values[entries])

    def take(self, rows: IntArray) -> tuple["SparseRows", IntArray]:
        """Return the given rows in the given order, and where each of their entries was."""
        offsets, entries = _locate(self.offsets, rows)
        return SparseRows(offsets, self.columns[entries], self.values[entries]), entries

    def scaled(self, factors: FloatArray) -> "SparseRows":
        """Return each row times its factor."""
        return SparseRows(self.offsets, self.columns, self.values * factors.repeat(self.widths))

    def times(self, vector: FloatArray) -> FloatArray:
        """Return ``matrix @ vector``."""
        return _product(*self, np.ascontiguousarray(vector, np.float64))

    def column_sums(self, factors: FloatArray, n_columns: int) -> FloatArray:
        """Return ``factors @ matrix``."""
        sums = np.bincount(self.columns, self.scaled(factors).values, n_columns)
        return sums.astype(np.float64, copy=False)

    def to_dense(self, n_columns: int) -> FloatArray:
        """Return the matrix, of shape (rows, `n_columns`)."""
        table = np.zeros((self.n_rows, n_columns))
        np.add.at(table, (self.rows, self.columns), self.values)
        return table


@kernel
def _locate(offsets: IntArray, rows: IntArray) -> tuple[IntArray, IntArray]:
    taken = np.zeros(len(rows) + 1, np.int64)
    for index in range(len(rows)):
        taken[index + 1] = taken[index] + offsets[rows[index] + 1] - offsets[rows[index]]
    entries = np.empty(taken[-1], np.int64)
    for index in range(len(rows)):
        for entry in range(taken[index], taken[index + 1]):
            entries[entry] = offsets[rows[index]] + entry - taken[index]
    return taken, entries


@kernel
def _product(
    offsets: IntArray, columns: IntArray, values: FloatArray, vector: FloatArray
) -> FloatArray:
    result = np.empty(len(offsets) - 1)
    for row in range(len(result)):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += values[entry] * vector[columns[entry]]
        result[row] = total
    return result
