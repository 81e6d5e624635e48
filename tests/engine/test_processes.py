"""Whole fits in new processes, forked children and many Python threads."""

import os

import pytest

from tests.support import run_script

CONCURRENT_FITS = """
import multiprocessing, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numba, numpy as np
from fastmix import GaussianMixture

try:
    numba.get_num_threads()
except ValueError:
    print("unavailable")
    sys.exit()

X = np.random.default_rng(0).normal(size=(40_000, 6))

def fit(seed):
    model = GaussianMixture(
        4, tol=0, max_iter=3, reg_covar=1e-6, init_params="random_from_data",
        random_state=seed % 2, n_jobs=2,
    )
    return model.fit(X).score_samples(X).tobytes()

def fork_and_fit():
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(fit(0) != expected[0]), daemon=True
    )
    child.start()
    child.join(300)
    assert child.exitcode == 0, child.exitcode

with ThreadPoolExecutor(4) as pool:  # these threads also race to load the kernels
    results = list(pool.map(fit, range(24)))
expected = [fit(0), fit(1)]
assert results == expected * 12

fork_and_fit()
stop = threading.Event()
def keep_fitting():
    while not stop.is_set():
        fit(1)
busy = threading.Thread(target=keep_fitting, daemon=True)
busy.start()
for _ in range(3):
    fork_and_fit()
stop.set()
busy.join()
assert fit(0) == expected[0]
print(numba.threading_layer())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_python_threads_and_forked_children_get_the_same_bits(layer):
    used = run_script(CONCURRENT_FITS, NUMBA_THREADING_LAYER=layer)
    if used == "unavailable":
        pytest.skip(f"Numba has no {layer} layer here")
    assert used == layer


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_is_inside_numba():
    script = """
        import multiprocessing, threading, time
        import numpy as np
        from numba.core.compiler_lock import global_compiler_lock
        from numba.np.ufunc import parallel
        from fastmix.kernels import log_density

        inside, done = threading.Event(), threading.Event()

        def compile_and_count_threads():
            with parallel._backend_init_thread_lock:
                with global_compiler_lock:
                    inside.set()
                    time.sleep(0.5)
                done.wait()

        threading.Thread(target=compile_and_count_threads, daemon=True).start()
        inside.wait()
        arguments = np.ones((200_000, 4)), np.zeros(4), np.eye(4)
        child = multiprocessing.get_context("fork").Process(target=log_density, args=arguments)
        child.start()
        child.join(120)
        done.set()
        print(child.exitcode)
        child.kill()
    """
    assert run_script(script) == "0"


def test_importing_compiles_nothing_and_starts_no_threads(tmp_path):
    script = """
        import importlib, pkgutil
        from numba.core import event
        from numba.np.ufunc import parallel
        with event.install_recorder("numba:compile") as compiles:
            import fastmix
            for module in pkgutil.walk_packages(fastmix.__path__, "fastmix."):
                if module.name.startswith(("fastmix._engine", "fastmix._kernels")):
                    importlib.import_module(module.name)
        print(len(compiles.buffer), parallel._is_initialized)
    """
    assert run_script(script, NUMBA_CACHE_DIR=tmp_path) == "0 False"
    assert not any(tmp_path.iterdir())
