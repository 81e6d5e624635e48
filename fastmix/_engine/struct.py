"""Structs: named numbers and arrays in one buffer, which compiled code reaches through one pointer.

The buffer starts with the numbers, and with the offset and shape of each array. It holds no
address, so a copy or a pickle of it is a struct too. Python reads the fields as numbers and NumPy
arrays. Compiled code reads them as numbers and views.
"""

import ctypes
import functools
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numpy.typing import DTypeLike

from fastmix._engine.memory import Array
from fastmix._engine.target import CACHE_LINE
from fastmix._engine.threads import round_up
from fastmix._engine.view import WORD, ViewType, get_buffer, make_view

Value = TypeVar("Value")
_LINE_WORDS = CACHE_LINE // 8


class StructType(types.Type):
    def __init__(self, instance_class: type["Struct"]) -> None:
        self.instance_class = instance_class
        super().__init__(f"{instance_class.__module__}.{instance_class.__name__}")


class _Field:
    """It owns `n_words` words of the header, from `place` on."""

    n_words = 1
    place: int
    numba_type: Any

    @property
    def c_type(self) -> Any:
        return ctypes.c_int64 * self.n_words

    def __set_name__(self, owner: type["Struct"], name: str) -> None:
        self.name, self.place = name, sum(field.n_words for field in owner._fields.values())
        owner._fields = owner._fields | {name: self}

    def _pointer(self, builder: Any, base: Any, word: int = 0) -> Any:
        return builder.gep(base, [WORD(self.place + word)], inbounds=True)


class _Number(_Field):
    def __init__(self, is_float: bool) -> None:
        self.numba_type = types.float64 if is_float else types.int64

    @property
    def c_type(self) -> Any:
        return ctypes.c_double if self.numba_type == types.float64 else ctypes.c_int64

    def load(self, context: Any, builder: Any, base: Any) -> Any:
        word = builder.load(self._pointer(builder, base))
        return builder.bitcast(word, context.get_value_type(self.numba_type))

    def store(self, builder: Any, base: Any, value: Any) -> None:
        builder.store(builder.bitcast(value, WORD), self._pointer(builder, base))


def number(kind: type[Value]) -> Value:
    """A field for a float, int or bool. A bool reads as 0 or 1."""
    return cast(Value, _Number(kind is float))


class Table(_Field):
    """An array. Each axis is a length, or the name of one among the struct's sizes."""

    def __init__(self, *axes: str | int, dtype: DTypeLike = np.float64) -> None:
        self.axes, self.dtype, self.n_words = axes, np.dtype(dtype), 1 + len(axes)
        self.numba_type = ViewType(numba.from_dtype(self.dtype), len(axes))

    def __get__(self, struct: Any, owner: Any = None) -> Array:
        shape, offset = struct._layout.tables[self.name]
        array = np.ndarray(shape, self.dtype, struct._words, 8 * struct._start + offset)
        struct.__dict__[self.name] = array
        return array  # from now on, the instance's own attribute hides this method

    def load(self, context: Any, builder: Any, base: Any) -> Any:
        offset, *shape = (
            builder.load(self._pointer(builder, base, word)) for word in range(self.n_words)
        )
        for word in (offset, *shape):
            word.set_metadata("invariant.load", builder.module.add_metadata([]))
        element = context.get_data_type(self.numba_type.dtype)
        data = builder.bitcast(builder.gep(base, [offset], inbounds=True), element.as_pointer())
        return make_view(builder, data, shape)


class Nested(_Field, Generic[Value]):
    """A struct inside another, with the same sizes. Compiled code may swap two of one class."""

    def __init__(self, kind: type[Value]) -> None:
        self.kind: Any = kind
        self.numba_type = StructType(cast(Any, kind))

    def __get__(self, struct: Any, owner: Any = None) -> Value:
        start = struct._start + struct._words.item(struct._start + self.place)
        known = struct.__dict__.setdefault("_nested", {})  # with the arrays that they have made
        if (inner := known.get(start)) is None:
            layout = struct._layout.nested[self.name]
            inner = known[start] = self.kind._at(struct._words, start, layout)
        return inner

    def load(self, context: Any, builder: Any, base: Any) -> Any:
        return builder.gep(base, [builder.load(self._pointer(builder, base))], inbounds=True)

    def store(self, builder: Any, base: Any, value: Any) -> None:
        distance = builder.sub(builder.ptrtoint(value, WORD), builder.ptrtoint(base, WORD))
        builder.store(builder.ashr(distance, WORD(3)), self._pointer(builder, base))


