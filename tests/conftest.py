"""Settings and fixtures for every test."""

import os

import numpy as np
import pytest

# Numba reads this once, on import. It lets n_jobs=4 mean four threads on a smaller machine too.
os.environ["NUMBA_NUM_THREADS"] = "4"

pytest.register_assert_rewrite("tests.support", "tests.neighbors.reference")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float64, np.float32])
def dtype(request):
    return request.param


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    """A covariance type."""
    return request.param


@pytest.fixture(params=["careful if small", "fast at any size"])
def planning(request, monkeypatch):
    """Small jobs skip the fast arithmetic plans, which tests must reach with few rows too."""
    if request.param == "fast at any size":
        monkeypatch.setattr("fastmix._gaussian.plan.PLANNING_CYCLES", 0)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make row sources deliver 300 rows at a time."""
    monkeypatch.setattr("fastmix._data.sources._BLOCK_CELLS", 1)
    monkeypatch.setattr("fastmix._data.sources._MIN_BLOCK_ROWS", 300)
    monkeypatch.setattr("fastmix._data.reading._SMALL_MAP_CELLS", 0)
    monkeypatch.setattr("fastmix.cluster._trials._CELLS_PER_READ", 4000)
