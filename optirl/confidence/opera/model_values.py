"""The values of policies in a parametric model: at one member, and bounded over a cell."""

import math
from typing import NamedTuple

import numpy as np

from optirl.classes.enclosures.functions import AffineEnclosure
from optirl.confidence.nets.members import ParameterSet
from optirl.confidence.nets.region import Ceiling
from optirl.tasks.policies import Policy, action_probabilities
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import callee_kernel, inline_kernel, simd_kernel

ROUNDING = 1e-12  # Of the largest return, for each layer.
OUTCOMES_PER_OPERATION = 6  # So many are backed up while one node of a graph is enclosed.
KNOWN = -1  # In place of the output of a reward that is known.
TOP, HEIGHT, SLOPES = range(3)  # A value is at most TOP, and at most HEIGHT + SLOPES @ u.
LEAST, MOST, CENTER, ERROR, CHANCE_SLOPES = range(5)  # The columns of a chance's enclosure.
OPTIMAL = np.empty((0, 0, 0))  # In place of a policy.


class ModelTable(NamedTuple):
    """The outcomes that a family allows, in rows like those of a CSR matrix, one for each pair.

    Attributes
    ----------
    offsets : int64 ndarray of shape (S A + 1,)
    next_state, chance, reward : int64 ndarrays of shape (outcomes,)
        The last two say which of the function's outputs each is. A reward may be `KNOWN`.
    known_reward : ndarray of shape (outcomes,)
        The reward if it is known, and otherwise 0.
    start : ndarray of shape (S,)
    earliest : ndarray of shape (S,)
        The first layer in which each state can be met.
    horizon, n_actions : int
    least_reward, most_reward : float
    """

    offsets: IntArray
    next_state: IntArray
    chance: IntArray
    reward: IntArray
    known_reward: FloatArray
    start: FloatArray
    earliest: FloatArray
    horizon: int
    n_actions: int
    least_reward: float
    most_reward: float

    @property
    def rounding(self) -> float:
        """The most that rounding can move a value."""
        return ROUNDING * self.horizon**2 * max(-self.least_reward, self.most_reward)

    def tolerance(self, share: float = 1e-6) -> float:
        """Return a share of the range of returns, plus what rounding leaves of any gap."""
        return share * self.horizon * (self.most_reward - self.least_reward) + 4 * self.rounding

    def probabilities(self, policy: Policy) -> FloatArray:
        """Return any policy as a table of shape (H, S, A)."""
        table = action_probabilities(policy, self.horizon, len(self.start), self.n_actions)
        return np.asarray(table / table.sum(axis=2, keepdims=True))

    def action_values(self, values: FloatArray) -> FloatArray:
        """Return Q*, of shape (H, S, A), given the outputs of one member."""
        table = np.zeros((self.horizon, len(self.start), self.n_actions))
        _evaluate(self, values, OPTIMAL, table, 0.0, np.empty(0))
        return table

    def chance_bounds(self, outputs: AffineEnclosure) -> FloatArray:
        """Return the enclosure of each outcome's chance, as a row."""
        center, slopes, error, low, high = outputs
        return np.column_stack([low.clip(0), np.minimum(high, 1), center, error, slopes])[
            self.chance
        ]

    def reward_bounds(self, outputs: AffineEnclosure, sign: float) -> FloatArray:
        """Return the upper bounds on `sign` times each outcome's reward, as rows."""
        bounds = np.zeros((len(self.reward), SLOPES + outputs.slopes.shape[1]))
        bounds[:, TOP] = bounds[:, HEIGHT] = sign * self.known_reward
        if (unknown := self.reward != KNOWN).any():
            ends = outputs.high if sign > 0 else -outputs.low
            top = np.minimum(ends, self.most_reward if sign > 0 else -self.least_reward)
            height = np.minimum(top, sign * outputs.center + outputs.error)
            slopes = sign * (height < top)[:, None] * outputs.slopes
            bounds[unknown] = np.column_stack([top, height, slopes])[self.reward[unknown]]
        return bounds


