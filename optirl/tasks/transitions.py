"""The data that an episodic agent learns from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optirl.tasks.task import MAX_EPISODES, Task, replacements
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import kernel

Columns = tuple[IntArray, IntArray, IntArray, FloatArray, IntArray, FloatArray]
"""Layer, state, action, reward, next state and count."""

OFF_START = (
    "Some steps are not known to come from where the task starts, so its return_range may not "
    "hold from there. Widen it, or drop such steps."
)

_COLUMNS = ("layer", "state", "action", "reward", "next_state", "count")
_FLOAT = np.dtype(np.float64)
_INT = np.dtype(np.int64)
_RULES = (
    "its layer lies outside the horizon",
    "its action is not one of the task's",
    "its state or next state is not one of the task's",
    "its count is not positive",
    "its reward lies outside the task's reward_range, by more than its noise allows",
    "its action is not available in its state",
)


@kernel
def _first_fault(
    layer: IntArray,
    state: IntArray,
    action: IntArray,
    reward: FloatArray,
    next_state: IntArray,
    count: FloatArray,
    sizes: tuple[int, int, int],
    reward_range: tuple[float, float],
) -> tuple[int, int, float, float]:
    """Return the first bad row and its rule, or -1 twice; then a layer's least and most steps."""
    horizon, n_states, n_actions = sizes
    low, high = reward_range
    size = max(abs(low), abs(high))
    steps = np.zeros(horizon)
    # Rewards may have passed through float32, but an offset must not widen their range.
    slack = min(1e-6 * size, 1e-3 * (high - low) if high > low else size) + 1e-15 * size
    for row in range(len(layer)):
        if not 0 <= layer[row] < horizon:
            return row, 0, 0.0, 0.0
        if not 0 <= action[row] < n_actions:
            return row, 1, 0.0, 0.0
        if not (0 <= state[row] < n_states and 0 <= next_state[row] < n_states):
            return row, 2, 0.0, 0.0
        if not 0 < count[row] < np.inf:
            return row, 3, 0.0, 0.0
        if not low - slack <= reward[row] <= high + slack:
            return row, 4, 0.0, 0.0
        steps[layer[row]] += count[row]
    least = most = steps[0]
    for total in steps:  # The array's own methods take far longer to compile.
        least, most = min(least, total), max(most, total)
    return -1, -1, least, most


def _indices(name: str, values: ArrayLike, length: int) -> IntArray:
    numbers = checks.finite_array(name, values, (length,))
    if (numbers % 1).any():
        raise InputError(f"{name} must be whole numbers, got {numbers[numbers % 1 != 0][0]}.")
    return numbers.astype(np.int64)


