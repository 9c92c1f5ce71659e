"""What an agent is told about an episodic problem before it plays.

A forbidden action is modelled as a copy of its state's first available action, its *replacement*:
it has the same rewards, next states, features and values. That MDP has the same optimal values and
needs no mask, so every agent and bound applies to it unchanged. An agent that picks a forbidden
action plays the replacement, and learns from the outcome. A mask of None forbids nothing.
"""

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optirl.tasks.constants import Constant, Constants, Source, checked_range, checked_size
from optirl_solvers.common import BoolArray, FloatArray, InputError, IntArray, checks

AnyPolicy = TypeVar("AnyPolicy")
Span = TypeVar("Span", float, FloatArray)
ZERO_ROW = (
    "If that action cannot be taken there, mark it False in available, of shape (S, A). If the "
    "episode ends there, let it lead to a state that stays where it is and pays 0."
)

MAX_EPISODES = 10**15  # Counts are held in float64, which is exact up to 9e15.
MAX_HORIZON = 10**5
GUESSABLE = ("reward_range", "stationary")
EPSILON = sys.float_info.epsilon
MAX_REACH = 1e7
MOST_DEVIATIONS = 12  # Noise passes this many σ with a chance below 1e-30.
TAIL = 1e-6  # With no horizon, an episode is played until a step weighs no more than this.


def checked_discount(discount: float) -> float:
    """Return γ as a float above 0 and at most 1."""
    if isinstance(discount, bool) or not 0 < checks.finite_number("discount", discount) <= 1:
        raise InputError(
            f"discount is the weight of the next step's value and must lie in (0, 1], got "
            f"{discount!r}. To lose 5% a step, pass discount=0.95."
        )
    return float(discount)


def episode_length(horizon: int | None, discount: float) -> int:
    """Return the steps that an episode plays: the horizon, or with none until ``γ^H <= TAIL``."""
    discount = checked_discount(discount)
    if horizon is not None:
        return checks.integer("horizon", horizon, high=MAX_HORIZON)
    if discount == 1:
        raise InputError("Pass a horizon or, to have none, a discount below 1.")
    steps = math.ceil(math.log(TAIL) / math.log(discount))
    if steps > MAX_HORIZON:
        raise InputError(
            f"With no horizon, discount={discount!r} needs episodes of {steps:,} steps, and the "
            f"limit is {MAX_HORIZON:,}. Pass a horizon, or a discount of at most 0.9998."
        )
    return max(steps, 2)


def steps_left(horizon: int, discount: float, infinite: bool) -> FloatArray:
    """Return ``Σ γ^t`` over the steps from each layer on, of shape (H + 1,)."""
    if infinite:
        return np.full(horizon + 1, 1 / (1 - discount))
    return np.append(0.0, (discount ** np.arange(horizon)).cumsum())[::-1].copy()


def checked_mask(available: ArrayLike | None, n_states: int, n_actions: int) -> BoolArray | None:
    """Return a user's mask as booleans, or None if it forbids nothing."""
    if available is None:
        return None
    mask = checks.finite_array("available", available, (n_states, n_actions))
    if not np.isin(mask, (0, 1)).all():
        raise InputError("available must hold True or False for each state and action.")
    if np.asarray(available).dtype != bool and n_actions == 2 and (mask.sum(axis=1) == 1).all():
        raise InputError(
            "Each row of available holds 0 and 1, which could be a mask or a list of both actions. "
            "Pass True and False."
        )
    stuck = ~mask.any(axis=1)
    if stuck.any():
        raise InputError(
            f"State {stuck.argmax()} has no available action. Give a final state one that stays "
            "there and pays 0."
        )
    return None if mask.all() else mask > 0


def replacements(available: BoolArray) -> IntArray:
    """Return the action that is played for each pair, of shape (S, A)."""
    return np.where(available, np.arange(available.shape[1]), available.argmax(axis=1)[:, None])


def fill_forbidden(table: NDArray[Any], available: BoolArray | None, axis: int = 0) -> NDArray[Any]:
    """Give forbidden pairs the entries of their replacements. `axis` runs over the states."""
    if available is None:
        return table
    pairs = np.arange(len(available))[:, None], replacements(available)
    return np.ascontiguousarray(table[(slice(None),) * (axis % table.ndim) + pairs])


