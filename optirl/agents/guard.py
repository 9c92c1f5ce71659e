"""A guard: any guide plays, while a certified agent bounds its regret and can take over.

repeat:
    U ← the agent's least proved upper bound on V*                  OptimisticAgent.refresh
    if N U - (returns of the N guided episodes) ≤ the allowance     in_credit
       and the agent's own episodes are not clearly better          outperformed
       and no episode that would lower U is affordable:             affordable_episodes
        play the guide's policy, for a batch that it can afford     _guided_batch
    else:
        play the agent's optimistic plan                            OptimisticAgent.next_batch
    give the transitions to both                                    observe
"""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from optirl.agents.base import Agent, Batch, EpisodicAgent, Wrapper, members
from optirl.agents.locking import atomic, locked
from optirl.agents.opera import OPERA
from optirl.agents.optimistic import Certificate, OptimisticAgent
from optirl.confidence.base import ConfidenceSet, ProgramSet
from optirl.confidence.golf.lipschitz import LipschitzSet
from optirl.radii.deviations import guide_allowance
from optirl.tasks.policies import Policy, action_probabilities, policy_identity
from optirl.tasks.transitions import Transitions, checked_transitions
from optirl_solvers.common import EmptySetError, InputError, checks

REFRESH_GROWTH = 1.25  # While the guide plays, the agent replans as the run grows by this factor.
BATCH_GROWTH = 0.25  # A guide's policy may run again for this share of its unbroken run.
LEAST_PURCHASE = 0.05  # Of the agent's own episodes so far. It keeps the batches few.
STANDARD_ERRORS = 3.0
AT_CAP = 1e-6  # Of the range of returns. Solvers stop this short of its top.
MOST_PATIENCE = 1e100  # Beyond this an allowance could overflow.
SHARED_STATE = (
    "The guide must be another agent than the one that guards it, and share no part with it, or "
    "all data would count twice. Build the two apart."
)


def checked_proof_budget(proof_budget: float) -> float:
    """Refuse a `proof_budget` that is no share."""
    share = checks.non_negative("proof_budget", proof_budget)
    if share > 1:
        raise InputError(
            f"proof_budget is a share of the regret bound, from 0 to 1, got {proof_budget!r}. "
            "For the tightest bound, play the certified agent alone."
        )
    return share


class Guard(Wrapper):
    """A certified agent, and a guide that plays while it may. The arguments are `Guarded`'s."""

    def __init__(self, agent: Agent, guide: Agent, patience: float) -> None:
        if any(member is agent for member in members(guide)):
            raise InputError(SHARED_STATE)
        self.agent = agent
        self.guide = guide
        self.patience = checks.non_negative("patience", patience)
        if self.patience > MOST_PATIENCE:
            raise InputError(f"patience must be at most {MOST_PATIENCE:g}, got {patience!r}.")

    @property
    def wrapped(self) -> tuple[Agent, ...]:
        return self.agent, self.guide

    @property
    def description(self) -> str:
        return f"{self.agent.description}, guarding {self.guide.description}"


