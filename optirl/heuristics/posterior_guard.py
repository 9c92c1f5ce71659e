"""`auto` on a linear bandit: a guard whose guide reads the certified agent's own ridge fits.

for each round:
    α ← the agent's ridge of most evidence                            `_likeliest_ridge`
    proposal ← the arm of highest posterior mean + bonus, at α        `PosteriorUCB.scores`
    play it if in credit, and charge it as `BanditGuard` does         `PosteriorGuard.select`
    give the reward to the agent alone                                `PosteriorGuard.update`
"""

import math
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from optirl.agents.bandits.base import BanditAgent, Decision
from optirl.agents.bandits.guard import BanditGuard
from optirl.agents.bandits.inputs import Name
from optirl.agents.bandits.linucb import LinUCB
from optirl.confidence.bandit.base import SHARED, highest
from optirl.confidence.bandit.fit_state import FitStates
from optirl.confidence.bandit.linear import LinearModels
from optirl.confidence.bandit.simd import Direct
from optirl.heuristics.auto_bandit import bonuses
from optirl.heuristics.reward_models import NOISE_ROWS
from optirl.statistics.ascent import ascend
from optirl.tasks.bandit import Ball, Box
from optirl_solvers.backends.registry import resolve_backend
from optirl_solvers.common import FloatArray, InputError

RIDGE_PRIOR = 2.0  # What each step from the base ridge adds to -2 ln evidence.
ONE_MODEL = np.ones(1)  # Its count, which matters only beside those of other models.


@Direct
def _likeliest_ridge(fit_states: FitStates) -> tuple[int, float, float]:
    """Return its index, the noise variance, and the rows for each effective weight.

    The noise is integrated out, from a prior at the declared one. The effective number of weights
    is the slope of -Γ in ln α.
    """
    fits = fit_states[0]
    rows = fits.count + NOISE_ROWS
    prior = NOISE_ROWS * fits.noise * fits.noise
    best = 0
    least = math.inf
    for index in range(fits.n_ridges):
        score = rows * math.log(fits.losses[index] + prior) + fits.information[index]
        score += RIDGE_PRIOR * abs(index - fits.base)
        if score < least:
            best = index
            least = score
    below = max(best - 1, 0)
    above = min(best + 1, fits.n_ridges - 1)
    fall = fits.information[below] - fits.information[above]
    weights = fall / math.log(fits.ridges[above] / fits.ridges[below])
    return best, (fits.losses[best] + prior) / rows, fits.count / (weights + 1)


def can_guide_itself(agent: object) -> bool:
    """Say whether an agent fits one linear model at a grid of ridges, and solves no program."""
    return (
        isinstance(agent, LinUCB)
        and agent.roster is None
        and agent.confidence == "mixture"
        and type(agent.model) is LinearModels
        and not agent.exact
        and agent.backend is resolve_backend("native")
    )


class PosteriorUCB(BanditAgent):
    """A heuristic that plays as `AutoBandit` does, on the fits of a `LinUCB` that learns for it."""

    def __init__(self, agent: LinUCB) -> None:
        self.agent = agent
        self.model = cast(LinearModels, agent.model)

    def scores(self, rows: FloatArray) -> FloatArray:
        """Return the posterior mean plus the bonus of checked rows. Hold the agent's lock."""
        ridge_index, noise, usual_rows = _likeliest_ridge.call(self.model.fit_states)
        moments = self.model.moments_at(rows, 0, ridge_index)
        means = moments[0]
        deviations = moments[1]
        deviations *= noise
        np.sqrt(deviations, out=deviations)
        bonuses(moments[..., None], ONE_MODEL, SHARED, SHARED, noise, 0.0, usual_rows)
        return np.asarray(means + deviations)

    def select(self, arms: Any) -> Any:
        """Return the index of the row of highest score, or such a point of a `Box`."""
        agent = self.agent
        with agent.lock:
            if isinstance(arms, Box):
                low, high = arms.corners(self.model.dim)
                return ascend(self.scores, low, high, np.empty((0, self.model.dim)), agent.rng)
            return highest(self.scores(agent.read_offer(arms)), agent.tie_seed)

    def update(self, features: Any, reward: Any) -> None:
        """Learn nothing, since the agent does."""


class PosteriorGuard(BanditGuard):
    """`LinUCB`, guarding a `PosteriorUCB` on its own fits, so that each reward is learnt once.

    That guide knows all that the intervals do, so they are not asked to rule its arm out.
    """

    agent: LinUCB
    guide: PosteriorUCB

    def __init__(self, agent: LinUCB, patience: float) -> None:
        if not can_guide_itself(agent):
            raise InputError("Only the default LinUCB, with shared weights, can guide itself.")
        super().__init__(agent, PosteriorUCB(agent), patience)

    def select(self, arms: Any = None, available: Iterable[Name] | None = None) -> Any:
        """Choose as `BanditGuard.select` does, but bound only the arms that set the charge."""
        agent = self.agent
        model = self.guide.model
        with self.lock, agent.lock:
            if agent.exploration or available is not None or isinstance(arms, Ball | Box):
                return super().select(arms, available)
            rows = agent.read_offer(arms)
            guided = self.in_credit()
            if guided:
                index = highest(self.guide.scores(rows), agent.tie_seed + 1)
            else:
                index = model.try_best(rows, SHARED, agent.tie_seed)
            lower, upper, rival = model.contest(rows, index)
            if lower > upper:  # The general path reports the contradiction.
                return super().select(arms)
            agent.tie_seed += 1
            self._charge(rival - lower, guided, overruled=rival > upper)
            return index

    def update(self, features: Any, reward: Any, arm: Any = None) -> None:
        """Learn one reward, or a batch, as `LinUCB.update` does."""
        with self.lock:
            self.agent.update(features, reward, arm)

    def learn(self, offer: Any, choice: Any, reward: float) -> None:
        """Learn from a round in which ``select(offer)`` returned `choice`."""
        with self.lock:
            self.agent.learn(offer, choice, reward)

    def _proposal(self, record: Decision, arms: Any, available: Iterable[Name] | None) -> int:
        return int(self.guide.select(arms))