def playable(policy: AnyPolicy, available: BoolArray | None) -> AnyPolicy:
    """Return a table of actions or probabilities with the forbidden actions replaced."""
    if available is None:
        return policy
    table = np.asarray(policy)
    states = np.arange(len(available))
    if table.ndim == 2:
        allowed = replacements(available)[states, table]
    else:
        allowed = table * available
        allowed[:, states, available.argmax(axis=1)] += (table * ~available).sum(axis=2)
    return cast(AnyPolicy, allowed)


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """The declared constants of an episodic problem. It holds nothing of the true dynamics.

    Attributes
    ----------
    horizon : int
        Steps in an episode (H). Layers are numbered from 0. With a `discount`, pass None for an
        `infinite` task: H is then the least at which ``γ^H <= 1e-6``.
    n_actions : int
        A, the number of actions.
    reward_range : (low, high)
        Bounds on the reward of one step or, with `noise`, on its mean.
    return_range : (low, high), optional
        Bounds on the total reward of any episode that can occur. It scales the radii, so declare
        it if it is narrower than the default, the sum of `reward_range` over the steps.
        With `noise`, it bounds the total of the steps' means.
        With a `discount`, they bound the discounted total from every state and step.
    n_states : int or None
        None when states are vectors and not indices.
    start : ndarray or None
        With `n_states`, the law of the first state. Otherwise the first state itself, or None
        if it varies from episode to episode.
    features : ndarray of shape (n_states, n_actions, dim), or None
        Features that agents may use.
    linear_mdp : bool
        Whether the MDP is declared to be linear in those `features`.
    stationary : bool
        Whether all layers share one model, so that an agent may pool their data.
    available : booleans of shape (n_states, n_actions), or None
        The actions that may be taken; None for all.
    terminal : ndarray or None
        Where states are vectors, the one that follows termination. It absorbs and pays 0.
    guessed : tuple of str
        Which of "reward_range" and "stationary" are defaults that nobody declared. An agent that
        rests on one has a caveat.
    noise : float
        σ. Given its state, action and next state, a reward is σ-sub-Gaussian about its mean, as a
        Gaussian of standard deviation σ is. With 0, rewards themselves lie in `reward_range`.
    discount : float
        γ. A return weighs the reward of layer h by ``γ^h``.
    infinite : bool
        Whether returns go on after the H steps that an episode shows. The task is then
        `stationary`, and so are the agents' policies.

    Examples
    --------
    >>> task = optirl.Task(horizon=2, n_states=3, n_actions=2, reward_range=(0, 1))
    >>> task.return_range
    (0.0, 2.0)
    >>> optirl.GOLF(task).next_batch().policy.shape  # An action for each layer and state.
    (2, 3)
    """

    horizon: int
    n_actions: int
    reward_range: tuple[float, float]
    return_range: tuple[float, float] = None  # type: ignore[assignment]  # Filled in below.
    n_states: int | None = None
    start: FloatArray | None = None
    features: FloatArray | None = None
    stationary: bool = False
    available: BoolArray | None = None
    terminal: FloatArray | None = None
    linear_mdp: bool = True
    guessed: tuple[str, ...] = ()
    noise: float = 0.0
    discount: float = 1.0
    infinite: bool = False

    def __post_init__(self) -> None:
        horizon = episode_length(self.horizon, self.discount)
        infinite = bool(self.infinite) or self.horizon is None
        if infinite:
            episode_length(None, self.discount)
        reward_range = checked_range("reward_range", self.reward_range)
        return_range = self.return_range
        if return_range is None:
            steps = float(steps_left(horizon, self.discount, infinite)[0])
            return_range = steps * reward_range[0], steps * reward_range[1]
        checked: dict[str, object] = {
            "horizon": horizon,
            "discount": float(self.discount),
            "infinite": infinite,
            "stationary": infinite or self.stationary,
            "n_actions": checks.integer("n_actions", self.n_actions),
            "reward_range": reward_range,
            "return_range": checked_range("return_range", return_range, horizon),
            "guessed": tuple(checks.one_of("guessed", name, GUESSABLE) for name in self.guessed),
            "noise": checked_size("noise", self.noise),
        }
        if self.n_states is not None:
            checked["n_states"] = n_states = checks.integer("n_states", self.n_states)
            checks.require_memory(f"A task with {n_states:,} states", n_states)
            start = 0 if self.start is None else self.start
            checked["start"] = checks.start_distribution(start, n_states)
        elif self.start is not None:
            checked["start"] = checks.finite_array("start", self.start, ("state size",)).copy()
        if self.terminal is not None:
            low, high = checks.interval("reward_range", self.reward_range)
            if self.n_states is not None or not low <= 0 <= high:
                raise InputError("terminal needs vector states, and a reward_range that holds 0.")
            checked["terminal"] = checks.finite_array("terminal", self.terminal, ("size",)).copy()
        if self.available is not None:
            n_states, _ = self.finite("A mask of available actions")
            checked["available"] = checked_mask(self.available, n_states, self.n_actions)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.features is not None:
            shape = (self.finite("A table of features")[0], self.n_actions, "dim")
            given = checks.real_array("features", self.features, shape)
            features = fill_forbidden(given, self.available)
            object.__setattr__(self, "features", checks.finite_array("features", features).copy())

    @property
    def mask(self) -> BoolArray:
        """`available` as an array, also where it forbids nothing."""
        pairs = self.finite("A mask of available actions")[0], self.n_actions
        return np.ones(pairs, np.bool_) if self.available is None else self.available

    def terminated(self, states: NDArray[Any]) -> BoolArray:
        """Say for each of a batch of states whether it is the terminal one."""
        if self.terminal is None:
            return np.zeros(len(states), np.bool_)
        checks.require_shape("The states", states.shape, ("n", len(self.terminal)))
        return np.asarray((states == self.terminal).all(axis=1))

    def uniform_policy(self) -> FloatArray:
        """Return equal probabilities of the available actions, of shape (H, S, A)."""
        return np.tile(self.mask / self.mask.sum(axis=1, keepdims=True), (self.horizon, 1, 1))

    @property
    def return_span(self) -> float:
        """The length of `return_range`, which is the most that an episode can lose."""
        return self.return_range[1] - self.return_range[0]

    @cached_property
    def possible_rewards(self) -> tuple[float, float]:
        """The range that no reward leaves: that of the means, widened by the noise."""
        low, high = self.reward_range
        return low - MOST_DEVIATIONS * self.noise, high + MOST_DEVIATIONS * self.noise

    @cached_property
    def return_noise(self) -> float:
        """The sub-Gaussian constant of a return about the total of its steps' means."""
        return self.noise * math.sqrt(self.step_weights @ self.step_weights)

    def target_noise(self, span: Span) -> Span:
        """Return the sub-Gaussian constant of ``r + V``, if its means lie in a range this long."""
        return cast(Span, np.hypot(self.noise, span / 2) if self.noise else span / 2)

    @property
    def summed_rewards(self) -> tuple[float, float]:
        """The range of returns that follows from `reward_range`, and so holds from any state."""
        low, high = self.reward_range
        steps = float(self.steps_left[0])
        return steps * low, steps * high

    @cached_property
    def steps_left(self) -> FloatArray:
        """The discounted number of steps from each layer on, of shape (H + 1,)."""
        return steps_left(self.horizon, self.discount, self.infinite)

    @cached_property
    def step_weights(self) -> FloatArray:
        """``γ^h`` for each layer."""
        return np.asarray(self.discount ** np.arange(self.horizon))

    @property
    def tail_weight(self) -> float:
        """The weight in a return of all that follows an episode: ``γ^H`` if `infinite`, or 0."""
        return self.discount**self.horizon if self.infinite else 0.0

    @property
    def truncation(self) -> float:
        """The most that `Transitions.total_return` can leave out of an episode's return."""
        return self.tail_weight * self.return_span

    def require_undiscounted(self, user: str) -> None:
        """Tell `user`, which has no notion of a discount, if this task has one."""
        if self.discount < 1:
            raise InputError(
                f"{user} cannot take a discount, and this task's is {self.discount:g}. Leave it "
                "out, or use the agent auto or golf, with no function class or a linear one."
            )

    @cached_property
    def narrow(self) -> bool:
        """Whether a state that no episode reaches may earn more than `return_range` allows."""
        rounding = 1e-12 * self.horizon * max(map(abs, self.reward_range))
        return self.discount == 1 and self.return_range[1] < self.summed_rewards[1] - rounding

    def widened(self) -> Self:
        """Return this task with the greatest return that `reward_range` allows."""
        if self.discount == 1 and not self.narrow:
            return self
        low = self.return_range[0]  # If all rewards are equal, rounding can put it above their sum.
        return replace(self, return_range=(low, max(low, self.summed_rewards[1])))

    @property
    def guesses(self) -> dict[str, Any]:
        """The values of what was `guessed`, except stationary=False, which assumes nothing."""
        return {name: getattr(self, name) for name in self.guessed if getattr(self, name)}

    def assumed_constants(self) -> Constants:
        """Return the ranges, any noise or discount, and `stationary`, each with its source."""
        names = ["reward_range", "return_range", "stationary"]
        if self.noise:
            names.append("noise")
        if self.discount < 1:
            names.append("discount")
        sources = dict.fromkeys(names, Source.DECLARED)
        if self.return_range == self.summed_rewards:
            unfounded = "reward_range" in self.guessed
            sources["return_range"] = Source.GUESSED if unfounded else Source.DERIVED
        if not self.stationary:
            sources["stationary"] = Source.DERIVED
        sources |= dict.fromkeys(self.guesses, Source.GUESSED)
        return {name: Constant(getattr(self, name), sources[name]) for name in names}

    def finite(self, user: str) -> tuple[int, FloatArray]:
        """Return the number of states and the start law, or tell `user` that there are none."""
        if self.n_states is None or self.start is None:
            raise InputError(
                f"{user} needs finitely many states, but this task's are vectors, as are those of "
                "any Gymnasium environment with no table. If you can number them, write an "
                "optirl.EpisodicEnvironment whose Task has n_states."
            )
        return self.n_states, self.start

    def value_bound(self, shift: float) -> float:
        """Return V_max: the most that any reachable state can earn, with `shift` off each reward.

        `shift` must not exceed the least reward, so that the steps already taken earned >= 0.
        """
        taken = float(self.steps_left[0]) * shift
        most = self.return_range[1] - taken
        if self.discount < 1 and shift > 0 and not self.stationary:
            # The range holds from every step, and from the last only one reward is shifted.
            most = min(self.return_range[1] - shift, self.summed_rewards[1] - taken)
        return max(most, 0.0)


