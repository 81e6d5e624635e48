"""Facts about the compiler, for the command line to report."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import config, event

from fastmix._engine import pool
from fastmix._engine.cache import KernelCache


def cpu_name() -> str:
    """LLVM's name for the CPU being compiled for."""
    return config.CPU_NAME or binding.get_host_cpu_name()


def threading_layer() -> str:
    pool.start()  # Numba chooses the layer when its threads are first needed
    return numba.threading_layer()


def cache_folder() -> Path | None:
    """The folder under which all machine code is kept, or None if none is writable."""
    found = KernelCache(cache_folder).cache_path
    if found is None:
        return None
    # Each source folder has its own: inside it, or side by side under one root.
    return Path(found).parents[1 if Path(found).name == "__pycache__" else 0]


@contextlib.contextmanager
def compiler_time() -> Iterator[list[float]]:
    """Yield a list. On exit, it sums to the seconds spent compiling or loading cached code."""
    spans: list[float] = []
    with event.install_timer("numba:compiler_lock", spans.append):
        yield spans


class _FirstStart(event.Listener):
    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify, self._has_started = notify, False

    def on_start(self, _: Any) -> None:
        if not self._has_started:
            self._has_started = True
            self._notify()

    def on_end(self, _: Any) -> None:
        pass


def on_first_compile(notify: Callable[[], object]) -> contextlib.AbstractContextManager[Any]:
    """Inside this, call `notify` once when compiling starts. Loading cached code does not count."""
    return event.install_listener("numba:compile", _FirstStart(notify))
