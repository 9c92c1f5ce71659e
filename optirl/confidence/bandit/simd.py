"""Eight floats, or `SINGLES` in single precision, handled as one value, in compiled code only.

The rows of a triangular matrix are too short for the compiler to vectorise by itself. LLVM maps
these operations to whatever vector instructions the processor has. Indices are not checked.

A *block* is a tuple of `DEPTH` such values. It fills eight vector registers, which is enough to
keep the processor busy. A larger one would spill to memory, and take twice the time.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from optirl_solvers.common.compile import AVX_512, callee_compiler, compiler

WIDTH = 8
SINGLES = 32 if AVX_512 else 16
DEPTH = 8 if AVX_512 else 4
Lanes: TypeAlias = Any
Result = TypeVar("Result")
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    """The type that numba gives to such a value."""


_LANES = _LanesType("Lanes")
_SINGLES = _LanesType("Singles")


def _vector(number: Any) -> Any:
    """Return the vector of a number's LLVM type."""
    return ir.VectorType(number, SINGLES) if number == ir.FloatType() else _VECTOR


@register_model(_LanesType)  # type: ignore[untyped-decorator]
def _model(manager: Any, kind: Any) -> Any:
    number = ir.FloatType() if kind == _SINGLES else ir.DoubleType()
    return models.PrimitiveModel(manager, kind, _vector(number))


def _alike(first: Any, *others: Any) -> Any:
    """Return the signature of an operation whose lanes have its first operand's precision."""
    single = (first.dtype if isinstance(first, types.Array) else first) in (types.float32, _SINGLES)
    return (_SINGLES if single else _LANES)(first, *others)


def _block_of(array: Any, *others: Any) -> Any:
    """Return the signature of an operation that makes a block in an array's precision."""
    return types.UniTuple(_alike(array).return_type, DEPTH)(array, *others)


def _same(block: Any, *others: Any) -> Any:
    """Return the signature of an operation that gives a block like its first operand."""
    return block(block, *others)


def _operation(result: Any, arity: int) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of ``emit(builder, *operands)``. Arrays arrive as their data pointers."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        typers = {  # numba reads the number of operands from the signature.
            1: lambda _, a: (result(a), generate),
            2: lambda _, a, b: (result(a, b), generate),
            3: lambda _, a, b, c: (result(a, b, c), generate),
            4: lambda _, a, b, c, d: (result(a, b, c, d), generate),
            5: lambda _, a, b, c, d, e: (result(a, b, c, d, e), generate),
        }
        return intrinsic(typers[arity])

    return decorate


def _address(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(
        builder.gep(data, [index]), _vector(builder.load(data).type).as_pointer()
    )


def _repeat(builder: Any, number: Any) -> Any:
    vector = _vector(number.type)
    first = builder.insert_element(vector(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.count)(None))


def _call(builder: Any, operation: str, *operands: Any) -> Any:
    vector = operands[0].type
    name = f"llvm.{operation}.v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [vector] * len(operands))
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), operands)


def _multiply_add(builder: Any, left: Any, right: Any, total: Any) -> Any:
    return _call(builder, "fmuladd", left, right, total)


@_operation(_alike, 2)
def load(builder: Any, data: Any, index: Any) -> Any:
    """``array.flat[index : index + 8]``"""
    return builder.load(_address(builder, data, index), align=4)


@_operation(types.void, 3)
def store(builder: Any, data: Any, index: Any, lanes: Any) -> None:
    """``array.flat[index : index + 8] = lanes``"""
    builder.store(lanes, _address(builder, data, index), align=4)


@_operation(_alike, 2)
def spread(builder: Any, data: Any, index: Any) -> Any:
    """``array.flat[index]`` in every lane."""
    return _repeat(builder, builder.load(builder.gep(data, [index])))


@_operation(_alike, 1)
def repeat(builder: Any, number: Any) -> Any:
    """A float in every lane."""
    return _repeat(builder, number)


@_operation(_alike, 2)
def lane(builder: Any, lanes: Any, index: Any) -> Any:
    """``lanes[index]`` in every lane."""
    return _repeat(builder, builder.extract_element(lanes, index))


@_operation(_alike, 2)
def after(builder: Any, lanes: Any, index: Any) -> Any:
    """`lanes` with zeros up to and including `index`."""
    places = _VECTOR([float(place) for place in range(WIDTH)])
    limit = _repeat(builder, builder.sitofp(index, ir.DoubleType()))
    return builder.select(builder.fcmp_ordered(">", places, limit), lanes, _VECTOR([0.0] * WIDTH))


@_operation(_alike, 2)
def times(builder: Any, left: Any, right: Any) -> Any:
    """``left * right``"""
    return builder.fmul(left, right)


@_operation(_alike, 2)
def over(builder: Any, left: Any, right: Any) -> Any:
    """``left / right``"""
    return builder.fdiv(left, right)


@_operation(_alike, 1)
def root(builder: Any, lanes: Any) -> Any:
    """``sqrt(lanes)``"""
    return _call(builder, "sqrt", lanes)