@dataclass(slots=True, eq=False)
class Transitions:
    """The steps of some episodes, one row for each step or for `count` identical steps.

    Rows from trajectories have count 1 and are ordered by episode, then by layer. Rows from
    count simulation are ordered by layer, state and action.

    Attributes
    ----------
    episodes : int
        How many episodes the rows describe: no layer has more steps, and some layer has as many.
        0 marks single steps that belong to no episode, and so say nothing of where episodes start.
    layer, action : int64 ndarrays of shape (rows,)
        Each row's layer, counted from 0, and its action.
    state, next_state : int64 ndarrays of shape (rows,), or float64 of shape (rows, state size)
        Each row's states before and after the step.
    reward : float64 ndarray of shape (rows,)
        The reward of one such step, in the environment's own units. Noisy steps with one outcome
        may be given as two rows with the same count, sum and sum of squares of rewards.
    count : float64 ndarray of shape (rows,)
        How many identical steps each row stands for.

    Examples
    --------
    >>> steps = optirl.Transitions.from_episode([0, 2, 1], [1, 0], [0.0, 0.7])
    >>> steps.episodes, steps.next_state.tolist()
    (1, [2, 1])
    """

    episodes: int
    layer: IntArray
    state: NDArray[Any]
    action: IntArray
    reward: FloatArray
    next_state: NDArray[Any]
    count: FloatArray

    @classmethod
    def from_episode(cls, states: ArrayLike, actions: ArrayLike, rewards: ArrayLike) -> Self:
        """Describe one episode by its H + 1 states, H actions and H rewards."""
        reward = checks.finite_array("rewards", rewards, ("H",))
        steps = len(reward)
        path: NDArray[Any] = checks.finite_array("states", states)
        if path.ndim == 1:
            path = _indices("states", path, steps + 1)
        else:
            checks.require_shape("states", path.shape, (steps + 1, "state size"))
        return cls.from_paths(path[None], _indices("actions", actions, steps)[None], reward[None])

    @classmethod
    def from_paths(cls, paths: NDArray[Any], actions: IntArray, rewards: FloatArray) -> Self:
        """As `from_episode`, for arrays with an episode in each row. They are not checked."""
        episodes, horizon = actions.shape
        layer = np.tile(np.arange(horizon), episodes)
        state = paths[:, :-1].reshape(actions.size, *paths.shape[2:])
        next_state = paths[:, 1:].reshape(state.shape)
        count = np.ones(actions.size)
        return cls(episodes, layer, state, actions.ravel(), rewards.ravel(), next_state, count)

    @classmethod
    def joined(cls, parts: Iterable["Transitions"]) -> Self:
        """Return the rows of all the parts, in order."""
        episodes, *columns = zip(*((part.episodes, *part.columns) for part in parts), strict=True)
        return cls(sum(episodes), *map(np.concatenate, columns))

    @property
    def columns(self) -> Columns:
        """The six columns in order, which is the form that compiled loops take."""
        return self.layer, self.state, self.action, self.reward, self.next_state, self.count

    @property
    def total_reward(self) -> float:
        """The sum of all rewards, with no discount."""
        return float(self.reward.dot(self.count))

    def total_return(self, task: Task) -> float:
        """Sum the discounted returns of whole episodes. What follows one counts as the least."""
        if task.discount == 1:
            return self.total_reward
        earned = self.reward.dot(self.count * task.step_weights[self.layer])
        return float(earned + self.episodes * task.tail_weight * task.return_range[0])

    def returns(self, task: Task) -> FloatArray:
        """Return each episode's part of `total_return`. The rows must be from trajectories."""
        earned = self.reward.reshape(self.episodes, -1) @ task.step_weights
        return np.asarray(earned + task.tail_weight * task.return_range[0])

    @property
    def most_steps(self) -> int:
        """The steps of the fullest layer, which is `episodes` unless these are single steps."""
        return self.episodes or math.ceil(np.bincount(self.layer, self.count, minlength=1).max())

    def episode_rows(self) -> IntArray | None:
        """Return the row of each step of these whole episodes, of shape (episodes, H).

        It is None unless every row is one step, and each layer lists the episodes in one order.
        """
        if not self.episodes or len(self.layer) % self.episodes or (self.count != 1).any():
            return None
        rows = np.argsort(self.layer, kind="stable").reshape(-1, self.episodes).T
        linked = np.array_equal(self.next_state[rows[:, :-1]], self.state[rows[:, 1:]])
        return rows if linked else None

    def off_start(self, task: Task) -> bool:
        """Say whether some of these checked steps may lie where no episode of `task` goes.

        Episodes must begin at a start. Single steps must be linked to one by the others.
        """
        first = self.state[self.layer == 0]
        if task.n_states is None:
            if not self.episodes:
                return len(self.layer) > 0
            if task.start is None:
                return False
            return first.shape[1:] != task.start.shape or not np.allclose(
                first, task.start, rtol=1e-6, atol=0
            )
        reached = task.finite("A table of steps")[1] > 0
        if self.episodes:
            return not reached[first].all()
        for layer in range(self.layer.max(initial=-1) + 1):
            rows = self.layer == layer
            if not reached[self.state[rows]].all():
                return True
            reached = np.bincount(self.next_state[rows], minlength=task.n_states) > 0
        return False

    def _convert(self) -> None:
        """Turn columns such as lists and pandas Series into arrays of the types above."""
        for name in _COLUMNS:
            column = checks.finite_array(name, getattr(self, name)).copy()
            indices = column.ndim == 1 and name not in ("reward", "count")
            setattr(self, name, _indices(name, column, len(column)) if indices else column)

    def check(self, task: Task, whole: bool = False) -> None:
        """Refuse rows that cannot have come from `task`. Compiled loops rely on this.

        With `whole`, every episode must have a step in every layer.
        """
        arrays = {*map(type, self.columns)} == {np.ndarray}
        if not (arrays and self.reward.dtype == self.count.dtype == _FLOAT):
            self._convert()
        if type(self.episodes) is not int or not 0 <= self.episodes <= MAX_EPISODES:
            self.episodes = checks.integer("episodes", self.episodes, 0, MAX_EPISODES)
        rows = self.layer.shape
        state = self.state
        next_state = self.next_state
        if task.n_states is None:
            checks.finite_array("state", state, (*rows, "state size"))
            checks.finite_array("next_state", next_state, state.shape)
            state = next_state = np.zeros(rows, np.int64)
        if not (
            len(rows) == 1
            and rows == state.shape == next_state.shape == self.action.shape
            and rows == self.reward.shape == self.count.shape
            and self.layer.dtype == state.dtype == next_state.dtype == self.action.dtype == _INT
        ):
            raise InputError(
                "The columns of Transitions must be equally long, with int64 layers, actions and "
                "state indices. Transitions.from_episode builds them."
            )
        sizes = task.horizon, task.n_states or 1, task.n_actions
        columns = self.layer, state, self.action, self.reward, next_state, self.count
        row, rule, least, most = _first_fault(*columns, sizes, task.possible_rewards)
        if row < 0 and task.available is not None:
            forbidden = np.flatnonzero(~task.available[state, self.action])
            row = forbidden[0] if forbidden.size else -1
            rule = -1
        if row >= 0:
            raise InputError(
                f"Transition {row} (layer {self.layer[row]}, state {self.state[row]}, action "
                f"{self.action[row]}, reward {self.reward[row]}, next state "
                f"{self.next_state[row]}) was refused: {_RULES[rule]}."
            )
        miscounted = not math.isclose(most, self.episodes, rel_tol=1e-12)
        uneven = not math.isclose(least, most, rel_tol=1e-12)
        if (miscounted or uneven) if whole else (miscounted and self.episodes):
            raise InputError(
                f"episodes is {self.episodes:,}, but the layers have from {least:,.10g} to "
                f"{most:,.10g} steps. An episode has one step in each of the {task.horizon} layers."
            )


