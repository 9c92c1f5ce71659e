"""`auto` with a kernel class, on an MDP whose chances are Matérn functions of a real state.

There are 3 actions and 5 steps, and the class has the true kernel and a norm bound of 12. Each run
has 10⁴ episodes. The constants of the guide and of surveys were chosen on instances 0 to 3, with
other seeds than these. Regret and its bound are shares of uniform play's regret. The times include
the exact regret's. A `proof_budget` of 0 buys no survey.
"""

import time
from itertools import starmap

import numpy as np
from harness import print_table
from sklearn.gaussian_process.kernels import Matern

import optirl
from optirl.tasks.policies import Policy
from optirl_solvers.common import FloatArray

KERNEL = Matern(0.3, nu=1.5)
KNOTS = np.linspace(0, 1, 6)[:, None]
GRID = (np.arange(400)[:, None] + 0.5) / 400
HORIZON = 5
EPISODES = 10**4
FIRST_SEED = 100
CASES = [(0, None, 10), (0, 0.0, 2), *((instance, None, 2) for instance in range(1, 7))]


class TwoHalves(optirl.EpisodicEnvironment):
    """A step pays 0 or 1, and lands uniformly on the lower or the upper half of [0, 1].

    Each action's chances of the pay and of the upper half interpolate random values at six knots.
    """

    def __init__(self, seed: int = 0) -> None:
        heights = np.random.default_rng(seed).uniform(0.1, 0.85, (2, len(KNOTS), 3))
        self.weights = np.linalg.solve(KERNEL(KNOTS), heights)
        self.task = optirl.Task(
            horizon=HORIZON,
            n_actions=3,
            reward_range=(0, 1),
            return_range=(0, HORIZON),
            start=GRID[40],
            stationary=True,
        )
        self.optimal_value = self.value("best")

    def _chances(self, states: FloatArray) -> FloatArray:
        return np.asarray(KERNEL(states, KNOTS) @ self.weights)

    def value(self, policy: Policy | str) -> float:
        """Return the value of a policy, of the "best" one, or of "uniform" play."""
        pay, upper = self._chances(GRID)
        values = np.zeros(len(GRID))
        for layer in reversed(range(HORIZON)):
            below, above = values.reshape(2, -1).mean(axis=1)
            table = pay + below + upper * (above - below)
            if callable(policy):
                values = table[np.arange(len(GRID)), policy(layer, GRID)]
            else:
                values = table.max(axis=1) if policy == "best" else table.mean(axis=1)
        return float(values[40])

    def suboptimality(self, policy: Policy) -> float:
        return self.optimal_value - self.value(policy)

    def sample_trajectories(
        self, policy: Policy, episodes: int, rng: np.random.Generator
    ) -> optirl.Transitions:
        path = np.full((episodes, HORIZON + 1, 1), GRID[40])
        actions = np.empty((episodes, HORIZON), np.int64)
        rewards = np.empty((episodes, HORIZON))
        for layer in range(HORIZON):
            actions[:, layer] = policy(layer, path[:, layer])
            chances = self._chances(path[:, layer])[:, np.arange(episodes), actions[:, layer]]
            rewards[:, layer], half = rng.random((2, episodes)) < chances
            path[:, layer + 1, 0] = (half + rng.random(episodes)) / 2
        return optirl.Transitions.from_paths(path, actions, rewards)


def row(instance: int, budget: float | None, seeds: int) -> tuple[object, ...]:
    """Return the mean and the worst of the regret and of the bound, and the mean CPU seconds."""
    env = TwoHalves(instance)
    uniform = EPISODES * (env.optimal_value - env.value("uniform"))
    functions = optirl.KernelClass(KERNEL, 12, n_actions=3)
    shares = []
    began = time.process_time()
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        agent = optirl.auto(env.task, functions, proof_budget=budget)
        result = optirl.run(env, agent, EPISODES, seed=seed)
        shares.append((result.regret / uniform, result.bound / uniform))
    seconds = (time.process_time() - began) / seeds
    regrets, bounds = np.transpose(shares)
    figures = regrets.mean(), regrets.max(), bounds.mean(), bounds.max()
    return instance, "default" if budget is None else budget, seeds, *figures, seconds


if __name__ == "__main__":
    columns = ["instance", "proof_budget", "seeds", "regret", "worst", "bound", "worst"]
    print_table("A kernel MDP", [*columns, "CPU seconds"], starmap(row, CASES))