@dataclass(frozen=True, slots=True)
class Units:
    """Rewards shifted to be non-negative, and the bounds that then hold.

    Attributes
    ----------
    shift : float
        Taken off each reward.
    offset : float
        ``H * shift``, discounted, which turns a shifted return back into the environment's own.
    value_bound : float
        V_max, the most that a reachable state can earn in shifted rewards.
    target_bound : float
        Y, which bounds ``r + V`` for every V in [0, V_max]. It is positive.
    """

    shift: float
    offset: float
    value_bound: float
    target_bound: float

    @classmethod
    def of(cls, task: Task, *, spans_constants: bool = True) -> Self:
        """Shift the least reward to 0, or only if it is negative for a class without constants."""
        low, high = task.reward_range
        shift = low if spans_constants else min(low, 0.0)
        value_bound = task.value_bound(shift)
        offset = float(task.steps_left[0]) * shift
        return cls(shift, offset, value_bound, high - shift + value_bound or 1.0)

    def unshifted(self, action_values: FloatArray, task: Task) -> FloatArray:
        """Return shifted values of shape (H, S, A) in the environment's own rewards."""
        return np.asarray(action_values + self.shift * task.steps_left[:-1, None, None])

    def ridge(self, given: float | None, norm_bound: float) -> float:
        """Return λ: the one given, or ``(Y / 2W)²``, at which the prior adds Y / 2 to a radius."""
        if given is None:
            return (self.target_bound / (2 * norm_bound)) ** 2
        return checked_ridge(given, self.target_bound / (2 * norm_bound))


