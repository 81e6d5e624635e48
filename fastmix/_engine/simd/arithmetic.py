"""Lane-by-lane operations on blocks. Operands broadcast as in NumPy."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from fastmix._engine.primitive import Emitter, primitive
from fastmix._engine.simd.block import (
    BlockType,
    broadcast,
    call_on_vectors,
    common_block,
    convert,
    from_rows,
)
from fastmix._engine.target import HAS_BYTE_DOT, HAS_SHORT_DOT, VECTOR_BITS


def _lanewise(operation: Callable[..., Any], *operands: Any, dtype: Any = None) -> Any:
    """The result type and emitter that apply `operation(code, *vectors)` to each row."""
    shape = common_block(*operands)

    def emit(code: Emitter, *values: Any) -> Any:
        stretched = [broadcast(code, *pair, shape) for pair in zip(values, operands, strict=False)]
        return from_rows(code, [operation(code, *row) for row in zip(*stretched, strict=True)])

    return shape.of(dtype or shape.dtype), emit


def _is_integer(vector: Any) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def compare(code: Emitter, relation: str, x: Any, y: Any) -> Any:
    method = code.builder.icmp_signed if _is_integer(x) else code.builder.fcmp_ordered
    return method(relation, x, y)


def _define_operator(symbols: list[Any], operation: Callable[..., Any], dtype: Any = None) -> None:
    # Lowered directly: an @overload would compile one more function for every shape.
    def typer(x: Any, y: Any) -> Any:
        if isinstance(x, BlockType) or isinstance(y, BlockType):
            return _lanewise(operation, x, y, dtype=dtype)[0]
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(operation, *signature.args)[1](Emitter(context, builder), *values)

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        lower_builtin(symbol, BlockType, BlockType)(lower)
        lower_builtin(symbol, BlockType, types.Number)(lower)
        lower_builtin(symbol, types.Number, BlockType)(lower)


def _instruction(on_floats: str, on_integers: str) -> Callable[..., Any]:
    return lambda code, x, y: getattr(code.builder, on_integers if _is_integer(x) else on_floats)(
        x, y
    )


def _comparison(relation: str) -> Callable[..., Any]:
    return lambda code, x, y: compare(code, relation, x, y)


add = _instruction("fadd", "add")
_define_operator([operator.add, operator.iadd], add)
_define_operator([operator.sub, operator.isub], _instruction("fsub", "sub"))
_define_operator([operator.mul, operator.imul], _instruction("fmul", "mul"))
_define_operator([operator.truediv], _instruction("fdiv", "sdiv"))
_define_operator([operator.and_], lambda code, x, y: code.builder.and_(x, y))
_define_operator([operator.or_], lambda code, x, y: code.builder.or_(x, y))
_define_operator([operator.xor], lambda code, x, y: code.builder.xor(x, y))
_define_operator([operator.lshift], lambda code, x, y: code.builder.shl(x, y))
_define_operator([operator.rshift], lambda code, x, y: code.builder.ashr(x, y))
_define_operator([operator.lt], _comparison("<"), types.boolean)
_define_operator([operator.le], _comparison("<="), types.boolean)
_define_operator([operator.ne], _comparison("!="), types.boolean)
_define_operator([operator.gt], _comparison(">"), types.boolean)


def multiply_add(code: Emitter, x: Any, y: Any, z: Any) -> Any:
    return call_on_vectors(code, "fmuladd", x, y, z)


def pick(code: Emitter, relation: str, x: Any, y: Any) -> Any:
    return code.builder.select(compare(code, relation, x, y), x, y)


@primitive
def fma(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z`, rounded once where the CPU can."""
    return _lanewise(multiply_add, x, y, z)


def _by_register(operation: Callable[..., Any], is_available: bool) -> Callable[..., Any]:
    """Apply an x86 instruction, which takes exactly one register of 32-bit lanes."""
    width = VECTOR_BITS // 32

    def apply(code: Emitter, *vectors: Any) -> Any:
        if not is_available:  # LLVM would abort the process
            raise NotImplementedError("This CPU has no such integer dot product.")
        starts = range(0, vectors[0].type.count, width)
        pieces = ([code.shuffle(range(at, at + width), v) for v in vectors] for at in starts)
        return code.join([operation(code, *operands) for operands in pieces])

    return apply


