"""Feasible points: alternate between the state weights of a policy and the best response."""

import zlib
from typing import NamedTuple

import numpy as np

from optirl_solvers.common import BoolArray, FloatArray, IntArray
from optirl_solvers.common.compile import callee_kernel, inline_kernel, inner_kernel
from optirl_solvers.common.vectors import dot
from optirl_solvers.native.chain.intervals import Intervals
from optirl_solvers.native.chain.layer import balance, choose, mean_feature
from optirl_solvers.native.chain.whitened import Whitened, pair_dot, pull_back, push_forward

MAX_STEPS = 60
MAX_SETBACKS = 3
OVERSHOOT = 1e-4
DIFFUSE = 1e-3  # Of a layer's weight. A state with less hardly turns the mean feature by itself.
MODULUS = 2**31 - 1


class Point(NamedTuple):
    """A feasible point in whitened coordinates, updated in place."""

    value: FloatArray  # (1,)
    moves: FloatArray  # (H, d): u, each row within the unit ball.
    weights: FloatArray  # (H, d): w.
    fits: FloatArray  # (H, S·A): each pair's value at the centre of its layer's ball.

    @classmethod
    def empty(cls, chain: Whitened) -> "Point":
        """Return a placeholder that any point beats."""
        moves = np.zeros(chain.reward.shape)
        weights = np.zeros(chain.reward.shape)
        return cls(np.array([-np.inf]), moves, weights, np.zeros(chain.lengths.shape))


class Climber(NamedTuple):
    """The best point so far, and the space in which to look for a better one."""

    best: Point
    trial: Point
    shares: FloatArray  # (H, S·A): the policy from which `climb` sets out.
    occupancy: FloatArray  # (H, S)
    values: FloatArray  # (S,)
    center: FloatArray  # (d,)
    choices: IntArray  # (S,)
    counters: IntArray  # (2,): starts made, and the state of the generator that varies them.
    allowance: FloatArray  # (1,): the work left. Once it is spent, a climb takes one step.

    @classmethod
    def empty(cls, chain: Whitened) -> "Climber":
        """Allocate the space that a chain needs."""
        horizon, dim = chain.reward.shape
        n_states = len(chain.start)
        return cls(
            Point.empty(chain),
            Point.empty(chain),
            np.zeros(chain.lengths.shape),
            np.zeros((horizon, n_states)),
            np.zeros(n_states),
            np.zeros(dim),
            np.zeros(n_states, np.int64),
            np.array([0, 1 + zlib.crc32(chain.lengths.data) % (MODULUS - 1)], np.int64),
            np.array([np.inf]),
        )


def climb_from_intervals(
    chain: Whitened, bounds: Intervals, climber: Climber, stop: BoolArray
) -> float:
    """Climb from the policy that the upper bounds favour, and return the work done."""
    climber.shares[:] = bounds.fit_high + chain.radius[:, None] * chain.lengths
    return climb(chain, climber, stop)


def climb(chain: Whitened, climber: Climber, stop: BoolArray) -> float:
    """Ascend from the greedy policy of the scores in ``climber.shares``. Return the work done."""
    return _climbs(chain, climber, 1, 0.0, stop, False)


def explore(
    chain: Whitened, climber: Climber, min_starts: int, budget: float, stop: BoolArray
) -> float:
    """Climb from at least `min_starts` new policies, until `budget` is spent. Return the work."""
    return _climbs(chain, climber, min_starts, budget, stop, True)


@inner_kernel
def _climbs(
    chain: Whitened, climber: Climber, min_starts: int, budget: float, stop: BoolArray, draw: bool
) -> float:
    """Serve `climb` and `explore` from one call of `_ascend`, so that it is compiled once."""
    work = 0.0
    starts = 0
    while starts < min_starts or work < budget:
        if draw:
            if climber.best.value[0] >= chain.ceiling or (stop[0] and climber.counters[0] > 0):
                break
            if climber.allowance[0] <= 0:
                break
            _draw_scores(chain, climber)
        climbed = _ascend(chain, climber, stop, draw)
        if not draw:
            return climbed
        work += climbed + 8.0 * chain.lengths.size + 10.0 * chain.reward.size
        starts += 1
        climber.counters[0] += 1
    return work


