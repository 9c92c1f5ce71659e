"""Ellipsoids that hold each layer's weights at every feasible point of a dense chain.

A *sweep* finds them from the last layer up, in time linear in S. It is tuned to the *prices* z with
which the objective is likely to meet each layer's weights. Prices are only guesses, known by the
second moment of (1, z) and scaled to unit size. Poor ones loosen the bound and cannot break it.

Each state needs a quadratic bound on ``x * V``, for any weight x and any point of an ellipsoid.
The weight flows to the state's options: ``x * V <= sum(y * Q)`` for flows y that sum to x, each
between 0 and x. Adding ``penalty * y * (x - y)``, which is not negative, leaves a concave function
of y whose maximum is a quadratic in (x, Q). Arrays are indexed [option, state].
"""

from typing import NamedTuple

import numpy as np

from optirl_solvers.common import BoolArray, FloatArray
from optirl_solvers.common.blas import one_thread
from optirl_solvers.common.vectors import row_blocks
from optirl_solvers.native.chain.ascent import Point
from optirl_solvers.native.chain.intervals import OVERFLOW, Intervals, bound_states
from optirl_solvers.native.chain.whitened import Budget, Whitened

MARGIN = 0.5  # Of the common level below the mean value, in standard deviations.
TINY = 1e-100
FLAT = 1e-6  # The least penalty, and the least variance of a weight, in relative terms.
ROUNDS = 2
MAX_SWEEPS = 60
TEMPERATURE, FIRST_TEMPERATURE = 0.005, 0.8  # The noise that spreads a move over all directions.
_ROOM = np.logspace(-7, 1, 49)


class Options(NamedTuple):
    """What bounds V at each state. Maps act on (1, move), and arrays run over [option, state].

    V is at most the reference plus the best open lead. It is at least the reference, less `drop`,
    plus the least of the open leads that are `fixed`. The last option is the floor or a cap, and
    the last state is the *lift*, ``max(floor - level, 0)``. It is added to the V of the `lifted`
    states, whose floor is replaced by their common level.
    """

    reference: FloatArray  # (S + 1, 1 + d)
    leads: FloatArray  # (A + 1, S + 1, 1 + d): each option less the reference; 0 unless open.
    reach: FloatArray  # (S + 1,): the most that a move changes a lead.
    open: BoolArray
    fixed: BoolArray
    drop: FloatArray
    lifted: BoolArray  # (S,)

    def of_states(self, states: slice) -> "Options":
        """Return a view of some states' options."""
        return Options(
            self.reference[states],
            self.leads[:, states],
            self.reach[states],
            self.open[:, states],
            self.fixed[:, states],
            self.drop[states],
            self.lifted[states],
        )


def list_options(
    chain: Whitened,
    bounds: Intervals,
    h: int,
    values: FloatArray,
    moves: FloatArray,
    weights: FloatArray,
) -> Options:
    """Return the options of layer h, in the memory of `values`.

    `values` has the shape of `Options.leads`, and holds each action's Q and zeros elsewhere. The
    second moment `moves` and the states' typical `weights` are guesses, which cannot spoil a bound.
    """
    spare = chain.n_actions
    states = np.arange(len(weights))
    low, high = bounds.low[h], bounds.high[h]
    best = (values[:spare, :-1] @ moves[0]).argmax(axis=0)
    likely = values[best, states] @ moves[0]
    tops = bounds.fit_high[h] + chain.radius[h] * chain.lengths[h]
    drop = (tops[states * spare + best] - chain.ceiling).clip(0)
    capped = (likely >= chain.ceiling) | (drop >= high - low)
    floored = (low <= chain.floor) & np.isfinite(chain.floor) & ~capped
    values[spare, :-1, 0] = np.where(floored, chain.floor, high)

    # Where total weight passes from layer to layer, flows to the floor would make it uncertain.
    features, transition = chain.layer(max(h - 1, 0))
    lasting = h > 0 and features.mean(axis=0) @ transition.sum(axis=1) > 0.5
    lifted = floored & lasting
    if lifted.any():
        level = _common_level(values[best, states][lifted], moves, weights[lifted])
        values[spare, :-1][lifted] = level
        values[spare, -1] = -level
        values[spare, -1, 0] += chain.floor
    best[capped | (floored & ~lifted & (likely < chain.floor))] = spare
    drop = np.where(capped, high - low, drop * (best < spare)).clip(0)

    chosen = np.append(best, spare * (values[spare, -1] @ moves[0] > 0)), np.arange(len(best) + 1)
    reference = values[chosen]
    values -= reference
    lengths = np.sqrt(np.einsum("asd,asd->as", values[:, :, 1:], values[:, :, 1:]))
    fixed = np.zeros(lengths.shape, dtype=np.bool_)
    fixed[chosen] = True
    fixed[spare, :-1] |= lifted
    is_open = values[:, :, 0] + lengths > 0
    is_open[:, :-1] &= ~capped
    is_open[spare, :-1] &= floored
    is_open[1:spare, -1] = False
    is_open |= fixed
    fixed[:, -1] = True  # The lift's weight hardly varies, so a raise would gain nothing.
    values[~is_open] = 0.0
    reach = (lengths * is_open).max(axis=0)
    return Options(reference, values, reach, is_open, fixed, np.append(drop, 0.0), lifted)