@_operation(_alike, 3)
def plus_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """``total + left * right``"""
    return _multiply_add(builder, left, right, total)


@_operation(_alike, 3)
def minus_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """``total - left * right``. A repeated number goes left, or LLVM negates it in a step apart."""
    return _multiply_add(builder, left, builder.fneg(right), total)


@_operation(types.float64, 1)
def total(builder: Any, lanes: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    for half in (4, 2, 1):
        order = ir.VectorType(_INDEX, WIDTH)([place ^ half for place in range(WIDTH)])
        lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, order))
    return builder.extract_element(lanes, _INDEX(0))


def _strided(builder: Any, index: Any, step: Any, count: int = DEPTH) -> list[Any]:
    return [builder.add(index, builder.mul(step, step.type(place))) for place in range(count)]


def _minus_multiples(builder: Any, block: Any, numbers: list[Any], lanes: Any) -> Any:
    parts = zip(cgutils.unpack_tuple(builder, block), numbers, strict=True)
    rests = [
        _multiply_add(builder, _repeat(builder, number), builder.fneg(lanes), part)
        for part, number in parts
    ]
    return cgutils.pack_array(builder, rests)


@_operation(_block_of, 3)
def load_block(builder: Any, data: Any, index: Any, step: Any) -> Any:
    """``block[i] = load(array, index + i * step)``"""
    addresses = [_address(builder, data, at) for at in _strided(builder, index, step)]
    return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])


@_operation(types.void, 4)
def store_block(builder: Any, data: Any, index: Any, step: Any, block: Any) -> None:
    """``store(array, index + i * step, block[i])``"""
    for place, at in enumerate(_strided(builder, index, step)):
        builder.store(builder.extract_value(block, place), _address(builder, data, at), align=4)


@_operation(_same, 5)
def minus_outer(builder: Any, block: Any, data: Any, index: Any, step: Any, lanes: Any) -> Any:
    """``block[i] - array.flat[index + i * step] * lanes``"""
    numbers = [builder.load(builder.gep(data, [at])) for at in _strided(builder, index, step)]
    return _minus_multiples(builder, block, numbers, lanes)


@_operation(_same, 4)
def plus_squared_gaps(builder: Any, block: Any, data: Any, index: Any, lanes: Any) -> Any:
    """``block[i] + (lanes - array.flat[index + i]) ** 2``"""
    sums = []
    for place, at in enumerate(_strided(builder, index, index.type(1))):
        gap = builder.fsub(lanes, _repeat(builder, builder.load(builder.gep(data, [at]))))
        sums.append(_multiply_add(builder, gap, gap, builder.extract_value(block, place)))
    return cgutils.pack_array(builder, sums)


@_operation(_same, 3)
def eliminate(builder: Any, block: Any, index: Any, lanes: Any) -> Any:
    """``block[i] - block[i][index] * lanes``"""
    parts = cgutils.unpack_tuple(builder, block)
    numbers = [builder.extract_element(part, index) for part in parts]
    return _minus_multiples(builder, block, numbers, lanes)


@_operation(types.void, 5)
def round_transposed(builder: Any, data: Any, index: Any, step: Any, tile: Any, at: Any) -> None:
    """``tile.flat[at + j * SINGLES + i] = array.flat[index + i * step + j]``, for i, j < 8."""
    narrow = ir.VectorType(ir.FloatType(), WIDTH)
    starts = _strided(builder, index, step, WIDTH)
    lines = [builder.load(_address(builder, data, start), align=4) for start in starts]
    lines = [builder.fptrunc(line, narrow) for line in lines]
    halves = [
        ir.VectorType(_INDEX, WIDTH)([first + i // 2 + i % 2 * WIDTH for i in range(WIDTH)])
        for first in (0, WIDTH // 2)
    ]
    for _ in range(3):  # Three perfect shuffles of 64 numbers transpose them.
        pairs = zip(lines[: WIDTH // 2], lines[WIDTH // 2 :], strict=True)
        lines = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
    for line, start in zip(lines, _strided(builder, at, at.type(SINGLES), WIDTH), strict=True):
        address = builder.bitcast(builder.gep(tile, [start]), narrow.as_pointer())
        builder.store(line, address, align=4)


quick_kernel = compiler(fastmath=False, _nrt=False)

part_kernel = callee_compiler(fastmath=False)
"""For a long step, of which one copy compiles sooner. Python cannot call it."""

step_kernel = callee_compiler(fastmath=False, forceinline=True)
"""For a step that is inlined into other kernels. Python cannot call it."""


class Direct(Generic[Result]):
    """A kernel so short that numba's dispatch would double its time.

    `call` skips that, and so its arguments must always have the types that they first had.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._kernel: Any = compiler(nogil=False, fastmath=False, _nrt=False)(function)
        self.call: Callable[..., Result] = lambda *arguments: self.ready(*arguments)(*arguments)

    def ready(self, *arguments: Any) -> Callable[..., Result]:
        """Compile for arguments like these, and return `call`."""
        self.call = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self.call  # type: ignore[no-any-return]
