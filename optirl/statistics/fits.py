"""What one ridge regression predicts at every pair, for any values of the next state.

Pair (s, a) is coordinate ``a * S + s``. Each operation takes time linear in the states.
"""

from functools import cached_property

import numpy as np

from optirl_solvers.common import FloatArray
from optirl_solvers.common.vectors import SparseRows

MOST_EXACT_ENTRIES = 2**17  # Pairs times states, up to which the fitted transitions are formed.


def row_norms(rows: FloatArray, form: FloatArray | None = None) -> FloatArray:
    """Return ``sqrt(x @ form @ x)`` for each x along the last axis. By default `form` is I."""
    if form is None:
        return np.asarray(np.sqrt(np.einsum("...d,...d->...", rows, rows)))
    return np.asarray(np.sqrt(np.einsum("...d,...d->...", rows @ form, rows).clip(min=0)))


def flow_form(gram: FloatArray, next_sum: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return scales and a form with ``(x @ next_sum @ e)² <= (x @ form @ x) (scales @ e²)``.

    That is Cauchy-Schwarz, and holds for any positive scales. Each state's is the usual size of the
    flows into it, from rows x whose sum of ``x x'`` is `gram`.
    """
    scales = np.sqrt(np.einsum("...ds,...ds->...s", gram @ next_sum, next_sum).clip(min=0))
    largest = scales.max(axis=-1, keepdims=True)
    scales += np.where(largest > 0, 1e-6 * largest, 1.0)
    return scales, next_sum / scales[..., None, :] @ next_sum.mT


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
    A *joint* fit has one more axis on each, for the groups. It serves only `forms_flows`.
    """

    def __init__(
        self, features: FloatArray, reward_sum: FloatArray, next_sum: FloatArray, whiten: FloatArray
    ) -> None:
        self.features = features
        self.reward_sum = reward_sum
        self.next_sum = next_sum
        self.whiten = whiten

    @cached_property
    def widths(self) -> FloatArray:
        """Each pair's ``‖φ‖`` in the inverse Gram norm."""
        return row_norms(self.features)

    def weights(self, values: FloatArray) -> FloatArray:
        """Return the fit to ``r + values[s']``, as weights of the features as they were given."""
        return (self.reward_sum + self.next_sum @ values) @ self.whiten

    def backup(self, values: FloatArray) -> FloatArray:
        """Return the predictions of ``r + values[s']``."""
        return self.features @ (self.reward_sum + self.next_sum @ values)

    def expected(self, values: FloatArray) -> FloatArray:
        """Return the predictions of ``values[s']``, for a vector or for each column."""
        return self.features @ (self.next_sum @ values)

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
        """The scales of `flow_form`, and each pair's norm in its form."""
        scales, form = flow_form(self.features.mT @ self.features, self.next_sum)
        return scales, row_norms(self.features, form)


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
