"""Arrays in the form that kernels need."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastmix._engine.target import CACHE_LINE, STRIP, VECTOR_BITS

Array = NDArray[Any]
Result = TypeVar("Result")

_KEPT_AREAS, _KEPT_BYTES = 64, 16 << 20  # of scratch, for each function and thread


def strip_lanes(dtype: DTypeLike) -> int:
    """The rows that a micro-kernel handles at once."""
    return STRIP * VECTOR_BITS // (8 * np.dtype(dtype).itemsize)


def address_of(buffer: Any) -> int:
    """The address of a writable buffer's first byte. An array's `ctypes` is slower."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    raw = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -address_of(raw.data) % CACHE_LINE)


aligned_zeros = functools.partial(_aligned, np.zeros)
aligned_empty = functools.partial(_aligned, np.empty)


def read_only(array: Array, dtype: DTypeLike | None = None) -> Array:
    """A read-only C-contiguous view or copy: callers' arrays all compile as this one type."""
    view = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def _n_bytes(area: Any) -> int:
    """The size of an array, or of all the arrays in nested tuples."""
    return sum(map(_n_bytes, area)) if isinstance(area, tuple) else getattr(area, "nbytes", 0)


def reused(allocate: Callable[..., Result]) -> Callable[..., Result]:
    """Keep each Python thread's last few scratch areas, unless they are large."""

    class PerThread(threading.local):
        def __init__(self) -> None:
            self.areas: dict[tuple[Any, ...], Result] = {}
            self.n_bytes = 0

    kept = PerThread()

    def get(*sizes: Any) -> Result:
        areas = kept.areas
        if (area := areas.get(sizes)) is not None:
            return area
        area = allocate(*sizes)
        if (n_bytes := _n_bytes(area)) <= _KEPT_BYTES:
            areas[sizes], kept.n_bytes = area, kept.n_bytes + n_bytes
            while len(areas) > _KEPT_AREAS or kept.n_bytes > _KEPT_BYTES:
                kept.n_bytes -= _n_bytes(areas.pop(next(iter(areas))))
        return area

    return get
