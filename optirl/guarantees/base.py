"""Which regret bound applies to an agent in an environment."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from optirl.agents.base import Agent, EpisodicAgent
from optirl.agents.olive import OLIVE
from optirl.agents.optimistic import OptimisticAgent
from optirl.bounds.baselines import optimism_bound
from optirl.classes.resolve import MASKABLE
from optirl.confidence.base import ConfidenceSet
from optirl.confidence.gaps import GapBound, count_plays
from optirl.envs.episodic import EpisodicEnvironment
from optirl.envs.pomdp import ReactivePOMDP
from optirl.radii.deviations import expected_gaps
from optirl.tasks.masked import MaskedTask
from optirl.tasks.task import Task
from optirl.tasks.transitions import Transitions
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import kernel

Rewards = tuple[IntArray, FloatArray, FloatArray]  # The layer, reward and count of each row.
FIRST_RENEWAL = 10**4  # Episodes.
Rule = TypeVar("Rule", bound=Callable[..., "Guarantee"])
_RULES: dict[type, Callable[..., "Guarantee"]] = {}


@kernel
def _add_batches(
    rows: Rewards,
    batches: int,
    episodes: int,
    span: float,
    earlier: int,
    layer_totals: FloatArray,
    scratch: FloatArray,
) -> tuple[float, float]:
    """Add to `layer_totals`, and bound the squared distances of the returns from the old mean.

    The rows are those of `batches` equal batches in turn, each of `episodes`.
    Counts hide the single returns. So the first bound is Minkowski's, by the layers' squares, and
    the second is the chord of the square across the range of returns.
    """
    layer, earned, count = rows
    horizon = len(layer_totals)
    length = len(layer) // batches
    squares = chords = 0.0
    for batch in range(batches):
        weight = 1 / max(earlier + batch * episodes, 1)
        mean = 0.0
        for index in range(horizon):
            mean += weight * layer_totals[index]
            scratch[0, index] = scratch[1, index] = 0.0
        guess = min(max(mean, 0.0), span)  # Noise can take the mean out of the range.
        for row in range(batch * length, (batch + 1) * length):
            distance = earned[row] - weight * layer_totals[layer[row]] - (guess - mean) / horizon
            scratch[0, layer[row]] += count[row] * earned[row]
            scratch[1, layer[row]] += count[row] * distance * distance
        total = minkowski = 0.0
        for index in range(horizon):
            total += scratch[0, index]
            minkowski += math.sqrt(scratch[1, index])
            layer_totals[index] += scratch[0, index]
        error = total - episodes * guess
        squares += error * error if episodes == 1 else minkowski * minkowski
        chords += (span - 2 * guess) * error + episodes * guess * (span - guess)
    return squares, chords


class Returns:
    """The sum of a run's returns, and a bound on their squared distances from the running mean.

    Each reward is measured from the least that a step could earn on average, so that a large
    common offset costs no precision. With noise, the two bounds of `_add_batches` are summed apart,
    as `squares` and `chords`: the lesser in each batch would be chosen by the noise.
    What follows an episode with no horizon is taken to earn that least.
    """

    def __init__(self, task: Task) -> None:
        self.low = task.return_range[0]
        self.span = task.return_span + task.truncation
        self.task = task
        self.horizon = task.horizon
        self.episodes = 0
        self.noise = task.return_noise
        self.squares = self.chords = 0.0
        self._layer_totals = np.zeros(task.horizon)
        self._scratch = np.empty((2, task.horizon))

    def add(self, data: Transitions, traced: bool = False) -> None:
        """Count whole episodes that were chosen before they were played, and have been checked.

        If they are `traced`, the rows are trajectories in the order played, which show each return.
        """
        task = self.task
        earned = data.reward - self.low / task.steps_left[0]
        if task.discount < 1:
            earned *= task.step_weights[data.layer]
        rows = data.layer, earned, data.count
        paths = data.episode_rows() if task.n_states is None and data.episodes > 1 else None
        if paths is not None:  # Vector states link the rows into trajectories.
            order = paths.ravel()
            rows = data.layer[order], earned[order], data.count[order]
            traced = True
        batches = data.episodes if traced else 1
        each = data.episodes // batches
        squares, chord = _add_batches(
            rows, batches, each, self.span, self.episodes, self._layer_totals, self._scratch
        )
        self.squares += squares if self.noise or each == 1 else min(squares, chord)
        self.chords += chord
        self.episodes += data.episodes

    def add_returns(self, returns: FloatArray) -> None:
        """Count episodes of which only the returns are known. They must have no noise."""
        earned = returns - self.low
        before = self._layer_totals.sum() + np.cumsum(earned) - earned
        guesses = before / np.maximum(self.episodes + np.arange(len(earned)), 1)
        self.squares += float(((earned - guesses) ** 2).sum())
        self._layer_totals += earned.sum() / self.horizon
        self.episodes += len(earned)

    def regret_bound(self, upper_bound: float, delta: float) -> float:
        """Return ``K U - Σ returns + deviation``, which bounds the regret wherever U >= V*.

        It holds for any policies, and at all times at once with probability ``1 - delta``.
        """
        most = self.episodes * max(upper_bound - self.low, 0.0)
        surplus = most - float(self._layer_totals.sum())
        squares = min(self.squares, self.chords) if self.noise else self.squares
        found = optimism_bound(
            surplus,
            episodes=self.episodes,
            return_span=self.span,
            delta=delta / 2 if self.noise else delta,
            squares=max(squares, 0.0),
            noise=self.noise,
        )
        return min(found, most * (1 + 1e-12))

    def least_earnings(self, delta: float) -> float:
        """Bound the expected returns above the lowest from below, as `regret_bound` does."""
        return max(self.episodes * self.span - self.regret_bound(self.low + self.span, delta), 0.0)


class Plays:
    """How often a run has taken each action in each layer and state, and its bound by gaps.

    Intervals for Q* are dear, and old ones stay true. So they are renewed only at 1, 2 and 5 times
    a power of ten from `FIRST_RENEWAL`, and at the run's end.
    """

    def __init__(self, members: ConfidenceSet) -> None:
        self.members = members
        task = members.task
        self.counts = np.zeros((task.horizon, *task.mask.shape))
        self.episodes = 0
        self._least = expected_gaps(0.0, task.return_span, members.shares.gaps)
        self._bound: GapBound | None = None
        self._due = FIRST_RENEWAL

    def add(self, data: Transitions) -> None:
        """Count whole episodes that were chosen before they were played, and have been checked."""
        count_plays(data.columns, self.counts)
        self.episodes += data.episodes

    def regret_bound(self, known: float, final: bool) -> float:
        """Return the lesser of a `known` bound on the regret and the bound by gaps."""
        if known > self._least and (final or self.episodes >= self._due):
            members = self.members
            found = members.optimal_intervals()
            if found is not None:
                self._bound = GapBound(found, self.counts, members.task, members.shares.gaps)
            decade = 10 ** (len(str(self.episodes)) - 1)
            self._due = next(step * decade for step in (2, 5, 10) if step * decade > self.episodes)
        return known if self._bound is None else min(known, self._bound(self.counts))


@dataclass(frozen=True, slots=True)
class Guarantee:
    """A regret bound that follows an agent through a run, or the reasons why there is none.

    Attributes
    ----------
    bound : callable or None
        The formula. It maps a number of episodes, no less than those played in the run so far, to
        a bound on the run's regret so far. It is audited at every checkpoint, so it should hold at
        all of them together.
    unmet : tuple of str
        Assumptions that fail, or cannot be confirmed, in this environment.
    figures : callable
        Called when the run ends, for further `details` that need the true model.
    data_bound : callable or None
        Called at each checkpoint, for a bound on the regret so far from the run's own data. A run
        reports the least of its bounds, so the two must hold together within the agent's delta.
    earnings : callable or None
        Called when the run ends, for `RunResult.proved_earnings`. It must hold with the bounds.
    returns : Returns or None
        If given, the run adds each of its episodes to it.
    plays : Plays or None
        The same. The run then also takes its bound by gaps.
    pulls : list of int or None
        If given, a bandit's run counts in it the plays of each row of its table.
    linear_mdp : bool or None
        For linear GOLF, whether the model shows every backup to be linear in the agent's features.
        `run` passes it on, since the agent's intervals for other policies need it.
    """

    bound: Callable[[int], float | None] | None = None
    unmet: tuple[str, ...] = ()
    figures: Callable[[], dict[str, Any]] = dict
    data_bound: Callable[[], float] | None = None
    returns: Returns | None = None
    pulls: list[int] | None = None
    linear_mdp: bool | None = None
    earnings: Callable[[], float] | None = None
    plays: Plays | None = None


def by_optimism(
    agent: OptimisticAgent,
    bound: Callable[[int], float | None] | None = None,
    *,
    upper_bound: Callable[[], float] | None = None,
    delta: float | None = None,
) -> Guarantee:
    """Return the guarantee of an agent whose plans' upper bounds are proved to hold V*.

    Whatever was played, the regret is at most K times the least of them, less the returns, plus a
    deviation. `bound` is the agent's formula, if it has one. By default `upper_bound` is the
    agent's least, and the deviation's `delta` is its set's ``shares.surplus``.

    Parameters
    ----------
    agent
        The optimistic agent.
    bound
        Its regret formula, if it has one.
    upper_bound
        The proved upper bound on V*.
    delta
        The probability that the deviation fails.
    """
    returns = Returns(agent.task)
    least = upper_bound or (lambda: agent.least_upper_bound)
    share = delta or agent.confidence_set.shares.surplus
    return Guarantee(
        bound,
        data_bound=lambda: returns.regret_bound(least(), share),
        returns=returns,
        earnings=lambda: returns.least_earnings(share),
        plays=Plays(agent.confidence_set) if agent.confidence_set.bounds_gaps else None,
    )


def by_formula(
    agent: OptimisticAgent, formula: Callable[[int, float], float], delta: float
) -> Guarantee:
    """As `by_optimism`, with the bound ``formula(episodes, delta)`` plus the plans' gaps.

    The formula must hold for all numbers of episodes at once, as a run is audited throughout.
    """
    earlier = agent.episodes

    def bound(played: int) -> float:
        total = earlier + played if agent.epsilon is None else max(agent.episodes, 1)
        return agent.gap_sum + formula(total, delta)

    return by_optimism(agent, bound)


def without_formula(agent: OptimisticAgent, incomplete: str) -> Guarantee:
    """As `by_optimism`, for a class that holds Q* but is not complete, as only a formula needs."""
    return replace(by_optimism(agent), figures=lambda: {"no_prior_bound": incomplete})


def unmet_features(agent: OptimisticAgent) -> tuple[str, ...]:
    """With no model to check, return a caveat if nobody declared the agent's features to suffice.

    Passing a class declares it, and so does a task's `linear_mdp`.
    """
    if agent.task.linear_mdp or getattr(agent, "function_class", True) is not None:
        return ()
    return (
        "The task's features are not declared to hold Q*, and there is no model to check. Pass "
        "function_class=optirl.LinearClass(features), with a radius if they only come near.",
    )


def register_guarantee(kind: type) -> Callable[[Rule], Rule]:
    """Make the decorated function say what `run` may report for a type of agent or of set.

    It is called before each run, as ``rule(agent, env, episodes)`` for an agent's type and as
    ``rule(confidence_set, agent, env, episodes)`` for a set's, and returns a `Guarantee`. A
    subclass keeps the rule unless it redefines something that the proof may rest on. optirl has
    no proof of such a bound, so the run's ``details["bound_source"]`` is "registered".

    Parameters
    ----------
    kind
        The class of agents or of confidence sets.

    Examples
    --------
    >>> class Restless(optirl.Uniform):
    ...     pass
    >>> @optirl.register_guarantee(Restless)
    ... def trivial(agent, env, episodes):
    ...     low, high = agent.task.return_range
    ...     return optirl.Guarantee(lambda played: played * (high - low))
    >>> optirl.run("riverswim", Restless, 10).certified
    True
    """
    if not (isinstance(kind, type) and issubclass(kind, Agent | ConfidenceSet)):
        raise InputError(
            f"register_guarantee takes the class of an agent or of a confidence set, got {kind!r}. "
            "Write @register_guarantee(MyAgent) above the function."
        )

    def register(rule: Rule) -> Rule:
        _RULES[kind] = rule
        return rule

    return register


def unmet_inheritance(proved: object) -> tuple[str, ...]:
    """Return a caveat if `proved` redefines any part of the class for which its bound was proved.

    A subclass may add names. An agent's may also choose settings and report more `details`.
    """
    kinds = type(proved).__mro__
    base = next(kind for kind in kinds if kind in _RULES or kind.__module__.startswith("optirl."))
    names = {name for kind in kinds[: kinds.index(base)] for name in vars(kind)}
    names |= {name for name, value in vars(proved).items() if callable(value)}
    changed = [
        name
        for name in sorted(names - {"STATE", "details", "assumed_constants", "_abc_impl"})
        if hasattr(base, name)
        and (not name.startswith("__") or (name == "__init__" and not isinstance(proved, Agent)))
    ]
    if not changed:
        return ()
    return (
        f"This {type(proved).__name__} redefines {', '.join(changed)}, so the bound proved for "
        f"{base.__name__} does not apply. State its own with register_guarantee.",
    )


def _rule_of(subject: object) -> Callable[..., Guarantee] | None:
    return next((_RULES[kind] for kind in type(subject).__mro__ if kind in _RULES), None)


def rests_on_users_rule(agent: Agent) -> bool:
    """Say whether a user registered the guarantee of `agent`, or one on which it is built."""
    rules = map(_rule_of, (agent, getattr(agent, "confidence_set", None)))
    if any(not str(rule.__module__).startswith("optirl.") for rule in rules if rule):
        return True
    return bool(agent.wrapped) and rests_on_users_rule(agent.wrapped[0])


def _by_rule(subject: object, *arguments: object) -> Guarantee:
    rule = _rule_of(subject)
    if rule is None:
        return Guarantee(unmet=(f"{type(subject).__name__} has no regret bound.",))
    found = rule(subject, *arguments)
    name = f"The guarantee of {type(subject).__name__}"
    checks.instance(name, found, Guarantee, "Return Guarantee(bound).")
    if not found.unmet and (unmet := unmet_inheritance(subject)):
        return replace(found, bound=None, data_bound=None, unmet=unmet)
    return found


@register_guarantee(OptimisticAgent)
def set_guarantee(agent: OptimisticAgent, env: EpisodicEnvironment, episodes: int) -> Guarantee:
    """Return the guarantee that is registered for an agent's confidence set."""
    return _by_rule(agent.confidence_set, agent, env, episodes)


