"""What the linear and the kernel sets share: ridge fits, with radii from a confidence sequence.

Each model is fitted at a grid of ridge penalties ("ridges"), and an arm gets its tightest bound.
`_least_duals` searches all penalties instead, which solves the mixture's cone program.
"""

import copy
import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from optirl.assumptions.budget import LEVELS
from optirl.confidence.bandit.base import EMPTY, IMPRECISE, ArmIntervals, BanditSet, Potential
from optirl.confidence.bandit.fit_state import COMPILED, FIT_STATE, FitStates, diagnose
from optirl.confidence.bandit.ldl import offsets
from optirl.radii.sequences import MOST_RIDGES, Assumptions, ConfidenceSequence, Mixture, RidgeFits
from optirl_solvers.common import FloatArray, InputError, IntArray, checks
from optirl_solvers.common.compile import inline_kernel, simd_kernel
from optirl_solvers.common.vectors import aligned_empty

GOLDEN = (math.sqrt(5) - 1) / 2
SECTIONS = 26
VANISHING = 1e-6  # A share of the least ridge that is used for zero, which would be singular.
BOUNDLESS = 1e8  # A multiple of the Gram matrix's norm that is used for an infinite ridge.

SIDES = np.array([[-1.0], [1.0]])
PER_RIDGE = ("information", "losses")
LEARNT = (*PER_RIDGE, "count", "delta", "excess", "misfit", "energy", "widest")


class Spectrum(NamedTuple):
    """A model's eigenvalues and ``X' y`` along them, and its squared radius at one ridge."""

    values: FloatArray
    sums: FloatArray
    ridge: float
    squared_radius: float
    least_ridge: float


@inline_kernel
def _dual(
    spectrum: Spectrum, pulls: FloatArray, norm: float, arm: FloatArray, sign: float, log: float
) -> float:
    """Return the upper bound of ``sign * arm`` at ridge ``exp(log)``: -inf if the set is empty."""
    ridge = math.exp(log)
    mean = 0.0
    variance = 0.0
    used = 0.0
    for axis in range(len(arm)):
        inverse = 1 / (spectrum.values[axis] + ridge)
        mean += arm[axis] * spectrum.sums[axis] * inverse
        variance += arm[axis] ** 2 * inverse
        used += pulls[axis] * inverse
    squared = spectrum.squared_radius + (ridge - spectrum.ridge) * (norm**2 - used)
    return sign * mean + math.sqrt(squared * variance) if squared >= 0 else -math.inf


@simd_kernel
def _least_duals(spectrum: Spectrum, norm: float, arms: FloatArray, sign: float) -> FloatArray:
    """Return the highest ``sign * f(arm)`` in the set, for arms given along the eigenvectors.

    There the fit, the variance and the radius at any ridge are sums over the eigenvalues. The bound
    is quasi-convex in the ridge, and valid wherever this golden-section search stops.
    """
    pulls = np.empty(arms.shape[1])
    largest = spectrum.ridge
    bounds = np.empty(len(arms))
    for axis, value in enumerate(spectrum.values):
        pulls[axis] = spectrum.sums[axis] ** 2 / (value + spectrum.ridge)
        largest = max(largest, value, pulls[axis] / norm**2, spectrum.squared_radius / norm**2)
    for number in range(len(arms)):
        near = math.log(spectrum.least_ridge)
        far = math.log(BOUNDLESS * largest)
        best = near + GOLDEN * (far - near)
        least = math.inf
        trial = best
        for _ in range(SECTIONS):  # `best` lies nearer to `far`, and the trial mirrors it.
            value = _dual(spectrum, pulls, norm, arms[number], sign, trial)
            if trial == best:
                least = value
            elif value < least:
                far = best
                best = trial
                least = value
            else:
                near = far
                far = trial
            trial = far + GOLDEN * (near - far)
        bounds[number] = least
    return bounds


def aligned(shape: tuple[int, ...], values: FloatArray | float | None = 0.0) -> FloatArray:
    """Return a new array that starts on a cache line. With None for `values`, it is left empty."""
    array = aligned_empty(math.prod(shape)).reshape(shape)
    if values is not None:
        array[...] = values
    return array


