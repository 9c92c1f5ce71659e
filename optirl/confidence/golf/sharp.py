"""GOLF's sharp radii on finitely many states. docs/radii.md derives them.

The noise of layer h is that of ``r + V*``, which is unknown but fixed. So a radius may use any
proved bound on it, and the sets of the later layers supply one: going up from the last layer, each
radius gives intervals for V*, and those bound the noise of the layer before.
"""

import math
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from optirl.radii.ellipsoids import heuristic_radius, mixture_radius, residual_radius
from optirl.radii.likelihood import heuristic_boundary
from optirl.statistics.fits import Fit, LinearFit, flow_form, row_norms
from optirl.statistics.ridge import LinearStatistics, Residuals, TabularStatistics, residual_squares
from optirl.tasks.task import Task
from optirl_solvers.common import FloatArray
from optirl_solvers.common.compile import callee_kernel, inner_kernel
from optirl_solvers.common.vectors import SparseRows, row_blocks

REFINEMENTS = 3  # A smaller radius bounds the residuals better, which gives a smaller radius.
NO_MATRICES = np.empty((0, 0, 0))
NO_ROWS = SparseRows.empty(0)

_mixture_radius = callee_kernel(mixture_radius)
_residual_radius = callee_kernel(residual_radius)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LayerRanges:
    """What is known before any data, in shifted rewards.

    Attributes
    ----------
    rewards : (low, high)
    value_bound : float
        V_max, at which values are clipped.
    ceilings : ndarray of shape (H,)
        Bounds on each layer's Q*.
    spans : ndarray of shape (H,)
        Bounds on the range of each layer's targets ``r + γ V*``, less the rewards' noise.
    noise : float
        σ of the rewards.
    discount : float
    """

    rewards: tuple[float, float]
    value_bound: float
    ceilings: FloatArray
    spans: FloatArray
    noise: float
    discount: float

    @classmethod
    def of(
        cls, task: Task, rewards: tuple[float, float], value_bound: float, pooled: bool
    ) -> "LayerRanges":
        """Return the ranges. A layer's own steps end within V_max; pooled ones need not."""
        steps_after = task.discount * task.steps_left[1:]
        low, high = rewards
        ceilings = high + np.minimum(steps_after * high, task.discount * value_bound)
        spans = np.minimum((steps_after + 1) * (high - low), ceilings - low)
        spans = spans if pooled else np.minimum(spans, value_bound)
        return cls(
            rewards=rewards,
            value_bound=value_bound,
            ceilings=ceilings,
            spans=spans,
            discount=task.discount,
            noise=task.noise,
        )


class Matrices(NamedTuple):
    """A matrix for each group, with a column for each state: `dense`, unless that is empty."""

    dense: FloatArray
    sparse: SparseRows


class Sensitivity(NamedTuple):
    """How far each group's predictions can move, with a row for each group.

    Errors of at most e in the next values move them by at most ``flows @ e`` or, if there are
    `scales`, by ``norms * sqrt(scales @ e²)``.
    """

    widths: FloatArray
    masses: FloatArray
    flows: Matrices
    scales: FloatArray
    norms: FloatArray


def _sensitivities(fit: LinearFit, steps: int) -> list[Sensitivity]:
    """Return those of a joint fit about two origins: 0, and the mean feature of its `steps` steps.

    Each has a row for every pair's feature less the origin, and then one for the origin.
    """
    groups, pairs, dim = fit.features.shape
    total = fit.next_sum.sum(axis=2, keepdims=True)
    origins = np.zeros((2, groups, 1, dim))
    origins[1] = total.mT / max(steps, 1)
    if fit.forms_flows:
        rows = np.concatenate([fit.features - origins, origins], axis=2)
        widths = row_norms(rows)
        masses = (rows @ total)[..., 0]
        flows = np.abs(rows @ fit.next_sum)
        scales = norms = np.empty((2, groups, 0))
    else:
        mixed = origins.mT * (np.ones(pairs) @ fit.features)[:, None]
        gram = (
            fit.features.mT @ fit.features - mixed - mixed.mT + (pairs + 1) * origins.mT * origins
        )
        scales, form = flow_form(gram, fit.next_sum)
        blocks = (fit.features[:, block] - origins for block in row_blocks(pairs, groups * dim))
        sizes = [
            (row_norms(rows), (rows @ total)[..., 0], row_norms(rows, form))
            for rows in chain(blocks, [origins])
        ]
        widths, masses, norms = (np.concatenate(each, axis=2) for each in zip(*sizes, strict=True))
        flows = np.empty((2, 0, 0, 0))
    return [
        Sensitivity(widths[k], masses[k], Matrices(flows[k], NO_ROWS), scales[k], norms[k])
        for k in range(2)
    ]


