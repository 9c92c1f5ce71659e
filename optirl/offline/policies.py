"""A policy from logged episodes, and the value of any other."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from optirl.assumptions.layers import layer_caveats
from optirl.assumptions.means import MeanChecks
from optirl.assumptions.returns import mean_interval, mean_return_caveats, return_caveats
from optirl.classes.kernel import KernelClass
from optirl.classes.linear import LinearClass
from optirl.classes.resolve import usable_class
from optirl.offline.improvement import (
    backup_of,
    fitted_value,
    held_out_gain,
    improved_policy,
    logged_visits,
    logging_policy,
)
from optirl.offline.intervals import LinearBounds, PolicyInterval, TabularBounds, worth_splitting
from optirl.offline.policy_result import Findings, OfflineResult, read_policy, report
from optirl.offline.result import LOGGER_SHARE
from optirl.radii.betting import mean_lower_bound
from optirl.tables.step_log import StepLog
from optirl.tables.steps import read_steps
from optirl.tasks.task import Task
from optirl_solvers.common import FloatArray, InputError, IntArray, checks

Bounds = LinearBounds | TabularBounds

NEAR = 3  # Standard errors. A mean return this close to the fitted value refutes nothing.
FEW_STATES = 50  # Up to here a table's interval, which adapts to the variance, may be the narrower.
POLICY_LAYOUT = ("separator", "decimal", "encoding")  # What a policy's file shares with the log's.


def pooling_caveats(log: StepLog, features: FloatArray | None) -> tuple[str, ...]:
    """Test that the layers of a stationary log agree, in all that its rows show."""
    task = log.task
    steps = log.steps
    if not task.stationary or task.horizon == 1:
        return ()
    # Features tell many states apart sooner than counts, which are left to look for endings.
    many = features is not None and len(log.states) > FEW_STATES
    kinds = log.terminal.astype(np.int64) if many else None
    if not (log.drops_last_layer or log.cut.any()):
        return layer_caveats(steps, task, features, kinds)
    rewards = replace(steps, next_state=np.zeros_like(steps.next_state))
    if not log.cut.any():
        return layer_caveats(rewards, task) or layer_caveats(log.followed(), task, features, kinds)
    # Cuts may favour some layers, so whether a step ends and where it goes on are tested apart.
    ended = log.terminal[steps.next_state]
    endings = replace(log, steps=replace(steps, next_state=ended.astype(np.int64)))
    return (
        layer_caveats(rewards, task)
        or layer_caveats(endings.only(log.trusted).steps, task)
        or layer_caveats(log.only(log.trusted & ~log.cut & ~ended).steps, task)
    )


class _Returns(NamedTuple):
    """The least and the most that each episode earned. Counts of steps give only the mean."""

    least: FloatArray
    most: FloatArray
    episodes: float


def _returns(log: StepLog) -> _Returns | None:
    """Return what the episodes earned, or None if rows are missing before their ends."""
    steps = log.steps
    task = log.task
    episode = log.episode
    if episode is None:
        size = task.horizon * len(log.states)
        left = np.bincount(steps.layer * len(log.states) + steps.state, steps.count, size)
        came = np.bincount(steps.layer * len(log.states) + steps.next_state, steps.count, size)
        if not (steps.episodes and np.allclose(left[len(log.states) :], came[: -len(log.states)])):
            return None
        mean = np.array([steps.total_return(task) / steps.episodes])
        return _Returns(mean, mean, steps.episodes)
    lengths = np.bincount(episode)
    last = lengths.cumsum()[lengths > 0] - 1
    if (steps.layer[last] + 1 != lengths[lengths > 0]).any():
        return None
    earned = np.bincount(episode, steps.reward * task.step_weights[steps.layer])[lengths > 0]
    seen = steps.layer[last] + 1
    unseen = task.discount**seen * task.steps_left[seen] * ~log.terminal[steps.next_state[last]]
    least = earned + unseen * min(task.reward_range[0], 0)
    most = earned + unseen * max(task.reward_range[1], 0)
    if task.noise:
        return _Returns(least, most, len(last))
    return _Returns(least.clip(*task.return_range), most.clip(*task.return_range), len(last))


def _logged_interval(log: StepLog, returns: _Returns | None, delta: float) -> tuple[float, float]:
    """Bound the logger's value by its own returns. This assumes nothing of the states."""
    task = log.task
    low, high = task.return_range
    if returns is None or low == high:
        return low, high
    level = delta * LOGGER_SHARE
    if log.episode is None or task.noise:
        tail = task.tail_weight * (log.episode is None)  # Counts leave out the steps not played.
        means = returns.least.mean() + tail * min(low, 0), returns.most.mean() + tail * max(high, 0)
        least, most = (
            mean_interval(mean, returns.episodes, (low, high), level, task.return_noise)
            for mean in means
        )
        return float(np.clip(least[0], low, high)), float(np.clip(most[1], low, high))
    span = task.return_span
    above = mean_lower_bound((returns.least - low) / span, level / 2)
    below = mean_lower_bound((high - returns.most) / span, level / 2)
    return low + span * max(above, 0.0), high - span * max(below, 0.0)