def checked_ridge(ridge: float, usual_root: float) -> float:
    """Refuse a ridge so far from ``usual_root ** 2`` that radii would overflow."""
    if not 1e-50 < math.sqrt(checks.positive("ridge", ridge)) / usual_root < 1e50:
        raise InputError(
            f"ridge={ridge:g} is beyond double precision for this task, whose default is "
            f"{usual_root**2:.3g}. Leave it out."
        )
    return float(ridge)


def rounding_caveats(reach: float, episodes: int) -> tuple[str, ...]:
    """Return a caveat once rounding may move a ridge fit by a fair part of its radius.

    Sums over K episodes are off by about ``ε K Y ‖φ‖``. Where only the ridge holds the fit, that
    is ``ε K Y · reach`` in the Gram norm, with ``reach = ‖φ‖ / √λ``. A radius is several times Y.
    """
    if reach <= MAX_REACH and EPSILON * episodes * reach <= 1:
        return ()
    return (
        f"Double precision cannot certify a fit to {episodes:,} episodes on features that are "
        f"{reach:.2g} times the root of the ridge. Drop nearly repeated features, leave out ridge "
        "and norm_bound, or play fewer episodes.",
    )


def return_slack(task: Task, share: float) -> float:
    """Return a share of the range of returns, plus the rounding of a return."""
    low, high = task.return_range
    return share * (high - low) + 4 * task.horizon * EPSILON * max(-low, high)


def offset_caveats(task: Task, episodes: int) -> tuple[str, ...]:
    """Return a caveat once a return's rounding is no longer far below the intervals' widths."""
    low, high = task.reward_range
    if low == high or EPSILON * max(-low, high) * math.sqrt(episodes + 1) <= 1e-3 * (high - low):
        return ()
    return ("Double precision cannot resolve rewards so far from zero. Subtract their offset.",)
