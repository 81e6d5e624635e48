"""Fixtures for the neighbour estimators."""

import pytest

from fastmix import neighbors


@pytest.fixture(params=["auto", "brute", "kd_tree", "ball_tree"])
def algorithm(request):
    return request.param


@pytest.fixture(
    params=[
        "KNeighborsClassifier",
        "KNeighborsRegressor",
        "KNeighborsTransformer",
        "NearestNeighbors",
    ]
)
def Model(request):
    return getattr(neighbors, request.param)


@pytest.fixture(params=["grouped", "ungrouped"])
def is_grouped(request, monkeypatch):
    """Whether tables of at least 400 rows with many repeats have their equal rows grouped."""
    if request.param == "ungrouped":
        monkeypatch.setattr("fastmix._distance.index.find_groups", lambda *_: None)
    return request.param == "grouped"


@pytest.fixture
def small_batches(monkeypatch):
    """Make queries go a few dozen at a time, and fewer where many points are tied."""
    monkeypatch.setattr("fastmix._distance.index.BLOCK_CELLS", 600)
    monkeypatch.setattr("fastmix._distance.index.RUN_NEIGHBOURS", 100)
    monkeypatch.setattr("fastmix.neighbors._adapter.BLOCK_CELLS", 60)
    monkeypatch.setattr("fastmix.neighbors._adapter.RUN_NEIGHBOURS", 100)
