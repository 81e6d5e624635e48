"""Taking turns in Python, for threads that alternate between it and short compiled calls.

A thread that waits for the GIL sleeps, and takes it whenever NumPy lets go of it. Each such
handover costs as much as a small fit. So a thread spins briefly in compiled code until the other
has left Python. This is only a hint, and no lock.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types

from fastmix._engine.jit import inline
from fastmix._engine.primitive import Emitter, primitive
from fastmix._engine.view import WORD

_SYMBOL, _MOST_SPINS = "fastmix.is_in_python", 100_000  # some tenths of a millisecond
_words = (ctypes.c_int64 * 32)()  # the flag is alone in its cache line
binding.add_symbol(_SYMBOL, ctypes.addressof(_words) + 128)


@primitive
def _exchange(value: Any) -> Any:
    def emit(code: Emitter, new: Any) -> Any:
        module = code.builder.module
        word = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, WORD, _SYMBOL)
        return code.builder.atomic_rmw("xchg", word, new, "monotonic")

    return types.int64, emit


@inline
def end_turn() -> None:
    """Say that this thread has left Python."""
    _exchange(0)


@inline
def wait_for_turn() -> None:
    """Wait a little for any other thread to leave Python."""
    for _ in range(_MOST_SPINS):
        if not _exchange(1):
            break