@callee_kernel
def _draw_scores(chain: Whitened, climber: Climber) -> None:
    """Put the scores of the next starting policy in ``climber.shares``.

    The first policy is uniform, and the second is greedy for the pointwise bonus. Each later one
    is greedy for the best point with a run of layers redrawn: a random move and random bonuses.
    """
    horizon, dim = chain.reward.shape
    values = climber.values
    center = climber.center
    if climber.counters[0] == 0:
        for h in range(horizon):
            climber.shares[h][:] = 0.0
        return
    second = climber.counters[0] == 1
    middle = horizon * _uniform(climber) - 0.5
    reach = 0.5 + 0.3 * horizon * _uniform(climber) ** 2
    if second or _uniform(climber) < 0.25:
        reach = np.inf
    optimism = 1.0 if second else min(1.5 * _uniform(climber), 1.0)
    spread = (1 - optimism) * np.sqrt(24.0 / dim)
    values[:] = 0.0
    for h in range(horizon - 1, -1, -1):
        fresh = abs(h - middle) <= reach
        pull_back(chain, h, values, center)
        for i in range(dim):
            move = spread * (_uniform(climber) - 0.5) if fresh else climber.best.moves[h, i]
            center[i] += chain.radius[h] * move
        for s in range(len(values)):
            values[s] = chain.floor
            for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
                score = pair_dot(chain, h, pair, center)
                if fresh:
                    jitter = 1.0 if second else 2 * _uniform(climber) ** 2
                    score += optimism * jitter * chain.radius[h] * chain.lengths[h, pair]
                values[s] = max(values[s], min(score, chain.ceiling))
                climber.shares[h, pair] = score


@inline_kernel
def _uniform(climber: Climber) -> float:
    """Draw from Lehmer's generator. The data seed it, so solves repeat and plans vary."""
    climber.counters[1] = climber.counters[1] * 48_271 % MODULUS
    return float(climber.counters[1] / MODULUS)


@callee_kernel
def _ascend(chain: Whitened, climber: Climber, stop: BoolArray, drawn: bool) -> float:
    """Do as `climb` says. Actions that tie share their state equally.

    A policy that was not `drawn` is greedy for an earlier point or for bounds, so nearly the best.
    """
    shares = climber.shares
    for h in range(len(shares)):
        climber.occupancy[h][:] = 0.0
        for first in range(0, shares.shape[1], chain.n_actions):
            highest = -np.inf
            ties = 0
            for pair in range(first, first + chain.n_actions):
                highest = max(highest, shares[h, pair])
            for pair in range(first, first + chain.n_actions):
                ties += shares[h, pair] == highest
            for pair in range(first, first + chain.n_actions):
                shares[h, pair] = 1.0 / ties if shares[h, pair] == highest else 0.0
    peak = -np.inf
    step = 1.0
    setbacks = 0
    work = 0.0
    for _ in range(MAX_STEPS):
        _follow(chain, climber, step)
        cost = _build_point(chain, climber, np.bool_(True), np.bool_(drawn))
        work += cost
        climber.allowance[0] -= cost
        if climber.allowance[0] <= 0:
            break
        value = climber.trial.value[0]
        if abs(value - peak) <= 1e-12 * abs(value) or value >= chain.ceiling or stop[0]:
            break
        if value < peak:  # Kinks make full steps overshoot.
            step = step / 2
            setbacks += 1
        if (
            setbacks > MAX_SETBACKS
            or max(value, peak) + 3 * abs(value - peak) < climber.best.value[0]
        ):
            break
        peak = max(peak, value)
    return work


