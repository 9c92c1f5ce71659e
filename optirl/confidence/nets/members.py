"""A likelihood-ratio set as it learns: its data, its fit, its test, and what it proves."""

import copy
import math
from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np

from optirl.assumptions.budget import FAMILY_LEVEL
from optirl.classes.enclosures.functions import AffineEnclosure, EnclosedFunction, probes
from optirl.confidence.nets.loss import Loss
from optirl.confidence.nets.net import AdaptiveNet, best_net
from optirl.confidence.nets.region import Ceiling, LikelihoodRegion, LinearObjective, Objective
from optirl.confidence.nets.scores import ScoreSums
from optirl.confidence.nets.tallies import RivalTallies
from optirl.storage.state import Stateful
from optirl_solvers.backends.base import Backend
from optirl_solvers.backends.registry import resolve_backend
from optirl_solvers.common import (
    BackendError,
    BoolArray,
    EmptySetError,
    FloatArray,
    IntArray,
    checks,
)

CELLS = 10_000
COSTLY_CELL = 50_000  # Operations times parameters. A cell of more counts as several.
MANY_TERMS = 250  # From here on, a net searches the set of the scores.
FEWEST_CELLS = 300  # However costly they are.
OPTIMISM = 0.5  # After k rounds, the optimist's loss may exceed the least by this times ln k.
NO_MEMBER = "its confidence set has no member left"
NO_FIT = (
    "No member of the parametric family that was found explains the data, and the net ran out of "
    "cells before it could tell whether one does. Check the family, or raise cells."
)


class Distance(NamedTuple):
    """``max |rows @ (theta - origin)|``. A net that bounds it leaves no cell far from the set."""

    rows: FloatArray
    origin: FloatArray

    def linearize(self, theta: FloatArray, values: FloatArray) -> tuple[float, FloatArray]:
        """Return it at one member, with its gradient in the parameters and then in the outputs."""
        offsets = self.rows @ (theta - self.origin)
        far = np.abs(offsets).argmax()
        gradient = np.append(np.sign(offsets[far]) * self.rows[far], np.zeros(len(values)))
        return abs(float(offsets[far])), gradient

    def ceiling(self, parameters: AffineEnclosure, outputs: AffineEnclosure) -> Ceiling:
        """Bound it over a cell."""
        reach = np.abs(self.rows @ parameters.slopes).sum(axis=1)
        most = float((np.abs(self.rows @ (parameters.center - self.origin)) + reach).max())
        return Ceiling(most, np.zeros(parameters.slopes.shape[1]), most)


