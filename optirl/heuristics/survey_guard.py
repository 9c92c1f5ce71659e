"""`auto` for a kernel class: a guard whose guide now and then makes way for a survey.

    once the episodes are due, and a survey may well lower U:               _new_survey
        play it, in the guide's turns                                       _proposal
        U ← the lesser of U and its bound on V*                             _conclude

These rules only choose when to pay for a survey. Its bound holds whatever they choose.
"""

import math

import numpy as np

from optirl.agents.base import Batch
from optirl.agents.guard import EpisodicGuard
from optirl.agents.locking import atomic, locked
from optirl.agents.optimistic import OptimisticAgent
from optirl.agents.survey import Survey, survey_stake
from optirl.classes.kernel_net import KernelNet, has_unrelated_actions
from optirl.confidence.golf.vector_states import SampledChainSet
from optirl.confidence.survey import reward_noise
from optirl.heuristics.kernel_iteration import KernelValueIteration
from optirl.tasks.masked import MaskedTask
from optirl.tasks.task import Task
from optirl.tasks.transitions import Transitions

FIRST_DUE = 2000  # Episodes.
SPACING = 10  # The next survey is due once the episodes have grown by this factor.
RETRY = 2  # The same, for one that was not worth its cost.
LENGTH = 25.0  # Times K^(2/3), after K guided episodes.
COST = 0.65  # Times √proof_budget, of the length.
MOST_STEPS = 2**19  # A survey keeps them all.
CELLS = 256
EXCESS = 3.0  # Times ln(1/δ) / τ: about how far a survey's bound lies above V*.
SETTLED = 0.5  # Of U less the mean return. A guide with more optimism is left to explore.


def can_survey(task: Task) -> bool:
    """Say whether a survey's proof covers the task."""
    whole = not task.infinite and task.terminal is None and not isinstance(task, MaskedTask)
    return whole and task.n_actions > 1 and task.return_span > 0 and reward_noise(task) > 0


class SurveyGuard(EpisodicGuard):
    """An `EpisodicGuard` of GOLF with a kernel class, which also buys surveys.

    Attributes
    ----------
    survey : Survey or None
        The one under way.
    surveys : int
        How many have begun. Each has a fifth of the last one's share of δ.
    survey_bounds : list of float
        The bounds on V* of those that have ended.
    due : int
        The episodes after which the next is considered.
    """

    STATE = ("survey", "surveys", "survey_bounds", "due")
    guide: KernelValueIteration

    def __init__(
        self,
        agent: OptimisticAgent,
        guide: KernelValueIteration,
        patience: float,
        proof_budget: float,
    ) -> None:
        super().__init__(agent, guide, patience, proof_budget)
        self.survey: Survey | None = None
        self.surveys = 0
        self.survey_bounds: list[float] = []
        self.due = FIRST_DUE

    def _delta(self, number: int) -> float:
        """Return the share of survey 1, 2, ..., from what vector states leave unused.

        They have no formula and no bound by gaps, and only a random start needs `errors`.
        """
        shares = self.confidence_set.shares
        unused = shares.deviation + shares.gaps
        if self.task.start is not None:
            unused += shares.errors
        return 4 * unused * 0.2**number

    def _new_survey(self) -> Survey | None:
        """Return a survey for the episodes so far, unless it is unlikely to lower U."""
        task = self.task
        members = self.confidence_set
        assert isinstance(members, SampledChainSet)
        functions = self.guide.function_class
        states = members.statistics.net.centres
        guided, total = self.guided
        length = round(LENGTH * guided ** (2 / 3))
        if length * task.horizon > MOST_STEPS or self.caveats:
            return None
        if not has_unrelated_actions(functions, states[0]):
            return None
        room = self.agent.least_upper_bound - self.low - total / guided
        cost = COST * math.sqrt(self.proof_budget) * length
        noise = -EXCESS * math.log(self._delta(self.surveys + 1)) / survey_stake(task, cost)
        if noise > room or self.guide.optimism() > SETTLED * room:
            return None
        net = KernelNet.covering(functions, states, CELLS)
        error = functions.norm_bound * np.median(net.mixtures(states).errors) + functions.radius
        if noise + error * task.steps_left[0] > room:
            return None
        return Survey(task, self.guide.estimates(), net, length, cost)

    def _proposal(self) -> Batch | None:
        if self.survey is None and self.guided[0] >= self.due:
            survey = self._new_survey()
            due = self.guided[0] * (RETRY if survey is None else SPACING)
            vars(self).update(survey=survey, surveys=self.surveys + bool(survey), due=due)
        return super()._proposal() if self.survey is None else self.survey.next_batch()

    @locked
    def next_batch(self) -> Batch | None:
        """Take the bound of a survey that has ended, and go on as any guard does."""
        survey = self.survey
        if survey is not None and survey.episodes == survey.length:
            self._conclude(survey.upper_bound(self._delta(self.surveys)))
        return super().next_batch()

    @atomic
    def _conclude(self, upper_bound: float) -> None:
        self.survey = None
        self.survey_bounds.append(upper_bound)
        self.agent.least_upper_bound = min(self.agent.least_upper_bound, upper_bound)

    @atomic
    def observe(self, data: Transitions, on_policy: bool = True) -> None:
        """As any guard does. A survey that is given other episodes than it asked for is dropped."""
        survey = self.survey if on_policy and self.turn == "guide" else None
        super().observe(data, on_policy)
        if survey is not None:
            self.survey = None
            if survey.asked_for(data):
                survey.observe(data)
                self.survey = survey

    def optimal_value_bounds(self) -> list[float]:
        return super().optimal_value_bounds() + self.survey_bounds
