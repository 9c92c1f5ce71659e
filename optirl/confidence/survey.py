"""An upper bound on V* for a kernel class, from episodes whose actions ignored their outcomes.

    for each layer, from the first:
        write each pair of a net as a mixture of the steps taken near it        _smoother
        bound the weight that any policy can put on each step                   greatest_totals
        raise each step's target by what a bet of that weight costs             raised_targets
    plan in the resulting finite MDP, with a bonus for the mixtures' errors     _greatest_value

The optimal policy is fixed before the data, so one martingale covers all their noise, and no radius
grows with the kernel's dimension. docs/surveys.md has the proof and the symbols.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from optirl.classes.kernel import KernelClass
from optirl.classes.kernel_net import JITTER, KernelNet, nearest_mixtures
from optirl.tasks.task import Task, Units
from optirl_solvers.common import BoolArray, FloatArray, IntArray

# The bound holds for any values of these.
MOST_CENTRES = 384
MOST_PAIRS = 1536
NEIGHBOURS = 12
RIDGE = 3.5  # Times (σ / W)², the penalty on the squared weights of a mixture of steps.
UNSURVEYED = 1.5  # Of its room below the ceiling: past this error, a pair takes the ceiling.
MOST_LOSS = 0.3  # The share of its wealth that one bet can lose.
LIFT = 0.7  # Of the room above the next value: how far above its guess a bet's pivot is.
LOOK_BACK = 4  # The layers through which a weight is followed.
BALANCINGS = 4

Guess = Callable[[int, FloatArray], FloatArray]
"""Estimates of Q* of shape (n, A), given a layer and n states."""


class Episodes(NamedTuple):
    """Whole episodes, one in each row."""

    states: FloatArray  # (n, H, state size)
    actions: IntArray  # (n, H)
    rewards: FloatArray  # (n, H)


class Layer(NamedTuple):
    """A layer of the finite MDP. Its transitions are non-negative, and need not sum to 1."""

    rewards: FloatArray  # (A, N)
    transitions: FloatArray  # (A, N, N')
    misfits: FloatArray  # (A, N): no policy's entry of M ν is greater.
    floors: FloatArray  # (N,): the least value that a centre is given.


class _Cover(NamedTuple):
    """A layer's net, and each episode's state there as a mixture of its centres."""

    gram: FloatArray  # (N, N)
    weights: csr_array  # (n, N)
    errors: FloatArray  # (n,): the most by which a mixture's values differ from Q* at its state.
    nearest: IntArray  # (n,)
    guesses: FloatArray  # (A, N), from 0 to the ceiling.
    ceiling: float  # Of V*.


class _Smoother(NamedTuple):
    """One action's values at a layer's centres, as mixtures of the means of its cells."""

    rows: IntArray  # The episodes that took the action.
    means: csr_array  # (cells, rows): it averages the rows of each cell that has any.
    weights: FloatArray  # (N, cells): B.
    residuals: FloatArray  # (N, N): the inner products M of what the mixtures miss, or 0 if less.
    unsurveyed: BoolArray  # (N,)


def reward_noise(task: Task) -> float:
    """Return the sub-Gaussian constant of a reward, which sets the scale of bets and ridges."""
    return task.target_noise(float(np.ptp(task.reward_range)))


def mixture_ridge(task: Task, functions: KernelClass) -> float:
    """Return the penalty that balances a mixture's noise against its error in the class."""
    return RIDGE * (reward_noise(task) / functions.norm_bound) ** 2


def greatest_totals(layers: Sequence[Layer], gains: FloatArray) -> FloatArray:
    """Bound ``ν · gain`` over every policy's weights ν after `layers`, for columns of gains."""
    for layer in reversed(layers[-LOOK_BACK:]):
        gains = (layer.transitions @ gains).max(axis=0)
    mass = np.ones(len(gains))
    for layer in reversed(layers[:-LOOK_BACK]):
        mass = (layer.transitions @ mass).max(axis=0)
    return np.asarray(mass.max() * gains.max(axis=0))


