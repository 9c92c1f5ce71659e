"""A finite MDP with exact oracles."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from optirl.envs import readers, simulation, toy_text
from optirl.envs.episodic import EpisodicEnvironment
from optirl.envs.simulator import make_gymnasium
from optirl.tasks import outcomes
from optirl.tasks.constants import checked_size
from optirl.tasks.policies import Policy, action_probabilities, at_every_layer
from optirl.tasks.task import MAX_EPISODES, Task, episode_length, playable, steps_left
from optirl.tasks.transitions import Columns, Transitions
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.files import PathLike, read_arrays
from optirl_solvers.common.vectors import best_values

ReturnRange = ArrayLike | Literal["tight"] | None
PASSES = 3  # With no horizon, the tail after this many episodes' steps is below rounding.


def _declared(name: str, given: Any, extremes: tuple[float, float]) -> tuple[float, float]:
    """Return the range that a user declares, which must hold the model's `extremes`."""
    if np.ndim(given) == 0:
        if str(given) != "tight":
            raise InputError(f'{name} must be a pair (low, high) or "tight", got {given!r}.')
        return extremes
    low, high = checks.interval(name, given)
    rounding = 1e-12 * max(map(abs, extremes))
    if extremes[0] < low - rounding or extremes[1] > high + rounding:
        raise InputError(
            f"{name} is ({low:.12g}, {high:.12g}), but the model can give anything from "
            f"{extremes[0]:.12g} to {extremes[1]:.12g}. Widen it, or leave it out."
        )
    return low, high


def checked_bernoulli(bernoulli: bool, noise: float) -> bool:
    """Return `bernoulli`, unless rewards were also given Gaussian noise."""
    if checked_size("noise", noise) and bernoulli:
        raise InputError(f"Rewards cannot be both bernoulli and of noise={noise:g}. Pass one.")
    return bool(bernoulli)


