"""The tests of an episodic agent, at geometrically spaced times.

for each span of episodes:
    the span's returns give an interval for its value                   `mean_interval`
    all the intervals of one policy must intersect                      `meet`
    no lower bound on a value may pass the upper bound on V*            `meet`
when asked, and the data have grown enough:
    the set's interval for the policy being played must meet those      `meet`
    pooled layers must agree                                            `LayerChecks`
    rewards must fit their noise, and any features                      `MeanChecks`
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from optirl.assumptions.budget import LEVELS
from optirl.assumptions.layers import LayerCounts
from optirl.assumptions.means import MeanChecks
from optirl.assumptions.residuals import LANDMARKS, linearity_caveats, residual_caveats
from optirl.assumptions.returns import CAUSE, Interval, mean_interval
from optirl.classes.linear import LinearClass, Linearity
from optirl.storage.archive import Stored
from optirl.tasks.task import Task, return_slack
from optirl.tasks.transitions import Transitions

SPAN_GROWTH, SHORTEST_SPAN = 0.25, 16  # A span is this share of the episodes before it.
FEWEST_EVALUATED = 64  # Episodes.
FEWEST_STEPS = 128  # That are worth a test of the layers.
MANY_STEPS = 10**6  # Past these, only faint differences are left to find, so tests are rarer.
MOST_SAMPLED_STEPS = 2**14
MOST_SAMPLED_NUMBERS = 2**18
MANY_PAIRS = 512  # From here on, the layers of finite states are compared through features too.


class ReturnChecks(Stored):
    """Holds an agent's bounds against the returns of the episodes that it asked for.

    Attributes
    ----------
    whole, span, stretch : (episodes, total return above the lowest possible)
        The spans that have been tested; the open one; and its part under the present policy.
    policy : int
        The number of the present policy.
    attained : float
        The highest lower bound that any policy's value has had.
    common : (low, high)
        What all the intervals of the present policy have in common.
    """

    STATE = ("whole", "span", "stretch", "tests", "policy", "attained", "common")

    def __init__(self, task: Task) -> None:
        self.task = task
        self.whole = self.span = self.stretch = (0, 0.0)
        self.tests = self.policy = 0
        self.attained = task.return_range[0]
        self.common = task.return_range

    def follow(self, policy: int) -> None:
        """Note the number of the policy that is being played."""
        if policy != self.policy:
            self.policy = policy
            self.stretch = (0, 0.0)
            self.common = self.task.return_range

    def add(self, episodes: int, total_reward: float, planned: bool) -> bool:
        """Count episodes, `planned` if of the present policy. Say whether the span is complete."""
        earned = total_reward - episodes * self.task.return_range[0]
        self.span = self.span[0] + episodes, self.span[1] + earned
        if planned:
            self.stretch = self.stretch[0] + episodes, self.stretch[1] + earned
        return self.span[0] >= SHORTEST_SPAN and self.span[0] >= SPAN_GROWTH * self.whole[0]

    def _interval(self, episodes: int, earned: float) -> Interval:
        level = LEVELS.returns / (3 * self.tests * (self.tests + 1))
        mean = self.task.return_range[0] + earned / max(episodes, 1)
        return mean_interval(mean, episodes, self.task.return_range, level, self.task.return_noise)

    def close_span(self, upper_bound: float) -> str:
        """Test the open span, and return the caveat that it calls for, if any."""
        self.tests += 1
        self.whole = self.whole[0] + self.span[0], self.whole[1] + self.span[1]
        lows = self._interval(*self.whole)[0], self._interval(*self.span)[0]
        self.attained = max(self.attained, *lows)
        latest = self._interval(*self.stretch)
        self.span = self.stretch = (0, 0.0)
        return self.meet(latest, upper_bound)

    def meet(self, interval: Interval, upper_bound: float) -> str:
        """Take in one more interval for the present policy. Return any caveat."""
        low, high = self.common
        slack = return_slack(self.task, 1e-6) + self.task.truncation
        self.common = max(low, interval[0]), min(high, interval[1])
        self.attained = max(self.attained, self.common[0])
        if self.common[0] > self.common[1] + slack:
            return (
                f"The value of the policy being played was found to lie in [{low:.6g}, {high:.6g}]"
                f", and later in [{interval[0]:.6g}, {interval[1]:.6g}]. {CAUSE}"
            )
        if self.attained > upper_bound + slack:
            return (
                f"The returns show a value of at least {self.attained:.6g}, which is above an "
                f"upper bound on V*, {upper_bound:.6g}. {CAUSE}"
            )
        return ""


def _linear_on_vectors(task: Task, functions: object) -> bool:
    return task.n_states is None and isinstance(functions, LinearClass)


class LayerChecks(Stored):
    """Keeps what the tests of pooled layers need of an agent's steps.

    Finite states are all counted. Where states are vectors or many, the first steps are also kept
    as a sample, so that neither the memory nor the time of a test grows without end.
    `functions` is the class that the layers share, for `residual_caveats`. A linear class on vector
    states is itself tested on the sample: unless layers are `pooled`, only that, on the last one.
    """

    STATE = ("counts", "sample", "steps", "tested_steps", "tested_rows")

    def __init__(self, task: Task, functions: object, pooled: bool = True) -> None:
        self.task = task
        self.pooled = pooled
        self.functions = functions
        self.counts = LayerCounts(task)
        self._parts: list[Transitions] = []
        self._rows = self.steps = self.tested_steps = self.tested_rows = 0
        features = getattr(functions, "features", None)
        self.sampling = task.n_states is None or (
            isinstance(features, np.ndarray)
            and task.n_states * task.n_actions >= max(MANY_PAIRS, 8 * features.shape[2])
        )

    @property
    def sample(self) -> Transitions | None:
        """The steps kept, if any."""
        if len(self._parts) > 1:
            self._parts = [Transitions.joined(self._parts)]
        return self._parts[0] if self._parts else None

    @sample.setter
    def sample(self, sample: Transitions | None) -> None:
        if sample is not None:
            sample.check(self.task)
            self._parts = [sample]
            self._rows = len(sample.layer)

    def add(self, data: Transitions, counted: bool = True) -> None:
        """Take in checked transitions. Unless they are `counted`, only sample them."""
        self.steps += data.episodes * self.task.horizon or len(data.layer)
        if counted and self.task.n_states is not None:
            self.counts.add(data)
        if self.sampling:
            self._keep(data)

    def _keep(self, data: Transitions) -> None:
        size = math.prod(data.state.shape[1:])
        room = min(MOST_SAMPLED_STEPS, MOST_SAMPLED_NUMBERS // (2 * size)) - self._rows
        if room < LANDMARKS:
            return
        rows: Any = slice(room)
        if not self.pooled:
            rows = np.flatnonzero(data.layer == self.task.horizon - 1)[:room]
        if self.task.n_states is not None and len(data.layer) > room:
            # Counts are in the order of their outcomes, so they are thinned by state.
            rows = data.state % math.ceil(len(data.layer) / room) == 0
        columns: list[Any] = [column[rows].copy() for column in data.columns]
        self._parts.append(Transitions(0, *columns))
        self._rows += len(columns[0])

    def caveats(self, growth: float) -> tuple[str, ...]:
        """Test the layers, if the steps have grown by this factor since the last test."""
        if self.steps > MANY_STEPS:
            growth **= 3
        if self.steps < FEWEST_STEPS or self.steps <= growth * self.tested_steps:
            return ()
        found = self.counts.caveats(LEVELS.layers / 2)
        sample = self.sample if self._rows > self.tested_rows else None
        if sample is not None and not found and self.pooled:
            if self.task.n_states is None:
                repeats = LayerCounts(self.task)
                repeats.add(sample)
                found = repeats.caveats(LEVELS.layers / 2)
            found = found or residual_caveats(sample, self.task, self.functions, LEVELS.layers / 2)
        if sample is not None and not found and _linear_on_vectors(self.task, self.functions):
            found = linearity_caveats(sample, self.task, cast(LinearClass, self.functions))
        self.tested_steps = self.steps
        self.tested_rows = self._rows
        return found


class EpisodeChecks(Stored):
    """All the tests of an optimistic agent. Its layers are tested only if it has `pooled` them.

    Attributes
    ----------
    failure : str
        The caveat of the first test that failed, or empty.
    one_table : bool
        Set by `optirl.run` while it draws every layer's steps from one table. Counts of those
        steps alone could only raise a false alarm, so they are not kept.
    by_oracle : bool
        Set by `optirl.run` while it has the true model, which shows all that `means` could.
    """

    STATE = ("failure", "returns", "layers", "means", "evaluated")

    def __init__(
        self, task: Task, pooled: bool, functions: object, linearity: Linearity | None = None
    ) -> None:
        self.failure = ""
        self.one_table = self.by_oracle = False
        self.returns = ReturnChecks(task)
        pooled = pooled and task.horizon > 1
        sampled = pooled or _linear_on_vectors(task, functions)
        self.layers = LayerChecks(task, functions, pooled) if sampled else None
        self.means = MeanChecks(task, pooled, linearity) if task.noise or linearity else None
        self.evaluated = 0  # The episodes tested when the set last evaluated a policy.

    def add_steps(self, data: Transitions) -> None:
        """Take in the steps of any policy, once they have passed `Transitions.check`."""
        if self.means is not None and not self.by_oracle:
            self.means.add(data)
        layers = self.layers
        if layers is None or self.failure:
            return
        counted = not (self.one_table and layers.counts.empty)
        if counted or layers.sampling:
            layers.add(data, counted)

    def add_returns(
        self, episodes: int, total_reward: float, upper_bound: float, policy: int | None = None
    ) -> None:
        """Take in episodes from the task's start. `policy` numbers the plan's, if it played."""
        if policy is not None:
            self.returns.follow(policy)
        if self.returns.add(episodes, total_reward, policy is not None) and not self.failure:
            self.failure = self.returns.close_span(upper_bound)

    def catch_up(
        self, evaluate: Callable[[], Interval], policy: int, upper_bound: float, growth: float
    ) -> None:
        """Make the slow tests whose data have grown by this factor since they were last made.

        `evaluate` returns the set's interval for the policy of this number.
        """
        if self.layers is not None and not self.failure:
            self.failure = "".join(self.layers.caveats(growth))
        if self.means is not None and not self.failure:
            self.failure = "".join(self.means.caveats(growth))
        returns = self.returns
        # An evaluation costs several plans, so it waits for three such growths.
        due = returns.whole[0] > max(growth**3 * self.evaluated, FEWEST_EVALUATED)
        # Until its returns say something, there is nothing to hold the policy's interval against.
        seen = returns.policy == policy and returns.common != returns.task.return_range
        if due and seen and not self.failure:
            self.failure = returns.meet(evaluate(), upper_bound)
            self.evaluated = returns.whole[0]
