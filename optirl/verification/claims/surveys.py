"""A survey's bound stays above V*, where its bets decide that and where its norm bound does."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from optirl.classes.kernel import KernelClass
from optirl.confidence.survey import Episodes, survey_upper_bound
from optirl.tasks.task import Task
from optirl.verification.evidence import at_most, radius_coverage
from optirl.verification.model import Check, Trial, claim
from optirl_solvers.common import FloatArray

DELTA = 0.2
EPISODES = 400
PLACES = np.array([0.0, 0.5, 1.0])
PRIZE = 0.5


def _class(norm_bound: float, n_actions: int) -> KernelClass:
    from sklearn.gaussian_process.kernels import RBF

    return KernelClass(RBF(0.3), norm_bound, n_actions=n_actions)


def _constant_guess(value: float, n_actions: int, layer: int, states: FloatArray) -> FloatArray:
    return np.full((len(states), n_actions), value)


def _coin_peak(task: Task, scale: float, rng: np.random.Generator) -> float:
    """Return the share of the bound's bonus that the shortfall of the mean reward takes up."""
    shape = EPISODES, 1
    rewards = rng.normal(0.5, task.noise, shape) if task.noise else rng.random(shape).round()
    episodes = Episodes(np.zeros((*shape, 1)), np.zeros(shape, np.int64), rewards)
    stake = np.sqrt(-2 * np.log(DELTA) * EPISODES) / (task.noise or 0.5)
    guess = partial(_constant_guess, 0.5, 1)
    bound = survey_upper_bound(task, _class(1.0, 1), episodes, guess, stake, DELTA)
    return float((0.5 - rewards.mean()) / (bound - rewards.mean())) / scale


def _hidden_prize_bound(scale: float, rng: np.random.Generator) -> float:
    """Return the bound where action 1 pays in the middle place alone, and is never taken there."""
    count = 25 * EPISODES
    places = rng.integers(len(PLACES), size=count)
    states = np.column_stack([np.zeros(count), PLACES[places]])[:, :, None]
    actions = rng.integers(2, size=(count, 2))
    actions[places == 1, 1] = 0
    gram = _class(1.0, 2).kernel(PLACES[:, None])
    norm = PRIZE * np.sqrt(np.linalg.inv(gram)[1, 1])
    task = Task(horizon=2, n_actions=2, reward_range=(0, 1), start=np.zeros(1))
    episodes = Episodes(states, actions, np.zeros((count, 2)))
    guess = partial(_constant_guess, 0.0, 2)
    return survey_upper_bound(task, _class(scale * norm, 2), episodes, guess, 100.0, 1e-3)


@claim(
    "survey-optimism",
    source="optirl",
    statement="With probability 1 - δ, a survey's bound is at least V*.",
    assumptions="A kernel class holds Q*, and no action depends on its layer's outcomes.",
    instances="A fair coin, and a Gaussian reward. A prize of the greatest norm allowed, for a "
    "pair of the second layer that is never played.",
    functions=["optirl.confidence.survey.survey_upper_bound"],
    mutants={"bonus": 0.15, "norm": 0.3},
)
def survey_optimism(trial: Trial) -> Iterator[Check]:
    for name, noise in ("a fair coin", 0.0), ("a Gaussian reward", 1.0):
        task = Task(horizon=1, n_actions=1, reward_range=(0, 1), start=np.zeros(1), noise=noise)
        peaks = trial.sample(partial(_coin_peak, task, trial.scale("bonus")), DELTA)
        yield radius_coverage(name, peaks, DELTA)
    bounds = trial.repeat(partial(_hidden_prize_bound, trial.scale("norm")), trial.size(1, 3, 10))
    yield at_most("a hidden prize", PRIZE / len(PLACES), bounds, sides=("V*", "its bound"))
