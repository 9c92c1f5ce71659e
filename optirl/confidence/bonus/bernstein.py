"""UCBVI's intervals, whose widths follow the variance of the next value."""

import math
from typing import NamedTuple

import numpy as np

from optirl.confidence.bonus.base import BonusSet, backward_induction, weighted_sums
from optirl.statistics.counts import Tallies, TransitionCounts
from optirl.tasks.task import Task, Units
from optirl.tasks.transitions import Transitions
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import inner_kernel, simd_kernel


class BernsteinRule(NamedTuple):
    """All that `plan_bernstein` needs besides the counts."""

    log_term: float  # L.
    settled: float  # 100² H S² A L²: the visits after which a state's value counts as known.
    reward_span: float
    reward_noise: float  # The sub-Gaussian constant of a noisy reward, or 0.
    value_bound: float
    radius_scale: float
    action_values: FloatArray
    start: FloatArray
    discount: float


class BernsteinSet(BonusSet):
    """Empirical Bernstein intervals around each pair's backup.

    The published bonus is at least ``√(8L Var V / n) + 14 V_max L / 3n``, and that alone keeps
    every plan optimistic, whenever it is made. Bernstein's inequality in its empirical form
    (Audibert et al., 2009) at level 4L/3 bounds the error at V*. For ``D = V - V* ≥ 0``,
    ``sd V* ≤ sd V + √(V_max E D)``, and the extra term costs at most ``E D + 2 V_max L / 3n``.
    The same inequality at level L covers the rewards, which the paper takes as known. Noisy ones
    get Hoeffding's.

    Attributes
    ----------
    upper_values : ndarray of shape (H, A·S)
        Upper bounds on Q* in shifted rewards. They only ever fall.
    """

    STATE = ("counts", "upper_values", "planned_visits")
    TAKES_DISCOUNT = True

    def __init__(self, task: Task, delta: float, radius_scale: float, planned_episodes: int):
        super().__init__(task, delta, radius_scale, planned_episodes, Units.of(task))
        n_states, self.start = task.finite("UCBVI")
        self.counts = TransitionCounts(task, task.stationary)
        pairs = n_states * task.n_actions
        self.upper_values = np.repeat(self.caps[:, None], pairs, axis=1)
        self.planned_visits = self.counts.visits.copy()

    @property
    def rule(self) -> BernsteinRule:
        """The constants of the bonus, with ``L = ln(5HSAT / δ)``."""
        task = self.task
        cells = self.upper_values.size
        steps = self.planned_episodes * task.horizon
        log_term = math.log(5 * cells * steps) - math.log(self.shares.coverage)
        span = task.reward_range[1] - self.units.shift
        return BernsteinRule(
            log_term=log_term,
            settled=100**2 * cells * len(self.start) * log_term**2,
            reward_span=span,
            reward_noise=float(task.target_noise(span)) if task.noise else 0.0,
            value_bound=self.units.value_bound,
            radius_scale=self.radius_scale,
            action_values=self.upper_values,
            start=self.start,
            discount=task.discount,
        )

    def learn(self, data: Transitions) -> None:
        self.counts.add(data)

    def induct(self) -> tuple[IntArray, float, FloatArray]:
        self.planned_visits = self.counts.visits.copy()
        return *plan_bernstein(self.rule, self.counts.tallies), self.upper_values.copy()

    def stale(self) -> bool:
        """Say whether some pair's visits have more than doubled since the plan."""
        return bool((self.counts.visits > 2 * self.planned_visits).any())


@inner_kernel
def _fill_bonuses(
    rule: BernsteinRule,
    tallies: Tallies,
    group: int,
    unsettled: FloatArray,
    normaliser: FloatArray,
    offset: FloatArray,
    spread: FloatArray,
) -> None:
    """Write the bonus as ``offset - mean reward + spread · sd V``, given ``n · P min(·, 1)``."""
    log_term, _, reward_span, reward_noise, value_bound, radius_scale, _, _, _ = rule
    visits = tallies.visits[group]
    paid = tallies.reward_sum[group]
    squares = tallies.reward_squares[group]
    for pair in range(len(visits)):
        share = normaliser[pair] = 1 / max(visits[pair], 1.0)
        spread[pair] = radius_scale * math.sqrt(8 * log_term * share)
    for pair in range(len(visits)):
        share = normaliser[pair]
        reward = paid[pair] * share
        reward_variance = max(squares[pair] * share - reward * reward, 0.0)
        if reward_noise:
            reward_variance = reward_noise * reward_noise
        bonus = (
            14 / 3 * value_bound * log_term * share
            + value_bound * math.sqrt(8 * unsettled[pair]) * share
            + math.sqrt(2 * log_term * reward_variance * share)
            + (0.0 if reward_noise else 3 * reward_span * log_term * share)
        )
        offset[pair] = reward + radius_scale * bonus + (0.0 if visits[pair] > 0 else np.inf)


@simd_kernel
def plan_bernstein(rule: BernsteinRule, tallies: Tallies) -> tuple[IntArray, float]:
    """Lower the rule's action values in place, and return their policy and its value."""
    _, visits, _, _, arrivals, weights, successors = tallies
    groups, pairs = visits.shape
    # Until some state can have settled, pooled layers have the same bonus.
    may_be_settled = arrivals[0].sum() > rule.settled
    offset = np.empty((len(arrivals) if may_be_settled else groups, pairs))
    normaliser = np.empty((groups, pairs))
    spread = np.empty((groups, pairs))
    for layer in range(len(offset)):
        group = min(layer, groups - 1)
        unsettled = visits[group]
        if may_be_settled:
            doubt = np.empty(len(rule.start))
            unsettled = np.empty(pairs)
            for state in range(len(doubt)):
                doubt[state] = min(rule.settled / arrivals[layer, state], 1.0)
            weighted_sums(successors, weights, group, doubt, unsettled, np.empty(pairs))
        _fill_bonuses(
            rule, tallies, group, unsettled, normaliser[group], offset[layer], spread[group]
        )
    return backward_induction(
        successors,
        weights,
        normaliser,
        offset,
        spread,
        rule.action_values,
        rule.start,
        rule.discount,
    )
