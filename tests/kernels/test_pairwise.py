"""pairwise_distances: accuracy, exact zeros and symmetry, `out`, and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.naive.neighbors import distances_one_loop
from fastmix.kernels import pairwise_distances
from tests.neighbors.reference import SHAPES, cosine_distances, distances, hard_rows

ACCURACY = {np.float64: 1e-12, np.float32: 1e-5}
POWERS = {"euclidean": 1, "sqeuclidean": 2}
METRICS = [*POWERS, "cosine"]


@pytest.fixture(autouse=True, params=["differences if small", "dot products at any size"])
def arithmetic(request, monkeypatch):
    if request.param == "dot products at any size":
        monkeypatch.setattr("fastmix._distance.pairwise._DIRECT_PRODUCTS", 0)


@np.errstate(over="ignore")
def assert_accurate(result, X, Y, metric="euclidean"):
    """Beyond the range of the result's dtype, the right values are inf and about 0."""
    right, limits = distances(X, Y) ** POWERS[metric], np.finfo(result.dtype)
    right[right > limits.max] = np.inf
    assert_allclose(
        result, right, rtol=ACCURACY[limits.dtype.type], atol=2 * limits.smallest_subnormal
    )


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_hard_data(shape, metric, dtype):
    for n_features in (1, 3, 13, 70):
        X, Y = hard_rows(shape, 37, 131, n_features, dtype)
        result = pairwise_distances(X, Y, metric)
        assert result.dtype == dtype
        assert_accurate(result, X, Y, metric)


@pytest.mark.parametrize("n_features", [2, 12, 13, 63, 64, 65, 129])
def test_sizes_around_the_vector_width(n_features, dtype):
    X, Y = hard_rows("normal", 65, 65, n_features, dtype)
    right, sizes = distances_one_loop(X, Y), [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]
    for n, m in zip(sizes * 2, sizes + sizes[::-1], strict=True):
        assert_allclose(pairwise_distances(X[:n], Y[:m]), right[:n, :m], rtol=ACCURACY[dtype])


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize("n_features", [3, 20, 300])
def test_close_pairs_among_distant_ones(n_features, metric, dtype, rng):
    X = rng.normal(size=(100, n_features)).astype(dtype)
    gaps = np.geomspace(np.finfo(dtype).eps, 2, len(X))[:, None]
    Y = rng.permutation(X + gaps * rng.normal(size=X.shape)).astype(dtype)
    assert_accurate(pairwise_distances(X, Y, metric), X, Y, metric)


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize("n_features", [64, 1000])
def test_dot_products_whose_roundings_all_go_one_way(n_features, metric, dtype, rng):
    X = rng.normal(size=(300, n_features))
    X[1:13] = rng.uniform(1, 3, (12, 1))
    X = X.astype(dtype)
    X[13:] -= np.sort(X[13:], axis=0)[143]
    X[1:7, 0] = 1 / np.sqrt(np.finfo(dtype).eps / 2)  # later terms are half of its last digit
    assert_accurate(pairwise_distances(X, metric=metric)[:20], X[:20], X, metric)


