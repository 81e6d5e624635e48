"""What starting Numba's threads does to the process and its children, with one small kernel."""

import os
import textwrap

import pytest

from tests.support import output_of, start_python

PRELUDE = """
import ctypes, multiprocessing, os, signal, threading
import numba, numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from fastmix._engine.launch import kernel
from fastmix._engine.threads import Split, thread_count

@kernel
def meet(part, arrived, threads):
    arrived[part.number] = 1
    while not peek(arrived, 1 - part.number) and threads > 1:
        pass

def launch():
    '''The threads granted of two. If two, the parts wait for each other, so both must run.'''
    arrived = np.zeros(2, np.int64)
    meet(Split(2, 1, 2, 2), arrived, thread_count(2))
    assert arrived.all()
    return thread_count(2)

def report():
    signal.alarm(120)  # a deadlock must not leave a process behind
    print(launch(), flush=True)

def in_child(method, target=report):
    child = multiprocessing.get_context(method).Process(target=target)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode
"""
PEEK = """
from numba import types
from fastmix._engine.primitive import primitive

@primitive
def peek(array, index):
    def emit(code, value, position):
        data = code.context.make_array(array)(code.context, code.builder, value).data
        return code.builder.load_atomic(code.builder.gep(data, [position]), "seq_cst", 8)
    return types.int64, emit
"""

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run statements in a new process. They share one file, so that its kernel compiles once."""
    path = tmp_path_factory.mktemp("pool") / "script.py"
    main = "if __name__ == '__main__':\n    import sys\n    exec(sys.argv[1])\n"
    path.write_text(PEEK + PRELUDE + main)

    def run(statements, **environment):
        return output_of(start_python(path, textwrap.dedent(statements), **environment)).split()

    return run


def test_the_start_method_can_be_set_after_threads_and_progress_bars(run):
    statements = """
        from fastmix._data.progress import progress
        with progress(1, "Fit", "steps") as advance:
            thread_count(None), launch(), advance(bound=1.0)
        multiprocessing.set_start_method("spawn")
        print(threading.active_count())
    """
    assert run(statements) == ["1"]


def test_other_libraries_keep_their_limits(run):
    statements = """
        launch()
        print(thread_count(None), numba.get_num_threads())
        print(*{library["num_threads"] for library in threadpool_info()})
    """
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), 1)
    assert run(statements, **limits) == ["1", "4", "1"]


@needs_fork
def test_children_have_threads_until_the_parent_starts_its_own(run):
    statements = """
        multiprocessing.set_forkserver_preload(["fastmix"])
        thread_count(None)
        in_child("forkserver"), in_child("fork")
        launch()
        in_child("forkserver"), in_child("fork")
    """
    assert run(statements) == ["2", "2", "2", "1"]


@needs_fork
def test_a_child_survives_openmp_threads_that_another_library_started(run):
    omppool = pytest.importorskip("numba.np.ufunc.omppool")
    if omppool.openmp_vendor != "GNU":
        pytest.skip("only GNU OpenMP hangs after a fork")
    statements = f"""
        runtime = ctypes.CDLL({omppool.__file__!r})
        runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
        in_child("fork")
    """
    assert run(statements) == ["2"]
