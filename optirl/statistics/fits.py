"""What one ridge regression predicts at every pair, for any values of the next state.

Pair (s, a) is coordinate ``a * S + s``. Each operation takes time linear in the states.
"""

from functools import cached_property

import numpy as np

from optirl_solvers.common import FloatArray
from optirl_solvers.common.vectors import SparseRows

MOST_EXACT_ENTRIES = 2**17  # Pairs times states, up to which the fitted transitions are formed.


class LinearFit:
    """A regression in coordinates where its Gram matrix is the identity.

    Parameters
    ----------
    features : ndarray of shape (pairs, d)
    reward_sum : ndarray of shape (d,)
    next_sum : ndarray of shape (d, S)
    whiten : ndarray of shape (d, d)
        The inverse of the Gram matrix's lower factor, by which all three were multiplied.

    Notes
    -----
    A *joint* fit has one more axis on each, for the groups. It serves only the properties and
    `centred`.

    Attributes
    ----------
    widths : ndarray of shape (pairs,)
        ``‖φ‖`` in the inverse Gram norm.
    """

    def __init__(
        self, features: FloatArray, reward_sum: FloatArray, next_sum: FloatArray, whiten: FloatArray
    ) -> None:
        self.features = features
        self.reward_sum = reward_sum
        self.next_sum = next_sum
        self.whiten = whiten
        self.widths: FloatArray = np.sqrt(np.einsum("...d,...d->...", features, features))

    def weights(self, values: FloatArray) -> FloatArray:
        """Return the fit to ``r + values[s']``, as weights of the features as they were given."""
        return (self.reward_sum + self.next_sum @ values) @ self.whiten

    def backup(self, values: FloatArray) -> FloatArray:
        """Return the predictions of ``r + values[s']``."""
        return self.features @ (self.reward_sum + self.next_sum @ values)

    def expected(self, values: FloatArray) -> FloatArray:
        """Return the predictions of ``values[s']``, for a vector or for each column."""
        return self.features @ (self.next_sum @ values)

    @property
    def masses(self) -> FloatArray:
        """The predictions of the constant 1."""
        return np.asarray(self.features @ self.next_sum.sum(axis=-1, keepdims=True))[..., 0]

    def arrivals(self, flow: FloatArray, n_states: int) -> FloatArray:
        """Return the predicted mass of each next state, given that of each pair."""
        return flow @ self.features @ self.next_sum

    def most_expected(self, sizes: FloatArray) -> FloatArray:
        """Bound ``|expected(e)|`` for all e with ``|e| <= sizes``."""
        if self.forms_flows:
            return self.flow_sizes @ sizes
        scales, norms = self.flow_norms
        return np.asarray(norms * np.sqrt(scales @ sizes**2))

    @property
    def forms_flows(self) -> bool:
        """Whether `flow_sizes` is small enough to form. If not, `flow_norms` stands in."""
        return bool(self.features.shape[-2] * self.next_sum.shape[-1] <= MOST_EXACT_ENTRIES)

    @cached_property
    def flow_sizes(self) -> FloatArray:
        """The absolute values of the fitted transitions."""
        return np.abs(self.features @ self.next_sum)

    @cached_property
    def flow_norms(self) -> tuple[FloatArray, FloatArray]:
        """Cauchy-Schwarz, with each state scaled by the usual size of the flows into it."""
        squares = (self.features.mT @ self.features @ self.next_sum * self.next_sum).sum(axis=-2)
        scales = np.sqrt(squares.clip(min=0))
        largest = scales.max(axis=-1, keepdims=True)
        scales += np.where(largest > 0, 1e-6 * largest, 1.0)
        form = self.next_sum / scales[..., None, :] @ self.next_sum.mT
        squares = np.einsum("...d,...d->...", self.features @ form, self.features)
        return scales, np.sqrt(squares.clip(min=0))

    def centred(self, steps: float) -> "LinearFit":
        """Return the fit at each feature less the mean of the `steps` seen, then at that mean."""
        mean = self.next_sum.sum(axis=-1)[..., None, :] / max(steps, 1.0)
        features = np.concatenate([self.features - mean, mean], axis=-2)
        return LinearFit(features, self.reward_sum, self.next_sum, self.whiten)


class TabularFit:
    """`LinearFit` for one-hot features.

    `gram` is the diagonal of the Gram matrix, and `next_counts` how often each pair led to a state.
    """

    def __init__(self, gram: FloatArray, reward_sum: FloatArray, next_counts: SparseRows) -> None:
        self.rewards = reward_sum / gram
        offsets, states, counts = next_counts
        self.flows = SparseRows(offsets, states, counts / gram.repeat(next_counts.widths))
        self.widths: FloatArray = gram**-0.5

    def backup(self, values: FloatArray) -> FloatArray:
        return self.rewards + self.expected(values)

    def expected(self, values: FloatArray) -> FloatArray:
        if values.ndim == 2:
            return self.flows.to_dense(len(values)) @ values
        return self.flows.times(values)

    def arrivals(self, flow: FloatArray, n_states: int) -> FloatArray:
        return self.flows.column_sums(flow, n_states)

    weights = backup  # A weight is a value.
    most_expected = expected  # No flow is negative.


Fit = LinearFit | TabularFit


def pair_table(rows: list[FloatArray] | FloatArray, n_states: int) -> FloatArray:
    """Stack vectors over the pairs into a table of shape (rows, S, A)."""
    return np.reshape(rows, (len(rows), -1, n_states)).transpose(0, 2, 1)
