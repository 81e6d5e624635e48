"""Thread limits, the division of work and the launch gate."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from fastmix._engine import threads
from fastmix._engine.launch import kernel
from fastmix._engine.memory import reused
from fastmix._engine.threads import MAX_PARTS, Split, keep_start_method, split, thread_count


@pytest.fixture
def eight_cores(monkeypatch):
    """NUMBA_NUM_THREADS, which is 4, is then the only limit."""
    monkeypatch.setattr(threads, "_allotted_cores", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8, "openmp"):
        yield


@pytest.fixture
def numba_limited_to_three():
    before = numba.get_num_threads()
    numba.set_num_threads(3)
    yield
    numba.set_num_threads(before)


@pytest.mark.parametrize(
    ("n_jobs", "expected"), [(None, 4), (-1, 4), (-2, 3), (-99, 1), (1, 1), (3, 3), (99, 4)]
)
def test_n_jobs(eight_cores, n_jobs, expected):
    assert thread_count(n_jobs) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [("1", 1), (" 3,2", 3), ("16", 4), ("", 4), ("many", 4)]
)
def test_omp_num_threads_limits_the_default(eight_cores, monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (thread_count(None), thread_count(2)) == (expected, 2)


def test_affinity_and_quota_limit_the_default(eight_cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 6})
    assert thread_count(None) == 3
    monkeypatch.setattr(threads, "_allotted_cores", lambda: 2)
    assert thread_count(None) == 2


def test_set_num_threads_limits_the_default(eight_cores, numba_limited_to_three):
    assert thread_count(None) == 3


@pytest.mark.parametrize(("user_api", "expected"), [(None, 1), ("openmp", 1), ("blas", 4)])
def test_threadpool_limits_limits_the_default(eight_cores, user_api, expected):
    with threadpool_limits(1, user_api):
        assert (thread_count(None), thread_count(-1), thread_count(2)) == (expected, expected, 2)
    assert thread_count(None) == 4


@pytest.mark.parametrize("method", [None, "spawn"])
def test_the_start_method_can_be_kept_from_joblib(monkeypatch, method):
    context = method and multiprocessing.get_context(method)
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", context)
    with keep_start_method():
        joblib.Parallel(2, prefer="threads")([joblib.delayed(int)()] * 2)
    assert multiprocessing.get_start_method(allow_none=True) == method


def test_joblib_limits_the_default():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)(None)]) == [1]


def test_parts_cover_the_items_whatever_the_threads(rng):
    for _ in range(500):
        n_items, cost = int(10 ** rng.uniform(0, 7)), 10 ** rng.uniform(0, 7)
        multiple = int(rng.choice([1, 3, 64]))
        one, four = (split(n_items, cost, n_jobs, multiple=multiple) for n_jobs in (1, 4))
        assert one == four._replace(n_workers=1, n_launches=one.n_launches)
        assert (one.n_parts - 1) * one.part_size < n_items <= one.n_parts * one.part_size
        assert one.part_size % multiple == 0
        assert four.n_workers == min(4, one.n_parts) <= one.n_parts <= MAX_PARTS


@kernel
def _record(part, visits, numbers, workers):
    if part.stop > len(visits):
        raise IndexError
    for item in range(part.start, part.stop):
        visits[item] += 1
        numbers[item], workers[item] = part.number, part.worker


@pytest.mark.parametrize("n_workers", [1, 2, 4])
def test_a_launch_visits_each_item_once(numba_limited_to_three, n_workers):
    visits, numbers, workers = np.zeros((3, 1000), int)
    _record(Split(1000, 30, 34, n_workers), visits, numbers, workers)
    assert_array_equal(visits, 1)
    assert_array_equal(numbers, np.arange(1000) // 30)
    assert set(workers) <= set(range(n_workers))
    assert numba.get_num_threads() == 3


@pytest.mark.parametrize("n_workers", [1, 2])
def test_an_error_in_one_part_reaches_the_caller(n_workers):
    with pytest.raises(IndexError, match="_record"):
        _record(Split(101, 10, 11, n_workers), *np.zeros((3, 100), int))


def test_scratch_memory_is_reused_within_one_thread_only():
    scratch = reused(np.zeros)
    with ThreadPoolExecutor(1) as pool:
        assert scratch(3) is scratch(3) is not pool.submit(scratch, 3).result()
