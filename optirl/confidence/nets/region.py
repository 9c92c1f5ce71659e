"""The parameters that a likelihood-ratio test does not reject, at any time.

With ℓ the loss and π uniform on the box, ``∫ exp(ℓ(θ*) - ℓ(θ)) dπ(θ)`` is a supermartingale that
starts at 1. So ``ℓ(θ*) <= -ln ∫ exp(-ℓ) dπ + ln(1/δ)`` at all times, with probability ``1 - δ``.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from optirl.classes.enclosures.functions import (
    AffineEnclosure,
    EnclosedFunction,
    parameter_enclosure,
)
from optirl.confidence.nets.loss import ROUNDING, Loss
from optirl_solvers.common import FloatArray
from optirl_solvers.programs.cell import CellProgram
from optirl_solvers.solution import SolveOptions

BOX_PRECISION = 12.0  # That of the uniform law on an interval of length 1.


class Ceiling(NamedTuple):
    """On a cell, an objective is at most ``center + slopes @ u``, and at most `high`."""

    center: float
    slopes: FloatArray
    high: float


class Objective(Protocol):
    """A quantity to maximise, which depends on the parameters and on a function's outputs."""

    def linearize(self, theta: FloatArray, values: FloatArray) -> tuple[float, FloatArray]:
        """Return it at one member, with its gradient in the parameters and then in the outputs."""

    def ceiling(self, parameters: AffineEnclosure, outputs: AffineEnclosure) -> Ceiling:
        """Bound it over a cell."""


class LinearObjective(NamedTuple):
    """``weights @ (theta, outputs)``, such as a parameter or an arm's mean."""

    weights: FloatArray

    def linearize(self, theta: FloatArray, values: FloatArray) -> tuple[float, FloatArray]:
        """Return it at one member, with its gradient."""
        used = self.weights != 0
        return float(self.weights[used] @ np.append(theta, values)[used]), self.weights

    def ceiling(self, parameters: AffineEnclosure, outputs: AffineEnclosure) -> Ceiling:
        """Bound it over a cell."""
        used = np.flatnonzero(self.weights)
        both = zip(parameters, outputs, strict=True)
        center, slopes, error, low, high = (np.concatenate(pair)[used] for pair in both)
        weights = self.weights[used]
        error = error + ROUNDING * (np.abs(center) + np.abs(slopes).sum(axis=1) + error)
        height = float(weights @ center + np.abs(weights) @ error)
        ends = weights * np.where(weights > 0, high, low)
        return Ceiling(height, weights @ slopes, float(ends.sum() + ROUNDING * np.abs(ends).sum()))


