"""Moving blocks between registers and C-contiguous arrays.

An index is a tuple with one entry for each axis. Lanes run along the last axis and rows along the
one before. Row and lane counts are compile-time constants. Bounds are checked only under
NUMBA_BOUNDSCHECK=1.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from fastmix._engine.primitive import Emitter, primitive
from fastmix._engine.simd.block import (
    BlockType,
    broadcast,
    convert,
    from_rows,
    rows_of,
    transposed,
)
from fastmix._engine.target import CACHE_LINE, VECTOR_BITS
from fastmix._engine.view import ViewType, data_and_shape


class Place:
    """A position in an array, with reads and writes at constant offsets from it."""

    def __init__(self, code: Emitter, array_type: Any, array: Any, index: list[Any]) -> None:
        if array_type.layout != "C" or len(index) != array_type.ndim:
            raise TypeError(f"Need a C-contiguous array and a full index, got {array_type}")
        if isinstance(array_type, ViewType):
            self.data, self.shape = data_and_shape(code.builder, array)
        else:
            model = code.context.data_model_manager[array_type]
            self.data = model.get(code.builder, array, "data")
            self.shape = cgutils.unpack_tuple(code.builder, model.get(code.builder, array, "shape"))
        self.code, self.index = code, index
        self.element = code.context.get_data_type(array_type.dtype)
        flat = index[0]
        for extent, position in zip(self.shape[1:], index[1:], strict=True):
            flat = code.builder.add(code.builder.mul(flat, extent), position)
        self.flat = flat

    @classmethod
    def at(cls, code: Emitter, array_type: Any, array: Any, index_type: Any, index: Any) -> "Place":
        entries = zip(cgutils.unpack_tuple(code.builder, index), index_type, strict=True)
        positions = [code.context.cast(code.builder, *entry, types.intp) for entry in entries]
        return cls(code, array_type, array, positions)

    def _pointer(self, row: int, lane: int, lanes: int) -> Any:
        builder, word = self.code.builder, self.flat.type
        if config.BOUNDSCHECK:
            self._check_bounds(row, lane, lanes)
        offset = builder.add(builder.mul(self.shape[-1], word(row)), word(lane))
        pointer = builder.gep(self.data, [builder.add(self.flat, offset)], inbounds=True)
        return builder.bitcast(pointer, ir.VectorType(self.element, lanes).as_pointer())

    def _check_bounds(self, row: int, lane: int, lanes: int) -> None:
        context, builder = self.code
        reach = [*[0] * len(self.index), row, lane + lanes - 1][-len(self.index) :]
        for position, extent, steps in zip(self.index, self.shape, reach, strict=True):
            for corner in (position, builder.add(position, position.type(steps))):
                with builder.if_then(builder.icmp_unsigned(">=", corner, extent)):
                    context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))

    def read(self, row: int, lane: int, lanes: int) -> Any:
        return self.code.builder.load(self._pointer(row, lane, lanes), align=1)

    def read_rows(self, n_rows: int, n_columns: int) -> Any:
        """Whole rows of a matrix, end to end."""
        if config.BOUNDSCHECK:
            self._check_bounds(n_rows - 1, 0, n_columns)
        kind = ir.VectorType(self.element, n_rows * n_columns).as_pointer()
        return self.code.builder.load(
            self.code.builder.bitcast(self._pointer(0, 0, 1), kind), align=1
        )

    def write(self, row: int, vector: Any) -> None:
        vector = convert(self.code, vector, self.element)
        self.code.builder.store(vector, self._pointer(row, 0, vector.type.count), align=1)


@primitive
def lanes(array: Any, vectors: Any) -> Any:
    """How many of the array's elements fill `vectors` registers, as a constant."""
    count = vectors.literal_value * VECTOR_BITS // array.dtype.bitwidth
    return types.literal(count), lambda code, *_: code.context.get_constant(types.intp, count)


@primitive
def line_length(array: Any) -> Any:
    """How many of the array's elements fill a cache line, as a constant."""
    count = 8 * CACHE_LINE // array.dtype.bitwidth
    return types.literal(count), lambda code, _: code.context.get_constant(types.intp, count)


@primitive
def fill(like: Any, value: Any, n_rows: Any, n_lanes: Any) -> Any:
    """A block of `like`'s dtype with `value` everywhere."""
    block = BlockType(getattr(like, "dtype", like), n_rows.literal_value, n_lanes.literal_value)
    return block, lambda code, _, scalar, *__: from_rows(
        code, broadcast(code, scalar, value, block)
    )


@primitive
def load(array: Any, index: Any, n_rows: Any, n_lanes: Any) -> Any:
    """The block whose top left corner is at `index`."""
    block = BlockType(array.dtype, n_rows.literal_value, n_lanes.literal_value)

    def emit(code: Emitter, values: Any, position: Any, *_: Any) -> Any:
        place = Place.at(code, array, values, index, position)
        return from_rows(code, [place.read(row, 0, block.lanes) for row in range(block.rows)])

    return block, emit


@primitive
def spread(array: Any, index: Any, n_rows: Any) -> Any:
    """Consecutive elements as a column: each is broadcast over one row of the other operand."""
    block = BlockType(array.dtype, n_rows.literal_value, 1)

    def emit(code: Emitter, values: Any, position: Any, _: Any) -> Any:
        place = Place.at(code, array, values, index, position)
        return from_rows(code, [place.read(0, row, 1) for row in range(block.rows)])

    return block, emit