class Regressions(NamedTuple):
    """The regression of each group, as compiled code takes them. Pooled layers are one group.

    `rounding` is added to each radius. `misfit` is ζ√n: the most that errors of ζ in the n targets
    move the fit. One-hot features have no `features`, no `masses` and nothing `centred`.
    """

    features: FloatArray  # (groups, pairs, d), whitened.
    reward_sum: FloatArray  # (groups, d): with `next_sum`, the fitted weights.
    next_sum: Matrices
    weighted_reward_sum: FloatArray  # The same two for the steps as `Residuals` weighs them.
    weighted_next_sum: Matrices
    plain: Sensitivity
    centred: Sensitivity  # About the mean feature: see `_sensitivities`.
    information: FloatArray
    rounding: FloatArray
    misfit: float

    @classmethod
    def of(
        cls,
        statistics: LinearStatistics | TabularStatistics,
        residuals: Residuals,
        steps: int,
        sum_errors: FloatArray,
        misfit: float,
    ) -> "Regressions":
        """Fit `steps` steps in each group. Rounding may have moved their sums by `sum_errors`."""
        groups = len(statistics.reward_sum)
        weighted = residuals.sums
        if isinstance(statistics, TabularStatistics):
            assert isinstance(weighted, TabularStatistics)
            counted = statistics.joint_fit()
            flows = Matrices(NO_MATRICES, counted.flows)
            widths = counted.widths.reshape(groups, -1)
            nothing = np.empty((groups, 0))
            return cls(
                features=NO_MATRICES,
                reward_sum=counted.rewards.reshape(groups, -1),
                next_sum=flows,
                weighted_reward_sum=weighted.reward_sum,
                weighted_next_sum=Matrices(NO_MATRICES, weighted.successors.counts),
                plain=Sensitivity(widths, nothing, flows, nothing, nothing),
                centred=Sensitivity(nothing, nothing, flows, nothing, nothing),
                information=statistics.information,
                rounding=np.zeros(groups),
                misfit=misfit,
            )
        assert isinstance(weighted, LinearStatistics)
        fit = statistics.joint_fit()
        plain, centred = _sensitivities(fit, steps)
        return cls(
            features=fit.features,
            reward_sum=fit.reward_sum,
            next_sum=Matrices(fit.next_sum, NO_ROWS),
            weighted_reward_sum=np.matvec(fit.whiten, weighted.reward_sum),
            weighted_next_sum=Matrices(fit.whiten @ weighted.next_sum, NO_ROWS),
            plain=plain,
            centred=centred,
            information=statistics.information,
            rounding=np.hypot.reduce(np.abs(fit.whiten) @ sum_errors, axis=1),
            misfit=misfit,
        )


class Prior(NamedTuple):
    """Bounds ``λ ‖θ*‖²`` by ``fixed + slope · size²``, where Q* is at most `size`."""

    fixed: float
    slope: float


def sharp_radii(
    regressions: Regressions,
    residuals: Residuals,
    ranges: LayerRanges,
    prior: Prior,
    delta: float,
    error: float = 0.0,
) -> FloatArray:
    """Return the √β_h that keep Q* in the set at all times, with probability ``1 - delta``.

    `residuals` must weigh each step by a bound on its leverage. Where Q* is only within ζ =
    `error` of the class, the radii are for its nearest member and the targets ``r + V*`` less Q*'s
    own distance from it, so the set needs two `misfit`s more.
    """
    radii = np.empty(len(ranges.spans))
    low, high = ranges.rewards
    _fill_radii(
        regressions,
        residuals.pairs,
        residuals.moments,
        ranges.spans,
        ranges.ceilings,
        tuple(map(float, (low, high, ranges.value_bound, ranges.noise, ranges.discount))),
        tuple(map(float, (*prior, delta / (2 * len(radii)), error))),
        np.zeros((6, residuals.moments.shape[2])),
        np.empty((3, residuals.pairs.shape[1] + 1)),
        np.empty((2, regressions.reward_sum.shape[1])),
        radii,
    )
    return radii


