"""A covering net that is refined only where the data leave room for a greater objective.

cells ← one that holds the whole box, cut down by convex programs      `AdaptiveNet.contract`
while the best cell's bound is far above the best member's value, and the budget lasts:
    halve the best cell
    drop each half on which a convex program proves the loss too great     `AdaptiveNet._examine`
    bound the objective on what the program leaves of the others           `AdaptiveNet._bound`
return the greatest bound of any cell that is left
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optirl.classes.enclosures.functions import AffineEnclosure, parameter_enclosure
from optirl.confidence.nets.loss import Minorant
from optirl.confidence.nets.region import Ceiling, LikelihoodRegion, Objective
from optirl_solvers.backends.base import Backend
from optirl_solvers.common import FloatArray
from optirl_solvers.programs.cell import CellProgram
from optirl_solvers.solution import Solution, SolveOptions

PROGRAM_GAP = 1e-2  # In units of the loss, beside a threshold of ten or more.
FACE_STIFFNESS = 30.0  # How much steeper than the loss's own hinges those of the box's faces are.
CONTRACTIONS = 4  # Of the first cell, at most.
CONTRACTION_BUDGET = 50  # Cells for each parameter. With fewer, contractions cost too much.
MOST_ELONGATION = 8.0  # No side is halved while another is this many times as long.


class NetCell(NamedTuple):
    """A box in the net's coordinates, and what is known of it.

    Attributes
    ----------
    low, high : ndarrays of shape (free parameters,)
    upper_bound : float
        On the objective, over the members in the cell.
    floor : float
        No loss in the cell is less.
    tilt : float
        The loss that one unit of the objective was worth in the cell's program, or 0.
    guess : ndarray of shape (d,)
        The parameters that did best in that program.
    """

    low: FloatArray
    high: FloatArray
    upper_bound: float
    floor: float
    tilt: float
    guess: FloatArray


def _center_and_half(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a box's middle and half sides, rounded outwards so that neighbours leave no gap."""
    return (low + high) / 2, (high - low) / 2 + 1e-14 * (1 + np.abs(low) + np.abs(high))


def _program(minorant: Minorant) -> CellProgram:
    """Return the program whose maximum is the minorant's constant less its minimum."""
    return CellProgram(-minorant.slopes, minorant.rows, minorant.offsets)