def _logging_value(log: StepLog, returns: _Returns | None, linear: LinearClass | None) -> float:
    """Return the log's mean return or, if some returns are not whole, the fitted model's."""
    if returns is not None and not log.task.infinite and (returns.least == returns.most).all():
        return float(returns.least.mean())
    return fitted_value(log, backup_of(log, linear), logging_policy(log))


def _imitation(
    log: StepLog, bounds: Bounds, shares: FloatArray, sign: int
) -> tuple[FloatArray, FloatArray]:
    """Return the policy that follows the logged `shares`, and its fitted first values.

    Where the log has no step, it takes the best action (`sign` 1) or the worst (-1).
    """
    policy = shares.copy()
    values = np.zeros(len(log.states))
    mask = log.task.mask
    unseen = shares.sum(axis=2) == 0
    for layer in reversed(range(log.task.horizon)):
        table = bounds.fitted(layer, values)
        extreme = np.where(mask, sign * table, -np.inf).argmax(axis=1)
        policy[layer, np.arange(len(mask)), extreme] += unseen[layer]
        values = (policy[layer] * table).sum(axis=1) * ~log.terminal
    return policy, values


def return_check(log: StepLog, bounds: Bounds) -> tuple[str, ...]:
    """Hold the log's own mean return against the interval for the policy that imitates it.

    In an MDP, any logger has the value of the Markov policy with the same frequencies of actions
    at each step and state. So the logger may be a mixture, remember its past, or change over time.
    """
    task = log.task
    returns = _returns(log)
    if returns is None:
        return ()
    visits = logged_visits(log)
    start = visits[0].sum(axis=1) / visits[0].sum()
    if start[task.finite("A log of steps")[1] == 0].any():
        return ()  # The return_range may not hold from there.
    totals = visits.sum(axis=2, keepdims=True)
    shares = visits / np.where(totals > 0, totals, 1)
    for sign, earned in ((1, returns.least), (-1, returns.most)):
        policy, values = _imitation(log, bounds, shares, sign)
        mean = float(earned.mean())
        spread = task.return_span / 2 if log.episode is None else earned.std()
        if sign * (mean - start @ values) <= NEAR * spread / np.sqrt(returns.episodes):
            continue
        found = bounds.evaluate(policy, start)
        if sign * mean <= max(sign * found.lower, sign * found.upper):
            continue
        interval = found.lower, found.upper
        if log.episode is None or task.noise:
            return mean_return_caveats(
                interval, mean, returns.episodes, task.return_range, noise=task.return_noise
            )
        return return_caveats(interval, earned, task.return_range)
    return ()