class ParameterSet(Stateful):
    """The parameters in a box that the data have not ruled out.

    Its owner names the terms of the loss with `watch`, and then counts data for them with `add`.

    Parameters
    ----------
    bounds : ndarray of shape (d, 2)
    noise : float
        The sub-Gaussian constant of the rewards, for the terms that are not chances.
    delta : float
        The chance that the truth ever leaves the set.
    radius_scale : float
        Multiplies the root of the loss that is allowed above the least.
    backend : str or Backend
        Solves the convex program of each cell.
    cells : int
        The most that the net examines for one bound. A large function or objective gets fewer.
    scored : bool
        Spend half of `delta` on `ScoreSums`, for rewards of arms that may be played only once.

    Attributes
    ----------
    fit : ndarray of shape (d,)
        The parameters of least loss when an optimist was last chosen.
    """

    STATE = (
        "tallies",
        "fit",
        "scores",
        "hull",
        "rival_fit",
        "contradiction",
        "unexplained",
        "searched_at",
        "starved",
    )

    def __init__(
        self,
        bounds: FloatArray,
        noise: float,
        delta: float,
        radius_scale: float,
        backend: str | Backend,
        cells: int,
        scored: bool = False,
    ) -> None:
        self.bounds = bounds
        self.noise = noise
        self.delta = delta / 2 if scored else delta
        self.scores = ScoreSums(len(bounds)) if scored else None
        self.radius_scale = radius_scale
        self.backend = resolve_backend(backend)
        if not getattr(self.backend, "cones", True):  # A backend need not say.
            raise BackendError(
                f"{self.backend.name} takes no second-order cones, which the programs of a "
                "covering net need. Use one of native, clarabel or scs."
            )
        self.cells = checks.integer("cells", cells)
        self.tallies = RivalTallies(np.zeros(0, np.bool_))
        self.fit: FloatArray = bounds.mean(axis=1)
        self.rival_fit = self.fit.copy()  # The best that a net has come upon.
        self.hull: tuple[FloatArray, ...] = ()  # The centre and axes of a cell that holds the set.
        self.contradiction = ""
        self.unexplained = self.starved = self._tested = False
        self.searched_at = 0.0  # The trials when a net last failed to settle the test.
        self._region: LikelihoodRegion | None = None

    def watch(self, function: EnclosedFunction, outputs: IntArray, chances: BoolArray) -> None:
        """Say which output each term stands for. Earlier terms keep their places and their data."""
        self.function = function
        self._outputs = outputs
        self._region = None
        self.tallies.extend(chances[len(self.tallies.chances) :])
        self._units = np.where(chances, 1.0, self.noise)

    def add(self, trials: FloatArray, totals: FloatArray) -> None:
        """Count each term's new trials, and its outcomes or summed rewards in them."""
        self.tallies.add(trials, totals / self._units, self._means(self.fit))
        if self.scores is not None:
            slopes = self.function.linearize(self.fit)[1][self._outputs]
            gradients = slopes * np.ptp(self.bounds, axis=1) / self.noise
            self.scores.add(trials, totals / self.noise, gradients)
        self._region = None
        self._tested = self.starved = False

    def _means(self, theta: FloatArray) -> FloatArray:
        return np.asarray(self.function.values(theta)[self._outputs] / self._units)

    def loss(self) -> Loss:
        """Return the negative log likelihood of the data so far."""
        tallies = self.tallies
        units = self._units
        return Loss.pooled(
            self._outputs, tallies.chances, tallies.trials / units**2, tallies.totals / units
        )

    def region(self) -> LikelihoodRegion:
        """Return the confidence set on the data so far."""
        if self._region is None:
            loss = self.loss()
            probe = min(probes(self.bounds), key=lambda at: loss.value(self.function.values(at)))
            starts = np.unique([self.fit, self.rival_fit, probe], axis=0)
            self._region = LikelihoodRegion(self.function, loss, self.delta, starts)
        return self._region

    def optimist(
        self, objective: Objective, rounds: int, starts: Iterable[FloatArray], bold: bool = False
    ) -> tuple[float, FloatArray]:
        """Refit, and return the value and parameters of a member to play. No bound rests on it.

        It is sought near the fit or, if `bold`, in the whole set.
        """
        region = self.region()
        self.fit = region.fit
        return region.climb(objective, self.room(rounds, bold), starts)

    def room(self, rounds: int, bold: bool) -> float:
        """Return by how much an optimist's loss may exceed the least."""
        region = self.region()
        room = OPTIMISM * math.log(2 + rounds)
        if bold and region.threshold < math.inf:
            return max(room, region.threshold - region.least)
        return room

    def snapshot(self) -> "ParameterSet":
        """Return a copy that later data will not change."""
        frozen = copy.copy(self)
        frozen.tallies = copy.deepcopy(self.tallies)
        frozen.scores = copy.deepcopy(self.scores)
        frozen.starved = False
        return frozen

    def net(
        self, objective: Objective, tolerance: float, share: float = 0.1, cells: int | None = None
    ) -> AdaptiveNet:
        """Return the `best_net` over the set, with the whole budget unless `cells` is given."""
        region = self.region()
        threshold = region.threshold
        if self.radius_scale != 1:
            threshold = region.least + self.radius_scale**2 * (threshold - region.least)
        elif self.scores is not None and len(region.loss.outputs) > MANY_TERMS:
            region, threshold = self.score_region()
        found = best_net(
            region,
            threshold,
            objective,
            self.backend,
            cells=self._affordable(cells or self.cells, objective),
            tolerance=tolerance,
            share=share,
            hull=self.hull,
        )
        if not found.cover:  # The truth would be in some cell.
            self.contradict(NO_MEMBER)
        return found

    def score_region(self) -> tuple[LikelihoodRegion, float]:
        """Return the set of the `scores`, within the likelihood's, and its threshold."""
        assert self.scores is not None
        own = self.region()
        size = len(self.function.constant)
        loss = self.scores.loss(self._outputs, size, self.noise, own.loss, own.threshold)
        # It has those methods of a `Loss` that a net uses.
        region = LikelihoodRegion(self.function, cast(Loss, loss), self.delta, [own.fit])
        return region, self.scores.threshold(self.delta)

    def narrow(self) -> None:
        """Find a small cell that holds the set, and so the truth. Later nets start from it."""
        region = self.region()
        directions, errors = region.whitening
        rows = np.linalg.pinv(region.basis @ (directions * errors))
        net = self.net(Distance(rows, region.fit), 0.0, 1.0, 1 + self.cells // 4)
        self.starved |= not net.converged
        if net.cover:
            lows, highs = np.array([cell[:2] for cell in net.cover]).transpose(1, 0, 2)
            self.hull = tuple(net.parameters(lows.min(axis=0), highs.max(axis=0))[:2])

    def _affordable(self, cells: int, objective: Objective) -> int:
        operations = self.function.size + getattr(objective, "size", 0)  # A cheap one need not say.
        cost = operations * len(self.bounds) / COSTLY_CELL
        return min(cells, max(int(cells / cost), FEWEST_CELLS))

    def remember(self, found: AdaptiveNet) -> None:
        """Start later fits from the best that a net came upon."""
        self.rival_fit = found.fit
        if self.region().loss_at(found.fit) < self.region().least:
            self._region = None

    def require_consistent(self) -> None:
        """Raise `EmptySetError` unless some member is known to explain the data."""
        if self.caveats:
            raise EmptySetError(self.caveats[0])

    def upper_bound(
        self, objective: Objective, tolerance: float, share: float = 0.1, cells: int | None = None
    ) -> float:
        """Bound an objective over the set, unless the data contradict the family."""
        self.require_consistent()
        net = self.net(objective, tolerance, share, cells)
        self.require_consistent()
        self.starved |= not net.converged
        return net.upper_bound

    def parameter_intervals(self) -> FloatArray:
        """Return the least and greatest value of each parameter in the set, of shape (d, 2)."""
        intervals = self.bounds.copy()
        widths = np.ptp(self.bounds, axis=1)
        if not self.tallies.trials.any():
            return intervals
        units = np.eye(len(widths), len(widths) + len(self.function.constant))
        for index in np.flatnonzero(widths):
            for end, sign in enumerate((-1.0, 1.0)):
                objective = LinearObjective(sign * units[index])
                bound = self.upper_bound(objective, 1e-6 * widths[index], cells=1 + self.cells // 4)
                intervals[index, end] = sign * bound
        return intervals.clip(self.bounds[:, :1], self.bounds[:, 1:])

    def contradict(self, evidence: str) -> None:
        """End the certificate for good. The first evidence is kept."""
        self.contradiction = self.contradiction or evidence

    def test(self) -> None:
        """If the fit does not explain the data, find a member that does or prove that none does."""
        trials = float(self.tallies.trials.sum())
        if self._tested or self.contradiction or not trials:
            return
        spare = self.tallies.spare_loss(self._means(self.fit), FAMILY_LEVEL)
        if not spare >= 0:  # Mostly the last fit passes, and no new one is needed.
            spare = self._spare_loss()
        if not spare >= 0 and trials >= 2 * self.searched_at:
            region = self.region()
            threshold = region.least + spare if math.isfinite(spare) else 1e100
            nothing = LinearObjective(np.zeros(len(self.fit) + len(self.function.constant)))
            cells = self._affordable(self.cells, nothing)
            found = best_net(region, threshold, nothing, self.backend, cells=cells, tolerance=0.0)
            self.searched_at = 0.0 if found.converged else trials
            self.remember(found)
            if found.upper_bound == -math.inf:
                self.contradict("no parameters within its bounds explain what was seen")
            spare = self._spare_loss()
        self.unexplained, self._tested = not spare >= 0, True

    def _spare_loss(self) -> float:
        return self.tallies.spare_loss(self._means(self.region().fit), FAMILY_LEVEL)

    @property
    def caveats(self) -> tuple[str, ...]:
        """The reasons, if any, to doubt that the truth is in the family."""
        self.test()
        if self.contradiction:
            return (
                f"The data contradict the parametric family: {self.contradiction}. Check its "
                "form, its bounds and its rewards.",
            )
        return (NO_FIT,) if self.unexplained else ()

    @property
    def advice(self) -> tuple[str, ...]:
        """Whether a bound on the present data ran out of cells."""
        if not self.starved:
            return ()
        return (
            f"The net spent its budget of cells={self.cells}, so its bounds are true but may be "
            "loose. Raise cells, or narrow the parameters' bounds.",
        )
