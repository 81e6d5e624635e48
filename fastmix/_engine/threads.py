"""How many threads a call may use, and how its work is divided."""

import contextlib
import functools
import math
import multiprocessing
import os
import threading
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import joblib
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock

from fastmix._engine import pool

# Less work than this, in rough CPU cycles, does not repay waking a thread.
_CYCLES_PER_PART = 150_000
MAX_PARTS = 64
LAUNCH_CYCLES = 2e9  # it bounds the wait for Ctrl-C
SERIAL_BLAS_PRODUCTS = 32**3  # BLAS starts no threads for this few multiply-adds

_blas_limit = threading.RLock()
_NO_LIMIT = contextlib.nullcontext()
_holder = threading.local()  # says if this thread has set that limit, which is slow to set again


def _before_fork() -> None:
    """Wait for other threads to leave these locks, which nothing could release in the child."""
    global_compiler_lock.acquire()
    _blas_limit.acquire()


def _after_fork() -> None:
    _blas_limit.release()
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")


@functools.cache
def _allotted_cores() -> int:
    """Cores within the container's quota. Slow to look up, and fixed in practice."""
    return joblib.cpu_count()


@functools.cache
def _libraries(user_api: str) -> Any:
    return pool.loaded_libraries(user_api)


def _openmp_limits() -> list[int]:
    """The calling thread's limit in each OpenMP runtime, which `threadpool_limits` sets."""
    return [runtime.num_threads for runtime in _libraries("openmp").lib_controllers]


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None is every usable core, and negative values count back from it."""
    if pool.is_lost():
        return 1
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), config.NUMBA_NUM_THREADS)
    limits = [pool.thread_limit(), _allotted_cores(), *_openmp_limits()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    outer_level = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outer_level.isdigit():
        limits.append(int(outer_level))
    return max(1, min(limits) + (0 if n_jobs is None else int(n_jobs) + 1))


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    with _blas_limit, _libraries("blas").limit(limits=1):
        _holder.is_inside = True
        try:
            yield
        finally:
            _holder.is_inside = False


def serial_blas(n_products: int) -> contextlib.AbstractContextManager[None]:
    """For calls of `n_products` multiply-adds each. Threaded BLAS and LAPACK change the bits."""
    if n_products <= SERIAL_BLAS_PRODUCTS or getattr(_holder, "is_inside", False):
        return _NO_LIMIT
    return _one_blas_thread()


@contextlib.contextmanager
def keep_start_method() -> Iterator[None]:
    """Leave multiprocessing's start method unset if it was. Even joblib's thread pools set it."""
    was_unset = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if was_unset:
            multiprocessing.set_start_method(None, force=True)


class Split(NamedTuple):
    """Consecutive parts of `range(n_items)`, and the number of workers that share them."""

    n_items: int
    part_size: int
    n_parts: int
    n_workers: int
    n_launches: int = 1  # between which Python can handle Ctrl-C


def split(
    n_items: int,
    cycles_per_item: float,
    n_jobs: int | None,
    *,
    multiple: int = 1,
    max_parts: int = MAX_PARTS,
) -> Split:
    """Divide work by its size alone, so that the thread count cannot change a result."""
    affordable = int(min(n_items * cycles_per_item / _CYCLES_PER_PART, max_parts))
    if affordable < 2:
        return Split(n_items, round_up(max(n_items, 1), multiple), 1, 1)
    wanted = 1 << affordable.bit_length() - 1  # a power of two shares out evenly
    part_size = round_up(-(-n_items // wanted), multiple)
    n_parts = -(-n_items // part_size)
    n_workers = min(n_parts, thread_count(n_jobs))
    n_launches = math.ceil(n_items * cycles_per_item / (n_workers * LAUNCH_CYCLES))
    return Split(n_items, part_size, n_parts, n_workers, min(n_launches, n_parts // n_workers))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
