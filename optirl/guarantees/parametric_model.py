"""The regret bounds of a `ParametricModel` or class, with the family checked on the true model."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from optirl.agents.bandits.class_ucb import ClassUCB
from optirl.agents.opera import OPERA
from optirl.agents.optimistic import OptimisticAgent
from optirl.classes.enclosures.functions import EnclosedFunction, probes
from optirl.confidence.bandit.parametric import ParametricBall, enclosed_at
from optirl.confidence.opera.model_values import KNOWN
from optirl.confidence.opera.parametric_model import ModelSet
from optirl.envs.bandits import BanditEnvironment
from optirl.envs.tabular import TabularMDP
from optirl.guarantees.base import Guarantee, by_optimism, register_guarantee
from optirl_solvers.common import EmptySetError, FloatArray, IntArray

TOLERANCE = 2e-6  # In a chance, or as a share of the range of rewards.
CHECKED_ROUNDS = 30  # Of a bandit, on whose offers its class is checked.


def least_misfit(
    function: EnclosedFunction, outputs: IntArray, targets: FloatArray, units: FloatArray
) -> float:
    """Return the largest error in `units` of the member found nearest to the `targets`."""
    from scipy.optimize import least_squares

    low, widths = function.bounds[:, 0], np.ptp(function.bounds, axis=1)

    def errors(shares: FloatArray) -> FloatArray:
        values = function.values(low + widths * shares)[outputs]
        return np.nan_to_num((values - targets) / units, nan=1e6, posinf=1e6, neginf=1e6)

    def slopes(shares: FloatArray) -> FloatArray:
        jacobian = function.linearize(low + widths * shares)[1][outputs]
        return np.asarray(jacobian * widths / units[:, None])

    def descent(start: FloatArray, steps: int) -> tuple[float, FloatArray]:
        found = least_squares(errors, start, slopes, (0, 1), xtol=1e-14, gtol=1e-15, max_nfev=steps)
        return float(np.abs(found.fun).max()), found.x

    ends = []
    for start in probes(np.tile([0.0, 1.0], (len(low), 1))):
        ends.append(descent(start, 200))
        if ends[-1][0] <= TOLERANCE:
            return ends[-1][0]
    least, nearest = min(ends, key=lambda end: end[0])
    return min(least, descent(nearest, 5000)[0])  # A network's valleys are long and flat.


def _unmet(models: ModelSet, env: Any) -> tuple[str, ...]:
    if not isinstance(env, TabularMDP):
        return ()  # The family is then the user's declaration, which the set tests on its data.
    table = models.table
    true = env.outcomes
    estimation = models.estimation
    n_pairs = env.n_states * env.n_actions
    rows = np.repeat(np.arange(len(true.offsets) - 1), np.diff(true.offsets))
    entries, possible = models.entries(rows % n_pairs, true.next_state)
    if (true.probability[~possible] > 0).any():
        return ("The environment has a transition that no member of the ParametricModel allows.",)
    size = len(table.chance)
    layers = (len(true.offsets) - 1) // n_pairs
    places = rows // n_pairs * size + entries
    chances = np.bincount(places, true.probability, layers * size)
    groups, member = np.unique(places - entries + models.payers[entries], return_inverse=True)
    masses = np.bincount(member, true.probability)
    means = np.bincount(member, true.probability * true.reward) / np.maximum(masses, 1e-300)
    payers = groups % size
    unit = float(np.ptp(env.task.reward_range)) or 1.0
    unknown = (table.reward[payers] != KNOWN) & (masses > 0)
    known = (table.reward[payers] == KNOWN) & (masses > 0)
    if np.abs(means - table.known_reward[payers])[known].max(initial=0.0) > TOLERANCE * unit:
        return ("The known rewards of the ParametricModel are not the environment's.",)
    least, most = np.full(len(groups), np.inf), np.full(len(groups), -np.inf)
    np.minimum.at(least, member[true.probability > 0], true.reward[true.probability > 0])
    np.maximum.at(most, member[true.probability > 0], true.reward[true.probability > 0])
    noise = env.task.target_noise((most - least)[unknown].max(initial=0.0))
    if noise > models.noise * (1 + 1e-9):
        return (f"The declared noise {models.noise:g} is below the true {noise:g}.",)
    misfit = least_misfit(
        estimation.function,
        np.append(np.tile(table.chance, layers), table.reward[payers[unknown]]),
        np.append(chances, means[unknown]),
        np.append(np.ones(len(chances)), np.full(unknown.sum(), unit)),
    )
    if misfit > TOLERANCE:
        return (
            "The environment does not seem to be in the ParametricModel: the nearest member found "
            f"is off by {misfit:.2g}.",
        )
    return ()


@register_guarantee(ModelSet)
def _parametric_model(
    models: ModelSet, agent: OptimisticAgent, env: Any, episodes: int
) -> Guarantee:
    """Follow the run by its returns, and at its end bound the regret under every member."""
    if unmet := _unmet(models, env):
        return Guarantee(unmet=unmet)
    promise = by_optimism(agent)
    by_returns = promise.data_bound
    returns = promise.returns
    if not isinstance(agent, OPERA) or by_returns is None or returns is None:
        return promise
    earlier = agent.completed_rounds

    def data_bound() -> float:
        if returns.episodes < episodes and not agent.finished():
            return by_returns()
        ends = np.cumsum([rounds for _, rounds in agent.rounds])
        played = [
            (policy, min(rounds, int(end) - earlier))
            for (policy, rounds), end in zip(agent.rounds, ends, strict=True)
            if end > earlier
        ]
        if sum(rounds for _, rounds in played) != returns.episodes:  # Others chose some of them.
            return by_returns()
        try:
            return min(by_returns(), models.regret_bound(played))
        except EmptySetError:  # The agent now carries the caveat.
            return math.inf

    return replace(promise, data_bound=data_bound)


def _unmet_means(agent: ClassUCB, ball: ParametricBall, env: BanditEnvironment) -> tuple[str, ...]:
    """Look for a member with the true mean rewards, on the offers of some rounds."""
    offers: dict[bytes, tuple[Any, list[float]]] = {}
    for offer, _, mean, _ in islice(env.rounds(np.random.default_rng(0)), CHECKED_ROUNDS):
        states = agent.states_of(offer)
        if states.tobytes() not in offers:
            offers[states.tobytes()] = states, [*map(mean, range(ball.values(states).size))]
    function = enclosed_at(ball.function_class, np.vstack([each[0] for each in offers.values()]))
    means = np.concatenate([each[1] for each in offers.values()])
    if np.isnan(means).any():  # There is no oracle.
        return ()
    units = np.full(len(means), np.ptp(means) or agent.noise)
    if least_misfit(function, function.places[0].ravel(), means, units) > TOLERANCE:
        return ("The mean rewards do not seem to lie in the agent's class.",)
    return ()


def parametric_class_ucb(
    agent: ClassUCB, ball: ParametricBall, env: BanditEnvironment, episodes: int
) -> Guarantee:
    """At the end of a run, bound the regret of all the agent's choices under every member."""
    if unmet := _unmet_means(agent, ball, env):
        return Guarantee(unmet=unmet)
    last = ball.rounds + episodes

    def data_bound() -> float:
        if ball.rounds < last:
            return math.inf
        try:
            return ball.regret_bound()
        except EmptySetError:  # The agent now carries the caveat.
            return math.inf

    return Guarantee(data_bound=data_bound)
