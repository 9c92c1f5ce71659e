"""One layer by itself: maximise ``x @ V`` over its ball, for fixed fits and state weights x.

A state of positive weight gains from whichever is largest of its actions and the floor, and one of
negative weight gains from the ceiling. That much is a discrete *choice*: an action, or `CLIPPED`.
What remains is concave, and its dual variables are *shares*. A state of positive weight splits
between its chosen action and the ceiling; one of negative weight among all actions and the floor.
Any shares give an upper bound, and the best ones give the maximiser, along the mean feature
``z = sum x(s) share(s, a) features(s, a)``.
"""

import numpy as np

from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import callee_kernel, inline_kernel
from optirl_solvers.common.vectors import dot
from optirl_solvers.native.chain.whitened import Whitened, add_pair, pair_dot

CLIPPED = -1
MAX_SWEEPS = 24


@inline_kernel
def best_share(headroom: float, radius: float, length: float, along: float, rest: float) -> float:
    """Return the t in [0, 1] that minimises ``radius * |z + t v| - t * headroom``.

    Here ``|v| = length``, ``v @ z = along`` and ``z @ z = rest``.
    """
    if headroom >= radius * length:
        return 1.0
    if headroom <= -radius * length:
        return 0.0
    cosine = headroom / (radius * length)
    parallel = along / length
    across = np.sqrt(max(rest - parallel**2, 0.0) / (1 - cosine**2))
    return float(min(max((cosine * across - parallel) / length, 0.0), 1.0))


@inline_kernel
def mean_feature(
    chain: Whitened, h: int, weights: FloatArray, shares: FloatArray, mean: FloatArray
) -> None:
    """Set `mean` to z."""
    mean[:] = 0.0
    for s in range(len(weights)):
        for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
            if shares[pair] != 0:
                add_pair(chain, h, pair, weights[s] * shares[pair], mean)


@callee_kernel
def choose(
    chain: Whitened,
    h: int,
    weights: FloatArray,
    fits: FloatArray,
    shares: FloatArray,
    choices: IntArray,
    mean: FloatArray,
    weighted_only: np.bool_,
) -> None:
    """Give each state in turn its best choice, with the others held at their `shares`.

    With `weighted_only`, a state with no weight is `CLIPPED`, and its `fits` are not read.
    """
    radius = chain.radius[h]
    n_actions = chain.n_actions
    mean_feature(chain, h, weights, shares, mean)
    square = dot(mean, mean)
    for s in range(len(weights)):
        x = weights[s]
        first = s * n_actions
        if x == 0 and weighted_only:
            choices[s] = CLIPPED
            continue
        if x <= 0:
            best = -np.inf
            pull = radius / np.sqrt(square) if square > 0 else 0.0
            for a in range(n_actions):
                value = fits[first + a] + pull * pair_dot(chain, h, first + a, mean)
                if value > best:
                    best = value
                    choices[s] = a
            if best >= chain.ceiling:
                choices[s] = CLIPPED
            continue
        for pair in range(first, first + n_actions):
            if shares[pair] != 0:
                square = _shift(chain, h, pair, -x * shares[pair], mean, square)
        best = x * chain.floor + radius * np.sqrt(square)
        kept = 0.0
        choices[s] = CLIPPED
        for a in range(n_actions):
            fit = fits[first + a]
            length = x * chain.lengths[h, first + a]
            along = x * pair_dot(chain, h, first + a, mean)
            t = best_share(x * (chain.ceiling - fit), radius, length, along, square)
            value = x * (fit if t == 1 else t * fit + (1 - t) * chain.ceiling)
            value += radius * np.sqrt(max(square + t * (2 * along + t * length**2), 0.0))
            if value > best:
                best = value
                kept = t
                choices[s] = a
        if kept > 0:
            square = _shift(chain, h, first + choices[s], x * kept, mean, square)


@inline_kernel
def _shift(
    chain: Whitened, h: int, pair: int, weight: float, mean: FloatArray, square: float
) -> float:
    """Add a pair's features to `mean`, and return its new squared length."""
    square += weight * (2 * pair_dot(chain, h, pair, mean) + weight * chain.lengths[h, pair] ** 2)
    add_pair(chain, h, pair, weight, mean)
    return max(square, 0.0)