@callee_kernel
def _multiply(matrices: Matrices, group: int, vector: FloatArray, out: FloatArray, n: int) -> None:
    """Set the first `n` entries of `out`, which are all that the product has."""
    dense = matrices.dense
    offsets, states, values = matrices.sparse
    for row in range(n):
        total = 0.0
        if len(dense):
            for column in range(len(vector)):
                total += dense[group, row, column] * vector[column]
        else:
            for entry in range(offsets[group * n + row], offsets[group * n + row + 1]):
                total += values[entry] * vector[states[entry]]
        out[row] = total


@callee_kernel
def _carry(moves: Sensitivity, group: int, half: FloatArray, out: FloatArray) -> None:
    """Bound what errors of `half` in the next values do to each prediction."""
    if not moves.scales.shape[1]:
        _multiply(moves.flows, group, half, out, moves.widths.shape[1])
        return
    total = 0.0
    for state in range(len(half)):
        total += moves.scales[group, state] * half[state] * half[state]
    for pair in range(moves.norms.shape[1]):
        out[pair] = moves.norms[group, pair] * math.sqrt(total)


@callee_kernel
def _enclose(
    fitted: FloatArray,
    errors: FloatArray,
    floor: float,
    ceiling: float,
    low: FloatArray,
    high: FloatArray,
) -> tuple[float, float]:
    """Bound each state's best value. Return the bounds' joint span, and their summed widths."""
    least = math.inf
    most = -math.inf
    widths = 0.0
    for state in range(len(low)):
        lower = upper = floor
        for pair in range(state, len(fitted) - 1, len(low)):
            lower = max(lower, fitted[pair] - errors[pair])
            upper = max(upper, fitted[pair] + errors[pair])
        low[state] = min(lower, ceiling)
        high[state] = min(upper, ceiling)
        least = min(least, low[state])
        most = max(most, high[state])
        widths += high[state] - low[state]
    return most - least, widths


@inner_kernel
def _fill_radii(
    fits: Regressions,
    pair_weights: FloatArray,
    moments: FloatArray,
    spans: FloatArray,
    ceilings: FloatArray,
    ranges: tuple[float, ...],
    terms: tuple[float, ...],
    by_state: FloatArray,
    by_pair: FloatArray,
    by_feature: FloatArray,
    radii: FloatArray,
) -> None:
    """Do the work of `sharp_radii`, in the space of the three arrays before `radii`.

    The next layer has ``|γ V*(s) - κ - middle[s]| <= half[s]`` for one unknown ``|κ| <= common``.
    An error that all states share is held in κ, where it does not add to the span.
    """
    least_reward, most_reward, value_bound, reward_noise, discount = ranges
    fixed, slope, share, error = terms
    middle = by_state[0]
    half = by_state[1]
    fitted = by_pair[0]
    carried = by_pair[1]
    errors = by_pair[2]
    weights = by_feature[0]
    sums = by_feature[1]
    pairs = pair_weights.shape[1]
    widths = fits.plain.widths
    linear = len(fits.features) > 0
    common = span = lowest = highest = 0.0
    for layer in range(len(radii) - 1, -1, -1):
        group = min(layer, len(pair_weights) - 1)
        rounding = fits.rounding[group]
        span = min(discount * span + most_reward - least_reward, spans[layer])
        noise = math.hypot(reward_noise, span / 2)
        least = lowest + least_reward  # Of Q* - κ.
        most = highest + most_reward
        size = min(most + common, ceilings[layer]) + error
        penalty = fixed + slope * size * size
        radius = _mixture_radius(fits.information[group], noise, penalty, share) + rounding

        _multiply(fits.next_sum, group, middle, weights, len(weights))
        _multiply(fits.weighted_next_sum, group, middle, sums, len(sums))
        products = 0.0
        for i in range(len(weights)):
            weights[i] += fits.reward_sum[group, i]
            products += weights[i] * (fits.weighted_reward_sum[group, i] + sums[i])
        if linear:
            _multiply(Matrices(fits.features, fits.next_sum.sparse), group, weights, fitted, pairs)
        _carry(fits.plain, group, half, carried)
        for pair in range(pairs):
            carried[pair] += fits.misfit * widths[group, pair] + error
            if linear:
                carried[pair] += common * abs(fits.plain.masses[group, pair] - 1)
            else:
                fitted[pair] = weights[pair]

        unsure = 0.0
        for state in range(len(half)):
            unsure += moments[group, 0, state] * half[state] * half[state]
        seen = math.sqrt(residual_squares(pair_weights, moments, group, middle, fitted, products))
        seen += math.sqrt(unsure)
        for _ in range(REFINEMENTS):
            missed = 0.0
            for pair in range(pairs):
                farthest = max(fitted[pair] - least, most - fitted[pair])
                miss = min(carried[pair] + radius * widths[group, pair], farthest)
                missed += pair_weights[group, pair] * miss * miss
            root = seen + math.sqrt(missed)
            refined = _residual_radius(root * root, noise, penalty, share) + rounding
            if refined >= radius:
                break
            radius = refined
        radii[layer] = radius

        for pair in range(pairs):
            errors[pair] = carried[pair] + radius * widths[group, pair]
        span, width = _enclose(fitted, errors, least, most, by_state[2], by_state[3])
        kept = 2  # The row of `by_state` with the lower bounds. The upper ones follow it.
        if linear:
            _carry(fits.centred, group, half, errors)
            for pair in range(pairs + 1):
                errors[pair] += (radius + fits.misfit) * fits.centred.widths[group, pair]
                errors[pair] += common * abs(fits.centred.masses[group, pair])
                errors[pair] += error if pair < pairs else 0.0
            other = _enclose(fitted, errors, -math.inf, math.inf, by_state[4], by_state[5])
            span = min(span, other[0])
            if other[1] < width:
                kept = 4
                common = errors[pairs]

        cap = value_bound if ceilings[layer] > value_bound else math.inf
        lowest = math.inf
        highest = -math.inf
        for state in range(len(half)):
            low = discount * min(by_state[kept, state], cap - common)
            high = discount * min(by_state[kept + 1, state], cap + common)
            middle[state] = (high + low) / 2
            half[state] = (high - low) / 2
            lowest = min(lowest, low)
            highest = max(highest, high)
        common *= discount


