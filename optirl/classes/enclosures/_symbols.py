"""Numbers and arrays that record, in a graph, what NumPy does to them."""

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from optirl.classes.enclosures import _affine as op
from optirl_solvers.common import FloatArray, InputError, IntArray

MAX_NODES = 10**6

Key = tuple[int, int, int, int, float]  # An operation, three nodes and a number.


class UnsupportedError(Exception):
    """An operation has no enclosure. The message names it."""


class UndecidedError(UnsupportedError):
    """A branch depends on a `condition` that may hold in only part of the box."""

    def __init__(self, condition: "Term") -> None:
        super().__init__("too many branches on parameters; numpy.where can choose")
        self.condition = condition


def no_limits(size: int) -> FloatArray:
    """Return the limits of nodes about which nothing is assumed."""
    return np.tile([-math.inf, math.inf], (size, 1))


class Graph:
    """Scalar operations in the order of their evaluation. Equal ones are recorded once.

    Parameters
    ----------
    box : ndarray
        The affine form of each parameter over its whole range.

    Attributes
    ----------
    assumed : dict
        The way to take at some branches, by the node of their condition.
    """

    def __init__(self, box: FloatArray) -> None:
        self._box = box
        self._terms: dict[Key, Term] = {}
        self._keys: list[Key] = []
        self.assumed: dict[int, bool] = {}

    def record(self, operation: int, *operands: "Scalar", number: float = 0.0) -> "Term":
        """Return the result of an operation."""
        nodes = [self.term(operand).node for operand in operands]
        if operation in (op.MULTIPLY, op.MAXIMUM) or (operation == op.ADD and number > 0):
            nodes.sort()
        first, second, third = [*nodes, 0, 0, 0][:3]
        key = operation, first, second, third, number
        if key not in self._terms:
            if len(self._terms) >= MAX_NODES:
                raise InputError(f"The function takes over {MAX_NODES:,} distinct operations.")
            self._terms[key] = Term(self, len(self._terms), operation, operands)
            self._keys.append(key)
        return self._terms[key]

    def term(self, value: "Scalar") -> "Term":
        """Return the node of a term or of a constant."""
        return value if isinstance(value, Term) else self.record(op.CONSTANT, number=float(value))

    def pruned(self, outputs: IntArray) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the nodes that `outputs` need, their numbers, and the outputs' new places."""
        needed = set(outputs.tolist())
        waiting = list(needed)
        while waiting:
            for operand in self._keys[waiting.pop()][1:4]:
                if operand not in needed:
                    needed.add(operand)
                    waiting.append(operand)
        kept = sorted(needed)
        table = np.array([self._keys[node] for node in kept])
        nodes = table[:, :4].astype(np.int64)
        nodes[:, 1:] = np.searchsorted(kept, nodes[:, 1:])
        return nodes, table[:, 4].copy(), np.searchsorted(kept, outputs)

    def holds(self, condition: "Term") -> bool:
        """Return a condition's truth, if that is assumed or is the same throughout the box."""
        if condition.node in self.assumed:
            return self.assumed[condition.node]
        nodes, numbers, _ = self.pruned(np.array([condition.node]))
        forms = np.empty((len(nodes), self._box.shape[1]))
        op.enclose_nodes(nodes, numbers, no_limits(len(nodes)), self._box, forms)
        low, high = forms[-1, [op.LOW, op.HIGH]]
        if low > 0 or high < 0:
            return True
        if low == high:
            return False
        raise UndecidedError(condition)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        if all(isinstance(each, Term | float | int) for each in operands):
            return RULES[ufunc.__name__](*operands)
        return ufunc(*operands)

    return method


def _refusal(name: str) -> Callable[..., Any]:
    def method(*_: Any, **__: Any) -> Any:
        raise UnsupportedError(name)

    return method


