"""Intervals for Q* by a backward pass in which the error that actions share cancels.

Plain intervals add up the errors of all later layers, although the actions of a state mostly lead
to the same futures. So V* is also kept as an affine form in those errors. docs/gaps.md derives it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optirl.confidence.gaps import ActionIntervals
from optirl.confidence.golf.sharp import LayerRanges
from optirl.statistics.fits import Fit, LinearFit, TabularFit
from optirl.statistics.laws import EmpiricalLaws
from optirl.tasks.task import Task, fill_forbidden
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.vectors import SparseRows, best_values
from optirl_solvers.programs.likelihood import LikelihoodChain, greatest_means

MOST_TERMS = 2**18  # Pairs times the errors that are followed. Further errors do not cancel.
WIDEST_FORM = 2.0  # A state's form is dropped once it is this much wider than its plain interval.


class Backup(NamedTuple):
    """What a set proves of each pair of one layer.

    Q* lies between `lower` and `upper`. It is also ``fit.backup(V*) + ball @ u + e``, for some u of
    length at most 1, and some e between ``-below`` and `above`.
    """

    lower: FloatArray
    upper: FloatArray
    fit: Fit
    ball: FloatArray
    below: FloatArray
    above: FloatArray


class AffineForm(NamedTuple):
    """Says that some values are within `half` of ``centre + terms @ u``, for one unknown u.

    The entries of u are in blocks, which begin at `blocks`. Each has length at most 1.
    """

    centre: FloatArray
    terms: FloatArray
    blocks: IntArray
    half: FloatArray

    def norms(self, terms: FloatArray) -> FloatArray:
        """Return the most that ``terms @ u`` can be."""
        return np.asarray(np.sqrt(np.add.reduceat(terms**2, self.blocks, axis=-1)).sum(axis=-1))

    def with_terms(self, terms: FloatArray, block_size: int) -> "AffineForm":
        """Add terms in new blocks."""
        blocks = self.terms.shape[1] + np.arange(0, terms.shape[1], max(block_size, 1))
        return self._replace(
            terms=np.hstack([self.terms, terms]), blocks=np.append(self.blocks, blocks)
        )

    def backed_up(self, backup: Backup) -> "AffineForm":
        """Turn a form for the next V* into one for ``fit.backup(V*) + ball @ u``."""
        fit = backup.fit
        pairs, dim = backup.ball.shape
        form = self
        unsure = np.flatnonzero(self.half)
        if pairs * (self.terms.shape[1] + len(unsure) + dim) <= MOST_TERMS:
            own = (np.arange(len(self.half))[:, None] == unsure) * self.half[unsure]
            form = self.with_terms(own, 1)._replace(half=0 * self.half)
        terms = fit.expected(form.terms) if form.terms.size else np.zeros((pairs, 0))
        form = AffineForm(fit.backup(form.centre), terms, form.blocks, fit.most_expected(form.half))
        if terms.size + backup.ball.size <= MOST_TERMS:
            return form.with_terms(backup.ball, dim)
        return form._replace(half=form.half + np.linalg.norm(backup.ball, axis=1))


def chained_intervals(
    horizon: int,
    pairs: IntArray,
    backup: Callable[[int, FloatArray, FloatArray], Backup],
    cap: float = np.inf,
) -> ActionIntervals:
    """Chain ``backup(layer, least, most)``, which is given bounds on the next layer's V*.

    `pairs` has shape (S, A), and gives each pair's place in a `Backup`. V* is clipped at `cap`.
    """
    n_states = len(pairs)
    found = ActionIntervals(*np.empty((2, horizon, *pairs.shape)))
    least = most = np.zeros(n_states)
    ahead = AffineForm(least, np.zeros((n_states, 0)), np.zeros(0, np.int64), least)
    for layer in reversed(range(horizon)):
        proved = backup(layer, least, most)
        form = ahead.backed_up(proved)
        lower = proved.lower[pairs]
        upper = proved.upper[pairs]

        # Measure a state's actions from c, the form's value at the one of greatest lower bound.
        base = pairs[np.arange(n_states), lower.argmax(axis=1)]
        centre = form.centre[base]
        terms = form.terms[base]
        reach = form.norms(terms) + form.half[base]
        lead = form.centre[pairs] - centre[:, None]
        error = form.norms(form.terms[pairs] - terms[:, None])
        error += (pairs != base[:, None]) * (form.half[pairs] + form.half[base, None])
        low = np.maximum(lead - error - proved.below[pairs], lower - (centre + reach)[:, None])
        high = np.minimum(lead + error + proved.above[pairs], upper - (centre - reach)[:, None])

        # V* - c lies between the greatest of `low` and of `high`, and is the state's own error.
        highest = best_values(high)
        lowest = best_values(low)
        centre += (highest + lowest) / 2
        own = np.abs(highest - lowest) / 2
        least = np.minimum(np.maximum(best_values(lower), centre - reach - own), cap)
        most = np.minimum(best_values(upper), centre + reach + own)
        plain = (most > cap) | (reach + own > WIDEST_FORM * (most - least) / 2)
        most = np.minimum(most, cap)
        found.lower[layer] = np.where(plain[:, None], lower, low)
        found.upper[layer] = np.where(plain[:, None], upper, high)
        ahead = AffineForm(
            centre=np.where(plain, (most + least) / 2, centre),
            terms=terms * ~plain[:, None],
            blocks=form.blocks,
            half=np.where(plain, np.abs(most - least) / 2, form.half[base] + own),
        )
    return found


def ridge_intervals(
    fits: list[Fit], radii: FloatArray, ranges: LayerRanges, task: Task, zeta: float = 0.0
) -> ActionIntervals:
    """Enclose a Q* whose every layer is within its radius of the ridge fit to ``r + V*``.

    Q* may lie a further `zeta` from the linear function that does so, at each pair.
    """

    def backup(layer: int, least: FloatArray, most: FloatArray) -> Backup:
        fit = fits[layer]
        noise = radii[layer] * fit.widths
        fitted = fit.backup((most + least) / 2)
        error = noise + zeta + fit.most_expected((most - least) / 2)
        possible = ranges.rewards[0] + least.min(), ranges.rewards[1] + most.max()
        lower, upper = np.clip([fitted - error, fitted + error], *possible)
        if isinstance(fit, LinearFit):
            own = np.full(len(noise), zeta)
            return Backup(lower, upper, fit, radii[layer] * fit.features, own, own)
        return Backup(lower, upper, fit, np.zeros((len(noise), 0)), noise, noise)

    pairs = np.arange(len(fits[0].widths)).reshape(task.n_actions, -1).T
    return chained_intervals(
        len(fits), fill_forbidden(pairs, task.available), backup, ranges.value_bound
    )


def likelihood_intervals(
    chain: LikelihoodChain, laws: EmpiricalLaws, thresholds: FloatArray, excess: FloatArray
) -> ActionIntervals:
    """Enclose Q* from above by the balls of `chain`, and from below by balls around `laws`.

    `excess` is the most by which each row's rewards in `chain` exceed those in `laws`.
    """
    horizon, n_states, n_actions = chain.shape
    size = n_states * n_actions
    top = chain.reward_bound
    mirrored = laws.mirrored(top).balls(thresholds)
    offsets = laws.row.searchsorted(np.arange(len(laws.visits) + 1))
    seen = SparseRows(offsets, laws.next_state.copy(), laws.seen.copy())
    paid = seen._replace(values=laws.total.copy())
    visits = np.where(laws.visits > 0, laws.visits, 1.0)
    # An untried pair may be worth the ceiling, however small its threshold is.
    upper_radii = np.where(laws.visits > 0, chain.balls.radius, 1.0)
    rewards = laws.sum_by_row(laws.total)
    squared_rewards = laws.sum_by_row(laws.squares)

    def backup(layer: int, least: FloatArray, most: FloatArray) -> Backup:
        rows = chain.rows(layer)
        ceiling = chain.ceiling(most)
        floor = float(least.min())
        upper = greatest_means(chain.balls, rows, most, ceiling)
        lower = top - greatest_means(mirrored, rows, -least, top - floor)

        group = rows.start // size
        own = slice(rows.start, rows.stop)
        fit = TabularFit(visits[own], rewards[own], seen.block(group, size))
        middle = (most + least) / 2
        squares = squared_rewards[own] + 2 * paid.block(group, size).times(middle)
        variance = squares / visits[own] + fit.expected(middle**2) - fit.backup(middle) ** 2
        spread = np.sqrt(variance.clip(min=0)) + np.sqrt(fit.expected((most - middle) ** 2))

        def bernstein(radius: FloatArray, room: FloatArray) -> FloatArray:
            return np.asarray(np.sqrt(2 * radius) * spread + radius * room.clip(min=0))

        below = bernstein(mirrored.radius[own], fit.backup(most) - floor)
        above = bernstein(upper_radii[own], ceiling - fit.backup(least)) + excess[own]
        return Backup(lower, upper, fit, np.zeros((size, 0)), below, above)

    return chained_intervals(horizon, np.arange(size).reshape(n_states, n_actions), backup)
