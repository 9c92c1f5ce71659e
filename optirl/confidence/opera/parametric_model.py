"""Models of a known form with a few unknowns, learnt by optimistic maximum likelihood.

The algorithm is OPERA with the log loss (Liu et al., 2023). Its bounds come from an adaptive net.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import dijkstra

from optirl.assumptions.budget import FAMILY_LEVEL
from optirl.classes.enclosures.functions import LipschitzFunction, checked_bounds, enclosed, probes
from optirl.confidence.base import ConfidenceSet, EstimationFunction, Plan
from optirl.confidence.nets.members import CELLS, ParameterSet
from optirl.confidence.nets.region import BOX_PRECISION
from optirl.confidence.opera.model_values import (
    KNOWN,
    OPTIMAL,
    LearntFamily,
    ModelTable,
    PolicyValues,
    policy_interval,
)
from optirl.tasks.constants import Constants, declared
from optirl.tasks.policies import Policy
from optirl.tasks.task import Task, fill_forbidden
from optirl.tasks.transitions import Transitions
from optirl_solvers.backends.base import Backend
from optirl_solvers.backends.registry import resolve_backend
from optirl_solvers.common import BoolArray, FloatArray, InputError, IntArray, checks

BOUND_GROWTH = 2.0  # V* is bounded anew once the episodes have grown by this factor.
PLAN_GROWTH = 1.25  # A plan is stale by then, however little was learnt.
QUICK_CELLS = 100  # For each end of an interval that only serves a test.
ATTEMPT_GROWTH = 1.1  # Of the episodes, between attempts to prove a policy good enough.


class ParametricModel(EstimationFunction):
    """A table of transitions, and perhaps of rewards, as a function of a few unknown parameters.

    Parameters
    ----------
    model : callable
        Maps parameters of shape (d,) to transitions of shape (S, A, S), or to those and the mean
        rewards. It is written in NumPy, and gives probabilities throughout `bounds`.
    bounds : array of shape (d, 2)
        The least and greatest value of each parameter.
    rewards : array of shape (S, A) or (S, A, S), optional
        The mean rewards, if they are known.
    noise : float, optional
        The sub-Gaussian constant of a reward about the mean that is given here. By default it
        follows from the task's `noise` and `reward_range`.
    lipschitz : float, optional
        For a model that cannot be enclosed from its operations: no entry moves by more than this
        multiple of the parameters' Euclidean move.

    Examples
    --------
    >>> def model(theta):  # Action 1 reaches the paying state with an unknown chance.
    ...     table = np.zeros((2, 2, 2))
    ...     table[:, 0] = 0.7, 0.3
    ...     table[:, 1] = 1 - theta[0], theta[0]
    ...     return table
    >>> rewards = [[0, 0], [1, 1]]
    >>> env = optirl.TabularMDP(model([0.6]), rewards, horizon=5)
    >>> family = optirl.ParametricModel(model, [[0, 1]], rewards)
    >>> result = optirl.run(env, "auto", 1000, estimation=family)
    >>> result.certified
    True
    >>> (low, high), = result.parameter_intervals()
    >>> bool(0.55 < low < 0.6 < high < 0.65)
    True
    """

    def __init__(
        self,
        model: Callable[[FloatArray], Any],
        bounds: ArrayLike,
        rewards: ArrayLike | None = None,
        *,
        noise: float | None = None,
        lipschitz: float | None = None,
    ) -> None:
        if not callable(model):
            raise InputError(f"model must be a function of theta, got {type(model).__name__}.")
        if callable(rewards):
            raise InputError(
                "rewards must be a table. If they depend on the parameters, leave them out, and "
                "let the model return (transitions, rewards)."
            )
        self.model = model
        self.bounds = checked_bounds(bounds)
        self.rewards = None if rewards is None else checks.finite_array("rewards", rewards).copy()
        self.noise = None if noise is None else checks.positive("noise", noise)
        self.lipschitz = None if lipschitz is None else checks.positive("lipschitz", lipschitz)
        self.function = enclosed(model, self.bounds, self.lipschitz)
        tables = [*self.function.places, *([] if self.rewards is None else [self.rewards])]
        if len(tables) != 2:
            raise InputError(
                "A ParametricModel needs its rewards once. Pass rewards= if they are known. If "
                "not, let the model return (transitions, rewards), with parameters for them."
            )
        n_states = len(np.atleast_1d(tables[0]))
        checks.require_shape("The model's transitions", tables[0].shape, (n_states, "A", n_states))
        self.shape = tables[0].shape
        if tables[1].shape not in (self.shape[:2], self.shape):
            raise InputError(
                f"rewards must have shape {self.shape[:2]} or {self.shape}, got {tables[1].shape}."
            )
        self.by_pair = tables[1].ndim == 2

    def assumed_constants(self) -> Constants:
        used = self.lipschitz if isinstance(self.function, LipschitzFunction) else None
        return declared(parameter_bounds=self.bounds.tolist(), noise=self.noise, lipschitz=used)

    def tables(self, theta: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """Return the transitions and the mean rewards of one member."""
        values = self.function.values(checks.finite_array("theta", theta, (len(self.bounds),)))
        transitions, *rewards = (values[places] for places in self.function.places)
        return transitions, rewards[0] if self.rewards is None else self.rewards

    def confidence_set(self, task: Task, **settings: Any) -> "ModelSet":
        """Return the members that a likelihood-ratio test does not reject."""
        return checks.construct("OPERA", ModelSet, task, self, **settings)


def _outcomes(estimation: ParametricModel, task: Task) -> ModelTable:
    """List the outcomes that some member may allow, once the family is seen to suit the task."""
    n_states, start = task.finite("A ParametricModel")
    checks.require_shape(
        "The model's transitions", estimation.shape, (n_states, task.n_actions, n_states)
    )
    function = estimation.function
    for theta in probes(estimation.bounds):
        transitions, rewards = (
            fill_forbidden(each, task.available) for each in estimation.tables(theta)
        )
        try:
            checks.laws(
                "transitions", np.where(abs(transitions) < 1e-12, 0, transitions), estimation.shape
            )
            checks.finite_array("rewards", rewards)
        except InputError as error:
            raise InputError(
                f"At theta = {theta.round(6).tolist()} the model is no MDP: {error} It must be one "
                "throughout its bounds, so correct it, narrow them or change its parameters."
            ) from None
    chances = fill_forbidden(function.places[0], task.available)
    values = function.values(estimation.bounds.mean(axis=1))
    possible = ~(function.constant & (values == 0))[chances]

    def listed(table: Any) -> Any:
        by_outcome = np.atleast_3d(fill_forbidden(table, task.available))
        return np.broadcast_to(by_outcome, chances.shape)[possible]

    if estimation.rewards is None:
        reward = listed(function.places[1])
        known = np.where(function.constant, values, 0.0)[reward]
        reward[function.constant[reward]] = KNOWN
    else:
        known = listed(estimation.rewards)
        reward = np.full(len(known), KNOWN)
    offsets = np.append(0, np.cumsum(possible.sum(axis=2)))
    following = np.nonzero(possible)[2].copy()
    moves = possible.any(axis=1)
    starts = np.flatnonzero(start)
    return ModelTable(
        offsets=offsets,
        next_state=following,
        chance=chances[possible],
        reward=reward,
        known_reward=known,
        start=start.copy(),
        earliest=dijkstra(moves, indices=starts, unweighted=True, min_only=True),
        horizon=task.horizon,
        n_actions=task.n_actions,
        least_reward=task.reward_range[0],
        most_reward=task.reward_range[1],
    )


class ModelSet(ConfidenceSet):
    """The members of a `ParametricModel` that a likelihood-ratio test does not reject.

    A plan is a local optimum among the members whose loss is near the least. Its upper bound is
    proved over the whole set, and the regret bound rests on that alone.

    Parameters
    ----------
    task : Task
    estimation : ParametricModel
    delta, radius_scale
        See `ConfidenceSet`. `radius_scale` multiplies the root of the loss allowed above the least.
    backend : str or Backend
        Solves the convex program of each cell.
    cells : int
        The most that the net examines for one bound. If they run out the bound is looser, and
        `advice` says so.

    Attributes
    ----------
    members : ParameterSet
    table : ModelTable
    payers : int64 ndarray of shape (outcomes,)
        The outcome under which each one's rewards are counted.
    upper_bound : float
        The least that has been proved of V*.
    """

    COVERAGE = 0.75
    TAKES_NOISE = True
    needs_reachable_steps = False
    pooled = True  # One table serves every layer, whatever the task says.
    STATE = (
        "members",
        "payments",
        "episodes",
        "upper_bound",
        "bounded_at",
        "planned_at",
        "optimists",
        "planned_information",
        "bold",
        "bold_episodes",
        "next_attempt",
        "proved_policy",
        "proved_loss",
    )

    def __init__(
        self,
        task: Task,
        estimation: ParametricModel,
        *,
        delta: float = 0.05,
        radius_scale: float = 1.0,
        backend: str | Backend = "native",
        cells: int = CELLS,
    ) -> None:
        super().__init__(task, delta, radius_scale)
        self.estimation = estimation
        self.function = estimation.function
        self.backend = resolve_backend(backend)
        self.cells = cells
        self.table = _outcomes(estimation, task)
        # A reward given by pair also varies with the next state, unless noise is declared here.
        only_noise = task.noise and not estimation.by_pair
        usual = task.noise if only_noise else task.target_noise(float(np.ptp(task.reward_range)))
        self.noise = estimation.noise or float(usual) or 1.0
        self.members = ParameterSet(
            estimation.bounds, self.noise, self.shares.coverage, radius_scale, self.backend, cells
        )
        self._index_terms()
        self.payments = np.zeros((2, len(self.table.chance)))  # Steps, and rewards less the known.
        self.upper_bound = task.return_range[1]
        self.episodes = self.bounded_at = self.planned_at = 0
        self.optimists = np.tile(self.members.fit, (2, 1))  # The net's, and the last plan's.
        self.planned_information = 0.0
        self.bold = False
        self.bold_episodes = 0
        self.next_attempt = 0.0  # The episodes at which to try again for a goal, once one is set.
        self.proved_policy = np.zeros((0, 0, 0))
        self.proved_loss = math.inf

    def _index_terms(self) -> None:
        """Give the loss a term for each outcome, and then one for each unknown reward."""
        table = self.table
        estimation = self.estimation
        sizes = np.diff(table.offsets)
        self._pairs = np.repeat(np.arange(len(sizes)), sizes)
        self._keys = self._pairs * len(table.start) + table.next_state
        # A reward given by pair is a mean over all its outcomes, and the first stands for them.
        self.payers = (
            table.offsets[self._pairs] if estimation.by_pair else np.arange(len(self._pairs))
        )
        self._unknown = np.unique(self.payers[table.reward != KNOWN])
        # Its noise may then depend on the next state. Halving both losses allows for that.
        halved = estimation.by_pair & (table.reward != KNOWN) & (sizes[self._pairs] > 1)
        self._tempering = np.where(np.append(halved, halved[self._unknown]), 0.5, 1.0)
        outputs = np.append(table.chance, table.reward[self._unknown])
        self.members.watch(self.function, outputs, np.arange(len(outputs)) < len(table.chance))

    @property
    def caveats(self) -> tuple[str, ...]:
        """The reasons, if any, for which the set is not certified."""
        return super().caveats + self.members.caveats

    @property
    def advice(self) -> tuple[str, ...]:
        """Whether the net ran out of cells."""
        return self.members.advice

    def entries(self, pairs: IntArray, next_states: IntArray) -> tuple[IntArray, BoolArray]:
        """Return the place in `table` of each outcome, and whether it has one."""
        keys = pairs * len(self.table.start) + next_states
        entries = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return entries, self._keys[entries] == keys

    def add(self, data: Transitions) -> None:
        """Count the transitions, and test them against the known parts of the model."""
        table = self.table
        count = data.count
        pairs = data.state * table.n_actions + data.action
        entries, possible = self.entries(pairs, data.next_state)
        if not possible.all():
            row = possible.argmin()
            self.members.contradict(
                f"action {data.action[row]} led from state {data.state[row]} to state "
                f"{data.next_state[row]}, which no member allows"
            )
            count = count * possible
        size = len(self._keys)
        payers = self.payers[entries]
        visits = np.bincount(pairs, count, len(table.offsets))[self._pairs]
        steps = np.bincount(payers, count, size)
        paid = np.bincount(payers, count * (data.reward - table.known_reward[payers]), size)
        trials = np.append(visits, steps[self._unknown])
        totals = np.append(np.bincount(entries, count, size), paid[self._unknown])
        self.members.add(self._tempering * trials, self._tempering * totals)
        self.payments += steps, paid
        self.episodes += data.episodes
        self.bold_episodes += self.bold * data.episodes
        self._test_known_rewards()

    def _test_known_rewards(self) -> None:
        """Hold each known mean against a normal-mixture boundary for its summed errors."""
        steps, errors = self.payments
        surprise = math.log(len(steps) / FAMILY_LEVEL)
        limits = self.noise * np.sqrt((1 + steps) * (np.log1p(steps) + 2 * surprise))
        if (wrong := (np.abs(errors) > limits) & (self.table.reward == KNOWN)).any():
            entry = wrong.argmax()
            state, action = divmod(self._pairs[entry], self.table.n_actions)
            self.members.contradict(
                f"action {action} in state {state} pays {errors[entry] / steps[entry]:+.3g} on "
                "average beyond its declared reward"
            )

    def _information(self) -> float:
        """Return ``ln det`` of the Fisher information at the last plan's member, with the box's."""
        values, jacobian = self.function.linearize(self.optimists[1])
        shares = jacobian * np.ptp(self.function.bounds, axis=1)
        information = self.members.loss().expansion(np.nan_to_num(values), shares)[1]
        return float(np.log(np.linalg.eigvalsh(information).clip(0) + BOX_PRECISION).sum())

    def stale(self) -> bool:
        """Say whether the information has doubled since the plan, or the episodes have grown."""
        overdrawn = self.bold and self.bold_episodes > 1.1 * self._bold_allowance()
        if overdrawn or self.episodes > PLAN_GROWTH * self.planned_at:
            return True
        return self._information() > self.planned_information + math.log(2)

    def _bold_allowance(self) -> float:
        """Return the episodes for the whole set's optimist. Only they rule out its far members."""
        return self.episodes / 2 if self.next_attempt else math.sqrt(self.episodes)

    def prepare(self) -> None:
        """Bound V* anew, if that is due."""
        if self.episodes >= BOUND_GROWTH * self.bounded_at and not self.members.caveats:
            # This bound will be outdated, and an early one soon, so it gets few cells.
            cells = min(100 + self.episodes, 1 + self.members.cells // 5)
            found = self.members.net(self._optimal(), self.table.tolerance(), cells=cells)
            self.members.remember(found)
            self.optimists[0] = found.fit if found.member is None else found.member
            if found.cover:
                self.upper_bound = min(self.upper_bound, found.upper_bound)
            self.bounded_at = self.episodes + 1

    def plan(self) -> Plan:
        """Return an optimistic member's policy, with a proved bound on V*."""
        self.prepare()
        self.bold = self.bold_episodes < self._bold_allowance()
        value, member = self.members.optimist(
            self._optimal(), self.episodes, self.optimists, self.bold
        )
        self.optimists[1] = member
        self.planned_at = self.episodes
        self.planned_information = self._information()
        return Plan(
            policy=self.table.action_values(self.function.values(member)).argmax(axis=2),
            value=min(value, self.upper_bound),
            upper_bound=self.upper_bound,
            hypothesis=member,
        )

    def action_values(self, plan: Plan) -> FloatArray:
        """Return the optimal action values of a plan's model."""
        return self.table.action_values(self.function.values(plan.hypothesis))

    def _optimal(self) -> PolicyValues:
        return PolicyValues(self.table, [OPTIMAL], [1.0])

    def learnt_family(self) -> LearntFamily:
        """Return what answers questions about the parameters and about policies."""
        return LearntFamily(self.members, self.table)

    def value_interval(self, policy: Policy) -> tuple[float, float]:
        """Bound a policy's value under every member, for all policies and times at once."""
        return policy_interval(self.members, self.table, policy)

    def quick_interval(self, policy: Policy) -> tuple[float, float]:
        # On a copy, so that its want of cells is not reported.
        return policy_interval(self.members.snapshot(), self.table, policy, QUICK_CELLS)

    def suboptimality_bound(self, policy: Policy, goal: float | None = None) -> float:
        """Bound ``V* - V^π`` under every member, so that the error which both share cancels."""
        table = self.table.probabilities(policy)
        known = self.proved_loss if np.array_equal(table, self.proved_policy) else math.inf
        loss = PolicyValues(self.table, [OPTIMAL, table], [1.0, -1.0])
        members = self.members
        if goal is None:
            found = members.upper_bound(
                loss, self.table.tolerance(1e-4), 1.0, 1 + members.cells // 4
            )
            return min(known, max(found, 0.0))
        if known <= goal or self.episodes < self.next_attempt:
            return known
        self.next_attempt = ATTEMPT_GROWTH * self.episodes + 1
        region = members.region()
        worst = region.climb(loss, members.room(self.episodes, bold=True), self.optimists)[0]
        if 1.25 * worst > goal:  # A narrower margin takes too many cells.
            return known
        net = members.net(loss, goal - worst, 0.0, min(100 + self.episodes, members.cells))
        if not net.converged:
            self.next_attempt = BOUND_GROWTH * self.episodes
        if not (net.cover and net.upper_bound < known):
            return known
        self.proved_policy = table
        self.proved_loss = max(net.upper_bound, 0.0)
        return self.proved_loss

    def regret_bound(self, played: Sequence[tuple[Policy, int]]) -> float:
        """Bound ``Σ n (V* - V^π)`` over policies π, each played n times, under every member.

        The errors that V* and V^π share cancel, and the returns' own noise does not enter.
        """
        policies: dict[bytes, FloatArray] = {}
        counts: Counter[bytes] = Counter()
        for policy, episodes in played:
            table = self.table.probabilities(policy)
            policies[table.tobytes()] = table
            counts[table.tobytes()] += checks.integer("episodes", episodes)
        if not (total := counts.total()):
            return 0.0
        weights = [float(total), *(-float(count) for count in counts.values())]
        regret = PolicyValues(self.table, [OPTIMAL, *policies.values()], weights)
        tolerance = total * self.table.tolerance(1e-3 / math.sqrt(total))
        return max(self.members.upper_bound(regret, tolerance, share=1.0), 0.0)