@callee_kernel
def _follow(chain: Whitened, climber: Climber, step: float) -> None:
    """Move each layer's weights by `step` towards those of the policy. Their scale is free.

    Each layer's mean feature is left in ``climber.trial.moves``.
    """
    occupancy = climber.occupancy
    reached = climber.values
    for s in range(len(reached)):
        reached[s] = chain.start[s]
    for h in range(len(occupancy)):
        total = 0.0
        for s in range(len(reached)):
            total += abs(reached[s])
        if total > 0:
            for s in range(len(reached)):
                occupancy[h, s] += step * (reached[s] / total - occupancy[h, s])
        mean = climber.trial.moves[h]
        mean_feature(chain, h, occupancy[h], climber.shares[h], mean)
        push_forward(chain, h, mean, reached)


@inner_kernel
def complete_point(chain: Whitened, climber: Climber) -> None:
    """Build ``climber.trial`` from its moves, and keep it if it is best."""
    _build_point(chain, climber, np.bool_(False), np.bool_(False))


@callee_kernel
def _build_point(chain: Whitened, climber: Climber, respond: np.bool_, drawn: np.bool_) -> float:
    """Build ``climber.trial`` from the last layer up, keep it if it is best, and return the work.

    Its moves are the best response to the occupancy if `respond` is set, and otherwise stay.
    """
    horizon, dim = chain.reward.shape
    trial = climber.trial
    best = climber.best
    values = climber.values
    center = climber.center
    values[:] = 0.0
    sweeps = 0
    per_pair: float = 2.5 + 0.15 * chain.features.shape[2]
    last = climber.allowance[0] <= 4 * per_pair * chain.lengths.size
    for h in range(horizon - 1, -1, -1):
        weights = trial.weights[h]
        pull_back(chain, h, values, center)
        if respond:
            sweeps += _respond(chain, climber, h, last, drawn)
        for i in range(dim):
            weights[i] = center[i] + chain.radius[h] * trial.moves[h, i]
        for s in range(len(values)):
            value = chain.floor
            for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
                value = max(value, pair_dot(chain, h, pair, weights))
                if last or not respond:
                    trial.fits[h, pair] = pair_dot(chain, h, pair, center)
            values[s] = min(value, chain.ceiling)
    trial.value[0] = dot(chain.start, values)
    if trial.value[0] > best.value[0]:
        best.value[0] = trial.value[0]
        for h in range(horizon):
            for i in range(dim):
                best.moves[h, i] = trial.moves[h, i]
                best.weights[h, i] = trial.weights[h, i]
            for pair in range(best.fits.shape[1]):
                best.fits[h, pair] = trial.fits[h, pair]
    return float(per_pair * (4 * chain.lengths.size + sweeps * len(values)) + 150 * horizon)


@callee_kernel
def _respond(chain: Whitened, climber: Climber, h: int, last: np.bool_, drawn: np.bool_) -> int:
    """Turn a layer's mean feature into its move about ``climber.center``. Return the sweeps made.

    The `last` step that the allowance pays for leaves no policy for another. So it skips the states
    with no weight, and keeps a policy that was not `drawn` where all weights are `DIFFUSE`.
    """
    occupancy = climber.occupancy[h]
    shares = climber.shares[h]
    fits = climber.trial.fits[h]
    mean = climber.trial.moves[h]
    improve = drawn or not last
    for weight in occupancy:
        improve |= abs(weight) > DIFFUSE
    length = 0.0
    sweeps = 0
    if improve:
        for s in range(len(occupancy)):
            if occupancy[s] != 0 or not last:
                for pair in range(s * chain.n_actions, (s + 1) * chain.n_actions):
                    fits[pair] = pair_dot(chain, h, pair, climber.center)
        choose(chain, h, occupancy, fits, shares, climber.choices, mean, last)
        length, sweeps = balance(chain, h, occupancy, fits, climber.choices, shares, mean)
    # Inside the ball, aim a little past the ceiling so as not to stop just short of it.
    length = max(np.sqrt(dot(mean, mean)), (1 - OVERSHOOT) * length)
    for i in range(len(mean)):
        mean[i] = mean[i] / length if length > 0 else 0.0
    return sweeps