def credited(data: Transitions, task: Task, chosen: IntArray | None) -> Transitions:
    """Map each played action back to the forbidden one that it replaced in the table `chosen`."""
    if task.available is None or chosen is None:
        return data
    wanted = chosen[data.layer, data.state]
    replaced = replacements(task.available)[data.state, wanted] == data.action
    return replace(data, action=np.where(replaced, wanted, data.action))


def shared(data: Transitions, task: Task, split: bool = True) -> Transitions:
    """Copy each step to the forbidden actions that its action replaces, `split` or in full.

    Full copies are not independent, so they suit only a set that bounds each pair by itself.
    """
    if task.available is None:
        return data
    played = replacements(task.available)
    rows, action = np.nonzero(played[data.state] == played[data.state, data.action][:, None])
    count = data.count / np.bincount(rows) if split else data.count
    pairs = data.layer[rows], data.state[rows], action.copy()
    return Transitions(data.episodes, *pairs, data.reward[rows], data.next_state[rows], count[rows])


def checked_transitions(data: object, task: Task, whole: bool = False) -> Transitions:
    """Return what was passed to `observe`, once it has proved to be valid `Transitions`."""
    if not isinstance(data, Transitions):
        raise InputError(
            f"observe takes Transitions, got {type(data).__name__}. For each episode, pass "
            "Transitions.from_episode(states, actions, rewards); columns of a table will do."
        )
    data.check(task, whole)
    return data


@dataclass(frozen=True, slots=True, eq=False)
class Queries:
    """Pairs of one layer to be put to a generative model, each `count` times."""

    layer: int
    state: NDArray[Any]
    action: IntArray
    count: IntArray