class LikelihoodRegion:
    """The confidence set on the data so far, with its best known fit.

    Parameters
    ----------
    function : EnclosedFunction
    loss : Loss
    delta : float
    starts : iterable of parameters
        The fit descends from each. A poor fit only widens the set.

    Attributes
    ----------
    fit : ndarray of shape (d,)
    least : float
        The loss there.
    """

    def __init__(
        self, function: EnclosedFunction, loss: Loss, delta: float, starts: Iterable[FloatArray]
    ) -> None:
        self.function = function
        self.loss = loss
        self.delta = delta
        self.bounds = function.bounds
        self.widths = np.ptp(self.bounds, axis=1)
        self.free = self.widths > 0
        self.basis = np.diag(self.widths)[:, self.free]  # Takes shares of the box to parameters.
        fits = (self._descend(start, np.zeros(len(self.widths))) for start in starts)
        self.least, self.fit = min(fits, key=lambda found: found[0])

    def loss_at(self, theta: FloatArray) -> float:
        """Return the loss of a member of the box."""
        return self.loss.value(self.function.values(theta))

    def expansion(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the loss's gradient and the Fisher information, in shares of the box."""
        values, jacobian = self.function.linearize(theta)
        return self.loss.expansion(np.nan_to_num(values), jacobian @ self.basis)

    def _descend(self, start: FloatArray, margin: FloatArray) -> tuple[float, FloatArray]:
        """Find a local minimum at least `margin` inside the box, by damped Fisher scoring."""
        low, high = self.bounds[:, 0] + margin, self.bounds[:, 1] - margin
        theta = np.clip(start, low, high)
        loss = self.loss_at(theta)
        damping = 1e-3
        middle = (low + high) / 2
        half = np.maximum(high - low, 1e-9 * self.widths)[self.free] / 2
        shares = half / self.widths[self.free]
        for _ in range(50):
            gradient, information = self.expansion(theta)
            curvatures, directions = np.linalg.eigh(information)
            rows = np.sqrt(curvatures.clip(0) + damping)[:, None] * directions.T * shares
            here = (theta - middle)[self.free] / half
            # Two opposite hinges make a square.
            rows = np.vstack([rows, -rows])
            step = CellProgram(-gradient * shares, rows, rows @ here)
            solution = step.solve_native(SolveOptions(gap=1e-4, warm_start=here))
            if solution.value - step.value(here) < 1e-3:
                break
            trial = middle.copy()
            trial[self.free] += half * solution.point
            trial = np.clip(trial, low, high)
            if (found := self.loss_at(trial)) < loss:
                theta = trial
                loss = found
                damping = damping / 10
            else:
                damping = max(10 * damping, 0.1 * float(np.linalg.norm(gradient)))
        return loss, theta

    @cached_property
    def whitening(self) -> tuple[FloatArray, FloatArray]:
        """The principal directions at the fit, as columns, and the standard error along each.

        Both are in shares of the box, whose own width keeps the errors finite.
        """
        curvatures, directions = np.linalg.eigh(self.expansion(self.fit)[1])
        return directions, 1 / np.sqrt(curvatures.clip(0) + BOX_PRECISION)

    @property
    def threshold(self) -> float:
        """A loss that the truth's never exceeds, with probability ``1 - delta``."""
        return self.rivals[0] - math.log(self.delta) + 1e-6

    @cached_property
    def rivals(self) -> tuple[float, AffineEnclosure | None]:
        """A bound on the mixture's loss, and the outputs on the cell that proves it, if any does.

        By Jensen's inequality, ``-ln ∫ exp(-ℓ) dπ`` is at most the mean of ℓ over any cell in the
        box, less the logarithm of the cell's share of the box.
        """
        directions, errors = self.whitening
        half = math.sqrt(3) * errors  # The best cell for a quadratic loss.
        half *= min(1.0, 0.499 / (np.abs(directions) @ half).max())
        best = math.inf
        chosen = None
        for _ in range(40):
            axes = self.basis @ (directions * half)
            center = self._descend(self.fit, np.abs(axes).sum(axis=1) * (1 + 1e-3))[1]
            outputs = self.function.enclose(parameter_enclosure(self.bounds, center, axes))
            found = self.loss.mean_ceiling(outputs) - np.log(2 * half).sum()
            if best <= found < math.inf:
                break
            if found < best:
                best = found
                chosen = outputs
            half = 0.7 * half
        return best, chosen

    def pulled_inside(self, theta: FloatArray, threshold: float) -> FloatArray:
        """Return a point between `theta` and the fit whose loss is within `threshold`."""
        theta = np.clip(theta, *self.bounds.T)
        room = threshold - self.least
        for _ in range(8):
            if (excess := self.loss_at(theta) - self.least) <= room:
                return theta
            theta = self.fit + (theta - self.fit) * max(0.99 * math.sqrt(room / excess), 0.1)
        return self.fit

    def lowered(self, theta: FloatArray, amount: float) -> FloatArray:
        """Return a point near `theta` whose loss is less by about `amount`."""
        gradient, information = self.expansion(theta)
        curvatures, directions = np.linalg.eigh(information)
        step = directions @ (gradient @ directions / (curvatures.clip(0) + BOX_PRECISION))
        length = amount / max(float(gradient @ step), amount)
        return np.asarray(np.clip(theta - length * self.basis @ step, *self.bounds.T))

    def climb(
        self, objective: Objective, room: float, starts: Iterable[FloatArray]
    ) -> tuple[float, FloatArray]:
        """Return a local maximum and its member, among those within `room` of the fit's loss.

        It starts from the best of `starts`, and of the ends of the set's principal axes. Those
        find a parameter that the objective only depends on once it has moved.
        """
        from scipy.optimize import minimize

        directions, errors = self.whitening
        axes = self.basis @ (directions * errors) * math.sqrt(2 * room)
        threshold = self.least + room

        def scored(theta: FloatArray) -> tuple[float, FloatArray]:
            theta = self.pulled_inside(theta, threshold)
            return objective.linearize(theta, self.function.values(theta))[0], theta

        ends = self.fit + np.vstack([axes.T, -axes.T])
        found = sorted(map(scored, [self.fit, *starts, *ends]), key=lambda each: -each[0])
        unit = found[0][0] - found[-1][0]
        if not 0 < unit < math.inf:
            return found[0]

        def point(z: FloatArray) -> FloatArray:
            return np.asarray(np.clip(self.fit + axes @ z, *self.bounds.T))

        def shortfall(z: FloatArray) -> tuple[float, FloatArray]:
            values, jacobian = self.function.linearize(theta := point(z))
            value, gradient = objective.linearize(theta, values)
            slopes = gradient[: len(theta)] + gradient[len(theta) :] @ jacobian
            return (found[0][0] - value) / unit, -slopes @ axes / unit

        faces = np.linalg.solve(self.basis[self.free], axes[self.free])
        shares = (self.fit - self.bounds[:, 0])[self.free] / self.widths[self.free]

        def slacks(z: FloatArray) -> FloatArray:
            spare = max((threshold - self.loss_at(point(z))) / room, -1e6)
            return np.hstack([spare, shares + faces @ z, 1 - shares - faces @ z])

        def slack_slopes(z: FloatArray) -> FloatArray:
            return np.vstack([-self.expansion(point(z))[0] @ faces / room, faces, -faces])

        start = np.linalg.solve(axes[self.free], (found[0][1] - self.fit)[self.free])
        constraint = {"type": "ineq", "fun": slacks, "jac": slack_slopes}
        options = {"maxiter": 20, "ftol": 1e-3}
        end = minimize(
            shortfall, start, jac=True, method="SLSQP", constraints=constraint, options=options
        )
        return max(found[0], scored(point(np.nan_to_num(end.x))), key=lambda each: each[0])