class Term:
    """A number that depends on the parameters. It acts as a NumPy scalar does."""

    __slots__ = ("graph", "node", "operands", "operation")

    def __init__(
        self, graph: Graph, node: int, operation: int, operands: tuple["Scalar", ...]
    ) -> None:
        self.graph = graph
        self.node = node
        self.operation = operation
        self.operands = operands

    __add__ = __radd__ = _operator(np.add)
    __mul__ = __rmul__ = _operator(np.multiply)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __neg__, __pos__, __abs__ = _operator(np.negative), _operator(np.positive), _operator(np.abs)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __and__ = __rand__ = _operator(np.logical_and)
    __or__ = __ror__ = _operator(np.logical_or)
    __invert__ = _operator(np.logical_not)
    __int__ = __index__ = __round__ = _refusal("the rounding of a parameter to a whole number")
    __float__ = _refusal(
        "a function or a table that takes only plain floats. A table made by numpy.zeros can hold "
        "parameters"
    )

    def __bool__(self) -> bool:
        return self.graph.holds(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _apply_function(function, args, options)

    def __getattr__(self, name: str) -> Any:
        if name in RULES:  # A plain array of objects applies np.exp by calling each one's exp.
            return partial(RULES[name], self)
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(symbolic(self), name)


Scalar = Term | float


class Symbolic(np.ndarray[Any, Any]):
    """An array of terms and constants. NumPy's own code indexes, reshapes and contracts it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _apply_function(function, args, options)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, Symbolic) and index.shape == self.shape and np.ndim(value) == 0:
            value = np.where(index, value, self)  # As in x[x < 0] = 0.
            index = ...
        # An array of objects would take a whole array as one entry.
        single = isinstance(value, np.ndarray) and value.size == 1
        super().__setitem__(index, value.item() if single else value)

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        """Stay symbolic, if double precision is asked for."""
        if np.dtype(dtype) in (np.float64, object):
            return self.copy()
        return np.asarray(self).astype(dtype, *args, **options)


def symbolic(values: Any) -> Symbolic:
    """Return `values` as an array that can hold terms."""
    return np.asarray(values, dtype=object).view(Symbolic)


def varies(value: Any) -> bool:
    """Say whether a number, an array or a nested sequence depends on the parameters."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and Term in map(type, value.flat)
    if isinstance(value, list | tuple):
        return any(map(varies, value))
    return isinstance(value, Term)


def plain(value: Any) -> Any:
    """Return a symbolic array of constants as floats, and anything else as it is."""
    return np.array(value, dtype=np.float64) if isinstance(value, Symbolic) else value


def _objects(value: Any) -> Any:
    """Strip the types that NumPy would hand back to this module."""
    if type(value) in (list, tuple):
        return type(value)(map(_objects, value))
    return np.asarray(value, dtype=object) if isinstance(value, Term | Symbolic) else value


def _wrapped(result: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)(map(_wrapped, result))
    if isinstance(result, np.ndarray) and result.dtype in (object, np.float64):
        return symbolic(result) if result.ndim else result.item()
    return result


def _elementwise(rule: Callable[..., Scalar], constant: Callable[..., Any], arity: int) -> np.ufunc:
    def each(*operands: Any) -> Any:
        if Term in map(type, operands):
            return rule(*operands)
        return np.asarray(constant(*operands)).item()

    # With an identity, even None, NumPy will reduce over several axes at once.
    loop: np.ufunc = np.frompyfunc(each, arity, 1, identity=None)
    return loop


def _apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    name = ufunc.__name__
    outputs = options.get("out", ())
    if not (outputs or method == "at" or varies(inputs)):
        return _wrapped(getattr(ufunc, method)(*map(plain, inputs), **options))
    if any(target.dtype != object for target in (inputs[:1] if method == "at" else outputs)):
        float(next(term for each in inputs for term in symbolic(each).flat if varies(term)))
    if outputs and varies(options.get("where")):
        outputs[0][...] = np.where(options["where"], ufunc(*inputs), outputs[0])
        return outputs[0]
    if name in ("add", "subtract", "multiply", "matmul", "vecdot", "matvec", "vecmat"):
        loop = ufunc  # NumPy's loops over objects call the terms' operators.
    elif name in RULES:
        loop = _elementwise(RULES[name], ufunc, ufunc.nin)
    else:
        raise UnsupportedError(name)
    settings = {key: _objects(value) for key, value in options.items() if key != "dtype"}
    result = getattr(loop, method)(*map(_objects, inputs), **settings)
    return outputs[0] if outputs else _wrapped(result)


def _apply_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = function.__name__
    if name in FUNCTIONS and varies([args, *options.values()]):
        return _wrapped(FUNCTIONS[name](*args, **options))
    try:
        # The implementation keeps views and writes in place, and hands its ufuncs back to us.
        arrays = [symbolic(each) if isinstance(each, Term) else each for each in args]
        return _wrapped(function._implementation(*arrays, **options))
    except (TypeError, ValueError, UnsupportedError) as error:
        if varies([args, *options.values()]):
            raise UnsupportedError(f"{function.__module__}.{name}") from error
    return _wrapped(function(*map(plain, args), **options))


def _record(operation: int, *operands: Scalar, number: float = 0.0) -> Term:
    graph = next(each.graph for each in operands if isinstance(each, Term))
    return graph.record(operation, *operands, number=number)


def _is(value: Scalar, constant: float) -> bool:
    return not isinstance(value, Term) and value == constant


def _add(x: Scalar, y: Scalar) -> Scalar:
    if _is(x, 0) or _is(y, 0):
        return y if _is(x, 0) else x
    return _record(op.ADD, x, y, number=1.0)


def _subtract(x: Scalar, y: Scalar) -> Scalar:
    return x if _is(y, 0) else _record(op.ADD, x, y, number=-1.0)


def _multiply(x: Scalar, y: Scalar) -> Scalar:
    if _is(x, 0) or _is(y, 0):
        return 0.0
    if _is(x, 1) or _is(y, 1):
        return y if _is(x, 1) else x
    return _power(x, 2.0) if x is y else _record(op.MULTIPLY, x, y)


def _divide(x: Scalar, y: Scalar) -> Scalar:
    if not isinstance(y, Term):
        return _multiply(x, float(np.divide(1.0, y)))
    # A logistic or Hill curve that is written out is enclosed far better as one operation.
    if y.operation == op.ADD and all(map(_has_logarithm, y.operands)) and _add(*y.operands) is y:
        for part, other in sorted(permutations(y.operands), key=lambda pair: not varies(pair[0])):
            if (rest := _cancelled(x, part)) is not None:
                log_odds = _subtract(_logarithm(part), _logarithm(other))
                return _multiply(rest, _record(op.EXPIT, log_odds))
    return _multiply(x, _power(y, -1.0))


def _has_logarithm(x: Scalar) -> bool:
    return x.operation == op.EXP if isinstance(x, Term) else 0 < x < math.inf


def _logarithm(x: Scalar) -> Scalar:
    return x.operands[0] if isinstance(x, Term) else math.log(x)


def _cancelled(x: Scalar, factor: Scalar) -> Scalar | None:
    """Return ``x / factor`` if that takes no division by a term, and otherwise None."""
    if not isinstance(factor, Term):
        return _multiply(x, 1 / factor)
    if x is factor:
        return 1.0
    if isinstance(x, Term) and x.operation == op.MULTIPLY:
        for rest, other in permutations(x.operands):
            if other is factor:
                return rest
    return None


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if not isinstance(exponent, Term):
        if exponent in (0, 1):
            return base if exponent else 1.0
        return _record(op.POWER, base, number=float(exponent))
    if _is(base, 0):
        return _where(exponent, _where(exponent > 0, 0.0, math.inf), 1.0)
    power: Scalar = np.exp(exponent * np.log(base))
    return power


def _where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    if not isinstance(condition, Term):
        return x if condition else y
    same = x is y if isinstance(y, Term) else _is(x, y)
    return x if same else _record(op.WHERE, condition, x, y)


def _greater(x: Scalar, y: Scalar) -> Scalar:
    return _record(op.POSITIVE, _subtract(x, y))


def _at_least(x: Scalar, y: Scalar) -> Scalar:
    return _record(op.POSITIVE, _subtract(x, y), number=1.0)


def _not(x: Scalar) -> Scalar:
    return _where(x, 0.0, 1.0)


def _minimum(x: Scalar, y: Scalar) -> Scalar:
    return _multiply(-1.0, _record(op.MAXIMUM, -x, -y))


def _logaddexp(x: Scalar, y: Scalar) -> Scalar:
    if isinstance(x, Term):  # Where one is a constant, the other then occurs only once.
        x, y = y, x
    return y if _is(x, -math.inf) else _add(x, _record(op.SOFTPLUS, _subtract(y, x)))


def _interpolate(x: Any, knots: Any, heights: Any) -> Any:
    ramps = np.clip((symbolic(x)[..., None] - knots[:-1]) / np.diff(knots), 0.0, 1.0)
    return heights[0] + ramps @ np.diff(symbolic(heights))


def _bincount(indices: Any, weights: Any, minlength: int = 0) -> Any:
    totals = symbolic(np.zeros(max(np.max(indices) + 1, minlength)))
    np.add.at(totals, indices, weights)
    return totals


def _select(conditions: Any, choices: Any, default: Any = 0.0) -> Any:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


def _average(x: Any, *, weights: Any = 1.0) -> Any:
    shares = symbolic(weights) * np.ones(np.shape(x))
    return np.sum(symbolic(x) * shares) / np.sum(shares)


def _close(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.abs(symbolic(x) - y) <= atol + rtol * np.abs(y)


def _curve(operation: int) -> Callable[[Scalar], Scalar]:
    return partial(_record, operation)


RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "float_power": _power,
    "negative": lambda x: _multiply(-1.0, x),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "reciprocal": lambda x: _divide(1.0, x),
    "square": lambda x: _power(x, 2.0),
    "sqrt": lambda x: _power(x, 0.5),
    "hypot": lambda x, y: _power(x * x + y * y, 0.5),
    "absolute": _curve(op.ABS),
    "fabs": _curve(op.ABS),
    "sign": lambda x: _where(x > 0, 1.0, _where(x < 0, -1.0, np.clip(x, -1.0, 1.0))),
    "maximum": partial(_record, op.MAXIMUM),
    "minimum": _minimum,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "exp": _curve(op.EXP),
    "exp2": lambda x: _power(2.0, x),
    "expm1": _curve(op.EXPM1),
    "log": _curve(op.LOG),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _curve(op.LOG1P),
    "logaddexp": _logaddexp,
    "sin": _curve(op.SIN),
    "cos": _curve(op.COS),
    "tan": lambda x: np.sin(x) / np.cos(x),
    "arctan": _curve(op.ARCTAN),
    "sinh": lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    "cosh": lambda x: (np.exp(x) + np.exp(-x)) / 2,
    "tanh": _curve(op.TANH),
    "expit": _curve(op.EXPIT),
    "log_expit": lambda x: -_record(op.SOFTPLUS, -x),
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "erf": _curve(op.ERF),
    "erfc": _curve(op.ERFC),
    "ndtr": lambda x: _record(op.ERFC, x * -math.sqrt(0.5)) / 2,
    "gammaln": _curve(op.GAMMALN),
    "gamma": lambda x: _where(x > 0, _record(op.EXP, _record(op.GAMMALN, x)), math.nan),
    "xlogy": lambda x, y: _where(x, x * np.log(y), 0.0),
    "greater": _greater,
    "less": lambda x, y: _greater(y, x),
    "greater_equal": _at_least,
    "less_equal": lambda x, y: _at_least(y, x),
    "equal": lambda x, y: _not(_subtract(x, y)),
    "not_equal": lambda x, y: _where(_subtract(x, y), 1.0, 0.0),
    "logical_not": _not,
    "logical_and": lambda x, y: _where(x, _where(y, 1.0, 0.0), 0.0),
    "logical_or": lambda x, y: _where(x, 1.0, _where(y, 1.0, 0.0)),
}
"""What each ufunc, by its name, makes of scalars of which at least one is a term."""
RULES |= {
    "invert": _not,
    "bitwise_and": RULES["logical_and"],
    "bitwise_or": RULES["logical_or"],
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": lambda *operands: np.frompyfunc(_where, 3, 1)(*map(_objects, operands)),
    "interp": _interpolate,
    "bincount": _bincount,
    "select": _select,
    "average": _average,
    "isclose": _close,
    "allclose": lambda *operands, **limits: np.all(_close(*operands, **limits)),
    "nan_to_num": _refusal("numpy.nan_to_num"),  # It would pass terms through unchanged.
    "norm": lambda x, *, axis=None, keepdims=False: np.sum(x * x, axis, keepdims=keepdims) ** 0.5,
}
"""The functions whose own implementations cannot take terms."""