class RidgeModels(BanditSet):
    """Regressions at each of a sequence's ridge penalties, each of which gives an ellipsoid.

    Attributes
    ----------
    factors : ndarray of shape (models, ridges, packed)
        See `ldl`. There may be room for more models and columns than are in use.
    fit_states : ndarray of shape (models,)
    """

    STATE: ClassVar[tuple[str, ...]] = ("fits",)
    columns: int  # Of each factor.

    def __init__(self, told: Assumptions, sequence: ConfidenceSequence) -> None:
        self.told = told
        self.sequence = sequence
        self.opened = 0
        name = f"{type(sequence).__name__}.ridges"
        self.ridges = ridges = checks.finite_array(name, sequence.ridges(told), ("n_ridges",))
        if len(ridges) > MOST_RIDGES or not (np.diff(ridges, prepend=1e-200) > 0).all():
            raise InputError(f"{name} must be 1 to 8 positive numbers, rising; got {ridges}.")
        self.base = checks.integer("base", sequence.base(told), 0, len(ridges) - 1)
        self.factors = np.zeros((0, len(ridges), 0))
        self.fit_states = np.zeros(0, FIT_STATE)

    def __getstate__(self) -> dict[str, Any]:
        # Private attributes are scratch space and caches, which `_reset` makes anew.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib hands large arrays over read-only, and nothing keeps their alignment.
        vars(self).update(state)
        self.factors = aligned(self.factors.shape, self.factors)
        self.fit_states = self.fit_states.copy()
        self._reset()

    def _reset(self) -> None:
        compiled = COMPILED.get(type(self.sequence))
        self._built_in = compiled is not None
        self._refresh = compiled.ready(self.fit_states, 0) if compiled else self._ask_sequence

    @abstractmethod
    def _make_room(self, models: int) -> None:
        """Let `factors` hold so many models, of which the new ones have no data."""

    def open(self, deltas: list[float]) -> None:
        told = self.told
        n_ridges = len(self.ridges)
        first = self.opened
        self._make_room(first + len(deltas))
        if len(self.fit_states) < len(self.factors):
            self.fit_states = np.resize(self.fit_states, len(self.factors))
        new = self.fit_states[first : first + len(deltas)]
        new[:] = 0
        new["ridges"][:, :n_ridges] = self.ridges
        new["n_ridges"] = n_ridges
        new["delta"] = deltas
        new["noise"] = told.noise
        new["norm_bound"] = told.norm_bound
        new["base"] = new["tightest"] = self.base
        new["priors"] = 1 if told.ridge else n_ridges - self.base
        new["radius_scale"] = told.radius_scale
        new["weighted"] = self.sequence.weighted
        new["convex"] = type(self.sequence) is Mixture
        for model in range(first, first + len(deltas)):
            self._refresh(self.fit_states, model)
        self.opened += len(deltas)

    @property
    def fits(self) -> dict[str, Any]:
        """All that has been learnt, as plain arrays with a model in each row."""
        return self._export()

    @fits.setter
    def fits(self, fits: dict[str, Any]) -> None:
        self._import(fits)

    def _export(self) -> dict[str, Any]:
        factors = self.factors[: self.opened]
        fit_states = self.fit_states[: self.opened]
        fits = {name: factors[..., at] for name, at in offsets(self.columns).items()}
        fits |= {name: fit_states[name].copy() for name in LEARNT}
        fits["finding"] = fit_states["diagnosis"].copy()  # The name that files use.
        return fits | {name: fits[name][:, : len(self.ridges)] for name in PER_RIDGE}

    def _import(self, fits: dict[str, Any]) -> None:
        self.opened = 0
        self.open([checks.failure_probability(delta) for delta in fits["delta"]])
        for name, fresh in self.fits.items():
            checks.require_shape(f"The stored {name}", np.shape(fits[name]), fresh.shape)
        for name, at in offsets(self.columns).items():
            self.factors[: self.opened, :, at] = fits[name]
        fit_states = self.fit_states[: self.opened]
        for name in LEARNT:
            field = fit_states[name]
            field = field[:, : len(self.ridges)] if name in PER_RIDGE else field
            field[:] = fits[name]
        fit_states["diagnosis"] = fits["finding"]
        fit_states["convex"] &= fit_states["misfit"] == 0
        self._reset()
        for model in range(self.opened):
            diagnosis = self._refresh(self.fit_states, model)
            checks.integer("A stored diagnosis", diagnosis, 0, IMPRECISE)

    def _ask_sequence(self, fit_states: FitStates, model: int) -> int:
        """Set a model's radii by a sequence of the user's, and return the diagnosis."""
        fit_state = fit_states[model]
        n_ridges = len(self.ridges)
        fields = (fit_state[name] for name in RidgeFits._fields)
        fits = RidgeFits._make(at[:n_ridges].copy() if at.ndim else at.item() for at in fields)
        name = f"{type(self.sequence).__name__}.radii"
        radii = checks.finite_array(name, np.atleast_1d(self.sequence.radii(fits)), (n_ridges,))
        fit_state["radii"][:n_ridges] = radii
        checks.positive(f"Each of {name}", float(radii.min()))
        return diagnose(fit_states, model, radii[self.base])

    def add(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        trial = copy.copy(self) if not self._built_in or self._may_fail(rows) else self
        trial.absorb(rows, rewards, models)
        for model in np.bincount(models).nonzero()[0].tolist():
            trial._refresh(trial.fit_states, model)
        if trial is not self:
            vars(self).update(trial.__getstate__())

    def _may_fail(self, rows: FloatArray) -> bool:
        """Say whether `absorb` could raise after it has changed something."""
        return False

    @abstractmethod
    def absorb(self, rows: FloatArray, rewards: FloatArray, models: IntArray) -> None:
        """Update the fits, but not the radii."""

    @abstractmethod
    def _moments(self, rows: FloatArray, models: IntArray) -> FloatArray:
        """Return the means and the variances ``x' V^-1 x``, of shape (2, ridges, models, rows)."""

    def ellipsoids(
        self, rows: FloatArray, models: IntArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the means, radii and widths, of shape (ridges, candidates).

        The radius of a ridge that is not in use is infinite.
        """
        means, variances = self._moments(rows, models).reshape(2, len(self.ridges), -1)
        radii = self.fit_states["radii"][models, : len(self.ridges)].T
        all_ridges = self.fit_states["all_ridges"][models]
        if not all_ridges.all():
            unused = ~all_ridges & (np.arange(len(radii)) != self.base)[:, None]
            radii[unused] = math.inf
            variances[unused.repeat(len(rows), axis=1)] = 1.0
        return means, radii.repeat(len(rows), axis=1), np.sqrt(variances)

    def intervals(self, rows: FloatArray, models: IntArray) -> ArmIntervals:
        """Return the part that the ridges' intervals have in common."""
        means, radii, widths = self.ellipsoids(rows, models)
        halves = radii * widths
        return ArmIntervals(means[self.base], (means - halves).max(0), (means + halves).min(0))

    @abstractmethod
    def _tested_moments(self, rows: FloatArray, model: int) -> FloatArray:
        """Return the base ridge's means and variances, for the rows of `strict_bounds`."""

    def strict_bounds(self, rows: FloatArray, model: int) -> FloatArray:
        """Return the base ridge's bounds of shape (2, n), at `LEVELS.intervals` times δ."""
        fit_states = self.fit_states.take([model])
        fit_states["delta"][0] *= LEVELS.intervals
        self._refresh(fit_states, 0)
        means, variances = self._tested_moments(rows, model)
        return np.asarray(means + SIDES * (fit_states["radii"][0, self.base] * np.sqrt(variances)))

    @abstractmethod
    def _spectrum(self, rows: FloatArray, model: int) -> tuple[Spectrum, FloatArray] | None:
        """Return a model's spectrum and the rows along its eigenvectors, if they are to be had."""

    def tight_intervals(self, rows: FloatArray, models: IntArray) -> ArmIntervals:
        """Return `intervals`, with the mixture's dual taken at each candidate's best ridge."""
        found = self.intervals(rows, models)
        norm = self.told.norm_bound
        lower, upper = (bounds.reshape(len(models), -1) for bounds in found[1:])
        convex = self.fit_states["convex"] & self.fit_states["all_ridges"]
        for place in np.flatnonzero(convex[models]):
            if along := self._spectrum(rows, int(models[place])):
                spectrum, arms = along
                lower[place] = np.maximum(lower[place], -_least_duals(spectrum, norm, arms, -1.0))
                upper[place] = np.minimum(upper[place], _least_duals(spectrum, norm, arms, 1.0))
        return found

    @property
    def diagnosis(self) -> int:
        return int(self.fit_states["diagnosis"][: self.opened].max(initial=0))

    def declare_empty(self, model: int) -> None:
        self.fit_states["diagnosis"][model] = EMPTY
        self._refresh(self.fit_states, model)

    def potentials(self) -> list[Potential]:
        """Return each model's share of the regret bound, taken at its base ridge."""
        fit_states = self.fit_states[: self.opened]
        residuals = fit_states["misfit"] / self.ridges[self.base]
        information = fit_states["information"][:, self.base]
        columns = fit_states["count"], fit_states["widest"], information, residuals
        return list(map(Potential, *(column.tolist() for column in columns)))
