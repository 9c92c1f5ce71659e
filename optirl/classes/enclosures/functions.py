"""Functions of parameters in a box, with proved bounds on their values over any cell."""

import contextlib
import copy
import itertools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from optirl.classes.enclosures import _affine
from optirl.classes.enclosures._affine import CENTER, ERROR, HIGH, LOW, ROUNDING, SLOPES
from optirl.classes.enclosures._stand_ins import StandIns
from optirl.classes.enclosures._symbols import (
    Graph,
    UndecidedError,
    UnsupportedError,
    no_limits,
    symbolic,
)
from optirl_solvers.common import BoolArray, FloatArray, InputError, IntArray, checks

MAX_PARAMETERS = 50
MAX_BRANCHES = 30  # That the box does not decide. Each costs two more calls of the function.
LIMIT_PASSES = 3  # Forwards and back through a graph, to limit its nodes.
AGREEMENT = 1e-9  # Of the largest value: how far a graph may be from the function it records.


class AffineEnclosure(NamedTuple):
    """Bounds on n values over a cell, whose points are ``center + axes @ u`` for u in [-1, 1]^d.

    They hold at each such point that lies in the box. Where the function is undefined, they hold
    for one fixed extension of it, in which a logarithm or a root keeps its value at its edge.

    Attributes
    ----------
    center, error : ndarrays of shape (n,)
    slopes : ndarray of shape (n, d)
        Each value is within `error` of ``center + slopes @ u``. The error may be infinite.
    low, high : ndarrays of shape (n,)
        Each value also lies between these.
    """

    center: FloatArray
    slopes: FloatArray
    error: FloatArray
    low: FloatArray
    high: FloatArray

    def within(self, least: FloatArray, most: FloatArray) -> "AffineEnclosure":
        """Return the bounds at those points where the values are also in these ranges."""
        low, high = np.maximum(self.low, least), np.minimum(self.high, most)
        with np.errstate(invalid="ignore"):
            radius = (high - low) / 2 + ROUNDING * (np.abs(low) + np.abs(high))
            flat = radius < self.error
            center = np.where(flat, (low + high) / 2, self.center)
        return AffineEnclosure(
            center, self.slopes * ~flat[:, None], np.fmin(radius, self.error), low, high
        )


def checked_bounds(bounds: ArrayLike) -> FloatArray:
    """Return a user's box, of shape (d, 2)."""
    box = checks.finite_array("bounds", bounds, ("d", 2)).copy()
    checks.integer("The number of parameters", len(box), high=MAX_PARAMETERS)
    for index, pair in enumerate(box):
        checks.interval(f"bounds[{index}]", pair)
    if not np.ptp(box, axis=1).any():
        raise InputError("bounds fix every parameter, so there is nothing to learn. Widen one.")
    return box


def probes(bounds: FloatArray) -> FloatArray:
    """Return fixed points of a box: its middle, 16 spread over it, and 16 or fewer near corners."""
    dim = len(bounds)
    rng = np.random.default_rng(0)
    every = np.array([*itertools.product((0, 1), repeat=min(dim, 4))])
    corners = np.hstack([every, rng.integers(2, size=(len(every), dim - every.shape[1]))])
    shares = np.vstack([np.full(dim, 0.5), rng.random((16, dim)), corners.clip(1e-4, 1 - 1e-4)])
    return np.asarray(bounds[:, 0] + shares * np.ptp(bounds, axis=1))


def parameter_enclosure(
    bounds: FloatArray, center: FloatArray, axes: FloatArray
) -> AffineEnclosure:
    """Return the enclosure of the parameters themselves. A range is empty outside the box."""
    reach = np.abs(axes).sum(axis=1)
    error = ROUNDING * (np.abs(center) + reach)
    low = np.maximum(center - reach - error, bounds[:, 0])
    return AffineEnclosure(
        center, axes, error, low, np.minimum(center + reach + error, bounds[:, 1])
    )


def _whole_box(bounds: FloatArray) -> AffineEnclosure:
    return parameter_enclosure(bounds, bounds.mean(axis=1), np.diag(np.ptp(bounds, axis=1) / 2))


