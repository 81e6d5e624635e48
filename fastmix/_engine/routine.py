"""Routines: serial functions of structs, views and numbers, for Python and compiled callers alike.

A routine has one signature, its annotations. Compiled callers reach it through a pointer, so it
is compiled once, and only when some call first gets to it.
"""

import ctypes
import functools
import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import lower_builtin, type_callable

from fastmix._engine.jit import RoutineCompiler, entry, refuse_without_jit
from fastmix._engine.struct import StructType
from fastmix._engine.view import WORD, ViewType, data_and_shape

Function = TypeVar("Function", bound=Callable[..., Any])

_loaders: list[Callable[[], Any]] = []
_PLAIN_TYPES = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def _numba_type(annotation: Any) -> Any:
    if typing.get_origin(annotation) is typing.Annotated:
        return annotation.__metadata__[0]
    return _PLAIN_TYPES.get(annotation) or StructType(annotation)


class _Link:
    """How compiled code finds a function: a symbol for its address, and for a Python object's."""

    def __init__(self, function: Callable[..., Any], python_side: Callable[..., int]) -> None:
        *parameters, returns = map(_numba_type, inspect.get_annotations(function).values())
        self.signature, self.python_side = returns(*parameters), python_side
        self.symbol = f"{function.__module__}.{function.__name__}.link"
        self.words = (ctypes.c_int64 * 2)(0, id(python_side))
        binding.add_symbol(self.symbol, ctypes.addressof(self.words))

    def define_call(self, name: Callable[..., Any], emit: Callable[..., Any]) -> None:
        """Make calls of `name` in compiled code run `emit(context, builder, arguments)`."""

        def typer(*arguments: Any) -> Any:
            return self.signature

        typer.__signature__ = inspect.signature(name)  # type: ignore[attr-defined]
        type_callable(name)(lambda context: typer)
        lower_builtin(name, types.VarArg(types.Any))(
            lambda context, builder, signature, arguments: emit(context, builder, arguments)
        )

    def read(self, builder: Any, word: int) -> Any:
        module = builder.module
        words = module.globals.get(self.symbol) or ir.GlobalVariable(module, WORD, self.symbol)
        return builder.load(builder.gep(words, [WORD(word)]))

    def call_python(self, context: Any, builder: Any, integers: list[Any]) -> Any:
        """Call `python_side` under the GIL. An exception passes through the compiled callers."""
        api = context.get_python_api(builder)
        state = api.gil_ensure()
        call = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(api.pyobj, [api.pyobj, api.cstring], var_arg=True),
            "PyObject_CallFunction",
        )
        codes = context.insert_const_string(builder.module, "L" * len(integers))
        boxed = builder.call(
            call, [builder.inttoptr(self.read(builder, 1), api.pyobj), codes, *integers]
        )
        with builder.if_then(cgutils.is_null(builder, boxed), likely=False):
            api.gil_release(state)
            context.call_conv.return_exc(builder)
        result = api.long_as_longlong(boxed)
        api.decref(boxed)
        api.gil_release(state)
        return result


def _routine(function: Function, **options: Any) -> Function:
    if config.DISABLE_JIT:
        return cast(Function, refuse_without_jit)
    dispatcher = entry(function, pipeline_class=RoutineCompiler, _nrt=False, **options)

    @functools.cache
    def load() -> Any:
        dispatcher.compile(link.signature)
        compiled = dispatcher.overloads[link.signature.args]
        link.words[0] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        return compiled.entry_point

    def link_up() -> int:
        load()
        return 0

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return load()(*arguments)

    def emit(context: Any, builder: Any, arguments: Any) -> Any:
        returns, parameters = link.signature.return_type, link.signature.args
        with builder.if_then(cgutils.is_null(builder, link.read(builder, 0)), likely=False):
            link.call_python(context, builder, [])
        kind = context.call_conv.get_function_type(returns, parameters)
        callee = builder.inttoptr(link.read(builder, 0), kind.as_pointer())
        status, result = context.call_conv.call_function(
            builder, callee, returns, parameters, arguments
        )
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return result

    link = _Link(function, link_up)
    link.define_call(call, emit)
    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    _loaders.append(load)
    return cast(Function, call)


def routine(function: Function) -> Function:
    """A routine that keeps the GIL, since handing it over would take longer than the call."""
    return _routine(function, nogil=False)


def subroutine(function: Function) -> Function:
    """A routine that only compiled code calls, which saves compiling a wrapper for Python."""
    return _routine(function, nogil=False, no_cpython_wrapper=True)


def long_routine(function: Function) -> Function:
    """A routine that releases the GIL."""
    return _routine(function, nogil=True)


def compile_routines() -> None:
    """Compile every routine that has been imported, or read it from the cache."""
    for load in _loaders:
        load()


def in_python(function: Function) -> Function:
    """Let routines call a Python function of views and integers, which returns an integer or None.

    It gets the views as NumPy arrays, which it must not keep.
    """

    def python_side(*integers: int) -> int:
        words, arguments = iter(integers), []
        for kind in link.signature.args:
            argument: Any = next(words)
            if isinstance(kind, ViewType):
                shape = tuple(next(words) for _ in range(kind.ndim))
                interface = {"data": (argument, False), "shape": shape, "typestr": "=f8"}
                argument = np.asarray(SimpleNamespace(__array_interface__=interface))
            arguments.append(argument)
        return function(*arguments) or 0

    def emit(context: Any, builder: Any, arguments: Any) -> Any:
        integers = []
        for kind, argument in zip(link.signature.args, arguments, strict=True):
            if isinstance(kind, ViewType):
                data, shape = data_and_shape(builder, argument)
                integers += [builder.ptrtoint(data, WORD), *shape]
            else:
                integers.append(context.cast(builder, argument, kind, types.int64))
        result = link.call_python(context, builder, integers)
        return context.get_dummy_value() if link.signature.return_type == types.none else result

    link = _Link(function, python_side)
    link.define_call(function, emit)
    return function


@in_python
def call_object(identity: int, argument: int) -> int:
    """Call the Python object that has this `id`, which its owner must keep alive."""
    return ctypes.cast(identity, ctypes.py_object).value(argument)


@in_python
def handle_signals() -> None:
    """Let Python raise KeyboardInterrupt, which it does on running any code."""
