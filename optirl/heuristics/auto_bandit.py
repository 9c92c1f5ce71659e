"""A bandit that tunes itself. It is a heuristic, which `Guarded` can certify.

for each round:
    mean, deviation ← each arm's posterior, from the models as tuned    `Learner.predict`
    bonus ← deviation × a factor that grows if the arm is neglected     `bonuses`
    play the arm of highest mean + bonus                                `select`
    add the reward, and tune again if the rows have doubled             `update`
    if the rewards have changed, keep only the rows since               `ChangeTest.review`
"""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from optirl.agents.bandits.base import Decision
from optirl.agents.bandits.inputs import Name, Roster
from optirl.agents.bandits.offers import NamedArms, box_corners
from optirl.agents.locking import locked, uninterrupted
from optirl.classes.kernel_matrix import split_white_noise
from optirl.confidence.bandit.base import LARGEST, SHARED, ArmIntervals, highest
from optirl.heuristics.box_search import Surface, next_point
from optirl.heuristics.changes import ChangeTest
from optirl.heuristics.learner import LONGEST_BLOCK, Learner
from optirl.heuristics.reward_models import BlendedLearner, DeclaredLearner
from optirl.tasks.bandit import Box
from optirl.tasks.constants import Constants, checked_scale, declared
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.blas import one_thread
from optirl_solvers.common.compile import inner_kernel

MANY_ROWS = 64  # From here a product may be shared among threads, and limiting them costs little.
SCREENED_ROWS = 1024  # In a batch of so many, bonuses are computed only where they may matter.
SAMPLED_ROWS = 128  # Of such a batch. A bonus is taken to lie in the range of theirs,
MARGIN = 1.25  # widened by this factor at each end.
UNCERTIFIED = (
    "AutoBandit tunes itself on the data, so it has no proved bound. For one, declare a class: "
    "Guarded(LinUCB(...), AutoBandit(...)), or the same with KernelUCB."
)


@inner_kernel
def bonuses(
    moments: FloatArray,
    counts: FloatArray,
    models: IntArray,
    offered: IntArray,
    variance: float,
    span: float,
    usual_rows: float,
) -> None:
    """Multiply ``moments[1]``, the deviations, by ``√(0.36 + 1.3 n/(n + 100) + 1.5 ln neglect)``.

    n is the rows' worth of evidence on the arm at this point. While it is small, varied contexts
    explore by themselves. The factor also grows if an arm falls behind, as in MOSS (Audibert and
    Bubeck, 2009): `neglect` is the most of 1, ``mean count / count`` and ``usual_rows / (n + 8)``.
    As in Bernstein's inequality, a bonus is at least ``span × ln(mean count / count) / count``.
    `moments` are those of `models`, and the mean count is that of all the `offered`.
    """
    mean_count = 0.0
    for place in range(len(offered)):
        mean_count += counts[offered[place]] / len(offered)
    for place in range(len(models)):
        count = max(counts[models[place]], 0.5)
        behind = math.log(max(mean_count / count, 1.0))
        for row in range(moments.shape[1]):
            deviation = moments[1, row, place]
            evidence = variance / deviation / deviation if deviation > 0 else 0.0
            here = usual_rows / (evidence + 8)
            neglect = max(math.log(here), behind) if here > 1 else behind
            factor = math.sqrt(0.36 + 1.3 / (1 + 100 / evidence) + 1.5 * neglect)
            moments[1, row, place] = max(factor * deviation, span * behind / count)