class AdaptiveNet:
    """Bounds an objective over the parameters whose loss is at most `threshold`.

    Parameters
    ----------
    region : LikelihoodRegion
    threshold : float
    objective : Objective
    backend : Backend
        Solves each cell's programs.
    directions : orthogonal ndarray of shape (free parameters, free parameters)
        The sides of the cells, as columns, in shares of the box.
    tolerance, share : float
        The net has `converged` once its bound exceeds `value` by no more than `tolerance`, plus
        `share` of that value's lead over the fit's.
    hull : (center, axes), optional
        A cell outside which nothing need be covered.

    Attributes
    ----------
    member : ndarray of shape (d,), or None
        The best that has been found, if any.
    value : float
        The objective there.
    fit : ndarray of shape (d,)
        The parameters of least loss that the net has come upon.
    examined : int
        The cells so far.
    axes : ndarray of shape (d, free parameters)
        The point z of the net's coordinates has the parameters ``region.fit + axes @ z``.
    """

    def __init__(
        self,
        region: LikelihoodRegion,
        threshold: float,
        objective: Objective,
        backend: Backend,
        directions: FloatArray,
        tolerance: float,
        share: float,
        hull: Sequence[FloatArray] = (),
    ) -> None:
        self.region = region
        self.threshold = threshold
        self.objective = objective
        self.backend = backend
        self.tolerance = tolerance
        self.share = share
        self.axes = region.basis @ directions
        self.fit = region.fit
        self._least = region.least
        self._usual = objective.linearize(region.fit, region.function.values(region.fit))[0]
        self._ranges = region.loss.ranges(threshold, len(region.function.constant))
        self._function = region.function.limited(*self._ranges)
        self.member: FloatArray | None = None
        self.value = -math.inf
        self.examined = 0
        self._heap: list[tuple[float, float, int, NetCell]] = []
        self._try(region.fit)
        if region.least < threshold < math.inf:
            self._try(region.climb(objective, threshold - region.least, ())[1])
        corners = (region.bounds - region.fit[:, None])[region.free]
        ends = directions[:, :, None] * (corners / region.widths[region.free, None])[:, None]
        low, high = ends.min(axis=2).sum(axis=0) - 1e-9, ends.max(axis=2).sum(axis=0) + 1e-9
        if hull:
            inverse = directions.T / region.widths[region.free]
            middle = inverse @ (hull[0] - region.fit)[region.free]
            reach = np.abs(inverse @ hull[1][region.free]).sum(axis=1) + 1e-9
            low, high = np.clip([middle - reach, middle + reach], low, high)
        self._keep(NetCell(low, high, math.inf, 0.0, 0.0, region.fit))

    @property
    def cover(self) -> list[NetCell]:
        """The cells that are left. Together they hold every member."""
        return [entry[-1] for entry in self._heap]

    @property
    def upper_bound(self) -> float:
        """No member does better. It is -inf if there is proved to be none."""
        return max(-self._heap[0][0], self.value) if self._heap else self.value

    @property
    def converged(self) -> bool:
        """Whether the bound is as tight as was asked. It is true either way."""
        return self.upper_bound <= self._target()

    def _target(self) -> float:
        if self.member is None:
            return -math.inf
        return self.value + self.tolerance + self.share * max(self.value - self._usual, 0.0)

    def contract(self) -> None:
        """Shrink the best cell about its members, for as long as that cuts a tenth off a side."""
        if self.converged or not self._heap:
            return
        cell = heapq.heappop(self._heap)[-1]
        for _ in range(CONTRACTIONS):
            sides = cell.high - cell.low
            cell = self._contracted(cell)
            if (cell.high - cell.low > 0.9 * sides).all():
                break
        self._keep(cell)

    def refine(self, budget: int) -> None:
        """Halve the best cell, until the net has converged or examined `budget` cells in all."""
        while self._heap and not self.converged and self.examined + 2 <= budget:
            best = heapq.heappop(self._heap)[-1]
            self._try(np.clip(best.guess, *self.region.bounds.T))
            for half in self._halves(best):
                self._keep(half)

    def _try(self, theta: FloatArray) -> None:
        values = self.region.function.values(theta)
        if (loss := self.region.loss.value(values)) < self._least:
            self.fit, self._least = theta, loss
        if self.threshold < loss < 2 * self.threshold - self.region.least:  # A near miss.
            room = self.threshold - self.region.least
            theta = self.region.lowered(theta, 1.2 * (loss - self.threshold) + 1e-3 * room)
            values = self.region.function.values(theta)
            loss = self.region.loss.value(values)
        if loss <= self.threshold:
            value = self.objective.linearize(theta, values)[0]
            if value > self.value:
                self.member, self.value = theta, value

    def _keep(self, unseen: NetCell) -> None:
        self.examined += 1
        if cell := self._examine(unseen):
            heapq.heappush(self._heap, (-cell.upper_bound, cell.floor, self.examined, cell))

    def outputs(self, cell: NetCell) -> AffineEnclosure:
        """Return the enclosure of the function's outputs over the members in a cell."""
        found = self._function.enclose(self.parameters(cell.low, cell.high))
        return found.within(*self._ranges)

    def parameters(self, low: FloatArray, high: FloatArray) -> AffineEnclosure:
        """Return the enclosure of the parameters over a box in the net's coordinates."""
        middle, half = _center_and_half(low, high)
        center = self.region.fit + self.axes @ middle
        return parameter_enclosure(self.region.bounds, center, self.axes * half)

    def _halves(self, cell: NetCell) -> list[NetCell]:
        """Split a cell across the axis whose halving most sharpens the enclosure."""
        sides = cell.high - cell.low
        function = self.region.function

        def vagueness(axis: int) -> tuple[float, float]:
            trim = sides * (np.arange(len(sides)) == axis) / 4
            outputs = function.enclose(self.parameters(cell.low + trim, cell.high - trim))
            with np.errstate(all="ignore"):
                widths = (outputs.error + 0.1 * (outputs.high - outputs.low)) / function.spreads
            return float(np.fmin(widths, 1.0).sum()), -sides[axis]

        axis = min(np.flatnonzero(sides * MOST_ELONGATION >= sides.max()).tolist(), key=vagueness)
        low, high = cell.low.copy(), cell.high.copy()
        low[axis] = high[axis] = (cell.low[axis] + cell.high[axis]) / 2
        return [self._clipped(cell._replace(high=high)), self._clipped(cell._replace(low=low))]

    def _clipped(self, cell: NetCell) -> NetCell:
        """Cut off the ends of a cell that lie wholly beyond a face of the box."""
        region = self.region
        faces = np.vstack([self.axes, -self.axes])
        limits = np.append(region.bounds[:, 1] - region.fit, region.fit - region.bounds[:, 0])
        least = np.minimum(faces * cell.low, faces * cell.high).sum(axis=1)
        spare = np.maximum(limits - least, 0.0) + 1e-9 * np.tile(region.widths, 2)
        with np.errstate(all="ignore"):
            steps = spare[:, None] / faces
        high = np.min(cell.low + steps, axis=0, where=faces > 0, initial=np.inf)
        low = np.max(cell.high + steps, axis=0, where=faces < 0, initial=-np.inf)
        low, high = np.maximum(low, cell.low), np.minimum(high, cell.high)
        return cell._replace(low=np.minimum(low, high), high=high)

    def _contracted(self, cell: NetCell) -> NetCell:
        """Bound each coordinate over a cell's members, and return the box of those bounds."""
        parameters = self.parameters(cell.low, cell.high)
        minorant = self.region.loss.minorant(self._function.enclose(parameters))
        if not minorant.floor <= self.threshold < math.inf:
            return cell
        minorant = self._within_box(minorant, parameters)
        lowest = self.backend.solve(_program(minorant), SolveOptions(gap=PROGRAM_GAP))
        ends = [
            [self._bound(minorant, lowest, Ceiling(0.0, side, 1.0), 0.0, -1.0)[0] for side in sides]
            for sides in (-np.eye(len(cell.low)), np.eye(len(cell.low)))
        ]
        middle, half = _center_and_half(cell.low, cell.high)
        low, high = middle - half * ends[0], middle + half * ends[1]
        return cell._replace(low=low, high=high) if (low <= high).all() else cell

    def _examine(self, cell: NetCell) -> NetCell | None:
        """Return the part of a cell that may hold members, with its bound, or None if none does."""
        region = self.region
        parameters = self.parameters(cell.low, cell.high)
        if (parameters.low > parameters.high).any():
            return None
        outputs = self._function.enclose(parameters)
        minorant = region.loss.minorant(outputs)
        if minorant.floor > self.threshold:
            return None
        minorant = self._within_box(minorant, parameters)
        program = _program(minorant)
        lowest = self.backend.solve(program, SolveOptions(gap=PROGRAM_GAP))
        floor = max(minorant.constant - lowest.upper_bound, minorant.floor)
        if floor > self.threshold:
            return None
        ceiling = self.objective.ceiling(parameters, outputs.within(*self._ranges))
        bound, tilt, point = self._bound(minorant, lowest, ceiling, cell.tilt, self._target())
        low, high = self._trimmed(program, lowest, self.threshold - minorant.constant)
        upper_bound = bound if bound < cell.upper_bound else cell.upper_bound
        guess = parameters.center + parameters.slopes @ point
        middle, half = _center_and_half(cell.low, cell.high)
        return NetCell(middle + half * low, middle + half * high, upper_bound, floor, tilt, guess)

    def _within_box(self, minorant: Minorant, parameters: AffineEnclosure) -> Minorant:
        """Add a steep hinge for each face of the box that cuts the cell. Members pay nothing."""
        bounds = self.region.bounds
        center = parameters.center
        faces = np.vstack([parameters.slopes, -parameters.slopes])
        gaps = np.append(bounds[:, 1] - center, center - bounds[:, 0]) + np.tile(
            parameters.error, 2
        )
        reach = np.abs(faces).sum(axis=1)
        if not (cuts := gaps < reach).any():
            return minorant
        steepness = math.sqrt(100 + np.square(minorant.rows).sum() + np.abs(minorant.slopes).sum())
        weights = FACE_STIFFNESS * steepness / reach[cuts]
        rows = np.vstack([minorant.rows, weights[:, None] * faces[cuts]])
        return minorant._replace(
            rows=rows, offsets=np.append(minorant.offsets, weights * gaps[cuts])
        )

    @staticmethod
    def _trimmed(
        program: CellProgram, lowest: Solution, room: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the part of the cube on which the dual's plane leaves `room` for the loss."""
        height, slopes = program.dual(program.multipliers(lowest.point))
        steepness = np.abs(slopes)
        spare = max(room + height + steepness.sum(), 0.0)
        with np.errstate(all="ignore"):
            depth = np.fmin(spare / steepness + 1e-9, 2.0)
        return np.where(slopes > 0, 1 - depth, -1.0), np.where(slopes < 0, depth - 1, 1.0)

    def _bound(
        self, minorant: Minorant, lowest: Solution, ceiling: Ceiling, tilt: float, target: float
    ) -> tuple[float, float, FloatArray]:
        """Bound the objective where the minorant is within the threshold, by weak duality.

        For any tilt t > 0, ``t slopes @ u <= threshold + max(t slopes @ u - minorant)`` there.
        Return the bound, the last tilt and the last maximiser, at once if it meets `target`.
        """
        reach = float(np.abs(ceiling.slopes).sum())
        point = lowest.point
        bound = float(np.fmin(ceiling.high, ceiling.center + reach))
        room = self.threshold - minorant.constant
        spare = max(room + lowest.value, PROGRAM_GAP)
        if not (0 < reach < math.inf and room < math.inf):
            return bound, tilt, point
        tilt = tilt or 2 * spare / reach
        for _ in range(3):
            if bound <= target or ceiling.center + ceiling.slopes @ lowest.point >= bound:
                break
            direction = tilt * ceiling.slopes - minorant.slopes
            program = CellProgram(direction, minorant.rows, minorant.offsets)
            solution = self.backend.solve(program, SolveOptions(gap=PROGRAM_GAP, warm_start=point))
            bound, point = (
                min(bound, ceiling.center + (room + solution.upper_bound) / tilt),
                solution.point,
            )
            # The loss that a tilt spends grows about as its square.
            spent = tilt * float(ceiling.slopes @ point) - solution.value + lowest.value
            factor = math.sqrt(spare / max(spent, 1e-2 * spare))
            tilt = min(tilt * factor, 1e6 * spare / reach)
            if 0.8 < factor < 1.25:
                break
        return bound, tilt, point


def best_net(
    region: LikelihoodRegion,
    threshold: float,
    objective: Objective,
    backend: Backend,
    *,
    cells: int,
    tolerance: float,
    share: float = 0.1,
    hull: Sequence[FloatArray] = (),
) -> AdaptiveNet:
    """Return a refined `AdaptiveNet`, having examined at most `cells` cells.

    Cells along the principal directions of the Fisher information suit a set that is nearly an
    ellipsoid. Cells along the parameters suit a wide and curved one. Unless the first kind
    converges soon, both are tried, and the better gets the rest of the budget.
    """
    nets: list[AdaptiveNet] = []
    for directions in (region.whitening[0], np.eye(region.free.sum()))[:cells]:
        nets.append(
            AdaptiveNet(region, threshold, objective, backend, directions, tolerance, share, hull)
        )
        if cells >= CONTRACTION_BUDGET * len(directions):
            nets[-1].contract()
        nets[-1].refine(cells // 5)
        if nets[-1].converged:
            return nets[-1]
    best = min(nets, key=lambda net: (net.upper_bound, len(net.cover)))
    best.refine(cells - sum(net.examined for net in nets if net is not best))
    return best