class _Layout:
    """Where everything lies in a struct of one class and size."""

    def __init__(self, kind: type["Struct"], sizes: Hashable) -> None:
        self.sizes = sizes
        self.tables: dict[str, tuple[tuple[int, ...], int]] = {}
        self.nested: dict[str, _Layout] = {}
        self.header: dict[int, int] = {}  # the words that do not start as 0
        end = sum(field.n_words for field in kind._fields.values())
        for name, field in kind._fields.items():
            if isinstance(field, _Number):
                continue
            self.header[field.place] = start = round_up(end, _LINE_WORDS)
            if isinstance(field, Table):
                shape = tuple(a if isinstance(a, int) else getattr(sizes, a) for a in field.axes)
                self.header |= dict(enumerate(shape, field.place + 1))
                self.tables[name] = shape, 8 * start
                end = start + round_up(math.prod(shape) * field.dtype.itemsize, 8) // 8
            else:
                inner = self.nested[name] = _layout(field.kind, sizes)
                self.header |= {start + place: word for place, word in inner.header.items()}
                end = start + inner.n_words
        self.n_words: int = end
        self.places = np.array(list(self.header), np.intp)
        self.words = np.array(list(self.header.values()), np.int64)


_layout = functools.lru_cache(maxsize=1024)(_Layout)


if TYPE_CHECKING:  # the class of ctypes' classes has no public name
    from _ctypes import _PyCStructType as _StructureClass
else:
    _StructureClass = type(ctypes.Structure)


class _StructClass(_StructureClass):
    """Leaves the numbers to ctypes, which reads and writes them without running Python."""

    _fields: dict[str, Any]

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        if cls._fields:
            cls._fields_ = [
                (name if isinstance(field, _Number) else f"_header_of_{name}", field.c_type)
                for name, field in cls._fields.items()
            ]


class Struct(ctypes.Structure, metaclass=_StructClass):
    """Subclasses list their fields as class attributes. A new struct holds zeros."""

    _fields: ClassVar[dict[str, Any]] = {}
    _words: Array  # of the outermost struct
    _start: int
    _layout: _Layout

    def __new__(cls, sizes: Hashable = None) -> Self:
        layout = _layout(cls, sizes)
        words = np.zeros(layout.n_words, np.int64)
        words[layout.places] = layout.words
        return cls._at(words, 0, layout)

    def __init__(self, sizes: Hashable = None) -> None:
        pass

    @classmethod
    def _at(cls, words: Array, start: int, layout: _Layout) -> Self:
        struct = cls.from_buffer(words.data, 8 * start)
        struct._words, struct._start, struct._layout = words, start, layout
        return struct

    def _own_words(self) -> Array:
        return self._words[self._start : self._start + self._layout.n_words]

    @property
    def sizes(self) -> Any:
        return self._layout.sizes

    @property
    def nbytes(self) -> int:
        return 8 * self._layout.n_words

    def copy(self) -> Self:
        return self._at(self._own_words().copy(), 0, self._layout)

    def assign(self, other: Self) -> None:
        """Take all the values of a struct of the same shapes."""
        self._own_words()[:] = other._own_words()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sizes,), self._own_words()

    def __setstate__(self, words: Array) -> None:
        self._words[:] = words


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, ir.PointerType(WORD))


@unbox(StructType)
def _unbox(kind: StructType, struct: Any, code: Any) -> NativeValue:
    """Its class is not checked."""
    buffer, builder = code.pyapi.alloca_buffer(), code.builder
    refused = cgutils.is_not_null(builder, get_buffer(code, struct, buffer))
    address = builder.load(builder.bitcast(buffer, WORD.as_pointer()))
    with builder.if_then(builder.not_(refused)):
        code.pyapi.release_buffer(buffer)
    return NativeValue(builder.inttoptr(address, WORD.as_pointer()), is_error=refused)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        field = struct.instance_class._fields.get(name)
        return field and field.numba_type


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, base: Any, name: str) -> Any:
    return kind.instance_class._fields[name].load(context, builder, base)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    (kind, value_type), (base, value) = signature.args, values
    field = kind.instance_class._fields[name]
    field.store(builder, base, context.cast(builder, value, value_type, field.numba_type))