@primitive
def gather(array: Any, positions: Any) -> Any:
    """`array[positions]`, for a 1-D array and a one-row block of integers."""
    block = positions.of(array.dtype)

    def emit(code: Emitter, values: Any, indices: Any) -> Any:
        builder, (places,) = code.builder, rows_of(code, indices)
        result = ir.Constant(code.context.get_value_type(block).element, ir.Undefined)
        for lane in map(ir.IntType(32), range(block.lanes)):
            place = builder.zext(builder.extract_element(places, lane), ir.IntType(64))
            element = Place(code, array, values, [place]).read(0, 0, 1)
            result = builder.insert_element(
                result, builder.extract_element(element, lane.type(0)), lane
            )
        return from_rows(code, [result])

    return block, emit


@primitive
def prefetch(array: Any, index: Any) -> Any:
    """Start fetching one cache line into the second-level cache. It never faults."""

    def emit(code: Emitter, values: Any, position: Any) -> None:
        place, word = Place.at(code, array, values, index, position), ir.IntType(32)
        line = code.builder.bitcast(code.builder.gep(place.data, [place.flat]), cgutils.voidptr_t)
        code.call("llvm.prefetch.p0", ir.VoidType(), line, word(0), word(2), word(1))

    return types.none, emit


@primitive
def store(array: Any, index: Any, block: Any) -> Any:
    """Write a block, converted to the array's dtype, with its top left corner at `index`."""

    def emit(code: Emitter, values: Any, position: Any, rows: Any) -> None:
        place = Place.at(code, array, values, index, position)
        for row, vector in enumerate(rows_of(code, rows)):
            place.write(row, vector)

    return types.none, emit


def _listed_places(
    code: Emitter, matrix: Any, rows: Any, arguments: Sequence[Any], count: int
) -> Iterator[Place]:
    """`matrix[rows[first + i], column]` for each i below `count`. The first two are types."""
    values, row_numbers, first, column = arguments[:4]
    listed = Place(code, rows, row_numbers, [first])
    for i in range(count):
        row = convert(code, listed.read(0, i, 1), column.type)
        row = code.builder.extract_element(row, ir.IntType(32)(0))
        yield Place(code, matrix, values, [row, column])


@primitive
def load_listed(matrix: Any, rows: Any, first: Any, column: Any, n_rows: Any, n_lanes: Any) -> Any:
    """`block[i, lane] = matrix[rows[first + i], column + lane]`."""
    block = BlockType(matrix.dtype, n_rows.literal_value, n_lanes.literal_value)

    def emit(code: Emitter, *arguments: Any) -> Any:
        places = _listed_places(code, matrix, rows, arguments, block.rows)
        return from_rows(code, [place.read(0, 0, block.lanes) for place in places])

    return block, emit


@primitive
def store_listed(matrix: Any, rows: Any, first: Any, column: Any, block: Any) -> Any:
    """The reverse of `load_listed`."""

    def emit(code: Emitter, *arguments: Any) -> None:
        places = _listed_places(code, matrix, rows, arguments, block.rows)
        for place, vector in zip(places, rows_of(code, arguments[4]), strict=True):
            place.write(0, vector)

    return types.none, emit


@primitive
def load_transposed(
    matrix: Any, rows: Any, first: Any, column: Any, n_rows: Any, n_lanes: Any
) -> Any:
    """`block[i, lane] = matrix[rows[first + lane], column + i]`. Both counts are powers of two."""
    block = BlockType(matrix.dtype, n_rows.literal_value, n_lanes.literal_value)

    def emit(code: Emitter, *arguments: Any) -> Any:
        places = _listed_places(code, matrix, rows, arguments, block.lanes)
        return from_rows(code, transposed(code, [each.read(0, 0, block.rows) for each in places]))

    return block, emit


@primitive
def load_narrow_rows(matrix: Any, first: Any, n_columns: Any, n_lanes: Any) -> Any:
    """`block[i, lane] = matrix[first + lane, i]`, in one read. The matrix has just `n_columns`."""
    block = BlockType(matrix.dtype, n_columns.literal_value, n_lanes.literal_value)

    def emit(code: Emitter, values: Any, start: Any, *_: Any) -> Any:
        place = Place(code, matrix, values, [start, start.type(0)])
        n_cells = block.rows * block.lanes
        cells = place.read_rows(block.lanes, block.rows)
        columns = [code.shuffle(range(i, n_cells, block.rows), cells) for i in range(block.rows)]
        return from_rows(code, columns)

    return block, emit


@primitive
def in_frame(x: Any, origin: Any, first: Any, scale: Any) -> Any:
    """`(x[i] - origin[first + i]) * scale` for each row i, in the origin's dtype."""
    block = x.of(origin.dtype)

    def emit(code: Emitter, values: Any, array: Any, start: Any, factor: Any) -> Any:
        place, builder = Place(code, origin, array, [start]), code.builder
        centres = from_rows(code, [place.read(0, i, 1) for i in range(x.rows)])
        centres = broadcast(code, centres, BlockType(origin.dtype, x.rows, 1), block)
        rows = (convert(code, row, place.element) for row in rows_of(code, values))
        terms = zip(rows, centres, broadcast(code, factor, scale, block), strict=True)
        return from_rows(code, [builder.fmul(builder.fsub(a, b), c) for a, b, c in terms])

    return block, emit