class TabularMDP(EpisodicEnvironment):
    """A finite MDP given by its table. Values are exact, in the rewards' own units.

    Parameters
    ----------
    transitions : array of shape (S, A, S) or (H, S, A, S)
        Or a sparse matrix of shape (S·A, S), or a list of one sparse (S, S) matrix per action.
    rewards : array of shape (S, A), or (H, S, A) beside layered transitions
        Or of the shape of `transitions`, to depend on the next state.
    horizon : int or None
        None, with a `discount`, makes values the infinite sums and policies stationary.
    start : int, or probabilities of shape (S,)
        The first state, or its law.
    return_range : (low, high) or "tight", optional
        What agents are told of an episode's total: by default, `horizon` times `reward_range`.
        With a `discount` it is discounted too, and must hold from every state and step.
        "tight" reads the extremes off the table, which can give V* away.
    reward_range : (low, high), optional
        What agents are told of one step's reward: by default, the least and greatest in the table.
    features : array of shape (S, A, d), optional
        Offered to agents through `task`. Without them, agents use one-hot features.
    bernoulli : bool
        Pay 1 with the probability in `rewards`, and otherwise 0.
    noise : float
        The standard deviation of Gaussian noise on each reward. `rewards` and the two ranges then
        speak of the means.
    available : booleans of shape (S, A), optional
        The actions that may be taken. Entries for the others are ignored, and oracles give them
        those of the state's first available action. A policy that takes one is refused.
    discount : float
        γ, in (0, 1]. Values, returns and regret weigh the reward of step h by ``γ^h``.

    Examples
    --------
    >>> transitions = [[[1, 0], [0.5, 0.5]], [[0, 1], [0, 1]]]  # [state, action, next state]
    >>> env = optirl.TabularMDP(transitions, rewards=[[0.1, 0], [1, 1]], horizon=2)
    >>> round(env.optimal_value, 6)
    0.55
    """

    simulates_counts = True
    optimal_value: float
    ARRAYS: ClassVar[tuple[str, ...]] = ("transitions", "rewards")  # What a file must hold.
    LAYERED: ClassVar[dict[str, int]] = {"transitions": 4}  # The axes with which one has layers.

    def __init__(
        self,
        transitions: Any,
        rewards: ArrayLike,
        horizon: int | None = None,
        start: int | ArrayLike = 0,
        return_range: ReturnRange = None,
        *,
        reward_range: ArrayLike | None = None,
        features: ArrayLike | None = None,
        bernoulli: bool = False,
        noise: float = 0.0,
        available: ArrayLike | None = None,
        discount: float = 1.0,
    ) -> None:
        episode_length(horizon, discount)  # Refuse either before the table is read.
        shape, self.outcomes = readers.from_arrays(
            transitions, rewards, horizon, bernoulli, available
        )
        if checked_bernoulli(bernoulli, noise) and reward_range is None:
            reward_range = 0.0, 1.0
        self._set_task(
            shape,
            horizon,
            start,
            reward_range,
            return_range,
            discount,
            features=features,
            linear_mdp=False,
            noise=noise,
            available=available,
        )

    @classmethod
    def from_gymnasium(
        cls,
        env: Any,
        horizon: int | None = None,
        return_range: ReturnRange = None,
        *,
        action_mask: bool | None = None,
        discount: float = 1.0,
    ) -> Self:
        """Convert a Gymnasium toy-text environment, or its id.

        One state is added, the last: it follows termination, absorbs and pays 0. By default,
        `return_range` counts the prize of FrozenLake or Taxi once, as it ends the episode.
        `action_mask` says whether ``info["action_mask"]`` becomes the `available` actions. By
        default it does, except in Taxi, where it is only advice. The other arguments are
        the constructor's.
        """
        steps = steps_left(episode_length(horizon, discount), discount, horizon is None)[0]
        env = make_gymnasium(env)
        shape, model, start, available = toy_text.from_toy_text(env, action_mask)
        if return_range is None and toy_text.pays_once(env):
            return_range = steps * model.reward.min(), model.reward.max()
        mdp = cls.__new__(cls)
        mdp.outcomes = model
        mdp._set_task(shape, horizon, start, None, return_range, discount, available=available)
        return mdp

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        horizon: int | None = None,
        return_range: ReturnRange = None,
        discount: float | None = None,
    ) -> Self:
        """Read an ``.npz`` whose arrays are named as the constructor's arguments.

        Arrays that differ by layer imply the horizon. Otherwise a discount needs none.
        """
        arrays = read_arrays(path, required=cls.ARRAYS)
        if horizon is None and "horizon" in arrays:
            stored = checks.finite_array("horizon", arrays["horizon"].squeeze(), ())
            horizon = checks.integer("horizon", stored.item())
        if discount is None:
            stored = arrays["discount"].squeeze() if "discount" in arrays else np.ones(())
            discount = checks.finite_array("discount", stored, ()).item()
        implied = [
            len(arrays[key]) for key, axes in cls.LAYERED.items() if arrays[key].ndim == axes
        ]
        if horizon is None and implied:
            horizon = implied[0]
        if horizon is None and discount == 1:
            raise InputError(
                f"{path} does not state a horizon. Pass one, such as --horizon 20, or a --discount."
            )
        names = (*cls.ARRAYS, "features", "available", "reward_range", "return_range")
        arguments: dict[str, Any] = {name: arrays[name] for name in names if name in arrays}
        for name in {"noise", "bernoulli"} & arrays.keys():
            arguments[name] = checks.finite_array(name, arrays[name].squeeze(), ()).item()
        if return_range is not None:
            arguments["return_range"] = return_range
        start = arrays["start"].squeeze() if "start" in arrays else 0
        return cls(horizon=horizon, start=start, discount=discount, **arguments)

    def discounted(self, discount: float, infinite: bool = False) -> Self:
        """Return the same model with this discount and, if `infinite`, with no horizon."""
        task = self.task
        if infinite and not task.stationary:
            raise InputError("This MDP changes with the layer, so it must keep its horizon.")
        mdp = copy.copy(self)
        for name in ("_extreme_returns", "true_task", "optimal_action_values"):
            vars(mdp).pop(name, None)
        shape = 1 if task.stationary else self.horizon, self.n_states, self.n_actions
        kept = "features", "linear_mdp", "available", "noise"
        told = {name: getattr(task, name) for name in kept}
        horizon = None if infinite else self.horizon
        mdp._set_task(shape, horizon, self.start, task.reward_range, None, discount, **told)
        return mdp

    def _set_task(
        self,
        shape: readers.Shape,
        horizon: int | None,
        start: Any,
        reward_range: Any,
        return_range: Any,
        discount: float = 1.0,
        **told: Any,
    ) -> None:
        infinite = horizon is None
        horizon = episode_length(horizon, discount)
        layers, self.n_states, self.n_actions = shape
        checks.require_memory(
            f"An MDP of {self.n_states * self.n_actions:,} pairs and horizon {horizon:,}",
            4 * horizon * self.n_states * self.n_actions,
        )
        self.horizon = horizon
        self.start = checks.start_distribution(start, self.n_states)
        paid = self._extreme_rewards()
        low, high = paid if reward_range is None else _declared("reward_range", reward_range, paid)
        steps = steps_left(horizon, discount, infinite)[0]
        self.task = Task(
            horizon=horizon,
            n_actions=self.n_actions,
            reward_range=(low, high),
            return_range=(steps * low, steps * high),
            n_states=self.n_states,
            start=self.start,
            stationary=layers == 1,
            discount=discount,
            infinite=infinite,
            **told,
        )
        if return_range is not None:
            returns = _declared("return_range", return_range, self._extreme_returns)
            self.task = replace(self.task, return_range=returns)
        self.optimal_value = self.value(self.optimal_policy)

    @property
    def most_rows(self) -> int:
        """The outcomes of all layers."""
        return len(self.outcomes.tail) * (1 if self.outcomes.stride else self.horizon)

    def _extreme_rewards(self) -> tuple[float, float]:
        return self.outcomes.reward.min(), self.outcomes.reward.max()

    def _extreme_return(self, sign: float) -> float:
        """Return the greatest (`sign` 1) or the least (-1) return that `return_range` covers."""
        task = self.task
        best = np.zeros(self.n_states)
        padded = -np.inf  # The best from any layer, as if the steps that it lacks paid the least.
        least = self._extreme_rewards()[0]
        for layer in self._layers_backwards():
            best = self._best_outcomes(layer, sign, task.discount * best)
            if task.discount < 1:
                lacking = task.steps_left[0] - task.steps_left[layer]
                padded = max(padded, best.max() + least * lacking)
        if task.discount == 1:
            return sign * float(best[self.start > 0].max())
        return 0.0 + sign * float(best.max() if sign < 0 or task.stationary else padded)

    def _best_outcomes(self, layer: int, sign: float, values: FloatArray) -> FloatArray:
        return outcomes.best_outcomes(self.outcomes, layer, self.n_actions, sign, values)

    def _layers_backwards(self) -> list[int]:
        """Return the layers in the order of backups: with no horizon, until those settle."""
        return [*reversed(range(self.horizon))] * (PASSES if self.task.infinite else 1)

    @cached_property
    def _extreme_returns(self) -> tuple[float, float]:
        return self._extreme_return(-1.0), self._extreme_return(1.0)

    @cached_property
    def true_task(self) -> Task:
        """`task` with the tightest ranges that the table allows."""
        paid = self._extreme_rewards()
        return replace(self.task, reward_range=paid, return_range=self._extreme_returns)

    @cached_property
    def optimal_action_values(self) -> FloatArray:
        """Q*, of shape (H, S, A)."""
        table = np.empty((self.horizon, self.n_states, self.n_actions))
        values = np.zeros(self.n_states)
        for layer in self._layers_backwards():
            table[layer] = self._backup(layer, self.task.discount * values)
            values = best_values(table[layer])
        return at_every_layer(table[0], self.horizon) if self.task.infinite else table

    @property
    def optimal_policy(self) -> IntArray:
        """An optimal action for each layer, if there is a horizon, and state. Ties go low."""
        actions = playable(self.optimal_action_values.argmax(axis=2), self.task.available)
        return np.asarray(self.adapt(actions))

    def adapt(self, policy: Policy) -> Policy:
        """With no horizon, return a stationary table without its axis of layers."""
        layered = isinstance(policy, np.ndarray) and policy.ndim == 2 + (policy.dtype.kind == "f")
        table = np.asarray(policy)
        return table[0] if self.task.infinite and layered and (table == table[0]).all() else policy

    def backup(self, layer: int, next_values: ArrayLike) -> FloatArray:
        """Return ``E[r + γ next_values[s']]`` for each pair of a layer, of shape (S, A)."""
        layer = checks.integer("layer", layer, 0, self.horizon - 1)
        values = checks.finite_array("next_values", next_values, (self.n_states,))
        return self._backup(layer, self.task.discount * values)

    def _backup(self, layer: int, values: FloatArray) -> FloatArray:
        everywhere = np.ones((self.n_states, self.n_actions))
        return outcomes.backup(self.outcomes, layer, values, everywhere)

    def layer_model(self, layer: int) -> tuple[Any, FloatArray]:
        """Return a layer's transitions, sparse of shape (S·A, S), and mean rewards (S, A)."""
        from scipy import sparse

        model = self.outcomes
        pairs = self.n_states * self.n_actions
        first = checks.integer("layer", layer, 0, self.horizon - 1) * model.stride
        offsets = model.offsets[first : first + pairs + 1]
        entries = slice(offsets[0], offsets[-1])
        matrix = sparse.csr_array(
            (model.probability[entries], model.next_state[entries], offsets - offsets[0]),
            shape=(pairs, self.n_states),
            copy=True,
        )
        matrix.sum_duplicates()
        return matrix, model.mean_reward[first : first + pairs].reshape(self.n_states, -1).copy()

    def policy_values(self, policy: Policy) -> FloatArray:
        """Return V^π, of shape (H + 1, S).

        The last row is 0. With no horizon, it is the value of following the last layer for ever.
        """
        table = self.action_probabilities(policy)
        values = np.zeros((self.horizon + 1, self.n_states))
        if self.task.infinite:
            values[:] = self._stationary_values(table[-1])
            if (table == table[-1]).all():
                return values
        self._evaluate(table, values)
        return values

    def _evaluate(self, table: FloatArray, values: FloatArray) -> None:
        outcomes.evaluate(self.outcomes, table, self.task.discount, values)

    def _stationary_values(self, shares: FloatArray) -> FloatArray:
        table = at_every_layer(shares, self.horizon)
        values = np.zeros((self.horizon + 1, self.n_states))
        for _ in range(PASSES):
            values[-1] = values[0]
            self._evaluate(table, values)
        return np.asarray(values[0])

    def value(self, policy: Policy) -> float:
        """Return the expected return of a policy from the start."""
        return float(self.start.dot(self.policy_values(policy)[0]))

    def suboptimality(self, policy: Policy) -> float:
        gap = self.optimal_value - self.value(policy)
        return min(max(gap, 0.0), self.task.return_span)  # Only rounding can pass either end.

    def occupancy(self, policy: Policy) -> FloatArray:
        """Return the probability of each pair in each layer, of shape (H, S, A)."""
        return outcomes.occupancy(self.outcomes, self.action_probabilities(policy), self.start)

    def sample_trajectories(
        self, policy: Policy, episodes: int, rng: np.random.Generator
    ) -> Transitions:
        if episodes != 1:
            episodes = checks.integer("episodes", episodes)
            checks.require_memory(
                f"{episodes:,} trajectories", 8 * episodes * self.horizon, "Use sample_counts."
            )
        table = self.action_probabilities(policy)
        columns = self._trajectories(table, int(episodes), rng)
        return Transitions(episodes, *self.with_noise(columns, rng))

    @property
    def draws_in_order(self) -> bool:
        """Whether trajectories that are drawn together are those that would be drawn one by one."""
        return not self.task.noise

    def with_noise(self, columns: Columns, rng: np.random.Generator) -> Columns:
        """Return steps that were drawn from the model, with any Gaussian noise on their rewards."""
        return simulation.with_noise(columns, self.task.noise, rng) if self.task.noise else columns

    def _trajectories(self, table: FloatArray, episodes: int, rng: np.random.Generator) -> Columns:
        uniforms = rng.random((episodes, 2 * self.horizon + 1))
        return simulation.trajectories(self.outcomes, table, self.start, uniforms)

    def sample_counts(self, policy: Policy, episodes: int, rng: np.random.Generator) -> Transitions:
        episodes = checks.integer("episodes", episodes, high=MAX_EPISODES)
        table = self.action_probabilities(policy)
        return Transitions(episodes, *self.with_noise(self._counts(table, episodes, rng), rng))

    def _counts(self, table: FloatArray, episodes: int, rng: np.random.Generator) -> Columns:
        return simulation.counts(self.outcomes, table, self.start, episodes, rng)

    def action_probabilities(self, policy: Policy) -> FloatArray:
        """Return any form of policy as probabilities of shape (H, S, A)."""
        table = action_probabilities(policy, self.horizon, self.n_states, self.n_actions)
        mask = self.task.available
        if mask is not None and table[:, ~mask].any():
            layer, state, action = np.argwhere(table * ~mask)[0]
            raise InputError(
                f"The policy takes action {action} in state {state} of layer {layer}, where it is "
                "not available. Choose among task.available."
            )
        return table