@callee_kernel
def balance(
    chain: Whitened,
    h: int,
    weights: FloatArray,
    fits: FloatArray,
    choices: IntArray,
    shares: FloatArray,
    mean: FloatArray,
) -> tuple[float, int]:
    """Set `shares` and `mean` by coordinate descent on the dual, for fixed choices.

    Returns a length such that ``u = mean / length`` lies in the ball, and the number of sweeps.
    """
    shares[:] = 0.0
    for s in range(len(weights)):
        if choices[s] != CLIPPED:
            shares[s * chain.n_actions + choices[s]] = 1.0
    mean_feature(chain, h, weights, shares, mean)
    square = first_square = scale = dot(mean, mean)
    last_scale = last_square = moved = 0.0
    sweeps = 0
    while scale > 0 and sweeps < MAX_SWEEPS:
        sweeps += 1
        pull = chain.radius[h] / np.sqrt(scale)
        moved = _sweep(chain, h, weights, fits, choices, shares, mean, pull)
        square = dot(mean, mean)
        settled = abs(square - scale) <= 1e-9 * scale or square < scale <= 1e-20 * first_square
        if (settled and moved <= 1e-14 * scale) or sweeps == MAX_SWEEPS:
            break
        # Between changes of the active set, |z|² is affine in `scale`: aim at its fixed point.
        slope = (square - last_square) / (scale - last_scale) if sweeps > 1 else 0.0
        last_scale = scale
        last_square = square
        target = (square - slope * scale) / (1 - slope) if 0 < slope < 1 else square
        scale = max(target, 1e-4 * square, 1e-4 * scale, 1e-20 * first_square)
    if sweeps > 1 or moved > 0:  # Shed the rounding of the updates, which could even flip a sign.
        mean_feature(chain, h, weights, shares, mean)
    return np.sqrt(max(scale, dot(mean, mean))), sweeps


@inline_kernel
def _sweep(
    chain: Whitened,
    h: int,
    weights: FloatArray,
    fits: FloatArray,
    choices: IntArray,
    shares: FloatArray,
    mean: FloatArray,
    pull: float,
) -> float:
    """Move shares towards the kinks of ``Q = fit + pull * features @ mean``; return how far."""
    moved = 0.0
    group = min(h, len(chain.features) - 1)
    for s in range(len(weights)):
        x = weights[s]
        first = s * chain.n_actions
        if x == 0 or choices[s] == CLIPPED:
            continue
        if x > 0:
            pair = first + choices[s]
            excess = fits[pair] + pull * pair_dot(chain, h, pair, mean) - chain.ceiling
            if excess > 0 or (excess < 0 and shares[pair] < 1):
                length = x * chain.lengths[h, pair]
                share = min(max(shares[pair] - x * excess / (pull * length**2 + 1e-300), 0.0), 1.0)
                add_pair(chain, h, pair, x * (share - shares[pair]), mean)
                moved += (length * (share - shares[pair])) ** 2
                shares[pair] = share
            continue
        # Hand share from the lowest option that holds any to the highest. The floor is CLIPPED.
        top = CLIPPED
        bottom = CLIPPED
        highest = chain.floor
        lowest = np.inf
        unshared = 1.0
        for pair in range(first, first + chain.n_actions):
            value = fits[pair] + pull * pair_dot(chain, h, pair, mean)
            unshared -= shares[pair]
            if value > highest:
                top = pair
                highest = value
            if shares[pair] > 0 and value < lowest:
                bottom = pair
                lowest = value
        if unshared > 1e-12 and chain.floor < lowest:
            bottom = CLIPPED
            lowest = chain.floor
        if highest <= lowest:
            continue
        distance = 0.0
        for i in range(len(mean)):  # Weights are never negative in the tabular form.
            gained = 0.0 if top == CLIPPED else chain.features[group, top, i]
            lost = 0.0 if bottom == CLIPPED else chain.features[group, bottom, i]
            distance += (gained - lost) ** 2
        held = unshared if bottom == CLIPPED else shares[bottom]
        step = min(held, (highest - lowest) / (-x * pull * distance + 1e-300))
        moved += (x * step) ** 2 * distance
        for pair, change in ((top, step), (bottom, -step)):
            if pair != CLIPPED:
                shares[pair] += change
                add_pair(chain, h, pair, x * change, mean)
    return moved