def _common_level(values: FloatArray, moves: FloatArray, weights: FloatArray) -> FloatArray:
    """Return an affine function that rises and falls with `values`, a little below their mean."""
    shares = weights / weights.sum()
    level: FloatArray = shares @ values
    apart = values - level
    level[0] -= MARGIN * np.sqrt(max(shares @ (apart @ moves * apart).sum(axis=1), 0.0))
    return level


class Multipliers(NamedTuple):
    """Any positive penalties give a bound, with any raises of options that are not `fixed`."""

    penalties: FloatArray
    raises: FloatArray


def tuned(
    options: Options,
    weights: FloatArray,
    typical: FloatArray,
    moves: FloatArray,
    last: Multipliers | None,
) -> Multipliers:
    """Lower the bound's expectation, by steps of majorisation from the `last` multipliers.

    `moves` is the second moment of (1, move). Row s of `weights` is the expectation of the state's
    weight times (1, move), and `typical` is the weight's root mean square.
    """
    mean = weights[:, 0]
    square = typical**2
    variance = (square - mean**2).clip(0) + FLAT * square
    leads = options.leads @ moves[0]
    size = (options.reach + np.abs(leads).max(axis=0) * FLAT) / typical + TINY
    penalties, raises = last or (np.abs(leads) / typical + size / len(moves) ** 0.5, 0 * leads)

    gains = options.open / penalties
    centred = options.leads - np.einsum("as,asd->sd", gains / gains.sum(axis=0), options.leads)
    spread = np.einsum("asd,asd->as", centred @ (moves - np.outer(moves[0], moves[0])), centred)
    together = np.einsum("asd,sd->as", centred, weights - np.outer(mean, moves[0]))
    for _ in range(ROUNDS):
        gains = options.open / penalties
        lean = (options.open.sum(axis=0) - 2) / gains.sum(axis=0)
        # The mean and variance of Q less the multiplier of "the flows sum to x".
        excess = leads - (gains * (leads + raises)).sum(axis=0) / gains.sum(axis=0) - lean * mean
        noise = (spread - 2 * lean * together + lean**2 * variance).clip(0)
        penalties = np.sqrt((noise + excess**2) / square)
        # Raise an option whose expected flow would be negative, until it is zero.
        backward = (excess < -penalties * mean) & options.open & ~options.fixed
        penalties = np.where(backward, np.sqrt(noise / variance), penalties) + FLAT * size
        raises = backward * (-penalties * mean - excess).clip(0)
    return Multipliers(penalties, raises)