@pytest.mark.parametrize("metric", POWERS)
def test_float32_rows_too_long_for_float32_sums(metric, rng):
    X = rng.uniform(1, 2, (5, 1)).astype(np.float32).repeat(200_000, axis=1)
    right = (np.abs(X[:, :1].astype(float) - X[:, 0]) * np.sqrt(X.shape[1])) ** POWERS[metric]
    assert_allclose(pairwise_distances(X, metric=metric), right, rtol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", ["normal", "offset", "outliers", "duplicates", "mixed scales"])
def test_equal_rows_give_zero_and_the_matrix_is_symmetric(shape, metric, dtype):
    for n_features in (5, 70):
        X = np.vstack(hard_rows(shape, 40, 111, n_features, dtype))
        for result in (pairwise_distances(X, metric=metric), pairwise_distances(X, X + 0, metric)):
            assert_array_equal(result, result.T)
            assert_array_equal(result[(X[:, None] == X).all(axis=2)], 0)


@pytest.mark.parametrize("n_features", [3, 40])
def test_threads_and_blocks_change_no_bit(n_features, dtype, monkeypatch):
    X, Y = hard_rows("heavy tails", 500, 700, n_features, dtype)
    expected = pairwise_distances(X, Y, n_jobs=1)
    for n_jobs in (2, 4, -1):
        assert_array_equal(pairwise_distances(X, Y, n_jobs=n_jobs), expected)
    monkeypatch.setattr("fastmix._distance.pairwise._KEPT_CELLS", 150 * n_features)
    monkeypatch.setattr("fastmix._distance.pairwise.LAUNCH_CYCLES", 1e4)
    assert_array_equal(pairwise_distances(X, Y), expected)


@pytest.mark.parametrize(
    "convert",
    [np.uint8, np.int64, np.float16, np.float32, np.asfortranarray, np.ndarray.tolist],
)
def test_mixed_input_forms_give_float64(convert, rng):
    X, Y = rng.integers(256, size=(9, 20)), rng.normal(size=(30, 40))[::-1, ::2]
    for pair in ((convert(X), Y), (Y, convert(X))):
        result = pairwise_distances(*pair)
        assert result.dtype == np.float64
        assert_accurate(result, *pair)


@pytest.mark.parametrize("n_features", [2, 40])
def test_cosine_with_zero_rows(n_features, dtype):
    X, Y = hard_rows("normal", 30, 70, n_features, dtype)
    X[[0, 7]] = Y[5] = 0
    result = pairwise_distances(X, Y, "cosine")
    assert result.dtype == dtype
    assert_allclose(result, cosine_distances(X, Y), rtol=ACCURACY[dtype], atol=1e-15)
    assert (result[[0, 7]] == 1).all() and (result[:, 5] == 1).all()
    assert_array_equal(pairwise_distances(X, metric="cosine")[0], np.arange(30) > 0)


@pytest.mark.parametrize("scale", [2.0**-1074, 1e-200, 1e200, 2.0**1021])
def test_cosine_ignores_any_scale(scale, rng):
    X = rng.integers(1, 8, (20, 9)).astype(float)
    assert_allclose(pairwise_distances(X * scale, X, "cosine"), cosine_distances(X, X), atol=1e-14)


def test_cosine_of_small_angles():
    angles = np.geomspace(1e-12, 1, 30)
    X = 3 * np.column_stack([np.cos(angles), np.sin(angles)])
    result = pairwise_distances(X, [[5, 0]], "cosine")
    assert_allclose(result[:, 0], 2 * np.sin(angles / 2) ** 2, rtol=1e-12)


@pytest.mark.parametrize("n_features", [3, 40])
def test_cosine_never_exceeds_two(n_features, dtype, rng):
    X = rng.normal(size=(200, n_features)).astype(dtype)
    assert pairwise_distances(X, -X, "cosine").max() == 2


@pytest.mark.parametrize("out_dtype", ACCURACY)
@pytest.mark.parametrize("layout", ["C", "Fortran", "strided", "memory map"])
def test_out_is_filled_to_the_accuracy_of_its_dtype(layout, out_dtype, dtype, tmp_path):
    for n_features in (3, 40):
        X, Y = hard_rows("normal", 30, 70, n_features, dtype)
        out = {
            "C": np.zeros((30, 70), out_dtype),
            "Fortran": np.zeros((70, 30), out_dtype).T,
            "strided": np.zeros((30, 140), out_dtype)[:, ::2],
            "memory map": np.memmap(tmp_path / str(n_features), out_dtype, "w+", shape=(30, 70)),
        }[layout]
        assert pairwise_distances(X, Y, out=out) is out
        assert_accurate(out, X, Y)


@pytest.mark.parametrize("metric", POWERS)
def test_tiny_differences_are_not_taken_for_equal_rows(metric, dtype):
    tiny = np.sqrt(np.finfo(dtype).tiny) * np.array([1e-3, 2e-3, 2e-3, 1e3, 0])
    X = np.column_stack([np.ones(5), tiny]).astype(dtype)
    assert_accurate(pairwise_distances(X, X.copy(), metric), X, X, metric)


@pytest.mark.parametrize("n_features", [3, 50])
def test_a_table_against_itself_over_several_blocks(n_features, dtype, monkeypatch, rng):
    monkeypatch.setattr("fastmix._distance.pairwise._STREAMED_CELLS", 70 * n_features)
    monkeypatch.setattr("fastmix._distance.pairwise._KEPT_CELLS", 150 * n_features)
    X = rng.normal(size=(403, n_features)).astype(dtype)
    result = pairwise_distances(X, out=np.full((403, 403), np.nan, dtype))
    assert_accurate(result, X, X)
    assert_array_equal(result, result.T)


def test_float32_out_for_rows_beyond_its_range(rng):
    X = rng.normal(size=(100, 40)) * 1e-47
    X[1] *= 1e16
    assert_accurate(pairwise_distances(X, out=np.empty((100, 100), np.float32)), X, X)


ROWS = np.ones((3, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": np.ones((2, 4))}, "X has 3 features, but Y has 4"),
        ({"Y": np.ones(3)}, "Y is not a table"),
        ({"Y": np.ones((0, 3))}, "Y is not a table"),
        ({"Y": [["a", "b", "c"]]}, "Y is not a table"),
        ({"Y": ROWS * 1j}, "Y is not a table"),
        ({"metric": "manhattan"}, "metric must be one of"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"out": np.empty((3, 2))}, r"shape \(3, 3\)"),
        ({"out": np.empty((3, 3), int)}, "float32 or float64"),
        ({"out": np.broadcast_to(0.0, (3, 3))}, "read-only"),
        ({"out": ROWS}, "overlap"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(ROWS, **arguments)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("name", "XY")
def test_a_non_finite_cell_is_named_and_out_is_left_alone(name, value, word, metric, dtype, rng):
    tables = {key: rng.normal(size=(70, 20)).astype(dtype) for key in "XY"}
    tables[name][69, 18], out = value, np.zeros((70, 70))
    for target in (None, out):
        with pytest.raises(ValueError, match=f"{name} contains {word} at row 69, column 18"):
            pairwise_distances(**tables, metric=metric, out=target)
    assert not out.any()


def test_an_oversized_output_is_refused_with_its_size():
    with pytest.raises(
        MemoryError, match=r"10,000,000 x 10,000,000 matrix would take 745,058.1 GiB"
    ):
        pairwise_distances(np.broadcast_to(0.0, (10_000_000, 2)))
