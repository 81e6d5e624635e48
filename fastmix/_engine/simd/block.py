"""The SIMD type, and broadcasting between its shapes."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from fastmix._engine.primitive import Emitter


class BlockType(types.Type):
    """`rows` x `lanes` values held in registers. LLVM splits wide rows over several registers."""

    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        super().__init__(f"Block({dtype}, {rows}x{lanes})")

    def of(self, dtype: Any) -> "BlockType":
        return BlockType(dtype, self.rows, self.lanes)


@register_model(BlockType)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: BlockType) -> None:
        row = ir.VectorType(manager.lookup(block.dtype).get_value_type(), block.lanes)
        super().__init__(manager, block, ir.ArrayType(row, block.rows))


def common_block(*operands: Any) -> BlockType:
    """The shape that operands broadcast to. Scalars take the dtype of the blocks."""
    blocks = [operand for operand in operands if isinstance(operand, BlockType)]
    rows, lanes = max(b.rows for b in blocks), max(b.lanes for b in blocks)
    if any(b.rows not in (1, rows) or b.lanes not in (1, lanes) for b in blocks):
        raise TypeError(f"Blocks do not broadcast: {blocks}")
    return BlockType(blocks[-1].dtype, rows, lanes)


def rows_of(code: Emitter, value: Any) -> list[Any]:
    return cgutils.unpack_tuple(code.builder, value)


def from_rows(code: Emitter, rows: Sequence[Any]) -> Any:
    return cgutils.pack_array(code.builder, rows)


def broadcast(code: Emitter, value: Any, kind: Any, shape: BlockType) -> list[Any]:
    """The rows of a block or scalar, stretched to `shape`."""
    if not isinstance(kind, BlockType):
        rows = [code.splat(code.context.cast(code.builder, value, kind, shape.dtype), shape.lanes)]
    elif kind.lanes < shape.lanes:
        first_lane = ir.IntType(32)(0)
        scalars = (code.builder.extract_element(row, first_lane) for row in rows_of(code, value))
        rows = [code.splat(scalar, shape.lanes) for scalar in scalars]
    else:
        rows = rows_of(code, value)
    return rows * (shape.rows // len(rows))


def call_on_vectors(code: Emitter, name: str, *vectors: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on one vector type."""
    kind = vectors[0].type
    return code.call(f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def convert(code: Emitter, vector: Any, element: Any) -> Any:
    """Convert each lane's value to the LLVM type `element`. Integers are signed."""
    source, target = vector.type.element, ir.VectorType(element, vector.type.count)
    builder = code.builder
    if source == element:
        return vector
    if isinstance(source, ir.IntType):
        if not isinstance(element, ir.IntType):
            return builder.sitofp(vector, target)
        return (builder.sext if source.width < element.width else builder.trunc)(vector, target)
    if isinstance(element, ir.IntType):
        return builder.fptosi(vector, target)
    return (builder.fpext if element == ir.DoubleType() else builder.fptrunc)(vector, target)


def transposed(code: Emitter, rows: Sequence[Any]) -> list[Any]:
    """Both sizes must be powers of two. Each even-odd split costs one shuffle a register."""
    vectors = [code.join(rows)]
    while len(vectors) < rows[0].type.count:
        count = vectors[0].type.count
        vectors = [code.shuffle(range(odd, count, 2), v) for odd in (0, 1) for v in vectors]
    return vectors