def quadratic(
    options: Options, multipliers: Multipliers, typical: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (form, slope, curvature) of the bound, and use up ``options.leads``.

    For ``v = (1, move)`` and any weights x, whose sizes `typical` guesses::

        x @ V <= v @ form @ v / 2 + x @ slope @ v + curvature @ x**2 / 2
    """
    gains = options.open / (2 * multipliers.penalties)
    count = options.open.sum(axis=0)
    total = gains.sum(axis=0)
    slopes = options.leads
    slopes[:, :, 0] += multipliers.raises
    average = np.einsum("as,asd->sd", gains / total, slopes)
    slope = options.reference + slopes.sum(axis=0) / 2 + (1 - count / 2)[:, None] * average
    penalties = (options.open * multipliers.penalties).sum(axis=0)
    curvature = penalties / 2 - (count / 2 - 1) ** 2 / total
    slopes -= average
    slopes *= np.sqrt(gains)[:, :, None]
    rows = slopes.reshape(-1, slopes.shape[2])
    form = rows.T @ rows
    # From the drop, a negative weight gains at most drop * (x - typical)² / (4 * typical).
    form[0, 0] += options.drop @ typical / 2
    slope[:, 0] -= options.drop / 2
    return form, slope, curvature * (count > 1) + options.drop / (2 * typical)


def sweep_work(chain: Whitened) -> float:
    """Estimate the work of one sweep. It is infinite for a tabular chain."""
    horizon, n_pairs = chain.lengths.shape
    dim = chain.features.shape[2]
    each = (n_pairs + len(chain.start)) * (130 + dim * (10 + 0.12 * dim))
    return np.inf if chain.tabular else float(horizon * (3e5 + each + 2 * dim**3 + 200 * dim**2))


class Enclosure(NamedTuple):
    """The points w with ``z @ w <= z @ center + size + z @ shape @ z / 2`` for every z."""

    center: FloatArray
    shape: FloatArray
    size: float


class BestResponse(NamedTuple):
    """A layer's bound as a quadratic in its move, in the axes of the curvature."""

    slope: FloatArray  # (d, 1 + n): a map of (1, prices of the layer before).
    curvature: FloatArray  # (d,), ascending.
    to_normal: FloatArray  # (d, d): from a move to the ellipsoid's normal, this layer's prices.

    def stiffness(self, prices: FloatArray, temperature: float) -> tuple[FloatArray, float]:
        """Return ``multiplier - curvature > 0`` such that moves have unit size, and their noise."""
        pull = np.einsum("ij,ij->i", self.slope @ prices, self.slope).clip(0)
        scale = self.curvature[-1] + np.sqrt(pull.sum()) + TINY
        least = self.curvature[-1] - self.curvature
        noise = temperature * (self.curvature[-1] + scale / 100) / len(pull)
        room = least + scale * _ROOM[:, None]
        squares = ((pull / room + noise) / room).sum(axis=1)
        return least + scale * np.exp(np.interp(0.0, -np.log(squares), np.log(_ROOM))), noise


class Ellipsoids:
    """Tightens `bounds` in place, and keeps the least bound on the objective in `upper`."""

    def __init__(self, chain: Whitened, bounds: Intervals, best: Point, budget: Budget) -> None:
        self._chain = chain
        self._bounds = bounds
        self._best = best
        self._budget = budget
        self._prices: list[FloatArray] = []  # Entry h is for layer h - 1; the start's price is 1.
        self._cross: list[FloatArray] = []  # The moments between entries h and h + 1.
        self._multipliers: dict[tuple[int, int], Multipliers] = {}  # By layer and first state.
        self._responses: list[BestResponse] = []
        self.upper = np.inf
        self.sweeps = 0

    def tighten(self, allowance: float, target: float) -> None:
        """Sweep while `allowance` lasts, and `upper` is above `target`."""
        budget = self._budget
        cost = sweep_work(self._chain)
        while cost <= allowance and self.upper > target and self.sweeps < MAX_SWEEPS:
            if budget.stop[0] or (budget.watch.remaining is not None and cost > budget.remaining):
                return
            self.sweep()
            allowance -= cost

    def sweep(self) -> None:
        """Improve the guesses, enclose every layer and lower `upper`."""
        chain = self._chain
        dim = self._chain.reward.shape[1]
        self._budget.spent += sweep_work(chain)
        with one_thread():
            if self.sweeps:
                self._learn()
            else:
                self._guess()
            future = Enclosure(np.zeros(dim), np.zeros((dim, dim)), 0.0)
            self._responses = []
            for h in reversed(range(len(chain.radius))):
                future = self._enclose(h, future)
                if not future.size * future.shape.trace() < OVERFLOW:
                    self.sweeps = MAX_SWEEPS
                    return
        highest = future.center[0] + np.sqrt(2 * future.size * future.shape[0, 0])
        self.upper = min(self.upper, float(highest), float(chain.start @ self._bounds.high[0]))
        self.sweeps += 1

    def _to_states(self, h: int) -> FloatArray:
        """Return the map from the prices of the layer before to the weights of layer h's states."""
        return self._chain.layer(h - 1)[1] if h else self._chain.start[None]

    def _enclose(self, h: int, future: Enclosure) -> Enclosure:
        """Enclose ``_to_states(h) @ V[h]``, given the same for the next layer."""
        chain = self._chain
        to_states = self._to_states(h)
        center = chain.reward[h] + future.center
        radius = chain.radius[h] + 1e-14 * np.linalg.norm(center) + TINY**0.5  # With its rounding.
        # Prices have unit size, so the ball adds radius * (1 + z @ z) / 2.
        shape, turn = np.linalg.eigh(future.shape)
        shape = shape.clip(0) + 1e-12 * shape[-1]
        axes = np.sqrt((2 * future.size + radius) * (shape + radius))
        values = self._action_values(h, center, turn * axes, 2 * future.size * shape / axes**2)

        to_move = np.eye(len(center) + 1)  # A price draws the move at which it is the normal.
        drawn = _sizes(turn * axes, self._prices[h + 1][1:, 1:])
        to_move[1:, 1:] = turn * axes / np.linalg.norm(drawn)
        moves = to_move.T @ self._prices[h + 1] @ to_move
        prices = self._prices[h][1:, 1:] + FLAT * np.eye(len(to_states))
        typical = _sizes(to_states, prices)
        options = list_options(chain, self._bounds, h, values, moves, typical)
        to_lift = to_states @ options.lifted[:, None]
        to_states = np.hstack([to_states, to_lift])
        typical = np.append(typical, _sizes(to_lift, prices))
        weights = to_states.T @ (self._cross[h][1:] @ to_move)
        form, slope, curvature = self._quadratic(h, options, weights, typical, moves)

        linear = np.vstack([form[0], to_states @ slope])
        bend, basis = np.linalg.eigh(form[1:, 1:])
        response = BestResponse((linear[:, 1:] @ basis).T, bend.clip(0), turn / axes @ basis)
        self._responses.append(response)
        stiffness, _ = response.stiffness(self._prices[h], TEMPERATURE)
        best = response.slope.T / stiffness @ response.slope  # Twice the maximum over all moves.
        size = (form[0, 0] + best[0, 0] + stiffness[-1] + response.curvature[-1]) / 2
        shape = best[1:, 1:] + to_states * curvature @ to_states.T
        return Enclosure(linear[1:, 0] + best[1:, 0], shape, size * (1 + 1e-9))

    def _quadratic(
        self, h: int, options: Options, weights: FloatArray, typical: FloatArray, moves: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Tune a layer's multipliers and return their `quadratic`, by blocks of states."""
        parts = []
        for states in row_blocks(len(typical), len(moves)):
            some = options.of_states(states)
            last = self._multipliers.get((h, states.start))
            found = tuned(some, weights[states], typical[states], moves, last)
            self._multipliers[h, states.start] = found
            parts.append(quadratic(some, found, typical[states]))
        forms, slopes, curvatures = zip(*parts, strict=True)
        return np.sum(forms, axis=0), np.concatenate(slopes), np.concatenate(curvatures)

    def _action_values(
        self, h: int, center: FloatArray, axes: FloatArray, fit_shares: FloatArray
    ) -> FloatArray:
        """Tighten a layer's intervals, and return its Q as `list_options` takes them."""
        chain = self._chain
        bounds = self._bounds
        features = chain.layer(h)[0].reshape(-1, chain.n_actions, len(center)).transpose(1, 0, 2)
        values = np.zeros(np.add(features.shape, 1))
        to_values = np.column_stack([center, axes])
        shares = np.append(0.0, fit_shares)
        fits, reach = np.empty((2, len(chain.start), chain.n_actions))
        for states in row_blocks(len(fits), chain.n_actions * len(center)):
            actions = np.matmul(features[:, states], to_values, out=values[:-1, :-1][:, states])
            fits[states] = actions[:, :, 0].T
            reach[states] = np.sqrt(actions**2 @ shares).T
        np.maximum(bounds.fit_low[h], (fits - reach).ravel(), out=bounds.fit_low[h])
        np.minimum(bounds.fit_high[h], (fits + reach).ravel(), out=bounds.fit_high[h])
        bound_states(chain, bounds, h)
        return values

    def _guess(self) -> None:
        """Take the prices of the best point's policy, spread wider for more actions."""
        chain = self._chain
        means = [np.ones(2)]
        self._prices = [np.ones((2, 2))]
        spread = 2 * chain.n_actions
        firsts = chain.n_actions * np.arange(len(chain.start))
        for h in range(len(chain.radius)):
            features, _ = chain.layer(h)
            greedy = firsts + (features @ self._best.weights[h]).reshape(len(firsts), -1).argmax(1)
            price = means[h][1:] @ self._to_states(h) @ features[greedy]
            means.append(np.append(1.0, price / (np.sqrt((1 + spread) * price @ price) + TINY)))
            self._prices.append(np.outer(means[-1], means[-1]))
            self._prices[-1][1:, 1:] += np.eye(len(price)) * spread / (1 + spread) / len(price)
        self._cross = list(map(np.outer, means, means[1:]))

    def _learn(self) -> None:
        """Pass the prices down the layers, and average the outcome in, as Frank and Wolfe do."""
        step = 1.5 / (self.sweeps + 2.5)
        temperature = TEMPERATURE + FIRST_TEMPERATURE / self.sweeps**2
        for h, response in enumerate(reversed(self._responses)):
            prices = self._prices[h]
            stiffness, noise = response.stiffness(prices, temperature)
            answer = np.vstack(
                [np.eye(1, len(prices)), response.to_normal / stiffness @ response.slope]
            )
            following = answer @ prices @ answer.T
            following[1:, 1:] += response.to_normal * (noise / stiffness) @ response.to_normal.T
            unit = np.append(1.0, np.full(len(stiffness), following[1:, 1:].trace() ** -0.5))
            self._prices[h + 1] += step * (following * np.outer(unit, unit) - self._prices[h + 1])
            self._cross[h] += step * (prices @ answer.T * unit - self._cross[h])


def _sizes(columns: FloatArray, prices: FloatArray) -> FloatArray:
    """Return the root mean square of ``z @ columns``, given the second moment of z."""
    return np.asarray(np.sqrt(np.einsum("is,is->s", prices @ columns, columns).clip(TINY)))
