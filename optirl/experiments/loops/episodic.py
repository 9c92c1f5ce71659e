"""Playing an episodic agent, batch by batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from optirl.agents.base import EpisodicAgent
from optirl.agents.optimistic import OptimisticAgent
from optirl.envs.episodic import EpisodicEnvironment
from optirl.envs.generative import GenerativeModel, QuerySampler, simulator
from optirl.envs.linear import LinearMDP
from optirl.envs.tabular import TabularMDP
from optirl.experiments.audit import accountable
from optirl.experiments.loops import Schedule, play
from optirl.experiments.loops.recorder import SPARSE_FROM, Recorder, Row, next_checkpoint
from optirl.experiments.result import PlanTrace, RunResult
from optirl.guarantees.base import guarantee, rests_on_users_rule
from optirl.tasks.policies import Policy, action_probabilities, policy_identity
from optirl.tasks.task import MAX_EPISODES, Task
from optirl.tasks.transitions import Queries, Transitions
from optirl_solvers.common import InputError, checks
from optirl_solvers.common.blas import one_thread

Share = TypeVar("Share")
Work = Callable[[Share, np.random.Generator], Transitions]
LEAST_EPISODES = 20  # A shorter run has had no time to learn.
NEAR_BEST = 0.1  # A run that ends this near the best, as a share of its room, needs no advice.
MAX_TRAJECTORY_STEPS = 2**18  # Steps held in memory at once.
DEAR_DRAW = 2**18  # Outcomes. With more, a long run has fewer checkpoints, as each costs a draw.
FEW_EPISODES = 10  # Up to here, trajectories are cheaper than multinomials.
TRACED_EPISODES = 100 * FEW_EPISODES  # Up to here, checkpoints are no further apart than that.


def _do_share(work: Work[Share], share: Share, rng: np.random.Generator) -> Transitions:
    with one_thread():
        return work(share, rng)


def gather(
    work: Work[Share], shares: Sequence[Share], rng: np.random.Generator, jobs: int
) -> Transitions:
    """Do each agent's share with its own random stream, so that `jobs` changes nothing."""
    if len(shares) == 1:
        return work(shares[0], rng)
    from joblib import delayed
    from joblib.parallel import get_active_backend

    from optirl.experiments.workers import parallel

    if getattr(get_active_backend()[0], "uses_threads", False):
        jobs = 1  # Threads, which joblib uses inside its own workers, would share one simulator.
    streams = zip(shares, rng.spawn(len(shares)), strict=True)
    return Transitions.joined(parallel(jobs)(delayed(_do_share)(work, *each) for each in streams))


def deal_rollouts(
    env: EpisodicEnvironment,
    policy: Policy,
    episodes: int,
    rng: np.random.Generator,
    agents: int,
    jobs: int,
) -> Transitions:
    """Play `episodes` trajectories, dealt round-robin to `agents`, in `jobs` processes."""
    if agents == 1:
        return env.sample_trajectories(policy, episodes, rng)
    shares = [len(range(agent, episodes, agents)) for agent in range(min(agents, episodes))]
    return gather(partial(env.sample_trajectories, policy), shares, rng, jobs)


