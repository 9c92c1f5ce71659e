"""Compiled simulation of a finite MDP, by trajectories and by counts."""

import numpy as np

from optirl.tasks.outcomes import Outcomes
from optirl.tasks.transitions import Columns
from optirl_solvers.common import FloatArray, IntArray
from optirl_solvers.common.compile import kernel


@kernel
def empty_columns(rows: int) -> Columns:
    """Return the six columns of `Transitions`, not yet filled."""
    layer = np.empty(rows, np.int64)
    state = np.empty(rows, np.int64)
    action = np.empty(rows, np.int64)
    next_state = np.empty(rows, np.int64)
    return layer, state, action, np.empty(rows), next_state, np.empty(rows)


@kernel
def first_rows(columns: Columns, n: int) -> Columns:
    """Return the first `n` rows of each column."""
    layer, state, action, reward, next_state, count = columns
    return layer[:n], state[:n], action[:n], reward[:n], next_state[:n], count[:n]


@kernel
def pick(probabilities: FloatArray, uniform: float) -> int:
    """Invert a law at `uniform`. Rounding never selects an entry of probability 0."""
    chosen = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            chosen = index
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return chosen


@kernel
def trajectories(
    model: Outcomes, policy: FloatArray, start: FloatArray, uniforms: FloatArray
) -> Columns:
    """Play one episode for each row of `uniforms`, of shape (episodes, 2H + 1)."""
    horizon, _, n_actions = policy.shape
    columns = empty_columns(len(uniforms) * horizon)
    layers, states, actions, rewards, next_states, counts = columns
    for episode in range(len(uniforms)):
        state = pick(start, uniforms[episode, -1])
        for layer in range(horizon):
            action = pick(policy[layer, state], uniforms[episode, 2 * layer])
            row = layer * model.stride + state * n_actions + action
            first, last = model.offsets[row], model.offsets[row + 1]
            entry = first + pick(model.probability[first:last], uniforms[episode, 2 * layer + 1])
            step = episode * horizon + layer
            layers[step] = layer
            states[step] = state
            actions[step] = action
            counts[step] = 1.0
            rewards[step] = model.reward[entry]
            state = next_states[step] = model.next_state[entry]
    return columns


@kernel
def _take(rng: np.random.Generator, pool: int, probability: float, tail: float) -> int:
    """One step of a multinomial: how many of `pool` fall here and not on a later entry."""
    if pool == 0 or probability == 0:
        return 0
    if probability >= tail:
        return pool
    if pool == 1:
        return 1 if rng.random() * tail < probability else 0
    return int(rng.binomial(pool, probability / tail))


@kernel
def split(
    rng: np.random.Generator, pool: int, law: FloatArray, shares: IntArray, heads: FloatArray
) -> None:
    """Fill `shares` with a multinomial draw. `heads` is scratch space.

    Each entry is drawn against those before it, whose sum is exact where they are all 0.
    """
    head = 0.0
    for index in range(len(law)):
        head = heads[index] = head + law[index]
    for index in range(len(law) - 1, -1, -1):
        shares[index] = _take(rng, pool, law[index], heads[index])
        pool -= shares[index]


@kernel
def counts(
    model: Outcomes, policy: FloatArray, start: FloatArray, episodes: int, rng: np.random.Generator
) -> Columns:
    """Draw the summed steps of `episodes` episodes, layer by layer, from multinomials."""
    horizon, n_states, n_actions = policy.shape
    outcomes = len(model.tail) * (horizon if model.stride == 0 else 1)
    capacity = min(outcomes, min(episodes, outcomes) * horizon)
    columns = empty_columns(capacity)
    layers, states, actions, rewards, next_states, totals = columns
    present = np.zeros(n_states, np.int64)
    choosing = np.zeros(n_actions, np.int64)
    heads = np.empty(max(n_states, n_actions))
    split(rng, episodes, start, present, heads)
    used = 0
    for layer in range(horizon):
        arriving = np.zeros(n_states, np.int64)
        for state in range(n_states):
            if present[state] == 0:
                continue
            split(rng, present[state], policy[layer, state], choosing, heads)
            for action in range(n_actions):
                pool = choosing[action]
                entry = model.offsets[layer * model.stride + state * n_actions + action]
                while pool > 0:
                    taken = _take(rng, pool, model.probability[entry], model.tail[entry])
                    if taken > 0:
                        layers[used] = layer
                        states[used] = state
                        actions[used] = action
                        rewards[used] = model.reward[entry]
                        totals[used] = taken
                        next_states[used] = model.next_state[entry]
                        arriving[model.next_state[entry]] += taken
                        pool -= taken
                        used += 1
                    entry += 1
        present = arriving
    return first_rows(columns, used)


def _split_rows(columns: Columns, rewards: FloatArray, counts: FloatArray) -> Columns:
    """Give each row two rewards, each with a count. Both arrays are of shape (rows, 2)."""
    layer, state, action, _, next_state, _ = columns
    kept = np.flatnonzero(counts)
    row = kept // 2
    paid = rewards.ravel()[kept]
    return layer[row], state[row], action[row], paid, next_state[row], counts.ravel()[kept]


def with_bernoulli(columns: Columns, rng: np.random.Generator) -> Columns:
    """Pay 1 for each step with the probability in its row, and otherwise 0."""
    chance = columns[3]
    count = columns[5]
    won = rng.binomial(count.astype(np.int64), chance)
    rewards = np.tile([0.0, 1.0], (len(count), 1))
    return _split_rows(columns, rewards, np.column_stack([count - won, won]))


def with_noise(columns: Columns, noise: float, rng: np.random.Generator) -> Columns:
    """Add Gaussian noise to each step's reward, at a cost that does not grow with the counts.

    The mean of a row's n rewards is Gaussian, and their squared distances from it are an
    independent chi-square. Two rows, of half the steps each, then carry exactly those two sums.
    """
    layer, state, action, reward, next_state, count = columns
    mean = reward + noise * rng.standard_normal(len(count)) / np.sqrt(count)
    if (count == 1).all():
        return layer, state, action, mean, next_state, count
    deviation = noise * np.sqrt(2 * rng.standard_gamma((count - 1) / 2) / count)
    below = count // 2
    above = count - below
    ratio = np.sqrt(np.maximum(below, 1) / above)
    rewards = np.column_stack([mean - deviation / ratio, mean + deviation * ratio])
    return _split_rows(columns, rewards, np.column_stack([below, above]))
