"""Every engine finds the neighbours of float64 direct differences, to the bit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.naive import neighbors as naive
from fastmix._distance.search import EuclideanSearch
from fastmix._engine.memory import read_only
from fastmix._engine.target import HAS_BYTE_DOT, HAS_SHORT_DOT
from fastmix.kernels import nearest_neighbors
from tests.neighbors.reference import (
    SHAPES,
    assert_nearest,
    assert_within,
    cosine_distances,
    distances,
    hard_rows,
    nearest,
)

ENGINES = ["tree", "floats", *["shorts"] * HAS_SHORT_DOT, *["bytes"] * HAS_BYTE_DOT]


@pytest.fixture
def search_with(monkeypatch):
    """Build a search that tries the given engines in turn."""

    def build(points, *engines):
        with monkeypatch.context() as patch:
            patch.setattr("fastmix._distance.search._engine_order", lambda *_: engines)
            return EuclideanSearch(read_only(points), "auto", None)

    return build


def within(search, queries, radii):
    runs = [found for _, found in search.within(queries, radii, None, 1000, lambda count: None)]
    return [[row for run in runs for row in np.split(run[i], run.offsets[1:-1])] for i in (1, 2)]


def test_the_reference_agrees_with_the_plain_loops():
    queries, points = hard_rows("offset", 10, 100, 21)
    assert_allclose(distances(queries, points), naive.distances_two_loops(queries, points), 1e-15)
    assert_array_equal(
        distances(queries[:, :7], points[:, :7]),
        naive.distances_two_loops(queries[:, :7], points[:, :7]),
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_hard_data(search_with, shape, dtype):
    for n_features in (1, 3, 8, 21):
        queries, points = hard_rows(shape, 21, 1100, n_features, dtype)
        matrix = distances(queries, points)
        radii = np.sort(matrix)[
            np.arange(21), np.arange(21) * 5
        ]  # each has a point on its boundary
        for engine in ENGINES:
            search = search_with(points, engine)
            for k in (1, 10, 70):
                assert_nearest(search.nearest(queries, k, None), matrix, k)
            assert_within(within(search, queries, radii), matrix, radii)


@pytest.mark.parametrize("shape", SHAPES)
def test_hard_data_with_the_engines_chosen_automatically(shape, dtype):
    for n_features in (2, 12, 33):
        queries, points = hard_rows(shape, 13, 2100, n_features, dtype, seed=1)
        assert_nearest(nearest_neighbors(queries, points, 7), distances(queries, points), 7)


@pytest.mark.parametrize(
    "n_points", [1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 511, 512, 513, 8193]
)
def test_sizes_around_the_vector_width(search_with, n_points, dtype):
    for n_queries, n_features in ((1, 1), (3, 2), (4, 7), (5, 9), (13, 16)):
        queries, points = hard_rows("normal", n_queries, n_points, n_features, dtype)
        matrix = distances(queries, points)
        for engine in ENGINES:
            search = search_with(points, engine)
            for k in {1, min(17, n_points), n_points}:
                assert_nearest(search.nearest(queries, k, None), matrix, k)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("shape", ["normal", "lattice", "outliers"])
def test_every_k_and_long_lists(search_with, shape, engine):
    queries, points = hard_rows(shape, 5, 9000, 4)
    search, matrix = search_with(points, engine), distances(queries, points)
    right_distances, right_indices = nearest(matrix, 9000)
    for k in (*range(1, 67), 1023, 1024, 1025, 1500, 8999, 9000):
        found = search.nearest(queries, k, None)
        assert_array_equal(found[1], right_indices[:, :k])
        assert_array_equal(found[0], right_distances[:, :k])


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_and_batches_change_no_bit(search_with, engine, monkeypatch):
    queries, points = hard_rows("heavy tails", 700, 30_000, 5)  # a tree this large orders queries
    search = search_with(points, engine)
    expected = search.nearest(queries, 9, 1)
    assert_nearest([a[::70] for a in expected], distances(queries[::70], points), 9)
    for n_jobs in (2, 4):
        assert_array_equal(search.nearest(queries, 9, n_jobs), expected)
    for rows in (slice(0, 1), slice(5, 10), slice(333, 600)):
        assert_array_equal(search.nearest(queries[rows], 9, 2), [a[rows] for a in expected])
    monkeypatch.setattr("fastmix._distance.search.LAUNCH_CYCLES", 1)
    assert_array_equal(search.nearest(queries, 9, 2), expected)


@pytest.mark.parametrize("hard_share", [0.2, 1])
@pytest.mark.parametrize("first", ENGINES)
def test_an_engine_hands_over_the_queries_that_it_finds_hard(search_with, first, hard_share, rng):
    # A tree cannot prune a wide cloud, and a screen cannot see into tight clusters.
    points, n_clustered = rng.normal(size=(3000, 40)), 100 if first == "tree" else 2600
    points[:n_clustered] = rng.choice([-100, 100], (n_clustered, 1)) + 1e-7 * points[:n_clustered]
    is_in_cloud = (rng.random(120) < hard_share) == (first == "tree")
    queries = points[np.where(is_in_cloud, -1, 1) * rng.integers(1, 100, 120)]
    matrix, second = distances(queries, points), "floats" if first == "tree" else "tree"
    radii = np.sort(matrix)[:, 5]
    for_k, for_radius = (search_with(points, first, second) for _ in range(2))
    assert_nearest(for_k.nearest(queries, 5, None), matrix, 5)
    assert_within(within(for_radius, queries, radii), matrix, radii)
    assert list(for_k._engines) == list(for_radius._engines) == [first, second]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_few_crowded_queries_among_many_sparse_ones(search_with, engine):
    queries, points = hard_rows("normal", 450, 600, 3)
    radii = np.full(450, 0.2)
    radii[[1, 2, 449]] = np.inf, 2, 0
    found = within(search_with(points, engine), queries, radii)
    assert_within(found, distances(queries, points), radii)


@pytest.mark.parametrize("n_features", [3, 20])
def test_mixed_dtypes_are_compared_in_float64(n_features):
    queries, points = hard_rows("tight clusters", 20, 300, n_features)
    queries[0, 0] = 1e300
    for pair in ((queries, points.astype("f4")), (queries[1:].astype("f4"), points)):
        assert_nearest(nearest_neighbors(*pair, 5), distances(*pair), 5)


@pytest.mark.parametrize("convert", [np.int64, np.float16, np.asfortranarray, np.ndarray.tolist])
def test_input_forms_and_small_integer_types_for_k(convert, rng):
    queries, points = rng.integers(9, size=(10, 3)), rng.integers(9, size=(200, 3))
    found = nearest_neighbors(convert(queries), convert(points), np.int8(127))
    assert_array_equal(found, naive.nearest_neighbors(queries, points, 127))


@pytest.mark.parametrize("n_features", [3, 20])
def test_cosine_with_zero_rows(n_features):
    queries, points = hard_rows("normal", 20, 100, n_features)
    queries[[0, 9]] = points[[3, 50]] = 0
    for k in (1, 5, 50, 100):
        found = nearest_neighbors(queries, points, k, metric="cosine")
        assert_nearest(found, cosine_distances(queries, points), k, atol=1e-15)


def test_cosine_ties_at_a_right_angle_and_opposite_go_to_the_lower_index(rng):
    queries, points = np.zeros((30, 10)), np.zeros((60, 10))
    queries[:, :5], points[::2, 5:] = rng.normal(size=(2, 30, 5))
    opposite = -rng.uniform(1, 9, (60, 1)) * queries[0]
    for k in (1, 7, 60):
        found = nearest_neighbors(queries, points, k, metric="cosine")
        assert_nearest(found, np.ones((30, 60)), k)
        shortest = nearest_neighbors(queries[:1], opposite, k, metric="cosine")
        every = nearest_neighbors(queries[:1], opposite, 60, metric="cosine")
        assert_array_equal(shortest, [a[:, :k] for a in every])
        assert_allclose(shortest[0], 2, rtol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k must be an integer of at least 1, got 0"),
        ({"k": 2.0}, "k must be an integer"),
        ({"k": 6}, "k=6 is more than the 5 points"),
        ({"queries": np.ones((1, 4))}, "queries has 4 features, but points has 3"),
        ({"queries": np.ones(3)}, "queries is not a table"),
        ({"points": np.ones((0, 3))}, "points is not a table"),
        ({"metric": "manhattan"}, "metric must be one of"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        nearest_neighbors(**{"queries": np.eye(3), "points": np.ones((5, 3)), "k": 1, **arguments})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("name", ["queries", "points"])
def test_a_non_finite_cell_is_named(name, value, word, metric, monkeypatch):
    monkeypatch.setattr("fastmix._distance.index.BLOCK_CELLS", 1000)
    for shape, n_features in (("normal", 3), ("normal", 20), ("duplicates", 3)):
        queries, points = hard_rows(shape, 2100, 2100, n_features)
        tables = {"queries": queries, "points": points}
        tables[name][700::3, 2] = value
        with pytest.raises(ValueError, match=f"{name} contains {word} at row 700, column 2"):
            nearest_neighbors(**tables, k=1, metric=metric)


def test_an_oversized_output_is_refused_with_its_size():
    queries, points = np.broadcast_to(0.0, (10**9, 1)), np.arange(10_000.0)[:, None]
    with pytest.raises(MemoryError, match=r"10,000 neighbours .* would take 149,01\d\.\d GiB"):
        nearest_neighbors(queries, points, 10_000)