def fitted_values(fits: list[Fit], n_states: int, ranges: LayerRanges) -> FloatArray:
    """Return γ V without optimism, with V kept within its range, of shape (H + 1, S)."""
    values = np.zeros((len(fits) + 1, n_states))
    for layer in reversed(range(len(fits))):
        best = fits[layer].backup(values[layer + 1]).reshape(-1, n_states).max(axis=0)
        values[layer] = ranges.discount * best.clip(
            0, min(ranges.ceilings[layer], ranges.value_bound)
        )
    return values


def heuristic_radii(
    fits: list[Fit], residuals: Residuals, ranges: LayerRanges, episodes: int, version2: bool
) -> FloatArray:
    """Return radii from the residuals' spread. They prove nothing.

    `residuals` weighs each step by its leverage, so that a quiet action that is played often cannot
    hide the noise of one that is not. An agent from a file of `version2` weighs its steps alike.
    """
    values = fitted_values(fits, residuals.moments.shape[2], ranges)
    seen = episodes * len(fits) / len(residuals.pairs)  # The steps of each regression.
    radii = np.empty(len(fits))
    for layer, (fit, ahead) in enumerate(zip(fits, values[1:], strict=True)):
        group = min(layer, len(residuals.pairs) - 1)
        squares = residuals.squares(group, fit, ahead, fit.backup(ahead))
        steps = residuals.moments[group, 0].sum()
        span = ranges.spans[layer]
        if version2:
            noise = math.hypot(ranges.noise, span / 2)
            radii[layer] = heuristic_radius(squares, steps, noise, episodes)
            continue
        span = min(span, ranges.rewards[1] - ranges.rewards[0] + np.ptp(ahead))
        # The least known pair has in effect been tried 1 / width² times.
        threshold = float(heuristic_boundary(np.minimum(seen * fit.widths.max() ** 2, episodes)))
        # As in Bernstein's inequality, this term is for noise that has not shown itself yet.
        unseen = (1 + threshold / 2) * (ranges.noise**2 + span**2 / 4)
        radii[layer] = math.sqrt(2 * threshold * (squares + unseen) / (steps + 1))
    return radii
