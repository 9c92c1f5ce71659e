"""A survey: episodes that try every action everywhere, in a way that ignores their outcomes.

for each batch, and each layer:
    score each pair of a net by its deviation so far, over its guessed gap      Survey._explored
    take the best pairs that the layer can afford, and elsewhere act greedily   SurveyPolicy
bound V* from all the episodes                                                  survey_upper_bound

A layer's choices depend only on that layer's own states and actions, as the bound requires.
"""

import math
from typing import Protocol

import numpy as np

from optirl.agents.base import Batch
from optirl.classes.kernel_net import JITTER, KernelNet
from optirl.confidence.survey import Episodes, mixture_ridge, reward_noise, survey_upper_bound
from optirl.storage.archive import Stored
from optirl.tasks.policies import checked_states, checked_step
from optirl.tasks.task import Task
from optirl.tasks.transitions import Transitions
from optirl_solvers.common import FloatArray, IntArray, checks

BATCHES = 80
GAP_FLOOR = 2.0  # Of the mean gap. It is added to each, as a small one may be a wrong guess.
SMOOTHING = 0.5  # Times the bound's ridge, in the deviations that rank the pairs.
STAKE = 3.0
GREEDY = -1


class Estimates(Protocol):
    """Estimates of Q* that do not change."""

    def values(self, layer: int, states: FloatArray) -> FloatArray:
        """Return them in the task's own units, of shape (n, A)."""


def survey_stake(task: Task, cost: float) -> float:
    """Return τ for a survey that loses as much as `cost` episodes of uniform play."""
    plays = cost / task.n_actions
    return STAKE * math.sqrt(plays / (task.step_weights @ task.step_weights)) / reward_noise(task)


class SurveyPolicy(Stored):
    """Greedy for some estimates, except in the cells for which `explored` names an action."""

    def __init__(self, estimates: Estimates, net: KernelNet, explored: IntArray) -> None:
        self.estimates = estimates
        self.net = net
        self.explored = explored

    def __call__(self, layer: int, states: FloatArray) -> IntArray:
        """Return the action for each of a batch of states."""
        layer = checked_step(layer, len(self.explored))
        states = checked_states(states)
        named = self.explored[layer, self.net.nearest(states)]
        greedy = self.estimates.values(layer, states).argmax(axis=1)
        return np.asarray(np.where(named == GREEDY, greedy, named))


class Survey(Stored):
    """Plays a fixed number of episodes, and then bounds V*.

    Parameters
    ----------
    task : Task
    estimates : Estimates
        From earlier data.
    net : KernelNet
        Its cells are the places in which an action is tried, and its class holds Q*.
    length : int
        The episodes to play.
    cost : float
        By the estimates, they lose as much as this many episodes of uniform play.

    Attributes
    ----------
    plays : ndarray of shape (H, N, A)
        How often each action has been taken in each cell.
    """

    STATE = ("plays", "parts", "policy", "batch_end")

    def __init__(
        self, task: Task, estimates: Estimates, net: KernelNet, length: int, cost: float
    ) -> None:
        self.task = task
        self.estimates = estimates
        self.net = net
        self.length = length
        self.cost = cost
        values = np.array([estimates.values(layer, net.centres) for layer in range(task.horizon)])
        self.gaps = values.max(axis=2, keepdims=True) - values
        self.plays = np.zeros(values.shape)
        self.parts: list[tuple[FloatArray, IntArray, FloatArray]] = []
        self.policy: SurveyPolicy | None = None
        self.batch_end = 0

    @property
    def episodes(self) -> int:
        """The episodes played so far."""
        return int(self.plays[0].sum())

    def next_batch(self) -> Batch:
        """Return the policy of the batch under way, and the episodes that it has left."""
        played = self.episodes
        if self.policy is None or played == self.batch_end:
            end = min(played + math.ceil(self.length / BATCHES), self.length)
            layers = range(self.task.horizon)
            explored = np.array([self._explored(layer, played, end) for layer in layers])
            vars(self).update(
                policy=SurveyPolicy(self.estimates, self.net, explored), batch_end=end
            )
        assert self.policy is not None
        return Batch(self.policy, self.batch_end - played)

    def _deviations(self, counts: FloatArray) -> FloatArray:
        """Return a Gaussian process's deviation at each centre, after these counts of plays."""
        from scipy.linalg import cholesky, solve_triangular

        gram = self.net.gram
        seen = np.flatnonzero(counts)
        ridge = SMOOTHING * mixture_ridge(self.task, self.net.functions)
        noises = np.diag(ridge / counts[seen] + JITTER * gram.max())
        factor = cholesky(gram[np.ix_(seen, seen)] + noises, lower=True, check_finite=False)
        white = solve_triangular(factor, gram[seen], lower=True, check_finite=False)
        variances = gram.diagonal() - np.einsum("ij,ij->j", white, white)
        return np.asarray(np.sqrt(variances.clip(min=0)))

    def _explored(self, layer: int, played: int, end: int) -> IntArray:
        """Return the action to try in each cell, until the survey has played `end` episodes."""
        plays = self.plays[layer]
        gaps = self.gaps[layer]
        batch = end - played
        shares = (plays.sum(axis=1) + batch / len(plays)) / end
        mean_gap = float(shares @ gaps.mean(axis=1))
        deviations = np.column_stack([self._deviations(counts) for counts in plays.T])
        scores = deviations / (gaps + (GAP_FLOOR * mean_gap or 1.0))
        actions: IntArray = scores.argmax(axis=1)
        order = np.argsort(-scores.max(axis=1), kind="stable")
        costs = (batch * shares * gaps[np.arange(len(gaps)), actions])[order]
        left = self.cost * mean_gap * end / self.length - (plays * gaps).sum()
        actions[order[costs.cumsum() - costs / 2 > left]] = GREEDY
        actions[actions == gaps.argmin(axis=1)] = GREEDY
        return actions

    def asked_for(self, data: Transitions) -> bool:
        """Say whether checked steps are whole episodes of the batch's policy, from the start."""
        rows = data.episode_rows()
        policy = self.policy
        if rows is None or policy is None or data.off_start(self.task):
            return False
        return all(
            np.array_equal(policy(layer, data.state[steps]), data.action[steps])
            for layer, steps in enumerate(rows.T)
        )

    def observe(self, data: Transitions) -> None:
        """Keep episodes that were `asked_for`. Any beyond the batch's end are left out."""
        rows = data.episode_rows()
        assert rows is not None
        rows = rows[: self.batch_end - self.episodes]
        if not len(rows):
            return
        states = data.state[rows]
        actions = data.action[rows]
        cells = self.net.nearest(states.reshape(actions.size, -1)).reshape(actions.shape)
        np.add.at(self.plays, (np.arange(self.task.horizon), cells, actions), 1)
        self.parts.append((states, actions, data.reward[rows]))

    def upper_bound(self, delta: float) -> float:
        """Return a finished survey's bound on V*, which holds with probability ``1 - delta``."""
        episodes = Episodes(*map(np.concatenate, zip(*self.parts, strict=True)))
        stake = survey_stake(self.task, self.cost)
        guess = self.estimates.values
        return survey_upper_bound(self.task, self.net.functions, episodes, guess, stake, delta)

    def check_state(self) -> None:
        """Refuse counts that do not fit the net."""
        checks.require_shape("plays", self.plays.shape, self.gaps.shape)
