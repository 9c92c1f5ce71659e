"""Following a run in memory that grows only with the logarithm of its length."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from optirl.agents.base import Agent
from optirl.confidence.own_radius import OWN_RADIUS
from optirl.experiments.result import RunResult, Trace
from optirl.guarantees.base import Guarantee, rests_on_users_rule

SPARSE_FROM = 10**4  # Episodes.


def next_checkpoint(played: int, sparse: bool = False) -> int:
    """Return the least number of two significant digits above `played`.

    If `sparse`, it has one from `SPARSE_FROM` on. The grid does not depend on the run's length, so
    a short run is the start of a longer one.
    """
    digits = 1 if sparse and played >= SPARSE_FROM else 2
    step: int = 10 ** max(len(str(played)) - digits, 0)
    return (played // step + 1) * step


class Row(NamedTuple):
    """A run's totals after some episodes, with its least bound and its formula, or else NaN."""

    episodes: int
    reward: float
    regret: float
    bound: float
    prior_bound: float


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Recorder:
    """Running totals of a run, with the agent's bound taken at each checkpoint.

    `worst_loss` is the most that one episode can lose, and `sparse` is that of `next_checkpoint`.

    Attributes
    ----------
    played : int
    room : int
        Episodes until the next checkpoint; 0 once the run is complete.
    """

    def __init__(
        self,
        agent: Agent,
        guarantee: Guarantee,
        episodes: int,
        progress: Callable[[int], None],
        worst_loss: float = math.inf,
        sparse: bool = False,
    ) -> None:
        self._agent = agent
        self._guarantee = guarantee
        self._progress = progress
        self._planned = episodes
        self._worst_loss = worst_loss
        self.sparse = sparse
        self._rows: list[tuple[int, float, float, float, float]] = []
        self._latest = Row(0, 0.0, 0.0, 0.0, 0.0)
        self._reward = self._regret = 0.0
        self.played = 0
        self.room = 1

    def add(self, episodes: int, reward: float, regret: float) -> None:
        """Count episodes that the agent has observed. `regret` is NaN without an oracle.

        Episodes that pass checkpoints are recorded at their end, since only their totals are known.
        """
        self.played += episodes
        self.room -= episodes
        self._reward += reward
        self._regret += regret
        if self.room <= 0:
            self._rows.append(self._take(self.played))
            self.room = min(next_checkpoint(self.played, self.sparse), self._planned) - self.played
            self._progress(self.played)

    def take_bounds(self) -> Row:
        """Return the run as it stands, whether or not it is at a checkpoint."""
        return self._latest if self._latest.episodes == self.played else self._take(self.played)

    def fill_in(self, start: Row, passed: Sequence[tuple[int, float]]) -> None:
        """Record the checkpoints since `start`, if one policy has played all the episodes.

        `passed` has the episodes and the reward from `start` to each. A policy's regret is linear
        in its episodes, so the line between two bounds on it is a bound too.
        """
        end = self.take_bounds()
        self._rows.pop()  # `add` has recorded the end, which is not always a checkpoint.
        length = end.episodes - start.episodes
        first, earned, regret, bound, prior = start
        loss = (end.regret - regret) / length
        bound_slope = (end.bound - bound) / length
        prior_slope = (end.prior_bound - prior) / length
        self._rows += [
            (
                first + episodes,
                earned + reward,
                regret + episodes * loss,
                bound + episodes * bound_slope,
                prior + episodes * prior_slope,
            )
            for episodes, reward in passed
        ]
        if end.episodes in (self._planned, next_checkpoint(end.episodes - 1, self.sparse)):
            self._rows.append(end)

    def stretches(self, episodes: int) -> Iterator[tuple[int, int]]:
        """Cut `episodes` at the checkpoints. The caller adds each stretch in turn."""
        first = 0
        while first < episodes:
            last = min(first + self.room, episodes)
            yield first, last
            first = last

    def _caveats(self) -> tuple[str, ...]:
        return (*self._agent.caveats, *self._guarantee.unmet)

    def _take(self, fixed_episodes: int) -> Row:
        promise = self._guarantee
        proved = not self._caveats()
        prior = promise.bound(fixed_episodes) if proved and promise.bound else None
        from_data = promise.data_bound() if proved and promise.data_bound else None
        bounds = [bound for bound in (prior, from_data) if bound is not None]
        trivial = self.played * self._worst_loss
        if math.isclose(self._regret, trivial, rel_tol=1e-12):  # Rounding must not pass it.
            self._regret = trivial
        least = min(*bounds, trivial) if bounds else math.nan
        if bounds and promise.plays is not None:
            least = promise.plays.regret_bound(least, final=fixed_episodes == self._planned)
        formula = math.nan if prior is None else prior
        self._latest = Row(self.played, self._reward, self._regret, least, formula)
        return self._latest

    def result(self, details: dict[str, Any] | None = None, **fields: Any) -> RunResult:
        """Close the run. `fields` are those of `RunResult` that only the loop knows."""
        details = details or {}
        if self.played < self._planned:
            # The agent chose when to stop, so only the planned length was fixed in advance.
            self._rows = [row for row in self._rows if row[0] < self.played]
            self._rows.append(self._take(self._planned))
        episodes, reward, regret, bound, prior = map(np.array, zip(*self._rows, strict=True))
        if caveats := self._caveats():
            bound[:] = prior[:] = math.nan  # A contradiction found late voids earlier bounds too.
        conditional = None
        trivial = self.played * self._worst_loss
        if caveats == (OWN_RADIUS,) and self._guarantee.data_bound is not None:
            least = min(self._guarantee.data_bound(), trivial)
            plays = self._guarantee.plays
            conditional = _finite(least if plays is None else plays.regret_bound(least, final=True))
        if not math.isnan(bound[-1]) and rests_on_users_rule(self._agent):
            details = details | {"bound_source": "registered"}
        earnings = self._guarantee.earnings
        return RunResult(
            episodes=self.played,
            total_reward=self._reward,
            regret=None if math.isnan(self._regret) else self._regret,
            bound=_finite(bound[-1]),
            prior_bound=_finite(prior[-1]),
            conditional_bound=conditional,
            trivial_bound=_finite(trivial),
            proved_earnings=None if caveats or earnings is None else earnings(),
            caveats=caveats,
            details=self._agent.details() | details | self._guarantee.figures(),
            trace=Trace(
                episodes=episodes, reward=reward, regret=regret, bound=bound, prior_bound=prior
            ),
            **fields,
        )