class PolicyValues(NamedTuple):
    """The objective ``Σ weights[i] V^{policies[i]}``. A policy may be `OPTIMAL`.

    Other policies are probabilities of shape (H, S, A). The optimal one's weight must be positive.
    """

    table: ModelTable
    policies: list[FloatArray]
    weights: list[float]

    @property
    def size(self) -> float:
        """The work of one ceiling, in operations of a traced function."""
        table = self.table
        shares = sum((policy > 0).mean() if len(policy) else 1.0 for policy in self.policies)
        return float(shares * table.horizon * len(table.chance) / OUTCOMES_PER_OPERATION)

    def linearize(self, theta: FloatArray, values: FloatArray) -> tuple[float, FloatArray]:
        """Return it at one member, with its gradient in the parameters and then in the outputs."""
        table = self.table
        gradient = np.zeros(len(theta) + len(values))
        scratch = np.empty((table.horizon, len(table.start), table.n_actions))
        total = sum(
            weight * _evaluate(table, values, policy, scratch, weight, gradient[len(theta) :])
            for policy, weight in zip(self.policies, self.weights, strict=True)
        )
        return (total, gradient) if math.isfinite(total) else (-math.inf, np.zeros_like(gradient))

    def ceiling(self, parameters: AffineEnclosure, outputs: AffineEnclosure) -> Ceiling:
        """Bound it over a cell."""
        table = self.table
        total = np.zeros(SLOPES + outputs.slopes.shape[1])
        chances = table.chance_bounds(outputs)
        signs = np.sign(self.weights)
        rewards = {sign: table.reward_bounds(outputs, sign) for sign in set(signs)}
        for policy, weight, sign in zip(self.policies, self.weights, signs, strict=True):
            _add_ceiling(table, chances, rewards[sign], policy, abs(weight), total)
        margin = table.rounding * sum(map(abs, self.weights))
        return Ceiling(total[HEIGHT] + margin, total[SLOPES:], total[TOP] + margin)


class LearntFamily(NamedTuple):
    """A parametric family's confidence set and, unless it is a bandit's, its table of outcomes."""

    members: ParameterSet
    table: ModelTable | None = None

    def snapshot(self) -> "LearntFamily":
        """Return a copy that later data will not change."""
        return self._replace(members=self.members.snapshot())


