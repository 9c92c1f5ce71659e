"""Finite GOLF with 1,000 functions in each of 10 layers, beside vectorised NumPy.

The baselines recompute every loss, from the stored transitions or from their counts. They are timed
at 10 of the 1,000 episodes and scaled, and must choose the same hypothesis there.
Times are CPU time.
"""

import time

import numpy as np
from harness import print_table
from threadpoolctl import threadpool_limits

import optirl

FUNCTIONS, HORIZON, STATES, ACTIONS, EPISODES, SAMPLED = 1000, 10, 10, 3, 1000, 10
TARGET = 10


def make_problem(spread: float) -> tuple[optirl.TabularMDP, np.ndarray]:
    """Return a random MDP, and the optimal values of models up to `spread` of the way to others."""
    rng = np.random.default_rng(0)
    shape = FUNCTIONS, STATES, ACTIONS
    transitions, rewards = rng.dirichlet(np.full(STATES, 0.3), shape), rng.random(shape)
    shares = spread * rng.random((FUNCTIONS, 1, 1))
    truth = FUNCTIONS // 2
    rewards += (1 - shares) * (rewards[truth] - rewards)
    transitions += (1 - shares[..., None]) * (transitions[truth] - transitions)
    tables, values = np.empty((HORIZON, *shape)), np.zeros((FUNCTIONS, STATES))
    for layer in reversed(range(HORIZON)):
        tables[layer] = rewards + np.einsum("fsat,ft->fsa", transitions, values)
        values = tables[layer].max(axis=2)
    return optirl.TabularMDP(transitions[truth], rewards[truth], HORIZON), tables


def numpy_plan(tables: np.ndarray, steps: np.ndarray, betas: np.ndarray, merge: bool) -> list[int]:
    """Return the optimistic hypothesis. `steps[episode, layer]` is (pair, reward, next state)."""
    alive, ahead, passing = np.ones(1, bool), np.zeros((STATES, 1)), []
    for layer in reversed(range(HORIZON)):
        pair, reward, state = steps[:, layer].T
        pair, state, flat = (
            pair.astype(int),
            state.astype(int),
            tables[layer].reshape(FUNCTIONS, -1),
        )
        if merge:
            counts = np.zeros((STATES * ACTIONS, STATES))
            np.add.at(counts, (pair, state), 1)
            sums = np.bincount(pair, reward, len(counts))[:, None] + counts @ ahead
            losses = (-2 * flat) @ sums
            losses += (flat**2 @ counts.sum(axis=1))[:, None]
        else:
            losses = (-2 * flat[:, pair]) @ (reward[:, None] + ahead[state])
            losses += (flat[:, pair] ** 2).sum(axis=1)[:, None]
        passing.insert(0, (losses <= losses.min(axis=0) + betas[layer]) & alive)
        alive, ahead = passing[0].any(axis=1), tables[layer].max(axis=2).T
    path = [int(np.where(alive, ahead[0], -np.inf).argmax())]
    for pairs in passing[:-1]:
        path.append(int(pairs[path[-1]].argmax()))
    return path


def measure(name: str, spread: float, **settings: float) -> list[object]:
    """Return one row of the table."""
    env, tables = make_problem(spread)
    functions, rng = optirl.ProductClass(tables), np.random.default_rng(1)
    for replan in ("rare", "always"):  # Compiles, or loads what is compiled.
        optirl.run(env, optirl.GOLF(env.task, functions, replan=replan, radius_scale=2), 3)

    def play(replan: str) -> tuple[float, optirl.GOLF, np.ndarray, list[list[int]]]:
        began, steps, chosen = time.process_time(), [], []
        agent = optirl.GOLF(env.task, functions, replan=replan, **settings)
        while agent.episodes < EPISODES:
            policy, episodes = agent.next_batch()
            data = env.sample_trajectories(policy, min(episodes, EPISODES - agent.episodes), rng)
            agent.observe(data)
            steps.append([data.state * ACTIONS + data.action, data.reward, data.next_state])
            chosen.append(agent.plan.hypothesis.tolist())
        return time.process_time() - began, agent, np.hstack(steps).T, chosen

    (ours, agent, steps, chosen), rare = play("always"), play("rare")[0]
    steps, betas = steps.reshape(EPISODES, HORIZON, 3), agent.confidence_set.thresholds()
    seconds = []
    for merge in (False, True):
        began = time.process_time()
        for episode in range(EPISODES // SAMPLED // 2, EPISODES, EPISODES // SAMPLED):
            if numpy_plan(tables, steps[:episode], betas, merge) != chosen[episode]:
                raise SystemExit(f"The baseline chose differently at episode {episode}.")
        seconds.append((time.process_time() - began) * EPISODES / SAMPLED)
    ratios = [f"{baseline / ours:.0f}x" for baseline in seconds]
    return [name, len(set(map(tuple, chosen))), *seconds, ours, *ratios, f"{TARGET}x", rare]


if __name__ == "__main__":
    threadpool_limits(1)
    print_table(
        f"Finite GOLF, 10^30 hypotheses, {EPISODES:,} episodes, planning each (seconds)",
        ["Class", "Hypotheses played", "NumPy", "NumPy on counts", "optirl", "Ratio",
         "Ratio on counts", "Target", "optirl, rare switching"],
        (
            measure(name, spread, **settings)
            for name, spread, settings in [
                ("Unrelated models, proved β", 1.0, {}),
                ("Unrelated models, β = 3", 1.0, {"beta": 3.0}),
                ("Close models, β = 3", 0.2, {"beta": 3.0}),
            ]
        ),
    )  # fmt: skip
