"""Copies of a user's functions, in which a few library names accept terms.

No array protocol reaches ``np.zeros``, ``math.exp`` or ``min``, whose arguments hold no array. So
the copy has its own globals and closure, where those names are stand-ins. Neither the user's
function nor any module is changed. A name that is missed raises as soon as it meets a term.
"""

import builtins
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from optirl.classes.enclosures._formulas import FORMULAS, distribution_formula
from optirl.classes.enclosures._symbols import Term, UnsupportedError, plain, symbolic, varies

LIBRARIES = ("numpy", "scipy", "math")
CONVERTERS = np.array, np.asarray, np.asanyarray
MAKERS = (
    *CONVERTERS,
    *(np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.diag, np.tile, np.linspace),
    *(np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.copy),
)


def _either(original: Callable[..., Any], formula: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that takes the `formula` for terms, and is otherwise the `original`."""

    def call(*args: Any, **options: Any) -> Any:
        if varies([args, *options.values()]):
            return formula(*args, **options)
        return original(*map(plain, args), **options)

    return call


def _maker(original: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that makes arrays which can hold terms, in place of arrays of floats."""

    def make(*args: Any, **options: Any) -> Any:
        if not varies([args, *options.values()]):
            if original not in (np.asarray, np.asanyarray):  # They return their own argument.
                args = tuple(map(plain, args))
            made = original(*args, **options)
        elif original in CONVERTERS:
            options["dtype"] = object
            made = original(args[0], **options)
        else:
            made = original(*args, **{key: at for key, at in options.items() if key != "dtype"})
        return symbolic(made) if made.dtype in (np.float64, object) else made

    return make


def _listed_terms(value: Any) -> bool:
    """Say whether `value` is nested lists of numbers and terms, with no array among them."""
    if isinstance(value, list | tuple):
        return all(map(_listed_terms, value))
    return not isinstance(value, np.ndarray)


class _Float:
    """`float`, as a conversion that lets a term pass, as a dtype, and as a type to test for."""

    dtype = np.dtype(np.float64)

    def __call__(self, value: Any = 0.0) -> Any:
        return symbolic(value).item() if varies(value) else float(value)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, float | Term)


class _Proxy:
    """A module, object or library function, whose attributes and results are stand-ins.

    Lists of terms reach a function as symbolic arrays.
    """

    def __init__(self, original: Any, stand_ins: "StandIns") -> None:
        self._original = original
        self._stand_ins = stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins.of(getattr(self._original, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        lists = [isinstance(each, list) and varies(each) and _listed_terms(each) for each in args]
        arrays = [
            symbolic(each) if listed else each for each, listed in zip(args, lists, strict=True)
        ]
        method = self._original.__call__
        own = isinstance(method, MethodType) and not _from_library(method)
        result = (self._stand_ins.of(method) if own else self._original)(*arrays, **options)
        return self._stand_ins.of(result) if isinstance(result, np.ndarray) else result


class _Distribution:
    """One of SciPy's distributions, perhaps frozen at some arguments."""

    def __init__(self, law: Any, *args: Any, **options: Any) -> None:
        self._law = law
        self._args = args
        self._options = options

    def __call__(self, *args: Any, **options: Any) -> "_Distribution":
        return _Distribution(self._law, *args, **options)

    def __getattr__(self, name: str) -> Any:
        def traced(*args: Any, **options: Any) -> Any:
            refusal = UnsupportedError(f"scipy.stats.{self._law.name}.{name}")
            if (formula := distribution_formula(self._law, name)) is None:
                raise refusal
            named = {key: _array(each) for key, each in options.items()}
            try:
                return formula(*map(_array, args), **named)
            except (TypeError, UnsupportedError) as error:
                raise refusal from error

        method = _either(getattr(self._law, name), traced)
        return lambda *args, **options: method(*args, *self._args, **options, **self._options)


def _array(value: Any) -> Any:
    return symbolic(value) if varies(value) else np.asarray(plain(value))


def _from_library(function: Any) -> bool:
    home = getattr(function, "__module__", None) or type(function).__module__
    return home.partition(".")[0] in LIBRARIES


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


class StandIns:
    """Replaces a function, and what it refers to, by versions that accept terms.

    If `thorough`, so are `float`, every array of floats that it can reach, and the containers and
    objects that lead to them. That is slower, and lets it write terms into any of its tables.
    """

    def __init__(self, thorough: bool) -> None:
        self._thorough = thorough
        # By identity. Each original is kept too, so that no other value can take its place.
        self._known: dict[int, tuple[Any, Any]] = {}
        for original, formula in FORMULAS.items():
            self._remember(original, _either(original, formula))
        for maker in MAKERS:
            self._remember(maker, _maker(maker))
        if thorough:
            self._remember(float, _Float())
            self._remember(np.float64, _Float())
        self._builtins = vars(builtins) | {
            "min": self.of(min),
            "max": self.of(max),
            "float": self.of(float),
            "__import__": lambda *args: self.of(__import__(*args)),
        }

    def _remember(self, original: Any, stand_in: Any) -> Any:
        self._known[id(original)] = original, stand_in
        return stand_in

    def of(self, value: Any) -> Any:
        """Return the stand-in for a value, which is the value itself if it needs none."""
        if id(value) in self._known:
            return self._known[id(value)][1]
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in LIBRARIES:
            return _Proxy(value, self)
        if isinstance(value, partial):
            return partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if isinstance(value, MethodType) and not _from_library(value):
            return MethodType(self.of(value.__func__), self.of(value.__self__))
        if callable(value):
            return value if isinstance(value, type) else self._callable(value)
        return self._remember(value, self._data(value)) if self._thorough else value

    def _data(self, value: Any) -> Any:
        self._remember(value, value)  # A container may hold itself.
        if type(value) is np.ndarray and value.dtype == np.float64:
            return symbolic(value)
        if type(value) in (list, tuple):
            return type(value)(map(self.of, value))
        if type(value) is dict:
            return {key: self.of(each) for key, each in value.items()}
        is_record = hasattr(value, "__dict__") and not hasattr(value, "__len__")
        return _Proxy(value, self) if is_record and not isinstance(value, Enum) else value

    def _callable(self, value: Any) -> Any:
        if type(value).__module__.startswith("scipy.stats") and hasattr(value, "freeze"):
            return _Distribution(value)
        if _from_library(value):
            return _Proxy(value, self)
        if isinstance(value, FunctionType):
            return self._copy(value)
        return _Proxy(value, self) if self._thorough and hasattr(value, "__dict__") else value

    def entry(self, function: Any) -> Any:
        """Return the stand-in for a function that will only be called, as an object may be."""
        method = function.__call__
        return self.of(method if isinstance(method, MethodType) else function)

    def _copy(self, function: FunctionType) -> FunctionType:
        scope = function.__globals__ | {"__builtins__": self._builtins}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, closure=cells)
        self._remember(function, copy)  # Before its own names, which may lead back to it.
        copy.__defaults__ = self.of(function.__defaults__)
        copy.__kwdefaults__ = self.of(function.__kwdefaults__)
        for name in _names(function.__code__) & scope.keys():
            scope[name] = self.of(scope[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if original != CellType():  # It has been assigned.
                cell.cell_contents = self.of(original.cell_contents)
        return copy