def guarantee(agent: Agent, env: Any, episodes: int) -> Guarantee:
    """Return the registered guarantee of `agent` in `env`, if the agent was told the truth."""
    found = _by_rule(agent, env, episodes)
    unmet = unmet_declarations(agent, env) if isinstance(agent, EpisodicAgent) else ()
    if isinstance(env, ReactivePOMDP) and not isinstance(agent, OLIVE):
        unmet += ("Regret bounds need Markov states; these are only observations.",)
    return replace(found, bound=None, data_bound=None, unmet=unmet) if unmet else found


def unmet_declarations(agent: Any, env: Any) -> tuple[str, ...]:
    """Return the ways in which an episodic agent's task claims more than the environment's."""
    told = agent.task
    true = env.true_task
    slack = 1e-13 * true.horizon * max(map(abs, true.reward_range))  # A return is a rounded sum.
    unmet = [
        f"The declared {name} {getattr(told, name)} does not cover the true {getattr(true, name)}."
        for name in ("reward_range", "return_range")
        if getattr(told, name)[0] > getattr(true, name)[0] + slack
        or getattr(told, name)[1] < getattr(true, name)[1] - slack
    ]
    if told.noise < true.noise:
        unmet.append(f"The declared noise {told.noise:g} is below the true {true.noise:g}.")
    start = told.start
    if start is not None and (true.start is None or abs(start - true.start).max() > 1e-12):
        unmet.append("The declared start is not the environment's.")
    same_flags = getattr(told, "flags_at", None) == getattr(true, "flags_at", None)
    if not (same_flags and np.array_equal(told.available, true.available)):
        unmet.append("The declared available actions are not the environment's.")
    functions = getattr(agent, "function_class", None)
    if isinstance(true, MaskedTask) and functions is not None and type(functions) not in MASKABLE:
        unmet.append(
            f"A {type(functions).__name__} cannot be made to follow the environment's action_mask, "
            "so it may not hold Q*. Use a linear, kernel or Lipschitz class."
        )
    if told.stationary and not true.stationary:
        unmet.append("The task is declared stationary, but the environment's layers differ.")
    return tuple(unmet)
