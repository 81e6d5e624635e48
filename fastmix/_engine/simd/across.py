"""Operations across the rows or lanes of a block: products, sums and masks."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from fastmix._engine.primitive import Emitter, primitive
from fastmix._engine.simd.arithmetic import add, multiply_add, pick
from fastmix._engine.simd.block import BlockType, convert, from_rows, rows_of, transposed
from fastmix._engine.simd.memory import Place
from fastmix._engine.target import VECTOR_BITS

_LANE_ZERO = ir.IntType(32)(0)


@primitive
def zeros_for_outer(like: Any, n_rows: Any, n_columns: Any) -> Any:
    """Zero sums for `add_outer`, in one register each."""
    count = n_rows.literal_value * n_columns.literal_value
    block = BlockType(like.dtype, count, VECTOR_BITS // like.dtype.bitwidth)
    return block, lambda code, *_: ir.Constant(code.context.get_value_type(block), None)


@primitive
def add_outer(sums: Any, x: Any, y: Any, lower_only: Any) -> Any:
    """Add `x[i] * y[j]` to row `i * y.rows + j` of `sums`; only for `j <= i` if `lower_only`."""

    def emit(code: Emitter, old: Any, left: Any, right: Any, _: Any) -> Any:
        rows, columns = rows_of(code, old), rows_of(code, right)
        for i, factor in enumerate(rows_of(code, left)):
            for j in range(i + 1 if lower_only.literal_value else y.rows):
                rows[i * y.rows + j] = multiply_add(code, factor, columns[j], rows[i * y.rows + j])
        return from_rows(code, rows)

    return sums, emit


@primitive
def add_squares(sums: Any, x: Any) -> Any:
    """Add the square of every row of `x` to the single row `sums`."""

    def emit(code: Emitter, old: Any, block: Any) -> Any:
        (result,) = rows_of(code, old)
        for row in rows_of(code, block):
            result = multiply_add(code, row, row, result)
        return from_rows(code, [result])

    return sums, emit


@primitive
def triangular_product(array: Any, index: Any, x: Any) -> Any:
    """`U.T @ x` for the upper triangular U whose top left corner is at `index`."""

    def emit(code: Emitter, values: Any, position: Any, block: Any) -> Any:
        place, rows = Place.at(code, array, values, index, position), rows_of(code, block)

        def weight(i: int, j: int) -> Any:
            return code.splat(
                code.builder.extract_element(place.read(i, j, 1), _LANE_ZERO), x.lanes
            )

        # The last row first: each result can then replace its own operand in a register.
        for j in reversed(range(x.rows)):
            rows[j] = code.builder.fmul(weight(j, j), rows[j])
            for i in range(j):
                rows[j] = multiply_add(code, weight(i, j), rows[i], rows[j])
        return from_rows(code, rows)

    return x, emit


def _reduce_rows(code: Emitter, rows: list[Any], operation: Callable[..., Any] = add) -> Any:
    """One vector that starts with the reduction of each row. Rows share their shuffles."""
    segment = rows[0].type.count
    while segment > 1:
        count, half = rows[0].type.count, segment // 2
        if len(rows) > 1:
            pairs = list(zip(rows[::2], [*rows[1::2], rows[-1]], strict=False))
            count *= 2
        else:
            pairs = [(rows[0], rows[0])]
        low = [lane for lane in range(count) if lane % segment < half]
        high = [lane + half for lane in low]
        rows = [operation(code, code.shuffle(low, *p), code.shuffle(high, *p)) for p in pairs]
        segment = half
    return code.join(rows + rows[-1:] * ((1 << (len(rows) - 1).bit_length()) - len(rows)))


@primitive
def add_totals(array: Any, index: Any, sums: Any, n_columns: Any) -> Any:
    """Sum each row's lanes, and add the totals to a patch of `array` that is `n_columns` wide."""
    width = n_columns.literal_value

    def emit(code: Emitter, values: Any, position: Any, block: Any, _: Any) -> None:
        place = Place.at(code, array, values, index, position)
        totals = _reduce_rows(code, rows_of(code, block))
        for row in range(sums.rows // width):
            piece = code.shuffle(range(row * width, (row + 1) * width), totals)
            piece = convert(code, piece, place.element)
            place.write(row, code.builder.fadd(place.read(row, 0, width), piece))

    return types.none, emit


@primitive
def total(x: Any) -> Any:
    """The sum of a one-row block, by halving: the order depends only on the lane count."""

    def emit(code: Emitter, block: Any) -> Any:
        return code.builder.extract_element(_reduce_rows(code, rows_of(code, block)), _LANE_ZERO)

    return x.dtype, emit


def _least(code: Emitter, x: Any, y: Any) -> Any:
    return pick(code, "<", x, y)


@primitive
def smallest(x: Any) -> Any:
    """The least value in a one-row block that holds no NaN."""

    def emit(code: Emitter, block: Any) -> Any:
        least = _reduce_rows(code, rows_of(code, block), _least)
        return code.builder.extract_element(least, _LANE_ZERO)

    return x.dtype, emit


def _by_row(x: Any, operation: Callable[..., Any]) -> Any:
    def emit(code: Emitter, block: Any) -> Any:
        reduced = _reduce_rows(code, rows_of(code, block), operation)
        return from_rows(code, [code.shuffle(range(x.rows), reduced)])

    return BlockType(x.dtype, 1, x.rows), emit


@primitive
def row_totals(x: Any) -> Any:
    """One row, with the sum of each of the block's rows in a lane."""
    return _by_row(x, add)


@primitive
def row_minima(x: Any) -> Any:
    """The same for each row's least value. The block holds no NaN."""
    return _by_row(x, _least)


@primitive
def column_totals(x: Any) -> Any:
    """The sum of a block's rows."""

    def emit(code: Emitter, block: Any) -> Any:
        rows = rows_of(code, block)
        return from_rows(code, [functools.reduce(functools.partial(add, code), rows)])

    return BlockType(x.dtype, 1, x.lanes), emit


@primitive
def transpose(x: Any) -> Any:
    block = BlockType(x.dtype, x.lanes, x.rows)
    return block, lambda code, value: from_rows(code, transposed(code, rows_of(code, value)))


@primitive
def shift_in(before: Any, x: Any) -> Any:
    """One row, moved up a lane. The last lane of `before` fills the gap."""

    def emit(code: Emitter, *blocks: Any) -> Any:
        vectors = [rows_of(code, block)[0] for block in blocks]
        return from_rows(code, [code.shuffle(range(x.lanes - 1, 2 * x.lanes - 1), *vectors)])

    return x, emit


@primitive
def lane_numbers(x: Any) -> Any:
    """0, 1, 2, ... in the shape and dtype of a one-row block."""

    def emit(code: Emitter, block: Any) -> Any:
        return from_rows(code, [ir.Constant(block.type.element, list(range(x.lanes)))])

    return x, emit


@primitive
def lane_bits(mask: Any) -> Any:
    """An integer with a bit for each lane, set where any row of the mask holds."""

    def emit(code: Emitter, block: Any) -> Any:
        anywhere = functools.reduce(code.builder.or_, rows_of(code, block))
        packed = code.builder.bitcast(anywhere, ir.IntType(mask.lanes))
        return code.builder.zext(packed, ir.IntType(64))

    return types.int64, emit


@primitive
def count_bits(bits: Any) -> Any:
    return types.int64, lambda code, value: code.builder.ctpop(value)


@primitive
def lowest_bit(bits: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64, lambda code, value: code.builder.cttz(value, ir.IntType(1)(0))


@primitive
def first_bits(count: Any) -> Any:
    """The lowest `count` bits set, for a count from 1 to 64."""
    word = ir.IntType(64)
    return types.int64, lambda code, n: code.builder.lshr(word(-1), code.builder.sub(word(64), n))
