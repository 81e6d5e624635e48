"""make_mixture: its distribution, its seeds, its files and its refusals."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from benchmarks.naive.gaussian import full_covariances
from fastmix.datasets import make_mixture


def test_rows_follow_the_returned_parameters(kind):
    X, labels, weights, means, covariances = make_mixture(
        200_000, 4, 3, covariance_type=kind, weights=[0.2, 0.3, 0.5], random_state=0
    )
    shapes = {"full": (3, 4, 4), "tied": (4, 4), "diag": (3, 4), "spherical": (3,)}
    assert covariances.shape == shapes[kind]
    assert_array_equal(weights, [0.2, 0.3, 0.5])
    assert_allclose(np.bincount(labels) / len(X), weights, atol=0.005)
    for component, matrix in enumerate(full_covariances(covariances, kind, 3, 4)):
        assert_allclose(X[labels == component].mean(axis=0), means[component], atol=0.03)
        assert_allclose(np.cov(X[labels == component].T), matrix, atol=0.05)


def test_rows_are_shuffled_and_blocks_do_not_repeat():
    X, labels, *_ = make_mixture(200_000, 4, 4, random_state=0)
    assert np.mean(labels[1:] == labels[:-1]) == pytest.approx(1 / 4, abs=0.005)
    assert len(np.unique(X[:, 0])) == len(X)


@pytest.mark.parametrize(("overlap", "n_features"), [(0.002, 1), (0.05, 3), (0.3, 20)])
def test_overlap_is_the_share_of_rows_past_the_halfway_plane(kind, overlap, n_features):
    settings = {"covariance_type": kind, "weights": [0.1, 0.1, 0.2, 0.6], "random_state": 1}
    X, labels, _, means, _ = make_mixture(100_000, n_features, 4, overlap=overlap, **settings)
    rivals, rows = cdist(means, means).argsort(axis=1)[labels, 1], np.arange(len(X))
    distances = cdist(X, means)
    share = np.mean(distances[rows, rivals] < distances[rows, labels])
    assert share == pytest.approx(overlap, abs=4 * np.sqrt(overlap / len(X)))


def test_given_parameters_are_used_and_copied():
    means, variances = np.array([[-100.0], [100.0]]), np.array([1e-6, 1e-6])
    data = make_mixture(50, 1, 2, covariance_type="spherical", means=means, covariances=variances)
    assert_allclose(data.X, means[data.labels], atol=0.01)
    assert_array_equal(data.covariances, variances)
    assert not np.shares_memory(data.means, means)


def test_one_row_of_one_component(kind):
    data = make_mixture(1, 1, 1, covariance_type=kind)
    assert data.X.shape == (1, 1)
    assert np.isfinite(data.X).all()
    assert data.labels.tolist() == [0]


def test_the_seed_alone_decides_the_data():
    def make(n_samples=20_000, random_state=3, **options):
        return make_mixture(n_samples, 40, 3, random_state=random_state, **options)

    data = make(n_jobs=1)
    for ours, again in zip(data, make(n_jobs=4), strict=True):
        assert_array_equal(ours, again)
    assert_array_equal(make(dtype="float32").X, data.X.astype(np.float32), strict=True)
    assert_array_equal(make(10).means, data.means)
    assert not np.array_equal(make(random_state=4).X, data.X)


@pytest.mark.parametrize(("n_components", "label_type"), [(256, np.uint8), (257, np.uint16)])
def test_a_file_holds_the_same_values(tmp_path, dtype, n_components, label_type):
    sizes, path = (70_001, 4, n_components), tmp_path / "rows.npy"
    in_memory = make_mixture(*sizes, dtype=dtype, random_state=0)
    on_disk = make_mixture(*sizes, dtype=dtype, random_state=0, path=str(path))
    assert isinstance(on_disk.X, np.memmap)
    assert not on_disk.X.flags.writeable
    assert (in_memory.labels.dtype, on_disk.labels.dtype) == (np.int64, label_type)
    for ours, theirs in zip(on_disk, in_memory, strict=True):
        assert_array_equal(ours, theirs)
    assert_array_equal(np.load(path), in_memory.X, strict=True)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_is_written_in_bounded_memory(tmp_path):
    tracemalloc.start()
    try:
        X = make_mixture(1_000_000, 8, 4, path=tmp_path / "rows.npy", n_jobs=2).X
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_an_interrupted_write_keeps_the_old_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path = tmp_path / "rows.npy"
    old = np.array(make_mixture(10, 2, 2, path=path).X)
    monkeypatch.setattr("fastmix.mixture._distribution.Sampler.draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_mixture(20, 2, 2, path=path)
    assert_array_equal(np.load(path), old)
    assert list(tmp_path.iterdir()) == [path]


def test_what_cannot_fit_or_be_written_is_refused(tmp_path):
    with pytest.raises(MemoryError, match="rows and their labels would take"):
        make_mixture(np.int64(10**18), 8, 2)
    with pytest.raises(MemoryError, match="full components of 10,000,000 features"):
        make_mixture(1, 10**7, 2)
    with pytest.raises(OSError, match="GiB free"):
        make_mixture(10**16, 8, 2, path=tmp_path / "rows.npy")
    with pytest.raises(FileNotFoundError, match="missing"):
        make_mixture(10, 2, 2, path=tmp_path / "missing" / "rows.npy")
    with pytest.raises(ValueError, match="is a folder"):
        make_mixture(10, 2, 2, path=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_samples", 1e3),
        ("n_features", 0),
        ("n_components", -1),
        ("overlap", 0),
        ("overlap", 0.5),
        ("overlap", np.nan),
        ("covariance_type", "round"),
        ("weights", [0.5, 0.6]),
        ("means", [[0, 0]]),
        ("covariances", [[1, 1], [1, -1]]),
        ("dtype", int),
        ("dtype", "nonsense"),
        ("random_state", "seed"),
        ("n_jobs", 0),
    ],
)
def test_bad_arguments_are_named(name, value):
    valid = {"n_samples": 10, "n_features": 2, "n_components": 2, "covariance_type": "diag"}
    with pytest.raises(ValueError, match=f"^{name} "):
        make_mixture(**valid | {name: value})