def offline_policy(
    data: Any,
    task: Task | None = None,
    delta: float = 0.05,
    *,
    objective: Literal["improve", "lower-bound"] = "improve",
    function_class: str | LinearClass | KernelClass | None = None,
    **reading: Any,
) -> OfflineResult:
    """Return a policy that improves on the logger or keeps it, with an interval for its value.

    Parameters
    ----------
    data : DataFrame, path, Transitions or StepLog
        Episodes of any policies, which need not be known. See `read_steps`.
    task : Task, optional
        By default it is built from the log and from `reading`.
    delta : float
        The probability that the interval misses.
    objective : "improve" or "lower-bound"
        "improve" follows the logged behaviour, and departs from it only where the log supports
        that. "lower-bound" maximises the proved lower bound. Unless the log is long and varied,
        that policy can be far worse than the logger.
    function_class : "tabular", LinearClass or KernelClass, optional
        By default linear if the task is a linear MDP with fewer features than pairs, or else
        tabular.
    **reading
        Arguments of `read_steps`, such as `reward_range`, `stationary`, `discount` and `states`.

    Examples
    --------
    >>> import numpy as np, optirl
    >>> env = optirl.riverswim()
    >>> log = env.sample_counts(env.task.uniform_policy(), 10**8, np.random.default_rng(0))
    >>> found = optirl.offline_policy(log, env.task)
    >>> 0.9 * env.optimal_value < found.lower < env.value(found.policy) < found.upper
    True
    """
    delta = checks.failure_probability(delta)
    checks.one_of("objective", objective, ("improve", "lower-bound"))
    log, linear = _checked(read_steps(data, task, **reading), function_class)
    returns = _returns(log)
    logging_value = _logging_value(log, returns, linear)
    share = delta / 2 if objective == "improve" and linear is not None else delta
    found = None
    # A linear class gives its best candidate a far narrower interval than any other policy.
    if objective == "lower-bound" or linear is not None:
        found = _best_lower_bound(log, linear, share)
    if found is not None and (objective == "lower-bound" or found.interval.lower > logging_value):
        gain = held_out_gain(
            log, linear, lambda half: _best_lower_bound(half, linear, share).interval.policy
        )
    else:
        found = _evaluated(log, linear, improved_policy(log, linear), share, uniform=True)
        found = found._replace(method=f"{found.method}, improved from the logged behaviour")
        gain = held_out_gain(log, linear, partial(improved_policy, linear=linear))
    logged = _logged_interval(log, returns, delta)
    return report(log, found, delta, logging_value + gain, logging_value, logged)


def _best_lower_bound(log: StepLog, linear: LinearClass | None, delta: float) -> Findings:
    """Maximise the lower bound: exactly for a table, and among a few candidates for a class."""
    if linear is None:
        table = TabularBounds(log, delta)
        check = partial(_table_check, log, table, delta)
        return Findings(table.evaluate(table.safest), "tabular, best of all policies", check)
    if worth_splitting(log, linear.features.shape[2], delta):
        earlier, later = log.halves()
        candidates = LinearBounds(earlier, linear, delta, uniform=False).candidates()
        bounds = _CombinedBounds(later, linear, delta / len(candidates), uniform=False)
        how = "learnt from half the episodes and bounded on the rest"
    else:
        bounds = _CombinedBounds(log, linear, delta, uniform=True)
        candidates = bounds.linear.candidates() + ([bounds.table.safest] if bounds.table else [])
        how = "learnt and bounded on all the episodes"
    best = max(map(bounds.evaluate, candidates), key=lambda interval: interval.lower)
    method = f"{bounds.name}, best of {len(candidates)} policies {how}"
    return Findings(best, method, bounds.check, bounds.linear.caveats)


def _evaluated(
    log: StepLog,
    linear: LinearClass | None,
    policy: IntArray | FloatArray,
    delta: float,
    uniform: bool,
) -> Findings:
    """Bound one policy's value. It may depend on the log if the bound is `uniform`."""
    if linear is None:
        table = TabularBounds(log, delta)
        return Findings(table.evaluate(policy), "tabular", partial(_table_check, log, table, delta))
    bounds = _CombinedBounds(log, linear, delta, uniform)
    return Findings(bounds.evaluate(policy), bounds.name, bounds.check, bounds.linear.caveats)