def _dot_bytes(code: Emitter, x: Any, y: Any, sums: Any) -> Any:
    return code.call(f"llvm.x86.avx512.vpdpbusd.{VECTOR_BITS}", sums.type, sums, x, y)


def _dot_shorts(code: Emitter, x: Any, y: Any, sums: Any) -> Any:
    if HAS_BYTE_DOT:
        return code.call(f"llvm.x86.avx512.vpdpwssd.{VECTOR_BITS}", sums.type, sums, x, y)
    name = "avx512.pmaddw.d.512" if VECTOR_BITS == 512 else "avx2.pmadd.wd"
    shorts = (
        code.builder.bitcast(v, ir.VectorType(ir.IntType(16), VECTOR_BITS // 16)) for v in (x, y)
    )
    return code.builder.add(sums, code.call(f"llvm.x86.{name}", sums.type, *shorts))


@primitive
def byte_dot(unsigned: Any, signed: Any, sums: Any) -> Any:
    """Read each int32 as four bytes, and add their products to `sums`. Needs HAS_BYTE_DOT."""
    return _lanewise(_by_register(_dot_bytes, HAS_BYTE_DOT), unsigned, signed, sums)


@primitive
def short_dot(x: Any, y: Any, sums: Any) -> Any:
    """Read each int32 as two int16, and add their products to `sums`. Needs HAS_SHORT_DOT."""
    return _lanewise(_by_register(_dot_shorts, HAS_SHORT_DOT), x, y, sums)


@primitive
def maximum(x: Any, y: Any) -> Any:
    """The larger operand, or `y` if either is NaN."""
    return _lanewise(lambda code, a, b: pick(code, ">", a, b), x, y)


@primitive
def minimum(x: Any, y: Any) -> Any:
    """The smaller operand, or `y` if either is NaN."""
    return _lanewise(lambda code, a, b: pick(code, "<", a, b), x, y)


@primitive
def absolute(x: Any) -> Any:
    return _lanewise(lambda code, a: call_on_vectors(code, "fabs", a), x)


@primitive
def sqrt(x: Any) -> Any:
    return _lanewise(lambda code, a: call_on_vectors(code, "sqrt", a), x)


@primitive
def where(mask: Any, x: Any, y: Any) -> Any:
    """`x` in the lanes where `mask` holds, else `y`. One of the two must be a block."""
    return _lanewise(lambda code, *vectors: code.builder.select(*vectors), mask, x, y)


@primitive
def cast(x: Any, like: Any) -> Any:
    """The values of `x` in the dtype of `like`: an array, a block or a scalar."""
    dtype = getattr(like, "dtype", like)
    return _lanewise(
        lambda code, a: convert(code, a, code.context.get_value_type(dtype)), x, dtype=dtype
    )


@primitive
def reinterpret(x: Any) -> Any:
    """The same bits: floats as signed integers, and integers as floats."""
    family = "float" if isinstance(x.dtype, types.Integer) else "int"
    dtype = getattr(types, f"{family}{x.dtype.bitwidth}")

    def bitcast(code: Emitter, vector: Any) -> Any:
        element = code.context.get_value_type(dtype)
        return code.builder.bitcast(vector, ir.VectorType(element, x.lanes))

    return _lanewise(bitcast, x, dtype=dtype)


@primitive
def polynomial(x: Any, coefficients: Any) -> Any:
    """Horner's rule over a tuple of coefficients, lowest power first."""

    def emit(code: Emitter, block: Any, values: Any) -> Any:
        variable = broadcast(code, block, x, x)
        terms = [
            broadcast(code, code.builder.extract_value(values, power), kind, x)
            for power, kind in enumerate(coefficients)
        ]
        result = terms.pop()
        for term in reversed(terms):
            result = [multiply_add(code, *row) for row in zip(result, variable, term, strict=True)]
        return from_rows(code, result)

    return x, emit


@primitive
def by_precision(like: Any, single: Any, double: Any) -> Any:
    """`single` if `like` holds 32-bit values, else `double`. Decided at compile time."""
    if like.dtype.bitwidth == 32:
        return single, lambda code, _, value, __: value
    return double, lambda code, _, __, value: value