def deal_queries(
    simulator: QuerySampler, queries: Queries, rng: np.random.Generator, agents: int, jobs: int
) -> Transitions:
    """Answer `queries`, dealt round-robin to `agents`, in `jobs` processes."""
    ends = np.append(0, queries.count.cumsum())
    shares = []
    for agent in range(min(agents, ends[-1])):
        counts = np.diff((ends - agent - 1) // agents)
        rows = counts > 0
        shares.append(
            Queries(queries.layer, queries.state[rows], queries.action[rows], counts[rows])
        )
    return gather(simulator, shares, rng, jobs)


class ActionWatch:
    """Finds out whether the second half of a run took one action only."""

    def __init__(self, task: Task, episodes: int) -> None:
        self._task = task
        self._unwatched = episodes // 2
        self.actions: set[int] = set()

    def add(self, data: Transitions) -> None:
        """Note the actions that were really taken, until two have differed."""
        self._unwatched -= data.episodes
        if self._unwatched < 0 and len(self.actions) < 2:
            taken = data.action[~self._task.terminated(data.state)]
            self.actions.update(np.bincount(taken).nonzero()[0].tolist())


def _ends_well(result: RunResult, task: Task) -> bool:
    """Say whether the last tenth of a run was nearly optimal or, with no oracle, near the cap."""
    trace = result.trace
    low, high = task.return_range
    before = max(int(trace.episodes.searchsorted(0.9 * result.episodes, "right")) - 1, 0)
    episodes = max(result.episodes - int(trace.episodes[before]), 1)
    if result.regret is None or result.optimal_value is None:
        loss = high - (result.total_reward - trace.reward[before]) / episodes
    else:
        loss = (result.regret - trace.regret[before]) / episodes
        high = result.optimal_value
    # Measured from 0 too, since a range that was merely assumed may reach far below any return.
    return bool(loss <= NEAR_BEST * min(high - low, abs(high) or high - low))


def advise(result: RunResult, agent: EpisodicAgent, watch: ActionWatch) -> tuple[str, ...]:
    """Return what the agent says of itself, and what its plans and actions show."""
    task = agent.task
    found = list(agent.advice)
    if result.episodes < LEAST_EPISODES or _ends_well(result, task):
        return tuple(found)
    learner = "net-ucb" if task.n_states is None else "auto"
    if agent.stuck_at_cap(result.episodes):
        found.append(
            f"Plans are stuck at the highest return, {task.return_range[1]:g}, so the confidence "
            "set is still too wide to tell actions apart. Play more episodes, declare a tighter "
            f"return_range, or let a guide play: try {learner}, alone or in optirl.Guarded."
        )
    if len(watch.actions) == 1 < task.n_actions:
        found.append(
            f"The second half of the run took only action {min(watch.actions)}. Unless that is "
            "best everywhere, the agent's values tie or cannot depend on the state: check its "
            f"features, or try {learner}."
        )
    return tuple(found)


def require_matching_task(agent: EpisodicAgent, env: Any) -> None:
    """Refuse an environment that the agent was not built for."""
    name = f"The environment of {type(agent).__name__}"
    checks.instance(name, env, EpisodicEnvironment, "Choose an MDP, or a bandit agent.")
    task = getattr(agent, "task", None)
    checks.instance("The agent's task", task, Task, "Set self.task to the environment's .task.")
    for name in ("discount", "infinite", "horizon", "n_states", "n_actions"):
        told = getattr(agent.task, name)
        true = getattr(env.task, name)
        if told != true:
            raise InputError(
                f"The agent was built for {name} {told}, but the environment's is {true}. "
                "Build the agent from this environment's .task."
            )


def sampler(
    env: EpisodicEnvironment, schedule: Schedule, agents: int = 1
) -> Callable[[Policy, int], Transitions]:
    """Return a function that plays up to a given number of episodes: as many as fit in memory."""
    rng = schedule.rng
    automatic = schedule.simulate == "auto"
    by_counts = env.simulates_counts if automatic else schedule.simulate == "counts"
    most = max(MAX_TRAJECTORY_STEPS // env.task.horizon, 1)

    def sample(policy: Policy, episodes: int) -> Transitions:
        if by_counts and not (automatic and episodes <= FEW_EPISODES):
            return env.sample_counts(policy, min(episodes, env.most_counted), rng)
        asked = min(episodes, most)
        data = deal_rollouts(env, policy, asked, rng, agents, schedule.jobs)
        if not isinstance(data, Transitions) or data.episodes != asked:
            raise InputError(
                f"{type(env).__name__}.sample_trajectories must return Transitions of as many "
                f"episodes as it is asked for, here {asked}."
            )
        return data

    return sample


class CheckpointSampler:
    """Draws a run's batches so that the reward up to every checkpoint is known.

    A draw usually ends at the next checkpoint. But early checkpoints are so dense that on a small
    table they would take most of the time, so there a draw goes past them.

    Attributes
    ----------
    traced : bool
        Whether the latest draw did so, and holds trajectories in the order played.
    """

    def __init__(
        self, agent: EpisodicAgent, env: EpisodicEnvironment, schedule: Schedule, recorder: Recorder
    ) -> None:
        self._env = env
        self._rng = schedule.rng
        self._recorder = recorder
        self._sample = sampler(env, schedule, agent.agents)
        self._most = MAX_TRAJECTORY_STEPS // env.task.horizon
        self._passes = self._traces = False
        if (type(env) is TabularMDP or type(env) is LinearMDP) and not recorder.sparse:
            # A user's bound need not hold between checkpoints.
            self._passes = agent.agents == 1 and not rests_on_users_rule(agent)
            self._traces = env.draws_in_order and schedule.simulate != "counts"
        self.traced = False
        self._start: Row | None = None
        self._passed: list[tuple[int, float]] = []

    def __call__(self, policy: Policy, episodes: int) -> Transitions:
        """Play up to `episodes`."""
        recorder = self._recorder
        played = recorder.played
        stops = [min(recorder.room, episodes)]
        last = TRACED_EPISODES if self._traces and played < TRACED_EPISODES else SPARSE_FROM
        while self._passes and stops[-1] < min(episodes, last - played):
            stop = min(next_checkpoint(played + stops[-1]) - played, episodes)
            if stop > self._most:
                break
            stops.append(stop)
        self.traced = len(stops) > 1 and last == TRACED_EPISODES
        if len(stops) == 1:
            return self._sample(policy, stops[0])
        self._start = recorder.take_bounds()
        task = self._env.task
        if self.traced:
            data = self._env.sample_trajectories(policy, stops[-1], self._rng)
            totals = data.returns(task).cumsum().tolist()
            rewards = [totals[stop - 1] for stop in stops]
        else:
            parts = [self._sample(policy, stop - first) for first, stop in pairwise([0, *stops])]
            data = Transitions.joined(parts)
            rewards = list(accumulate(part.total_return(task) for part in parts))
        self._passed = list(zip(stops[:-1], rewards, strict=False))
        return data

    def record_passed(self) -> None:
        """Record the checkpoints inside the latest draw, once the recorder has counted it."""
        if self._start is not None:
            self._recorder.fill_in(self._start, self._passed)
            self._start = None


class PolicyOracle:
    """The true loss of the policy in force, evaluated once for each switch."""

    def __init__(self, env: EpisodicEnvironment) -> None:
        self._env = env
        self._identity: object = None
        self.policy: Policy | None = None
        self.switches = -1
        self.loss = math.nan
        self.error = 0.0

    def follow(self, policy: Policy) -> None:
        """Note the policy of the next batch."""
        identity = policy_identity(policy)
        task = self._env.task
        if callable(policy) and task.n_states is not None:  # It may change as its agent learns.
            table = action_probabilities(policy, task.horizon, task.n_states, task.n_actions)
            identity = policy, table.tobytes()
        if identity != self._identity:
            self._identity = identity
            self.policy = policy
            self.switches += 1
            loss = self._env.suboptimality(policy)
            self.loss = math.nan if loss is None else loss
            self.error = self._env.suboptimality_error(policy)


def batches(
    agent: EpisodicAgent,
    env: EpisodicEnvironment,
    schedule: Schedule,
    *,
    sample: Callable[[Policy, int], Transitions] | None = None,
    follow: Callable[[Policy], None] = lambda policy: None,
) -> Iterator[Transitions]:
    """Play the agent's batches, and yield their data once the agent has seen them.

    A batch comes in parts if it would not fit in memory, or if `sample` plays less of it.
    `follow` gets its policy first, since an agent may change that in place as it learns.
    """
    sample = sample or sampler(env, schedule, agent.agents)
    played = 0
    answer = _query_answerer(agent, env, schedule) if agent.asks_queries else None
    by_default = schedule.simulate == "auto" and schedule.episodes == MAX_EPISODES
    if by_default and not env.simulates_counts:
        agent.require_playable_by_steps(type(env).__name__)
    # An agent that stops itself is asked once more, so that it can act on its last batch.
    while played < schedule.episodes or agent.stops_itself:
        batch = agent.next_batch()
        if batch is None:
            return
        checks.instance("The result of next_batch", batch, tuple, "Return Batch(policy, episodes).")
        policy, length = batch
        if type(length) is not int or length < 1:
            length = checks.integer("The episodes of a batch", length)
        end = min(played + length, schedule.episodes)
        if played == end:
            return
        follow(policy)
        while played < end:
            data = sample(policy, end - played)
            agent.observe(data)
            if answer is not None:
                agent.ask_queries(answer)
            played += data.episodes
            yield data


def _query_answerer(
    agent: EpisodicAgent, env: EpisodicEnvironment, schedule: Schedule
) -> Callable[[Queries], Transitions]:
    """Return a function that puts queries to the environment's generative model."""
    model = simulator(env, "olive-generative")
    # A table answers all agents' queries in one multinomial draw.
    askers = agent.agents if isinstance(env, GenerativeModel) else 1
    return partial(deal_queries, model, rng=schedule.rng, agents=askers, jobs=schedule.jobs)


@play.register
def play_episodes(agent: EpisodicAgent, env: Any, schedule: Schedule) -> RunResult:
    """Play until the agent or the schedule is done, and record its regret."""
    require_matching_task(agent, env)
    promise = guarantee(agent, env, schedule.episodes)
    planner = accountable(agent)
    if promise.linear_mdp is not None and isinstance(planner, OptimisticAgent):
        planner.confidence_set.note_linearity(promise.linear_mdp)
    sparse = env.most_rows > DEAR_DRAW
    recorder = Recorder(
        agent, promise, schedule.episodes, schedule.progress, env.task.return_span, sparse
    )
    oracle = PolicyOracle(env)
    regret_error = 0.0
    watch = ActionWatch(env.task, schedule.episodes)
    sample = None if agent.stops_itself else CheckpointSampler(agent, env, schedule, recorder)
    for data in batches(agent, env, schedule, sample=sample, follow=oracle.follow):
        schedule.watch(data)
        watch.add(data)
        if promise.returns is not None:
            promise.returns.add(data, traced=sample is not None and sample.traced)
        if promise.plays is not None:
            promise.plays.add(data)
        last = recorder.played + data.episodes == schedule.episodes
        if last and isinstance(planner, OptimisticAgent):
            planner.prove()
        recorder.add(data.episodes, data.total_return(env.task), data.episodes * oracle.loss)
        if sample is not None:
            sample.record_passed()
        # Errors of different policies may be correlated, so they add and not in squares.
        regret_error += data.episodes * oracle.error
    details: dict[str, Any] = {"regret_error": regret_error} if regret_error else {}
    output = agent.output_policy()
    if output is not None:
        details["suboptimality"] = env.suboptimality(output)
    policy = oracle.policy if output is None else output
    result = recorder.result(
        optimal_value=env.optimal_value,
        switches=max(oracle.switches, 0),
        details=details,
        policy=None if policy is None else env.adapt(policy),
    )
    return with_plans(replace(result, advice=advise(result, agent, watch)), agent)


def with_plans(result: RunResult, agent: EpisodicAgent) -> RunResult:
    """Add the plans of an optimistic agent to the result of its run."""
    if not agent.plan_history():
        return result
    episode, value, upper_bound = map(np.array, zip(*agent.plan_history(), strict=True))
    return replace(result, plans=PlanTrace(episode=episode, value=value, upper_bound=upper_bound))