def offline_value(
    data: Any,
    policy: Any,
    task: Task | None = None,
    delta: float = 0.05,
    *,
    function_class: str | LinearClass | KernelClass | None = None,
    prespecified: bool = False,
    **reading: Any,
) -> OfflineResult:
    """Return an interval for the value of a given policy, even one learnt from the same data.

    Parameters
    ----------
    data, task, delta, function_class, **reading
        See `offline_policy`.
    policy : dict, DataFrame, path, array or callable
        By name: a dict from states to actions, or a table with the columns state and action, and
        perhaps step and probability. A dict may give a state a dict of probabilities, and a file
        is laid out as the log's. By number: any policy that an environment takes.
    prespecified : bool
        Declares that the policy was chosen without these data. A linear class then pays nothing
        for the number of states.

    Examples
    --------
    >>> import numpy as np, optirl
    >>> env = optirl.riverswim()
    >>> left = env.sample_counts(np.zeros((20, 6), int), 1000, np.random.default_rng(0))
    >>> optirl.offline_value(left, dict.fromkeys(range(6), 1), env.task).gaps[0]
    {'step': None, 'state': '0', 'action': '1', 'logged': 0, 'share': 1.0}
    """
    delta = checks.failure_probability(delta)
    layout = {name: reading[name] for name in POLICY_LAYOUT if name in reading}
    log = read_steps(data, task, **reading)
    policy = read_policy(policy, log, layout)
    log, linear = _checked(log, function_class)
    found = _evaluated(log, linear, policy, delta, uniform=not prespecified)
    remedy = ""
    if found.method == "linear" and not prespecified:
        remedy = "If the policy was chosen without this log, --prespecified narrows the interval."
    estimate = fitted_value(log, backup_of(log, linear), policy)
    returns = _returns(log)
    logging_value = _logging_value(log, returns, linear)
    logged = _logged_interval(log, returns, delta)
    return report(log, found, delta, estimate, logging_value, logged, remedy)


def _checked(
    log: StepLog, function_class: str | LinearClass | KernelClass | None
) -> tuple[StepLog, LinearClass | None]:
    """Return the log, with its layers kept apart if it shows that they differ, and its class."""
    linear = _linear_class(log.task, function_class)
    differ = pooling_caveats(log, None if linear is None or linear.radius else linear.features)
    if log.task.noise and not differ:
        means = MeanChecks(log.task, log.task.stationary)
        means.add(log.steps)
        differ = means.layers_differ()
        log = replace(log, caveats=log.caveats + means.too_loud())
    if differ and log.task.infinite:
        log = replace(log, caveats=(*log.caveats, differ[0]))
    elif differ:
        caveat = f"{differ[0]} The figures shown keep the layers apart."
        log = replace(log, task=replace(log.task, stationary=False), caveats=(*log.caveats, caveat))
    return log, linear


def _table_check(log: StepLog, table: TabularBounds, delta: float) -> tuple[str, ...]:
    if log.task.infinite:  # The episodes show only their own steps' returns.
        log = log.truncated()
        table = TabularBounds(log, delta)
    # A table for each layer reproduces the log's mean return exactly, so it has nothing to test.
    return return_check(log, table) if log.task.stationary else ()


class _CombinedBounds:
    """A linear class's intervals and, on few states, the table's too, each at half of `delta`."""

    def __init__(self, log: StepLog, linear: LinearClass, delta: float, uniform: bool) -> None:
        self.log = log
        self.delta = delta
        both = len(log.states) <= FEW_STATES
        self.name = "linear and tabular" if both else "linear"
        self.linear = LinearBounds(log, linear, delta / (1 + both), uniform)
        self.table = TabularBounds(log, delta / 2) if both else None
        self._for_log = partial(_CombinedBounds, linear=linear, delta=delta, uniform=uniform)

    def check(self) -> tuple[str, ...]:
        """Hold the intervals against the log's own returns."""
        if self.log.task.infinite:
            return self._for_log(self.log.truncated()).check()
        found = return_check(self.log, self.linear)
        return found or (_table_check(self.log, self.table, self.delta / 2) if self.table else ())

    def evaluate(self, policy: IntArray | FloatArray) -> PolicyInterval:
        """Return what the intervals have in common, with the parts of the narrower."""
        found = [bounds.evaluate(policy) for bounds in (self.linear, self.table) if bounds]
        return min(found, key=lambda each: each.upper - each.lower)._replace(
            lower=max(each.lower for each in found), upper=min(each.upper for each in found)
        )


def _linear_class(
    task: Task, function_class: str | LinearClass | KernelClass | None
) -> LinearClass | None:
    """Return the linear class to fit, or None for a table."""
    if function_class is None:
        if task.features is None or not task.linear_mdp or task.features.shape[2] >= task.mask.size:
            return None
    elif isinstance(function_class, str) and function_class == "tabular":
        return None
    elif not isinstance(function_class, LinearClass | KernelClass):
        raise InputError(
            'function_class must be "tabular", a LinearClass or a KernelClass, got '
            f"{type(function_class).__name__}. Wrap features in optirl.LinearClass."
        )
    return cast(LinearClass, usable_class(task, function_class))