class EpisodicGuard(Guard, EpisodicAgent):
    """What `Guarded` makes of episodic agents.

    Attributes
    ----------
    guided, own : (episodes, total return above the lowest possible)
        The episodes that the guide chose, and those that the agent chose.
    information : float
        Γ, what the agent's set has learnt from the guided episodes.
    bought : float
        How far U has fallen through the agent's own episodes. It is 0 without a `proof_budget`.
    """

    STATE: ClassVar[tuple[str, ...]] = (
        "agent",
        "guide",
        "guided",
        "own",
        "information",
        "turn",
        "policy",
        "streak",
        "refreshed",
        "bought",
    )
    agent: OptimisticAgent
    guide: EpisodicAgent

    def __init__(
        self,
        agent: OptimisticAgent,
        guide: EpisodicAgent,
        patience: float = 1.0,
        proof_budget: float = 0.0,
    ) -> None:
        checks.instance("agent", agent, OptimisticAgent, "Guard with GOLF, OPERA or UCBVI.")
        checks.instance("guide", guide, EpisodicAgent, "Derive yours from optirl.EpisodicAgent.")
        super().__init__(agent, guide, patience)
        self.proof_budget = checked_proof_budget(proof_budget)
        if isinstance(agent, OPERA) and agent.form == "v":
            raise InputError('V-type episodes have no regret bound to guard. Pass form="q".')
        guiding = (member for member in members(guide) if isinstance(member, OptimisticAgent))
        if any(member.confidence_set is agent.confidence_set for member in guiding):
            raise InputError(SHARED_STATE)
        for name in ("horizon", "n_states", "n_actions", "discount"):
            if getattr(getattr(guide, "task", None), name, "unset") != getattr(agent.task, name):
                raise InputError(
                    f"The guide's task has another {name} than the agent's. Build both from one "
                    "task, and keep it as the guide's .task."
                )
        self.task = agent.task
        self.replan = guide.replan
        self.low = self.task.return_range[0]
        self.span = self.task.return_span
        self.guided = self.own = (0, 0.0)
        self.information = self.bought = 0.0
        self.turn: str | None = None  # Who chose the batch under way.
        self.policy: Policy | None = None  # The guide's latest, played for `streak` episodes.
        self.streak = self.refreshed = 0

    @property
    def confidence_set(self) -> ConfidenceSet:
        """The certified agent's set, which has all the data."""
        return self.agent.confidence_set

    def allowance(self, room: float | None = None) -> float:
        """Return the apparent regret that the guide may have run up so far."""
        episodes, total = self.guided
        if room is None:  # Noise can take the mean return out of its range.
            room = min(max(self.span - total / max(episodes, 1), 0.0), self.span)
        return guide_allowance(
            episodes,
            room=math.hypot(room, self.task.noise),
            horizon=float(self.task.steps_left[0]),
            information=self.information,
            patience=self.patience,
        )

    def in_credit(self) -> bool:
        """Say whether the guided episodes fall short of U by no more than the allowance."""
        episodes, total = self.guided
        return episodes * (self.agent.least_upper_bound - self.low) - total <= self.allowance()

    def outperformed(self) -> bool:
        """Say whether the agent's own episodes have clearly earned more than the guide's.

        This only ever takes turns from the guide, so the regret bound does not rest on it.
        """
        if not (self.own[0] and self.guided[0]):
            return False
        lead = 0.0
        for sign, (episodes, total) in ((1, self.own), (-1, self.guided)):
            mean = total / episodes
            variance = max(mean * (self.span - mean), 0.0)  # The most that this mean allows.
            variance += self.task.return_noise**2
            lead += sign * mean - STANDARD_ERRORS * math.sqrt(variance / episodes)
        return lead > 0

    def affordable_episodes(self) -> int:
        """Return how many episodes the agent may play now to lower U, though the guide could play.

        What its episodes lose to the guide's mean must stay within a share of the bound that the
        run would have without them. The regret bound holds for any number of them.
        """
        guided, guided_total = self.guided
        own, own_total = self.own
        if not (guided and self.span):
            return 0
        mean = guided_total / guided
        upper = self.agent.least_upper_bound - self.low
        unproved = min(max(upper + self.bought - mean, 0.0), self.span)
        share = self.proof_budget * unproved / self.span  # A good bound is worth less to improve.
        if upper >= (1 - AT_CAP) * self.span:  # Nothing shows yet that U can be lowered.
            share *= self.proof_budget
        left = share * (guided + own) * unproved - (own * mean - own_total)
        if left <= 0:
            return 0
        most = math.sqrt(self.proof_budget) * guided - own
        if mean > 0:  # An episode can lose no more than the guide's mean.
            most = min(most, left / mean)
        return int(most) if most >= LEAST_PURCHASE * own else 0

    def _guides_turn(self) -> bool:
        return self.in_credit() and not self.outperformed()

    def _refresh(self) -> None:
        before = self.agent.least_upper_bound
        self.agent.refresh(to_play=self.turn == "agent" or self.affordable_episodes() > 0)
        self.refreshed = self.agent.episodes
        if self.turn == "agent":
            self.bought += before - self.agent.least_upper_bound

    @locked
    def next_batch(self) -> Batch | None:
        """Return the guide's next batch if it may play one, and otherwise the agent's."""
        if self.turn == "agent":
            due = self.proof_budget > 0  # To see what its batch has bought.
        else:
            overdue = self.agent.episodes >= REFRESH_GROWTH * self.refreshed
            due = overdue or not self._guides_turn() or self.affordable_episodes() > 0
        if due:
            self._refresh()
            if self.agent.finished():
                return None
        allowed = self._guides_turn()
        affordable = self.affordable_episodes() if allowed else 0
        batch = self._proposal() if allowed and not affordable else None
        if batch is not None:
            checks.instance("The guide's batch", batch, tuple, "Return Batch(policy, episodes).")
            return self._guided_batch(*batch)
        batch = self.agent.next_batch()
        self.turn = "agent"
        if batch is not None and affordable:
            return Batch(batch.policy, min(batch.episodes, affordable))
        return batch

    def _proposal(self) -> Batch | None:
        try:
            return self.guide.next_batch()
        except EmptySetError:  # A heuristic's set may be empty where the proved one is not.
            return None

    @atomic
    def _guided_batch(self, policy: Policy, wanted: int) -> Batch:
        """Cut a batch so that it can lose no more than the allowance, or than its policy has."""
        wanted = checks.integer("The episodes of the guide's batch", wanted)
        task = self.task
        if task.n_states is not None and not isinstance(policy, np.ndarray):
            # A function may change as the guide learns, and only its table shows that.
            policy = action_probabilities(policy, task.horizon, task.n_states, task.n_actions)
        if policy_identity(policy) != policy_identity(self.policy):
            self.streak = 0
        self.turn = "guide"
        self.policy = policy if callable(policy) else copy.copy(policy)
        affordable = max(BATCH_GROWTH * self.streak, self.allowance() / (self.span or 1.0))
        return Batch(policy, min(wanted, 1 + int(affordable)))

    @atomic
    def observe(self, data: Transitions, on_policy: bool = True) -> None:
        """Give transitions to both agents, and count the returns for whoever chose them.

        Pass ``on_policy=False`` for episodes that `next_batch` did not ask for.
        """
        turn = self.turn if on_policy else None
        checked_transitions(data, self.task, whole=turn is not None)
        known = self._information()
        # The guide may be a user's own code: it could write on the data, or raise. So it gets a
        # copy, and goes first.
        columns: list[Any] = [column.copy() for column in data.columns]
        shown = Transitions(data.episodes, *columns)
        (self.guide.observe if turn == "guide" else self.guide.observe_off_policy)(shown)
        self.agent.observe(data, on_policy=turn == "agent")
        total = data.total_return(self.task) if turn else 0.0
        earned = total - data.episodes * self.low
        if turn == "guide":
            self.guided = self.guided[0] + data.episodes, self.guided[1] + earned
            self.information += self._information() - known
            self.streak += data.episodes
            upper_bound = self.agent.least_upper_bound
            self.agent.data_checks.add_returns(data.episodes, total, upper_bound)
        elif turn == "agent":
            self.own = self.own[0] + data.episodes, self.own[1] + earned

    def _information(self) -> float:
        known = self.confidence_set
        return (
            float(known.information.sum()) if isinstance(known, ProgramSet | LipschitzSet) else 0.0
        )

    def observe_off_policy(self, data: Transitions) -> None:
        self.observe(data, on_policy=False)

    def certificate(self, policy: Policy | None = None) -> Certificate:
        """Return proved intervals for V* and for a policy, by default the one being played."""
        guiding = policy is None and self.turn == "guide"
        return self.agent.certificate(self.policy if guiding else policy)

    def output_policy(self) -> Policy | None:
        """Return the policy that the certified agent recommends, if that is its purpose."""
        return self.agent.output_policy()

    @locked
    def details(self) -> dict[str, Any]:
        """Return the share of the episodes that the guide chose, and the agent's own figures."""
        share = self.guided[0] / max(self.guided[0] + self.own[0], 1)
        return {"guided_share": share, **self.agent.details()}

    def plan_history(self) -> Sequence[tuple[int, float, float]]:
        return self.agent.plan_history()
