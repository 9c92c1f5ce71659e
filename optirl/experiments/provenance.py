"""Remembering where an agent has played, so that no run repeats noise or mixes models."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from optirl.agents.bandits.ucb import UCBAgent
from optirl.agents.base import LEARNT_ELSEWHERE, MIXED, Agent, members
from optirl.agents.optimistic import OptimisticAgent
from optirl.envs.episodic import EpisodicEnvironment
from optirl.envs.linear import LinearMDP
from optirl.envs.tabular import TabularMDP
from optirl.guarantees.bandits import covered_constants
from optirl.guarantees.base import unmet_declarations
from optirl.tasks.task import Task
from optirl_solvers.common import InputError

DEEPEST = 6  # Objects may refer to each other in circles.
TASK_FIELDS = (
    "available",
    "features",
    "horizon",
    "n_actions",
    "n_states",
    "return_range",
    "reward_range",
    "start",
    "stationary",
    "terminal",
)
"""Saved agents hold digests, so these and their order are part of the file format."""


def confirmed_guesses(agent: Agent, env: Any) -> frozenset[str]:
    """Return the names of the guesses that are known to hold in `env`."""
    if isinstance(agent, UCBAgent):
        return covered_constants(agent, env).intersection(agent.guessed)
    task = getattr(agent, "task", None)
    if not (isinstance(task, Task) and task.guessed and isinstance(env, EpisodicEnvironment)):
        return frozenset()
    if task.n_states != env.task.n_states or unmet_declarations(agent, env):
        return frozenset()
    return frozenset(task.guessed).difference(env.task.guessed)  # One guess confirms no other.


def _if_set(*settings: float) -> list[Any]:
    """Return these unless all are off, so that the digests of older models do not change."""
    return list(settings) if any(settings) else []


def _contents(value: Any, depth: int = 0) -> Iterator[bytes]:
    """Yield the data that define an environment, and not its caches or a simulator's state."""
    kind = type(value)
    parts = []
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, str | int | float | np.generic | None):
        yield repr(value).encode()
    elif isinstance(value, list | tuple | dict):
        parts = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, LinearMDP):
        parts = [value.factors, value.start, *_if_set(value.bernoulli, value.task.noise)]
    elif isinstance(value, TabularMDP):  # Features and declared ranges change no data.
        parts = [value.outcomes, value.start, *_if_set(value.task.noise)]
    elif isinstance(value, Task):
        yield kind.__name__.encode()
        parts = [getattr(value, name) for name in TASK_FIELDS] + _if_set(value.noise)
    elif kind.__module__.startswith("gymnasium.") and getattr(value, "spec", None):
        parts = [value.spec.id, value.spec.kwargs]
    else:
        yield kind.__name__.encode()
        if not depth or kind.__module__.startswith(("optirl.", "sklearn.gaussian_process.")):
            parts = [
                part
                for name, part in sorted(getattr(value, "__dict__", {}).items())
                if name[0] != "_" and not isinstance(getattr(kind, name, None), cached_property)
            ]
    for part in parts if depth < DEEPEST else ():
        yield from _contents(part, depth + 1)


def digest(env: Any) -> str:
    """Return a name for an environment's model, the same in every process."""
    found = hashlib.sha256()
    for part in _contents(env):
        found.update(part)
    return found.hexdigest()[:32]


@contextmanager
def taking_turn(agent: Agent) -> Iterator[None]:
    """Wait for other threads' runs of an agent, or of one inside it, which would share noise."""
    everyone = sorted(members(agent), key=id)  # One order for all, so that no two runs deadlock.
    may_wait = not any(member.lock.held_here() for member in everyone)
    with ExitStack() as held:
        for member in everyone:
            if not member.run_lock.acquire(blocking=may_wait):
                raise InputError(
                    "Another thread is running this agent, and cannot finish while this one holds "
                    "agent.lock. Release it before run."
                )
            held.callback(member.run_lock.release)
        yield


def _draws_from_one_table(env: Any) -> bool:
    if type(env) is LinearMDP:
        return len(env.factors.mu) == len(env.factors.rewards) == 1
    return type(env) is TabularMDP and env.outcomes.stride == 0


@contextmanager
def confirming(agent: Agent, env: Any) -> Iterator[None]:
    """Lift the caveats of the guesses that hold in `env`. Later data may come from anywhere."""
    tests = [each.data_checks for each in members(agent) if isinstance(each, OptimisticAgent)]
    for each in tests:
        each.one_table = _draws_from_one_table(env)
        each.by_oracle = isinstance(env, TabularMDP)
    vars(agent)["confirmed_guesses"] = confirmed_guesses(agent, env)  # Also in a frozen class.
    try:
        yield
    finally:
        del vars(agent)["confirmed_guesses"]
        for each in tests:
            each.one_table = each.by_oracle = False


class Visit:
    """One run of an agent in an environment.

    Attributes
    ----------
    earlier_runs : int
    caveats : tuple of str
        Not empty if the agent has learnt anywhere else.
    """

    def __init__(self, agent: Agent, env: Any) -> None:
        self._members = members(agent)
        self._env = env
        self._digest = digest(env)
        runs, self._seen = zip(*(member.provenance for member in self._members), strict=True)
        self.earlier_runs: int = max(runs)
        mixed = any(seen and self._digest not in seen for seen in self._seen)
        self.caveats = (LEARNT_ELSEWHERE,) if mixed else ()

    def record(self) -> None:
        """Note in the agent that it has played."""
        # A user's environment may count its own steps, so it is also known by how it was left.
        built_in = type(self._env).__module__.startswith("optirl.")
        here = (self._digest,) if built_in else (self._digest, digest(self._env))
        for member, seen in zip(self._members, self._seen, strict=True):
            places = (MIXED,) if self.caveats else tuple(dict.fromkeys(seen[:1] + here))
            vars(member)["provenance"] = self.earlier_runs + 1, places  # Also in a frozen class.
