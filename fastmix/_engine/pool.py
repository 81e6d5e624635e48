"""Numba's thread pool: who may use it, and how to start it without changing the process."""

import contextlib
import importlib
import os
import threading
from typing import Any

import numba
import threadpoolctl
from numba.core import config
from numba.np.ufunc import parallel

_LAYERS_THAT_TRY_OPENMP = ("default", "omp", "threadsafe")

# Whoever holds this lock owns the pool. Everyone else runs serially, because the workqueue layer
# aborts on concurrent launches.
ownership = threading.Lock()

_setup = threading.RLock()  # a fork waits for it, so that no child inherits half-done work
_is_forked = False
_is_lost = False


def _enter_child() -> None:
    global _is_forked, _is_lost
    _setup.release()
    _is_forked = True
    was_idle = parallel._backend_init_thread_lock.acquire(blocking=False)
    if was_idle:
        parallel._backend_init_thread_lock.release()
    if parallel._is_initialized or not was_idle:
        _is_lost = True
        ownership.acquire(blocking=False)  # for ever: GNU OpenMP would kill the process


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_setup.acquire, after_in_parent=_setup.release, after_in_child=_enter_child
    )


def is_lost() -> bool:
    """Whether this process was forked from one that had begun to start the pool."""
    return _is_lost


def thread_limit() -> int:
    """Numba's limit for the calling thread. Unlike `numba.get_num_threads`, it starts no pool."""
    return numba.get_num_threads() if parallel._is_initialized else config.NUMBA_NUM_THREADS


def loaded_libraries(user_api: str) -> Any:
    """threadpoolctl's controller of the "blas" or "openmp" libraries loaded so far. Slow."""
    with _setup:
        return threadpoolctl.ThreadpoolController().select(user_api=user_api)


def start() -> None:
    """Start the pool if need be, leaving OpenMP's limits and multiprocessing as they were."""
    if parallel._is_initialized:
        return
    with _setup, parallel._backend_init_thread_lock:
        # Numba's own lock would fix multiprocessing's start method. It uses this one under "spawn".
        parallel._backend_init_process_lock = parallel._nop()
        if str(config.THREADING_LAYER).lower() in _LAYERS_THAT_TRY_OPENMP:
            _prepare_openmp()
        with loaded_libraries("openmp").limit():  # which restores the limit that Numba overwrites
            parallel._launch_threads()


def _prepare_openmp() -> None:
    """Load Numba's OpenMP runtime, so that its limit can be read, and avoid it if it is unsafe."""
    n_runtimes = len(loaded_libraries("openmp"))
    with contextlib.suppress(ImportError):  # Numba then takes another layer
        importlib.import_module("numba.np.ufunc.omppool")
    if _is_forked and len(loaded_libraries("openmp")) == n_runtimes:
        # Another library shares the runtime. If the parent ran threads in it, GNU OpenMP would
        # wait for them for ever.
        config.THREADING_LAYER = "forksafe"