def _blocks(rows: FloatArray) -> list[FloatArray]:
    return np.array_split(rows, -(-len(rows) // LONGEST_BLOCK))


class AutoBandit(NamedArms):
    """Play optimistically on a linear and a kernel model, with nothing to tune.

    It learns the columns' scales and relevance, the noise, the ridges and the kernel's length from
    past rounds, and blends the two models by their past errors. The units and origins of columns
    and rewards do not matter, and a missing cell is NaN. If the rewards change, it forgets the
    rounds from before. Its methods are those of `LinUCB`.
    From a `Box`, `select` returns a point, by a Gaussian process whose lengths and noise it learns.

    Parameters
    ----------
    dim : int
        The length of an arm's features, or of the context. 0 for named arms with no context.
    arms : int or list of names, optional
        Gives each arm its own model, on a context that all arms share.
    noise, norm_bound : float, optional
        Together they declare a class, as for `LinUCB`. The agent then takes the rows as they are,
        with no intercept and no missing cell, and tunes only the noise and the ridge.
    kernel : scikit-learn kernel, optional
        Makes the declared class that of `KernelUCB`.
    reward_range, exploration, seed, ties
        As in `LinUCB`.

    Examples
    --------
    >>> shop = optirl.AutoBandit(1, arms=["hat", "scarf"])
    >>> for degrees in [3, 28, 31, -4, 25, 1] * 10:
    ...     shown = shop.select([degrees])
    ...     shop.update([degrees], (shown == "hat") == (degrees > 15), shown)
    >>> shop.select([30]), shop.select([0])
    ('hat', 'scarf')
    """

    STATE = ("learner", "surface", "change_test")
    certified = False

    def __init__(
        self,
        dim: int,
        *,
        arms: int | Iterable[Name] | None = None,
        noise: float | None = None,
        norm_bound: float | None = None,
        kernel: Any = None,
        reward_range: tuple[float, float] | None = None,
        exploration: float = 0.0,
        seed: int = 0,
        ties: str = "random",
    ) -> None:
        self.dim = checks.integer("dim", dim, low=1 if arms is None else 0)
        roster = None if arms is None else Roster(arms)
        super().__init__(roster, reward_range, exploration, seed, ties)
        self.arms = None if roster is None else roster.arms
        if kernel is not None:
            kernel, white_noise = split_white_noise(kernel)
            noise = white_noise if noise is None else noise
        self.noise = noise
        self.norm_bound = norm_bound
        self.kernel = kernel
        size = self.dim or 1, 1 if roster is None else len(roster.names)
        self.surface = Surface(size[0])
        self.change_test = ChangeTest()
        self.learner: Learner
        if noise is not None and norm_bound is not None:
            self.noise = checked_scale("noise", noise)
            self.norm_bound = checked_scale("norm_bound", norm_bound)
            self.learner = DeclaredLearner(*size, self.noise, self.norm_bound, kernel)
        elif noise is None and norm_bound is None and kernel is None:
            self.learner = BlendedLearner(*size)
            self.takes_missing = True
        else:
            raise InputError(
                "A declared class needs both noise and norm_bound. Pass the two, or leave out "
                "noise, norm_bound and kernel to have them learnt."
            )

    def check_state(self) -> None:
        """Raise `InputError` unless each loaded arm has a model."""
        count = 1 if self.roster is None else len(self.roster.names)
        checks.require_shape("The models", self.learner.counts.shape, (count,))

    @property
    def caveats(self) -> tuple[str, ...]:
        """The reason for which this agent is never certified on its own."""
        return (UNCERTIFIED,)

    def assumed_constants(self) -> Constants:
        """Return what was declared. The rest is learnt, and `details` shows it."""
        return declared(
            reward_range=self.reward_range,
            noise=self.noise,
            norm_bound=self.norm_bound,
            kernel=None if self.kernel is None else str(self.kernel),
        )

    @locked
    def details(self) -> dict[str, Any]:
        """Return what has been tuned so far, and any `changes`: the rewards learnt before each."""
        found = (self.surface.tuned or self.learner.details()) | super().details()
        if self.change_test.changes:
            found["changes"] = list(self.change_test.changes)
        return found

    @locked
    def predict(self, arms: Any = None, available: Iterable[Name] | None = None) -> FloatArray:
        """Return estimated mean rewards, within `reward_range`. Nothing is drawn or learnt.

        For a table of arms there is one for each row. For named arms, a context gives one for each
        arm, and n stacked contexts give the shape (n, arms), in the order of `arm_names`.
        """
        stacked = self.roster is not None and np.ndim(arms) == 2
        if stacked:
            rows = self._read("contexts", arms, ("rounds",))
            models = self._models(available)
        else:
            rows, models = self._offer(arms, available)
        means: FloatArray = np.clip(
            self._moments(rows, models)[0] + self.learner.origin, *self._limits
        )
        return means if stacked else means.ravel()

    @locked
    def decide(self, arms: Any = None, available: Iterable[Name] | None = None) -> Decision:
        """Choose as `select` does, and return each arm's mean, `bounds` and probability too."""
        rows, models = self._offer(arms, available)
        means, bonus = self._moments(rows, models).reshape(2, -1)
        favoured, law = self._draw(means + bonus)
        means += self.learner.origin
        found = ArmIntervals(means, means - bonus, means + bonus)
        return self._decision(rows, models, found, favoured, law, certified=False)

    @locked
    def bounds(
        self, arms: Any = None, available: Iterable[Name] | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return each arm's mean less and plus its bonus. These are not confidence bounds."""
        means, bonus = self._moments(*self._offer(arms, available)).reshape(2, -1)
        return self.learner.origin + means - bonus, self.learner.origin + means + bonus

    def update(self, features: Any, reward: Any, arm: Any = None) -> None:
        """Learn one reward, or a batch of them, as `LinUCB.update` does.

        Once a `Box` has been offered, NaN or minus infinity says that an evaluation failed.
        """
        with self.lock:
            model = self._plain_model(reward, arm)
            if model is not None and self._is_plain(features, 1) and not self.surface.in_use:
                uninterrupted(self._add_row, features[None], float(reward), model)
            else:
                uninterrupted(self._update_checked, features, reward, arm)

    def choose_predicted(self, contexts: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the places of the favoured named arms, and all arms' means, for `replay`."""
        if len(contexts) > LONGEST_BLOCK:
            choices, blocks = zip(*map(self.choose_predicted, _blocks(contexts)), strict=True)
            return np.concatenate(choices), np.concatenate(blocks)
        rows = self.read_rounds(contexts)
        models = self._models(None)
        if len(rows) >= SCREENED_ROWS:
            scores, means = self._screened(rows, models)
        else:
            means, bonus = self._moments(rows, models)
            scores = means + bonus
        return self._highest(scores), means + self.learner.origin

    def _screened(self, rows: FloatArray, models: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return scores and means of shape (rows, models), with few of the costly bonuses.

        A sample of the rows shows the range of each arm's bonus. An arm is given its bonus only in
        rows where that range leaves it a contender, and not the only one.
        """
        means = self.learner.means(rows, models)
        sample = self._moments(rows[:: len(rows) // SAMPLED_ROWS], models)[1]
        floors = means + sample.min(axis=0)[:, None] / MARGIN
        contends = means + sample.max(axis=0)[:, None] * MARGIN >= floors.max(axis=0)
        scores = np.where(contends, means, -np.inf)
        contends &= contends.sum(axis=0) > 1
        for place in np.flatnonzero(contends.any(axis=1)):
            open_rows = np.flatnonzero(contends[place])
            moments = self._moments(rows.take(open_rows, axis=0), models[place : place + 1], models)
            scores[place, open_rows] += moments[1, :, 0]
        return scores.T, means.T

    def _moments(
        self, rows: FloatArray, models: IntArray, offered: IntArray | None = None
    ) -> FloatArray:
        """Return the means, less the learner's origin, and the bonuses. More may be `offered`."""
        offered = models if offered is None else offered
        if len(rows) > LONGEST_BLOCK:
            parts = [self._moments(block, models, offered) for block in _blocks(rows)]
            return np.concatenate(parts, axis=1)
        learner = self.learner
        with one_thread() if len(rows) > MANY_ROWS else nullcontext():
            moments = learner.predict(rows, models)
        usual_rows = learner.seen / learner.dimension
        variance = learner.variance
        bonuses(moments, learner.counts, models, offered, variance, learner.span, usual_rows)
        return moments

    def _select_checked(self, arms: Any, available: Iterable[Name] | None) -> Any:
        if not isinstance(arms, Box):
            return super()._select_checked(arms, available)
        low, high = box_corners(self, arms, self.surface.dim, available)
        moments = None if self.noise is None else partial(self._moments, models=SHARED)
        with one_thread():
            return uninterrupted(
                next_point, self.surface, self.learner, moments, low, high, self.rng
            )

    def _read_update(
        self, features: Any, reward: Any, arm: Any
    ) -> tuple[FloatArray, FloatArray, IntArray] | None:
        """Read an update. On a box, a failure or a loss too large to hold becomes NaN."""
        if not self.surface.in_use:
            return super()._read_update(features, reward, arm)
        given = checks.real_array("reward", reward)
        failed = np.isnan(given) | (given < -LARGEST)
        batch = super()._read_update(features, np.where(failed, self._limits[0], given), arm)
        if batch:
            batch[1][failed.ravel()] = math.nan
        return batch

    def _choose(self, offers: FloatArray, models: IntArray) -> IntArray:
        moments = self._moments(offers.reshape(-1, offers.shape[2]), models)
        return self._highest((moments[0] + moments[1]).reshape(len(offers), -1))

    def _highest(self, scores: FloatArray) -> IntArray:
        choices: IntArray = scores.argmax(axis=1)
        contested = [0]
        if len(scores) > 1:
            tied = scores == scores.max(axis=1, keepdims=True)
            contested = np.flatnonzero(tied.sum(axis=1) > 1).tolist()
        for place in contested:
            choices[place] = highest(scores[place], self.tie_seed + place)
        self.tie_seed += len(scores)
        return choices

    def add_checked(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        """Learn each row's reward in its model, with no check and no lock."""
        if self.surface.in_use:
            evaluated = ~np.isnan(rewards)
            self.learner.add(rows[evaluated], rewards[evaluated], models[evaluated])
            self.surface.add(rows, rewards)
            return
        for start in range(0, len(rows), LONGEST_BLOCK):
            block = slice(start, start + LONGEST_BLOCK)
            self.learner.add(rows[block], rewards[block], models[block])
            self.learner = self.change_test.review(self.learner, len(rows[block]))

    def _add_row(self, row: FloatArray, reward: float, model: int) -> None:
        self.learner.add_row(row, reward, model)
        self.learner = self.change_test.review(self.learner, 1)

    def _open(self, share: float) -> None:
        self.learner.open(1)