def raised_targets(
    rewards: FloatArray, floors: FloatArray, ceiling: float, bets: FloatArray, pivots: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a line in v above ``ψ(r + v) - r``, as its height at the floor and its slope.

    ``ψ(y) = κ - ln(1 + b (κ - y)) / b``, with the pivot κ, is convex. So the line is its chord from
    the floor to the ceiling. `rewards` has shape (1, n), or (2, n) for a mean r that is known only
    to lie between.
    """

    def raised(values: FloatArray | float) -> FloatArray:
        targets = pivots - np.log1p(bets * (pivots - rewards - values)) / bets
        return np.asarray((targets - rewards).max(axis=0))

    heights = raised(floors)
    rises = (raised(ceiling) - heights).clip(min=0)
    return heights, rises / np.where(floors < ceiling, ceiling - floors, np.inf)


def _greatest_value(layers: Sequence[Layer], norm_bound: float) -> float:
    """Bound the value of any policy, with ``W √(ν M ν) <= W² / 4t + t ν · misfits`` in each layer.

    Any prices t will do. They are balanced at the policy that the last ones made best.
    """
    least = JITTER * max(layer.misfits.max() for layer in layers) or 1e-100
    squares = np.array([layer.misfits.max(axis=0).mean() for layer in layers]) + least
    best = math.inf
    for _ in range(BALANCINGS):
        prices = norm_bound / (2 * np.sqrt(squares))
        values = np.zeros(1)
        policy: list[IntArray] = []
        for layer, price in zip(layers[::-1], prices[::-1], strict=True):
            table = layer.rewards + price * layer.misfits + layer.transitions @ values
            policy.insert(0, table.argmax(axis=0))
            values = np.maximum(table.max(axis=0), layer.floors)
        best = min(best, values[0] + (norm_bound**2 / (4 * prices)).sum())
        weights = np.ones(1)
        for index, (layer, actions) in enumerate(zip(layers, policy, strict=True)):
            pairs = actions, np.arange(len(actions))
            squares[index] = math.sqrt(squares[index] * (weights @ layer.misfits[pairs] + least))
            weights = weights @ layer.transitions[pairs]
    return float(best)


class _Model:
    """Builds the finite MDP of some episodes. Negative rewards are shifted up to 0."""

    def __init__(
        self, task: Task, functions: KernelClass, episodes: Episodes, guess: Guess, stake: float
    ) -> None:
        self.task = task
        self.functions = functions
        self.stake = stake
        self.units = Units.of(task, spans_constants=False)
        self.reward_range = np.array(task.reward_range) - self.units.shift
        self.rewards = episodes.rewards - self.units.shift
        layers = range(task.horizon)
        self.covers = [self._cover(layer, episodes.states[:, layer], guess) for layer in layers]
        self.smoothers = [
            [self._smoother(cover, taken, action) for action in range(task.n_actions)]
            for cover, taken in zip(self.covers, episodes.actions.T, strict=True)
        ]
        count = len(episodes.actions)
        nothing = np.zeros((1, 1))
        cells = np.zeros(count, np.int64)
        end = _Cover(nothing, csr_array((count, 1)), np.zeros(count), cells, nothing, 0.0)
        self.covers.append(end)

    def _cover(self, layer: int, states: FloatArray, guess: Guess) -> _Cover:
        functions = self.functions
        size = min(MOST_CENTRES, MOST_PAIRS // self.task.n_actions + 1)
        net = KernelNet.covering(functions, states, size)
        weights, errors, nearest = net.mixtures(states)
        errors = functions.norm_bound * errors + functions.radius
        steps = self.task.steps_left[layer]
        ceiling = min(steps * self.reward_range[1], self.units.value_bound)
        guesses = (guess(layer, net.centres).T - steps * self.units.shift).clip(0, ceiling)
        return _Cover(net.gram, weights, errors, nearest, guesses, ceiling)

    def _smoother(self, cover: _Cover, taken: IntArray, action: int) -> _Smoother:
        rows = np.flatnonzero(taken == action)
        _, cells, counts = np.unique(cover.nearest[rows], return_inverse=True, return_counts=True)
        entries = 1 / counts[cells], (cells, np.arange(len(rows)))
        means = csr_array(entries, shape=(len(counts), len(rows)))
        gram = cover.gram
        embedded = means @ cover.weights[rows]
        products = (embedded @ gram).T
        penalties = np.diag(mixture_ridge(self.task, self.functions) / counts)
        weights = np.zeros(products.shape)
        if len(rows):
            inner = embedded @ products + penalties
            weights = nearest_mixtures(inner, products, gram.diagonal(), NEIGHBOURS)[0].toarray()
        missed = np.eye(len(gram)) - weights @ embedded
        residuals = (missed @ gram @ missed.T).clip(min=0) + JITTER * gram.max()
        errors = self.functions.norm_bound * np.sqrt(residuals.diagonal())
        unsurveyed = errors > UNSURVEYED * (cover.ceiling - cover.guesses[action])
        weights[unsurveyed] = residuals[unsurveyed] = residuals[:, unsurveyed] = 0.0
        return _Smoother(rows, means, weights, residuals, unsurveyed)

    def _lines(
        self, layer: int, rows: IntArray, bets: FloatArray, pivots: FloatArray
    ) -> tuple[FloatArray, csr_array]:
        """Return steps' raised targets, as constants and weights on the next layer's centres.

        The `bets` and their `pivots` must not depend on the layer's outcomes, and so not on the
        next layer's net. Layer -1 is the draw of the start, which pays nothing.
        """
        ahead = self.covers[layer + 1]
        discount = self.task.discount if layer >= 0 else 1.0
        most = self.reward_range[1] if layer >= 0 else 0.0
        noise = self.task.noise if layer >= 0 else 0.0
        rewards = self.rewards[rows, layer] if layer >= 0 else np.zeros(len(rows))
        weights = discount * ahead.weights[rows]
        ceiling = discount * ahead.ceiling
        floors = (weights @ ahead.guesses.max(axis=0)).clip(max=ceiling)
        pivots = np.maximum(pivots, most + ceiling - MOST_LOSS / bets)
        means = self.reward_range[:, None] if noise else rewards[None]
        heights, slopes = raised_targets(means, floors, ceiling, bets, pivots)
        constants = rewards + bets * noise**2 / 2 + heights
        constants += slopes * (discount * ahead.errors[rows] - floors)
        return constants, csr_array(weights * slopes[:, None])

    def start(self) -> Layer:
        """Return a layer of one pair that leads to the first states."""
        first = self.covers[0]
        count = len(first.errors)
        constants = first.errors
        weights = first.weights
        if self.task.start is None:
            bets = np.full(count, self.stake / count)
            pivots = np.full(count, LIFT * first.ceiling)
            constants, weights = self._lines(-1, np.arange(count), bets, pivots)
        transitions = weights.mean(axis=0)[None, None]
        return Layer(np.full((1, 1), constants.mean()), transitions, np.zeros((1, 1)), np.zeros(1))

    def layer(self, earlier: Sequence[Layer]) -> Layer:
        """Return the layer after the `earlier` ones, of which the first is the `start`."""
        layer = len(earlier) - 1
        cover = self.covers[layer]
        room = 1 - cover.guesses.max(axis=0).mean() / (cover.ceiling or 1.0)
        lift = LIFT * room * self.task.discount * self.covers[layer + 1].ceiling
        parts = []
        for action, smoother in enumerate(self.smoothers[layer]):
            rows, means, weights, residuals, unsurveyed = smoother
            totals = greatest_totals(earlier, np.hstack([residuals, weights]))
            misfits, masses = np.split(totals, [len(residuals)])
            bets = self.stake * (masses @ means).clip(min=JITTER)
            pivots = cover.guesses[action, cover.nearest[rows]] + lift
            constants, onward = self._lines(layer, rows, bets, pivots)
            rewards = weights @ (means @ (constants + cover.errors[rows]))
            rewards[unsurveyed] = cover.ceiling + self.functions.radius
            parts.append((rewards, weights @ (means @ onward), misfits))
        rewards, transitions, misfits = map(np.array, zip(*parts, strict=True))
        return Layer(rewards, transitions, misfits, cover.guesses.max(axis=0))


def survey_upper_bound(
    task: Task, functions: KernelClass, episodes: Episodes, guess: Guess, stake: float, delta: float
) -> float:
    """Return a bound on V* that holds with probability ``1 - delta`` if the class holds Q*.

    Parameters
    ----------
    task : Task
        It must have a horizon.
    functions : KernelClass
        Its actions must be unrelated.
    episodes : Episodes
        A number fixed in advance. The actions of a layer may depend on all the episodes' states in
        that layer and the earlier ones, but on no outcome of that layer or a later one.
    guess : callable
        Estimates of Q* from other, earlier data. Poor ones only loosen the bound.
    stake : float
        τ, chosen in advance. The bound has a term ``ln(1 / delta) / τ``, and one that grows with τ.
    delta : float
    """
    model = _Model(task, functions, episodes, guess, stake)
    layers = [model.start()]
    for _ in range(task.horizon):
        layers.append(model.layer(layers))
    value = _greatest_value(layers, functions.norm_bound)
    return float(value - math.log(delta) / stake + model.units.offset)