def policy_interval(
    members: ParameterSet, table: ModelTable, policy: Policy, cells: int | None = None
) -> tuple[float, float]:
    """Bound a policy's value. Each end gets `cells`, or else a quarter of the budget."""
    policies = [table.probabilities(policy)]
    tolerance = table.tolerance()
    cells = min(cells or 1 + members.cells // 4, members.cells)
    lowest, highest = (PolicyValues(table, policies, [sign]) for sign in (-1.0, 1.0))
    low = -members.upper_bound(lowest, tolerance, cells=cells)
    return float(low), float(members.upper_bound(highest, tolerance, cells=cells))


@simd_kernel
def _evaluate(
    table: ModelTable,
    values: FloatArray,
    policy: FloatArray,
    action_values: FloatArray,
    weight: float,
    gradient: FloatArray,
) -> float:
    """Return a policy's value, fill in its Q, and add `weight` times its gradient."""
    horizon, n_states, n_actions = action_values.shape
    ahead = np.zeros((horizon + 1, n_states))
    greedy = np.zeros((horizon, n_states), np.int64)
    paid = table.known_reward.copy()
    for entry in range(len(paid)):
        if table.reward[entry] != KNOWN:
            paid[entry] = values[table.reward[entry]]
    for layer in range(horizon - 1, -1, -1):
        for state in range(n_states):
            for action in range(n_actions):
                if len(policy) and policy[layer, state, action] == 0:
                    continue
                pair = state * n_actions + action
                total = 0.0
                for entry in range(table.offsets[pair], table.offsets[pair + 1]):
                    later = paid[entry] + ahead[layer + 1, table.next_state[entry]]
                    total += values[table.chance[entry]] * later
                action_values[layer, state, action] = total
                if len(policy):
                    ahead[layer, state] += policy[layer, state, action] * total
                elif action == 0 or total > ahead[layer, state]:
                    ahead[layer, state], greedy[layer, state] = total, action
    occupancy = np.zeros((horizon + 1, n_states))
    value = 0.0
    for state in range(n_states):
        occupancy[0, state] = weight * table.start[state]
        value += table.start[state] * ahead[0, state]
    for layer in range(horizon if weight else 0):
        for state in range(n_states):
            for action in range(n_actions):
                mass = occupancy[layer, state]
                if len(policy):
                    mass *= policy[layer, state, action]
                if mass == 0 or (len(policy) == 0 and action != greedy[layer, state]):
                    continue
                pair = state * n_actions + action
                for entry in range(table.offsets[pair], table.offsets[pair + 1]):
                    chance = table.chance[entry]
                    following = table.next_state[entry]
                    gradient[chance] += mass * (paid[entry] + ahead[layer + 1, following])
                    occupancy[layer + 1, following] += mass * values[chance]
                    if table.reward[entry] != KNOWN:
                        gradient[table.reward[entry]] += mass * values[chance]
    return value


@inline_kernel
def _back_up(
    table: ModelTable,
    chances: FloatArray,
    rewards: FloatArray,
    ahead: FloatArray,
    pair: int,
    base: int,
    bound: FloatArray,
) -> None:
    """Bound the mean of the reward plus `ahead` over a pair's outcomes.

    Chances sum to 1, so that is the gain of the outcome `base`, plus each other's chance times
    its lead over that gain.
    """
    columns = len(bound)
    usual = table.next_state[base]
    for column in range(columns):
        bound[column] = rewards[base, column] + ahead[usual, column]
    base_top = bound[TOP]
    base_height = bound[HEIGHT]
    top = base_top
    height = base_height
    highest = base_top
    for entry in range(table.offsets[pair], table.offsets[pair + 1]):
        if entry == base:
            continue
        following = table.next_state[entry]
        center = chances[entry, CENTER]
        gain = rewards[entry, TOP] + ahead[following, TOP]
        highest = max(highest, gain)
        top += (gain - base_top) * chances[entry, MOST if gain > base_top else LEAST]
        lead = rewards[entry, HEIGHT] + ahead[following, HEIGHT] - base_height
        reach = spread = 0.0
        for column in range(SLOPES, columns):
            slope = chances[entry, column - SLOPES + CHANCE_SLOPES]
            drift = rewards[entry, column] - rewards[base, column]
            drift += ahead[following, column] - ahead[usual, column]
            bound[column] += center * drift + slope * lead
            height -= max(-slope * drift, 0.0)  # A coordinate's square is not negative.
            reach += abs(slope)
            spread += abs(drift)
        height += center * lead + reach * spread + chances[entry, ERROR] * (abs(lead) + spread)
    bound[TOP], bound[HEIGHT] = min(top, highest), height
    if not height < bound[TOP]:
        bound[HEIGHT] = bound[TOP]
        for column in range(SLOPES, columns):
            bound[column] = 0.0


@inline_kernel
def _raise_to(bound: FloatArray, other: FloatArray) -> None:
    """Make `bound` hold for the greater of two values, by a secant in their difference."""
    lead = other[HEIGHT] - bound[HEIGHT]
    reach = 0.0
    for column in range(SLOPES, len(bound)):
        reach += abs(other[column] - bound[column])
    bound[TOP] = max(bound[TOP], other[TOP])
    if lead + reach > 0:
        share = 1.0 if lead >= reach else (lead + reach) / (2 * reach)
        bound[HEIGHT] += share * max(lead, reach)
        for column in range(SLOPES, len(bound)):
            bound[column] += share * (other[column] - bound[column])


@callee_kernel
def _induct(
    table: ModelTable,
    chances: FloatArray,
    rewards: FloatArray,
    likeliest: IntArray,
    policy: FloatArray,
    values: FloatArray,
    bounds: FloatArray,
) -> None:
    """Leave the first layer's bounds in ``values[0]``. Layers take turns in its two halves."""
    n_actions, columns = bounds.shape
    for layer in range(table.horizon - 1, -1, -1):
        ahead = values[1 - layer % 2]
        for state in range(len(table.start)):
            if table.earliest[state] > layer:
                continue
            here = values[layer % 2, state]
            best = 0
            for column in range(columns):
                here[column] = 0.0
            for action in range(n_actions):
                if len(policy) and policy[layer, state, action] == 0:
                    continue
                pair = state * n_actions + action
                _back_up(table, chances, rewards, ahead, pair, likeliest[pair], bounds[action])
                if len(policy):
                    for column in range(columns):
                        here[column] += policy[layer, state, action] * bounds[action, column]
                elif bounds[action, HEIGHT] > bounds[best, HEIGHT]:
                    best = action
            if len(policy) == 0:
                for column in range(columns):
                    here[column] = bounds[best, column]
                for action in range(n_actions):
                    _raise_to(here, bounds[action])


@simd_kernel
def _add_ceiling(
    table: ModelTable,
    chances: FloatArray,
    rewards: FloatArray,
    policy: FloatArray,
    weight: float,
    total: FloatArray,
) -> None:
    """Add `weight` times a bound on a policy's value to `total`, by backward induction."""
    n_states = len(table.start)
    n_actions = table.n_actions
    columns = len(total)
    likeliest = table.offsets[:-1].copy()
    for pair in range(len(likeliest)):
        for entry in range(table.offsets[pair], table.offsets[pair + 1]):
            if chances[entry, CENTER] > chances[likeliest[pair], CENTER]:
                likeliest[pair] = entry
    values = np.zeros((2, n_states, columns))
    scratch = np.empty((n_actions, columns))
    _induct(table, chances, rewards, likeliest, policy, values, scratch)
    for state in range(n_states):
        for column in range(columns):
            total[column] += weight * table.start[state] * values[0, state, column]
