"""Views: what routines see of an array.

A view is a pointer and a C-contiguous shape. It has `len`, `shape`, `flat`, and indexing by
non-negative integers. That is all that routines need, and it compiles much faster than an array.
"""

import functools
import operator
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr,
    models,
    register_model,
    type_callable,
    unbox,
)

from fastmix._engine.primitive import Emitter, primitive

WORD = ir.IntType(64)
_C_CONTIGUOUS = 0x38  # PyBUF_C_CONTIGUOUS


class ViewType(types.Type):
    layout = "C"

    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype, self.ndim = dtype, ndim
        super().__init__(f"View({dtype}, {ndim})")

    def indexed(self, index: Any) -> Any:
        """The type of `view[index]`."""
        ndim = self.ndim - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return ViewType(self.dtype, ndim) if ndim else self.dtype


Vector = Annotated[Any, ViewType(types.float64, 1)]
Matrix = Annotated[Any, ViewType(types.float64, 2)]
Stack = Annotated[Any, ViewType(types.float64, 3)]
Integers = Annotated[Any, ViewType(types.int64, 1)]


@register_model(ViewType)
class _ViewModel(models.PrimitiveModel):
    def __init__(self, manager: Any, view: ViewType) -> None:
        pointer = manager.lookup(view.dtype).get_data_type().as_pointer()
        super().__init__(manager, view, ir.LiteralStructType([pointer, *[WORD] * view.ndim]))


def make_view(builder: Any, data: Any, shape: list[Any]) -> Any:
    view = ir.Constant(ir.LiteralStructType([data.type, *[WORD] * len(shape)]), ir.Undefined)
    for place, value in enumerate([data, *shape]):
        view = builder.insert_value(view, value, place)
    return view


def data_and_shape(builder: Any, view: Any) -> tuple[Any, list[Any]]:
    data, *shape = (builder.extract_value(view, place) for place in range(len(view.type)))
    return data, shape


def get_buffer(code: Any, exporter: Any, buffer: Any) -> Any:
    """Fill a Py_buffer for C-contiguous memory, in an unboxer. The result is 0 on success."""
    flags = ir.IntType(32)(_C_CONTIGUOUS)
    return Emitter(code.context, code.builder).call(
        "PyObject_GetBuffer", flags.type, exporter, buffer, flags
    )


@unbox(ViewType)
def _unbox(kind: ViewType, array: Any, code: Any) -> NativeValue:
    """Any C-contiguous array with the view's axes and item size. Writability is not checked."""
    api, builder = code.pyapi, code.builder
    buffer, value_type = api.alloca_buffer(), code.context.get_value_type(kind)
    view, is_valid = cgutils.alloca_once(builder, value_type), cgutils.alloca_once(builder, WORD)
    builder.store(WORD(0), is_valid)
    refused = get_buffer(code, array, buffer)
    with builder.if_then(cgutils.is_null(builder, refused)):
        # Py_buffer is part of Python's stable ABI. The rank is the upper half of its word.
        words = builder.bitcast(buffer, WORD.as_pointer())
        data, item_size, rank, shape = (
            builder.load(builder.gep(words, [WORD(i)])) for i in (0, 3, 4, 6)
        )
        fits = builder.and_(
            builder.icmp_signed("==", item_size, WORD(kind.dtype.bitwidth // 8)),
            builder.icmp_signed("==", builder.lshr(rank, WORD(32)), WORD(kind.ndim)),
        )
        with builder.if_else(fits) as (then, otherwise):
            with then:
                shape = builder.inttoptr(shape, WORD.as_pointer())
                extents = [builder.load(builder.gep(shape, [WORD(i)])) for i in range(kind.ndim)]
                data = builder.inttoptr(data, value_type.elements[0])
                builder.store(make_view(builder, data, extents), view)
                builder.store(WORD(1), is_valid)
            with otherwise:
                api.err_set_string("PyExc_TypeError", f"An array is no {kind}.")
        api.release_buffer(buffer)
    return NativeValue(
        builder.load(view), is_error=cgutils.is_null(builder, builder.load(is_valid))
    )


@primitive
def head(view: Any, length: Any) -> Any:
    """The view's first cells, as a vector."""
    return ViewType(view.dtype, 1), lambda code, value, count: make_view(
        code.builder, code.builder.extract_value(value, 0), [count]
    )


@primitive
def as_stack(matrix: Any) -> Any:
    """A stack of this one matrix."""

    def emit(code: Emitter, value: Any) -> Any:
        data, shape = data_and_shape(code.builder, value)
        return make_view(code.builder, data, [WORD(1), *shape])

    return ViewType(matrix.dtype, 3), emit


@primitive
def as_matrix(view: Any, n_rows: Any, n_columns: Any) -> Any:
    """The view's first cells, in a new shape."""

    def emit(code: Emitter, value: Any, *shape: Any) -> Any:
        return make_view(code.builder, code.builder.extract_value(value, 0), list(shape))

    return ViewType(view.dtype, 2), emit


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """The address of `values[0][values[1]]`, and the shape of what is there."""
    (view, index), kind = values[:2], signature.args[1]
    entries = [(index, kind)]
    if isinstance(kind, types.BaseTuple):
        entries = [(builder.extract_value(index, axis), each) for axis, each in enumerate(kind)]
    rank, flat = len(view.type) - 1, None
    for axis in range(rank):
        if axis or config.BOUNDSCHECK:
            extent = builder.extract_value(view, axis + 1)
        flat = builder.mul(flat, extent) if axis else None
        if axis < len(entries):
            position = context.cast(builder, *entries[axis], types.intp)
            flat = builder.add(flat, position) if axis else position
            if config.BOUNDSCHECK:
                with builder.if_then(builder.icmp_unsigned(">=", position, extent)):
                    context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))
    rest = [builder.extract_value(view, axis + 1) for axis in range(len(entries), rank)]
    return builder.gep(builder.extract_value(view, 0), [flat], inbounds=True), rest


@type_callable(operator.getitem)
def _type_get_item(context: Any) -> Any:
    return lambda view, index: view.indexed(index) if isinstance(view, ViewType) else None


@type_callable(operator.setitem)
def _type_set_item(context: Any) -> Any:
    def typer(view: Any, index: Any, value: Any) -> Any:
        return types.none(view, index, view.dtype) if isinstance(view, ViewType) else None

    return typer


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda view: types.intp if isinstance(view, ViewType) else None


@lower_builtin(operator.getitem, ViewType, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, shape = _locate(context, builder, signature, values)
    return (
        make_view(builder, address, shape)
        if shape
        else context.unpack_value(builder, signature.return_type, address)
    )


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _locate(context, builder, signature, values)[0]
    context.pack_value(builder, signature.args[2], values[2], address)
    return context.get_dummy_value()


@lower_builtin(len, ViewType)
def _length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], 1)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ViewType

    def resolve_shape(self, view: ViewType) -> Any:
        return types.UniTuple(types.intp, view.ndim)

    def resolve_flat(self, view: ViewType) -> Any:
        return ViewType(view.dtype, 1)


@lower_getattr(ViewType, "shape")
def _shape(context: Any, builder: Any, kind: ViewType, view: Any) -> Any:
    shape = data_and_shape(builder, view)[1]
    return context.make_tuple(builder, types.UniTuple(types.intp, kind.ndim), shape)


@lower_getattr(ViewType, "flat")
def _flat(context: Any, builder: Any, kind: ViewType, view: Any) -> Any:
    data, shape = data_and_shape(builder, view)
    return make_view(builder, data, [functools.reduce(builder.mul, shape)])
