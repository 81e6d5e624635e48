"""Measuring calls from the outside."""

import tracemalloc
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.about import compiler_time

_REPEAT_SECONDS, _MAX_CALLS = 0.5, 10
_PRODUCT_SIDE = 2048


class Timing(NamedTuple):
    result: Any
    seconds: float  # without compile_seconds
    compile_seconds: float


def time_once(call: Callable[[], Any]) -> Timing:
    start = perf_counter()
    with compiler_time() as spans:
        result = call()
    return Timing(result, perf_counter() - start - sum(spans), sum(spans))


def time_best(call: Callable[[], Any]) -> Timing:
    """The best of a few calls, or of one if it is slow. Results are not kept."""
    timings: list[Timing] = []
    while len(timings) < _MAX_CALLS and sum(t.seconds for t in timings) < _REPEAT_SECONDS:
        timings.append(time_once(call)._replace(result=None))
        if timings[-1].compile_seconds > _REPEAT_SECONDS:  # compiling disturbs the rest of a call
            timings[-1] = timings[-1]._replace(seconds=time_once(call).seconds)
    return Timing(None, min(t.seconds for t in timings), sum(t.compile_seconds for t in timings))


def peak_bytes(call: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most memory that Python and NumPy held for the call at one time."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def matrix_product_gflops(dtype: str) -> float:
    """What NumPy's BLAS reaches on large square matrices."""
    left, right, out = np.ones((3, _PRODUCT_SIDE, _PRODUCT_SIDE), dtype)
    seconds = time_best(lambda: np.matmul(left, right, out=out)).seconds
    return 2 * _PRODUCT_SIDE**3 / seconds / 1e9
