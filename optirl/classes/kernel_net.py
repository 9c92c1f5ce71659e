"""Nets of states in a kernel's space, and mixtures of their centres with non-negative weights.

With φ the kernel's feature map, a function of norm 1 differs at s from the mixture ``Σ p f(c)`` by
at most ``‖φ(s) - Σ p φ(c)‖``. Since p >= 0, that also bounds the greatest of several functions.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from optirl.classes.kernel import KernelClass
from optirl.storage.archive import Stored
from optirl_solvers.common import FloatArray, IntArray

CANDIDATES = 4096  # The first states, among which the centres are chosen.
STATES_AT_ONCE = 2048
JITTER = 1e-11  # Of k(z, z). It keeps systems solvable, and covers the rounding of a residual.


class Mixtures(NamedTuple):
    """Some points of a kernel's space, each written as a mixture of m others."""

    weights: csr_array  # (n, m), non-negative.
    errors: FloatArray  # (n,): the root of the least squares, penalties included.
    nearest: IntArray  # (n,): the nearest of the m.


def nearest_mixtures(
    gram: FloatArray, products: FloatArray, lengths: FloatArray, neighbours: int
) -> Mixtures:
    """Fit each of n points by non-negative weights on its nearest among m others.

    Negative weights are dropped one by one, so a fit may miss the best. Its error is exact.

    Parameters
    ----------
    gram : ndarray of shape (m, m)
        The others' inner products. A penalty on a squared weight may be added to the diagonal.
    products : ndarray of shape (n, m)
    lengths : ndarray of shape (n,)
        The points' squared norms.
    neighbours : int
    """
    size = min(neighbours, len(gram))
    distances = gram.diagonal() - 2 * products
    chosen = np.argpartition(distances, size - 1, axis=1)[:, :size]
    local = gram[chosen[:, :, None], chosen[:, None, :]]
    targets = np.take_along_axis(products, chosen, axis=1)
    jitter = JITTER * (gram.diagonal().max() or 1.0)
    weights = np.zeros(chosen.shape)
    kept = np.ones(chosen.shape, np.bool_)
    rows = np.arange(len(chosen))
    while len(rows):
        systems = local[rows] * (kept[rows, :, None] & kept[rows, None, :]) + jitter * np.eye(size)
        weights[rows] = np.linalg.solve(systems, (targets * kept)[rows, :, None])[:, :, 0]
        rows = rows[weights[rows].min(axis=1) < 0]
        kept[rows, weights[rows].argmin(axis=1)] = False
    fitted = np.einsum("ijk,ik->ij", local, weights)
    squares = lengths + ((fitted - 2 * targets) * weights).sum(axis=1)
    ends = np.arange(0, weights.size + 1, size)
    table = csr_array((weights.ravel(), chosen.ravel(), ends), shape=products.shape)
    return Mixtures(table, np.sqrt(squares.clip(min=0) + jitter), distances.argmin(axis=1))


def has_unrelated_actions(functions: KernelClass, state: FloatArray) -> bool:
    """Say whether the class is one function of the state for each action."""
    marks = functions.points(state[None])[0, :, -1]
    return len(set(marks)) == len(marks)


class KernelNet(Stored):
    """Some states, called centres, for a class whose unrelated actions all have one kernel.

    Attributes
    ----------
    centres : ndarray of shape (N, state size)
    gram : ndarray of shape (N, N)
    """

    def __init__(self, functions: KernelClass, centres: FloatArray) -> None:
        self.functions = functions
        self.centres = centres
        self._points = functions.points(centres)[:, 0]
        self.gram = functions.gram(self._points, self._points)

    @classmethod
    def covering(cls, functions: KernelClass, states: FloatArray, size: int) -> Self:
        """Take at most `size` states, each the farthest from those before it (Gonzalez, 1985)."""
        points = functions.points(states[:CANDIDATES])[:, 0]
        lengths = functions.variances(points)
        distances = np.full(len(points), np.inf)
        chosen: list[int] = []
        while len(chosen) < size and distances.max() > JITTER * lengths.max():
            far = int(distances.argmax())
            chosen.append(far)
            products = functions.gram(points[[far]], points)[0]
            distances = np.minimum(distances, lengths + lengths[far] - 2 * products)
        return cls(functions, states[chosen])

    def nearest(self, states: FloatArray) -> IntArray:
        """Return the index of each state's nearest centre."""
        products = self.functions.gram(self.functions.points(states)[:, 0], self._points)
        return np.asarray((self.gram.diagonal() - 2 * products).argmin(axis=1))

    def mixtures(self, states: FloatArray) -> Mixtures:
        """Write each state as a mixture of nearby centres."""
        neighbours = min(2 + 2 * states.shape[1], 12)
        parts = []
        for begin in range(0, len(states), STATES_AT_ONCE):
            points = self.functions.points(states[begin : begin + STATES_AT_ONCE])[:, 0]
            products = self.functions.gram(points, self._points)
            lengths = self.functions.variances(points)
            parts.append(nearest_mixtures(self.gram, products, lengths, neighbours))
        weights, errors, nearest = zip(*parts, strict=True)
        return Mixtures(csr_array(vstack(weights)), np.concatenate(errors), np.concatenate(nearest))