class EnclosedFunction(ABC):
    """A function from a box to a few arrays, whose distinct entries are its *outputs*.

    Attributes
    ----------
    bounds : ndarray of shape (d, 2)
    places : list of int64 ndarrays
        For each array that the function returns, the output that stands in each entry.
    constant : booleans of shape (n,)
        The outputs that are known not to depend on the parameters.
    size : int
        The scalar operations of one evaluation, as far as they are known.
    """

    bounds: FloatArray
    places: list[IntArray]
    constant: BoolArray
    size: int

    @cached_property
    def spreads(self) -> FloatArray:
        """Roughly how much each output varies over the box, as a unit for its errors."""
        values = np.nan_to_num([self.values(theta) for theta in probes(self.bounds)])
        spreads = values.max(axis=0) - values.min(axis=0)
        return np.where(spreads > 0, spreads, 1.0)

    @abstractmethod
    def values(self, theta: FloatArray) -> FloatArray:
        """Return the outputs, of shape (n,)."""

    @abstractmethod
    def linearize(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outputs and their gradients, which guide searches and prove nothing."""

    @abstractmethod
    def enclose(self, parameters: AffineEnclosure) -> AffineEnclosure:
        """Bound the outputs over a cell, given its `parameter_enclosure`."""

    def limited(self, least: FloatArray, most: FloatArray) -> "EnclosedFunction":
        """Return it with enclosures that need only hold where the outputs are in these ranges."""
        return self


def _arrays(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _called(function: Callable[[Any], Any], theta: FloatArray) -> list[FloatArray]:
    try:
        with np.errstate(all="ignore"):
            returned = _arrays(function(theta.copy()))
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The function failed at theta = {theta.tolist()}: {error!r}. It must work throughout "
            "its bounds, which need one pair for each parameter."
        ) from error
    return [checks.real_array("What the function returns", each).copy() for each in returned]


def _forms(parameters: AffineEnclosure) -> FloatArray:
    center, slopes, error, low, high = parameters
    return np.column_stack([center, error, low, high, slopes])


def _merged_branches(
    graph: Graph, call: Callable[[], list[Any]], assumed: dict[int, bool], forks: Iterator[int]
) -> list[Any]:
    """Return what `call` does, having followed both ways at each branch that the box leaves open.

    A way that fails an assertion is left out, since no member lies there.
    """
    graph.assumed = assumed
    try:
        return call()
    except UndecidedError as branch:
        if next(forks) >= MAX_BRANCHES:
            raise
        condition = branch.condition
        ways = []
        for way in (True, False):
            with contextlib.suppress(AssertionError):
                ways.append(_merged_branches(graph, call, assumed | {condition.node: way}, forks))
    if not ways:
        raise AssertionError
    return [np.where(condition, yes, no) for yes, no in zip(ways[0], ways[-1], strict=True)]


class TracedFunction(EnclosedFunction):
    """A function written in NumPy, recorded once as a graph and enclosed by affine arithmetic.

    Errors shrink with the square of a cell's width, wherever the function is smooth.
    """

    def __init__(self, function: Callable[[Any], Any], bounds: FloatArray) -> None:
        self.bounds = bounds
        points = probes(bounds)
        expected = [_called(function, theta) for theta in points]  # Its own errors come first.
        try:
            traced = self._trace(function, thorough=False)
        except InputError:
            traced = self._trace(function, thorough=True)
        outputs = np.unique(np.concatenate([array.ravel() for array in traced]))
        self.places = [np.searchsorted(outputs, array) for array in traced]
        self._nodes, self._numbers, self._outputs = self._graph.pruned(outputs)
        del self._graph
        self.size = len(self._nodes)
        self._limits = no_limits(self.size)
        self.constant = self._nodes[self._outputs, 0] == _affine.CONSTANT
        for theta, arrays in zip(points, expected, strict=True):
            self._require_agreement(theta, arrays)

    def _trace(self, function: Callable[[Any], Any], thorough: bool) -> list[IntArray]:
        """Record the function in a fresh graph, and return the node of each entry."""
        graph = self._graph = Graph(_forms(_whole_box(self.bounds)))
        theta = [graph.record(_affine.PARAMETER, number=i) for i in range(len(self.bounds))]
        node = np.vectorize(lambda entry: graph.term(entry).node, otypes=[np.int64])

        def call() -> list[Any]:
            returned = StandIns(thorough).entry(function)(symbolic(theta))
            return [symbolic(each).copy() for each in _arrays(returned)]

        try:
            with np.errstate(all="ignore"):
                arrays = _merged_branches(graph, call, {}, itertools.count())
            return [node(np.asarray(each, dtype=object)) for each in arrays]
        except InputError:
            raise
        except Exception as error:
            # The function ran on numbers, so it is the terms that it cannot take.
            hidden = isinstance(error, ValueError) and error.__cause__ is not None
            raise InputError(
                f"The function cannot be enclosed, because of {_culprit(error, hidden)}. "
                "Write that step with NumPy's arithmetic and elementary functions, or declare "
                "a Lipschitz constant with lipschitz=."
            ) from error

    def _require_agreement(self, theta: FloatArray, arrays: list[FloatArray]) -> None:
        values = self.values(theta)
        for places, array in zip(self.places, arrays, strict=True):
            finite = np.isfinite(array)
            slack = AGREEMENT * np.abs(array[finite]).max(initial=0.0)
            if (
                places.shape != array.shape
                or not (np.abs(values[places][finite] - array[finite]) <= slack).all()
            ):
                raise InputError(
                    f"At theta = {theta.tolist()} the function's values are not those of its "
                    "recorded operations. It must depend on theta alone, draw no random numbers, "
                    "and work in double precision."
                )

    def joined(self, other: "TracedFunction") -> "TracedFunction":
        """Return the function that gives this one's arrays, and then the other's."""
        both = copy.copy(self)
        vars(both).pop("spreads", None)
        shifted = other._nodes + self.size * np.array([0, 1, 1, 1])
        both._nodes = np.vstack([self._nodes, shifted])
        both._numbers = np.append(self._numbers, other._numbers)
        both._outputs = np.append(self._outputs, other._outputs + self.size)
        both.places = self.places + [places + len(self.constant) for places in other.places]
        both.constant = np.append(self.constant, other.constant)
        both._limits = np.vstack([self._limits, other._limits])
        both.size = self.size + other.size
        return both

    def limited(self, least: FloatArray, most: FloatArray) -> "TracedFunction":
        """Limit the inner nodes too, so that a curve is nearly linear even on a wide cell."""
        found = copy.copy(self)
        found._limits = no_limits(self.size)
        found._limits[self._outputs] = np.column_stack([least, most])
        for _ in range(LIMIT_PASSES):
            forms = found._node_forms(_whole_box(self.bounds))
            _affine.limit_operands(self._nodes, self._numbers, forms, found._limits)
        return found

    def _node_forms(self, parameters: AffineEnclosure) -> FloatArray:
        inputs = _forms(parameters)
        checks.require_shape("The cell", inputs.shape, (len(self.bounds), "d"))
        forms = np.empty((len(self._nodes), inputs.shape[1]))
        _affine.enclose_nodes(self._nodes, self._numbers, self._limits, inputs, forms)
        return forms

    def _rows(self, theta: FloatArray, columns: int) -> FloatArray:
        rows = np.zeros((len(self._nodes), columns))
        point = checks.real_array("theta", theta, (len(self.bounds),))
        _affine.differentiate_nodes(self._nodes, self._numbers, point, rows)
        return rows[self._outputs]

    def values(self, theta: FloatArray) -> FloatArray:
        """Return the outputs, of shape (n,)."""
        return self._rows(theta, 1)[:, 0]

    def linearize(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outputs and their gradients, with 0 for any that is not finite."""
        rows = self._rows(theta, 1 + len(theta))
        return rows[:, 0].copy(), np.where(np.isfinite(rows[:, 1:]), rows[:, 1:], 0.0)

    def enclose(self, parameters: AffineEnclosure) -> AffineEnclosure:
        """Bound the outputs over a cell, given its `parameter_enclosure`."""
        forms = self._node_forms(parameters)[self._outputs]
        columns = forms[:, :SLOPES].T.copy()
        slopes = forms[:, SLOPES:].copy()
        return AffineEnclosure(columns[CENTER], slopes, columns[ERROR], columns[LOW], columns[HIGH])


def _culprit(error: BaseException, hidden: bool) -> str:
    """Name what a function did to a term, and the line of its own that did it."""
    cause = error.__cause__ if hidden else error  # NumPy rewords a failed assignment.
    named = str(cause) if isinstance(cause, UnsupportedError) else f"this error: {error!r}"
    frames = traceback.extract_tb(error.__traceback__)
    libraries = tuple(str(Path(file).parent) for file in (__file__, np.__file__, scipy.__file__))
    own = [each for each in frames if not each.filename.startswith(libraries)]
    return f"{named.rstrip('.')} (in `{own[-1].line}`)" if own and own[-1].line else named


class LipschitzFunction(EnclosedFunction):
    """Any function, of which no entry moves by more than `lipschitz` times the parameters' move.

    The move is Euclidean. Errors shrink only in proportion to a cell's width.
    """

    def __init__(
        self, function: Callable[[Any], Any], bounds: FloatArray, lipschitz: float
    ) -> None:
        self.function = function
        self.bounds = bounds
        self.lipschitz = lipschitz
        points = probes(bounds)
        arrays = _called(function, points[0])
        ends = np.cumsum([array.size for array in arrays])
        self.places = [
            np.arange(end - array.size, end).reshape(array.shape)
            for array, end in zip(arrays, ends, strict=True)
        ]
        self.constant = np.zeros(ends[-1], np.bool_)
        self.size = len(self.constant)
        for theta in points:
            slope = self._steepest_secant(theta)
            if slope > lipschitz * 1.001:
                raise InputError(
                    f"lipschitz is {lipschitz:g}, but at theta = {theta.tolist()} the function "
                    f"has a slope of {slope:.4g}. Declare a larger constant."
                )

    def _steepest_secant(self, theta: FloatArray) -> float:
        """Return a slope that the function really has. At a kink, its gradient's norm is none."""
        values, jacobian = self.linearize(theta)
        gradient = jacobian[np.square(jacobian).sum(axis=1).argmax()]
        if not gradient.any():
            return 0.0
        step = 1e-5 * np.ptp(self.bounds, axis=1).max() * gradient / np.linalg.norm(gradient)
        moved = np.clip(theta + step, *self.bounds.T)
        return float(np.abs(self.values(moved) - values).max() / np.linalg.norm(moved - theta))

    def values(self, theta: FloatArray) -> FloatArray:
        """Return the outputs, of shape (n,)."""
        values = np.concatenate([array.ravel() for array in _called(self.function, theta)])
        return checks.finite_array("The function's values", values, self.constant.shape)

    def linearize(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the outputs, and their difference quotients towards the middle of the box."""
        values = self.values(theta)
        steps = 1e-7 * np.ptp(self.bounds, axis=1)
        steps[theta > self.bounds.mean(axis=1)] *= -1
        moves = np.array([self.values(theta + step) - values for step in np.diag(steps)])
        return values, moves.T / np.where(steps == 0, 1.0, steps)

    def enclose(self, parameters: AffineEnclosure) -> AffineEnclosure:
        """Bound the outputs by their values at the middle of the parameters' ranges."""
        middle = np.clip((parameters.low + parameters.high) / 2, *self.bounds.T)
        radius = np.linalg.norm(np.maximum(parameters.high - middle, middle - parameters.low))
        center = self.values(middle)
        error = self.lipschitz * radius * (1 + ROUNDING) + ROUNDING * np.abs(center)
        slopes = np.zeros((len(center), len(middle)))
        return AffineEnclosure(center, slopes, error, center - error, center + error)


def enclosed(
    function: Callable[[Any], Any], bounds: FloatArray, lipschitz: float | None = None
) -> EnclosedFunction:
    """Return `function` with its enclosures: proved from its operations, or else by `lipschitz`.

    Parameters
    ----------
    function : callable
        Maps parameters of shape (d,) to an array, or to a tuple of arrays.
    bounds : ndarray of shape (d, 2)
        As `checked_bounds` returns it.
    lipschitz : float, optional
        Used only if the function cannot be traced.
    """
    try:
        return TracedFunction(function, bounds)
    except InputError:
        if lipschitz is None:
            raise
    return LipschitzFunction(function, bounds, lipschitz)
