"""Time rlberry 0.5.0, the last release with compiled planning. `baselines.py` starts this script.

It reads an MDP as JSON on standard input, and prints each agent's seconds per episode.
"""

import json
import sys
from functools import partial

import numpy as np
from baselines_numpy import World
from harness import cpu_time
from rlberry.agents.linear import LSVIUCBAgent
from rlberry.agents.psrl import PSRLAgent
from rlberry.agents.ucbvi import UCBVIAgent
from rlberry.envs import Model
from rlberry.spaces import Discrete
from rlberry.utils.logging import set_level

transitions, rewards, horizon, episodes = json.load(sys.stdin)
world = World(np.array(transitions), np.array(rewards), horizon)


class Simulator(Model):
    """The NumPy baselines' simulator, which is faster than rlberry's own."""

    def __init__(self):
        super().__init__()
        self.observation_space = Discrete(world.n_states)
        self.action_space, self.reward_range = Discrete(world.n_actions), (0.0, 1.0)

    def reset(self, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state, reward = world.step(self.state, action)
        return self.state, reward, False, False, {}


class OneHot:
    def __init__(self, env):
        self.shape = (world.n_states * world.n_actions,)
        self.rows = np.eye(*self.shape).reshape(world.n_states, world.n_actions, -1)

    def map(self, state, action):
        return self.rows[state, action]


def seconds_per_episode(make, count):
    def play():
        make(Simulator(), horizon=horizon, gamma=1.0, seeder=0, copy_env=False).fit(count)

    return cpu_time(play) / count


set_level("ERROR")
times = {
    "UCBVI": seconds_per_episode(UCBVIAgent, episodes),
    "PSRL": seconds_per_episode(PSRLAgent, episodes),
    # Its episodes get slower as they add up, so a short run flatters it.
    "LSVI-UCB": seconds_per_episode(partial(LSVIUCBAgent, feature_map_fn=OneHot), 5),
}
print(json.dumps(times))
