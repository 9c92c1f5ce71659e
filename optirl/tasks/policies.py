"""The forms of a policy, and bringing those on finitely many states into one."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optirl.storage.archive import Stored
from optirl.tasks.transitions import Transitions
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import kernel

Policy = IntArray | FloatArray | Callable[[int, NDArray[Any]], IntArray]
"""Actions of shape (H, S), probabilities of shape (H, S, A), or ``(layer, states) -> actions``.

A stationary table may leave out H. A callable takes a batch of states. A policy that has been
handed out is never changed.
"""

AnyPolicy = TypeVar("AnyPolicy", bound=Policy)


class StationaryPolicy(Stored):
    """Acts at every step as a policy on vector states does at its first."""

    def __init__(self, policy: Callable[..., Any]) -> None:
        self.policy = policy

    def __call__(self, layer: int, states: NDArray[Any]) -> Any:
        """Return the action for each of a batch of states."""
        return self.policy(0, states)


def checked_step(step: int, horizon: int | None) -> int:
    """Return the step at which a policy is asked to act. A `horizon` of None sets no limit."""
    if type(step) is not int or step < 0:
        step = checks.integer("A policy's step", step, 0)
    if horizon is not None and step >= horizon:
        raise InputError(
            f"This policy was made for steps 0 to {horizon - 1}, and was asked for step {step}. "
            "Count from 0 in each episode, or learn with a longer horizon."
        )
    return int(step)


def on_vectors(policy: Policy) -> Callable[..., Any]:
    """Return a policy for vector states, which no table can be."""
    if not callable(policy):
        raise InputError("States are vectors here, so a policy must be a callable.")
    return policy


def checked_states(states: ArrayLike, size: int | None = None) -> FloatArray:
    """Return the batch of vector states on which a policy is asked to act."""
    batch = np.asarray(states, np.float64)
    if batch.ndim != 2 or size not in (None, batch.shape[1]):
        raise InputError(
            f"This policy takes a batch of states of shape (n, {size or 'state size'}), got "
            f"{batch.shape}. For a Gymnasium environment's own observations, call "
            "env.adapt(policy) on its GymnasiumMDP or GymControl, or use a run's result.act."
        )
    return batch


@kernel
def _one_hot(actions: IntArray, n_actions: int) -> tuple[FloatArray, bool]:
    """Return a table of actions as one-hot probabilities, and whether all were in range."""
    horizon, n_states = actions.shape
    policy = np.zeros((horizon, n_states, n_actions))
    for layer in range(horizon):
        for state in range(n_states):
            if not 0 <= actions[layer, state] < n_actions:
                return policy, False
            policy[layer, state, actions[layer, state]] = 1.0
    return policy, True


def at_every_layer(rule: NDArray[Any], horizon: int) -> NDArray[Any]:
    """Return the table of the policy that follows one layer's `rule` throughout."""
    return rule[None].repeat(horizon, axis=0)


def action_probabilities(policy: Policy, horizon: int, n_states: int, n_actions: int) -> FloatArray:
    """Return any form of policy as probabilities of shape (H, S, A)."""
    if callable(policy):
        policy = np.array([policy(layer, np.arange(n_states)) for layer in range(horizon)])
    table = np.asarray(policy)
    shape = (horizon, n_states)
    if table.shape == ((n_states,) if table.dtype.kind in "iu" else (n_states, n_actions)):
        table = at_every_layer(table, horizon)
    if table.shape == shape and table.dtype.kind in "iu":
        actions = np.ascontiguousarray(table, dtype=np.int64)
        # Plans' tables are read-only, and numba would compile again for a writable one.
        probabilities, valid = _one_hot(read_only(actions), n_actions)
    else:
        probabilities = checks.finite_array("policy", table).copy()
        valid = bool(
            table.shape == (*shape, n_actions)
            and probabilities.min() >= 0
            and np.abs(probabilities.sum(axis=2) - 1).max() <= checks.PROBABILITY_TOLERANCE
        )
    if not valid:
        raise InputError(
            f"policy must be integer actions below {n_actions} of shape {shape}, or probabilities "
            f"of shape {(*shape, n_actions)} that sum to 1 in each state; got {table.dtype} of "
            f"shape {table.shape}."
        )
    return probabilities


def policy_identity(policy: Policy | None) -> object:
    """Return something that is equal for two tables of equal content, or for one callable."""
    return policy.tobytes() if isinstance(policy, np.ndarray) else policy


def read_only(policy: AnyPolicy) -> AnyPolicy:
    """Return a view through which a table cannot be changed, or a callable as it is."""
    if not isinstance(policy, np.ndarray):
        return policy
    view = policy.view()
    view.setflags(write=False)
    return cast(AnyPolicy, view)


def could_play(policy: Policy, data: Transitions) -> bool:
    """Say whether a policy may take every action of data that have passed `Transitions.check`."""
    if callable(policy):
        layers = ((layer, data.layer == layer) for layer in np.unique(data.layer).tolist())
        return all((policy(h, data.state[rows]) == data.action[rows]).all() for h, rows in layers)
    if policy.ndim == 3:
        return bool(policy[data.layer, data.state, data.action].all())
    return not np.count_nonzero(policy[data.layer, data.state] != data.action)


def require_played(policy: Policy, data: Transitions) -> None:
    """Refuse episodes that some other policy played."""
    if not could_play(policy, data):
        raise InputError(
            "These episodes take actions that the batch's policy does not. This agent learns only "
            "from what next_batch() asks for."
        )
