"""Lloyd's algorithm and its seeding, against plain loops and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import cluster as reference
from sklearn.metrics import adjusted_rand_score

from benchmarks.naive.kmeans import lloyd
from benchmarks.naive.neighbors import distances_one_loop
from fastmix import GaussianMixture, KMeans
from fastmix.cluster import kmeans_plusplus
from tests.helpers import assert_exact_clustering, blobs, warnings_of

SCREENS = {
    "float screen": (900, 5, 7),
    "16-bit screen": (1100, 13, 25),
    "8-bit screen": (1100, 14, 26),
}


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def form(request):
    return request.param


@pytest.fixture(params=SCREENS)
def shape(request, monkeypatch):
    """(rows, features, clusters), for each screen. The integer ones need AVX2 and VNNI."""
    if request.param == "8-bit screen":  # at any size, however many centres it leaves open
        monkeypatch.setattr("fastmix.cluster._screens._BYTE_CELLS", 0)
        monkeypatch.setattr("fastmix.cluster._screens._BYTE_PRODUCTS", 0)
        monkeypatch.setattr("fastmix.cluster._passes.bytes_repay", lambda *_: True)
    return SCREENS[request.param]


def with_cell(X, value):
    X[77, 0] = value
    return X


HARD = {
    "plain": lambda X: X,
    "far from the origin": lambda X: X + 1 / np.finfo(X.dtype).eps ** 0.7,
    "two distant groups": lambda X: X + (X[:, :1] > 0) / np.finfo(X.dtype).eps ** 0.6,
    "ties": lambda X: X.round().clip(-2, 1),
    "ties far from the origin": lambda X: X.round().clip(-2, 1) + 2**20,
    "outlier": lambda X: with_cell(X, 1e9),
    "fill value": lambda X: with_cell(X, 9.97e36),
    "one wide column": lambda X: X * np.append(1e6, np.ones(X.shape[1] - 1)),
    "huge": lambda X: X * 1e25,
    "tiny": lambda X: X * 1e-25,
}


@pytest.mark.parametrize("condition", HARD)
@pytest.mark.parametrize("max_iter", [1, 12])
def test_every_row_goes_to_its_nearest_centre(rng, shape, dtype, condition, max_iter):
    X = HARD[condition](rng.normal(size=shape[:2]).astype(dtype)).astype(dtype)
    model = KMeans(shape[2], max_iter=max_iter, tol=0, random_state=0).fit(X)
    assert model.cluster_centers_.dtype == dtype
    assert_exact_clustering(model, X)


@pytest.mark.parametrize("offset", [0, 2**30])
def test_ties_go_to_the_lower_index(rng, shape, form, offset):
    X = rng.integers(3, size=shape[:2]) + float(offset)
    model = KMeans(1).fit(X)
    model.cluster_centers_ = X[rng.integers(shape[2], size=shape[2])]  # some twice
    expected = distances_one_loop(model.cluster_centers_, X).argmin(axis=0)
    for n_rows in (1, 32, 33, len(X)):
        assert_array_equal(model.predict(form(X[:n_rows])), expected[:n_rows])


@pytest.mark.parametrize("offset", [0, 1e7])
def test_weighted_rows_over_several_blocks(rng, shape, form, offset, small_blocks):
    X, weights = rng.normal(size=shape[:2]).clip(0) + offset, rng.integers(4, size=shape[0]) / 3
    start = rng.normal(size=shape[:0:-1]).clip(0) / 2 + offset
    model = KMeans(shape[2], init=start, max_iter=5, tol=0).fit(form(X), sample_weight=weights)
    assert_allclose(model.cluster_centers_, lloyd(X, start, 5, weights).centers, 1e-13, 1e-12)
    assert_exact_clustering(model, form(X), weights)


def test_weights_of_very_different_sizes(rng, form):
    X, weights = rng.normal(size=(300, 2)), 10 ** rng.uniform(-15, 15, 300)
    model = KMeans(6, init=X[:6], tol=0).fit(form(X), sample_weight=weights)
    assert_allclose(model.cluster_centers_, lloyd(X, X[:6], model.n_iter_, weights).centers, 1e-9)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("algorithm", ["lloyd", "elkan"])
def test_parity_with_scikit_learn(rng, shape, form, tol, algorithm):
    X = form(rng.normal(size=shape[:2]).clip(-1) + 1)
    options = {"n_clusters": shape[2], "tol": tol, "algorithm": algorithm, "random_state": 0}
    ours, theirs = KMeans(**options).fit(X), reference.KMeans(**options).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert_allclose(ours.inertia_, theirs.inertia_)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-7)


def test_default_inertia_is_no_worse_than_scikit_learns(rng):
    X, _ = blobs(4 * rng.normal(size=(12, 3)), 100)
    ours, theirs = (
        np.array([kind(12, random_state=seed).fit(X).inertia_ for seed in range(20)])
        for kind in (KMeans, reference.KMeans)
    )
    assert ours.mean() <= theirs.mean() + theirs.std() / 20**0.5


def test_an_empty_cluster_takes_a_far_row(form):
    X = form(np.array([[0.0], [0], [5], [6]]))
    model = KMeans(3, init=[[1], [5.5], [100]], tol=0).fit(X)
    assert model.inertia_ == 0
    assert_exact_clustering(model, X)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("values", [[0, 0, 1, 1], [0.1] * 30 + [0.7] * 70])
def test_too_few_distinct_rows_stop_at_once_with_one_warning(form, init, values):
    model = KMeans(3, init=init, random_state=0)
    (message,) = warnings_of(model, form(np.array(values, float)[:, None]))
    assert "distinct clusters (2)" in message
    assert model.n_iter_ <= 2 and model.inertia_ < 1e-28


def test_one_seed_gives_the_same_bits_at_any_thread_count(rng, shape, form, dtype):
    X = form(rng.normal(size=(30_000, shape[1])).astype(dtype))
    fits = [vars(KMeans(shape[2], max_iter=5, random_state=0, n_jobs=n).fit(X)) for n in (1, 2, 4)]
    for other in fits[1:]:
        assert_equal(other | {"n_jobs": 1}, fits[0])


@pytest.mark.parametrize("value", [1e12, 9.97e36])
def test_an_outlier_takes_one_cluster_and_spares_the_rest(form, dtype, value):
    X, labels = blobs(20 * np.eye(4), 100)
    X[77, 0], labels[77] = value, 4
    found = KMeans(5, random_state=0).fit_predict(form(X.astype(dtype)))
    assert adjusted_rand_score(labels, found) == 1


def test_a_huge_offset_in_a_sparse_column_hides_nothing(rng):
    categories = rng.integers(6, size=600)
    X = np.column_stack([np.eye(6)[categories], 1.7e9 + rng.normal(0, 0.05, 600)])
    model = KMeans(6, random_state=0).fit(scipy.sparse.csr_array(X))
    assert adjusted_rand_score(categories, model.labels_) == 1
    assert_exact_clustering(model, scipy.sparse.csr_array(X))
    expected = distances_one_loop(X, model.cluster_centers_)
    assert_allclose(model.transform(scipy.sparse.csr_array(X)), expected, atol=1e-9)


def test_sparse_rows_are_never_made_dense(rng):
    n = 20_000
    X = scipy.sparse.csr_array((rng.random(n), rng.integers(5000, size=n), np.arange(n + 1)))
    model = KMeans(4, random_state=0)
    model.fit(X[:50]).transform(X[:50])  # compiling takes memory too
    tracemalloc.start()
    try:
        model.fit(X).transform(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 50


@pytest.mark.parametrize("n_local_trials", [None, 1, 9])
def test_seeds_are_scikit_learns_and_have_weight(rng, form, n_local_trials):
    X, weights = rng.normal(size=(500, 4)), rng.integers(3, size=500).astype(float)
    options = {"sample_weight": weights, "random_state": 0, "n_local_trials": n_local_trials}
    centres, rows = kmeans_plusplus(form(X), 10, **options)
    assert_equal((centres, rows), reference.kmeans_plusplus(X, 10, **options))
    assert weights[rows].all()


def test_no_row_is_a_seed_twice_while_others_are_left(rng, form):
    X = (1e9 + rng.normal(size=(12, 3))).repeat(40, axis=0)
    assert len(np.unique(kmeans_plusplus(form(X), 12, random_state=0)[0], axis=0)) == 12


def test_mixtures_start_from_the_same_clustering(rng):
    X = rng.normal(size=(500, 3))
    labels = KMeans(4, random_state=0).fit_predict(X)
    mixture = GaussianMixture(4, init_params="kmeans", max_iter=0, random_state=0).fit(X)
    assert_allclose(mixture.means_, [X[labels == c].mean(axis=0) for c in range(4)])


@pytest.mark.parametrize("byte_passes", [0, 1, 3])
def test_a_fit_can_change_screens_on_the_way(rng, monkeypatch, byte_passes):
    answers = iter([True] * byte_passes)
    monkeypatch.setattr("fastmix.cluster._screens._BYTE_PRODUCTS", 0)
    monkeypatch.setattr("fastmix.cluster._passes.bytes_repay", lambda *_: next(answers, False))
    X = rng.normal(size=(1100, 140))
    model = KMeans(30, init=X[:30], max_iter=6, tol=0).fit(X)
    assert_allclose(model.cluster_centers_, lloyd(X, X[:30], 6).centers, atol=1e-12)
    assert_exact_clustering(model, X)


def test_the_first_bad_row_is_named_under_every_screen(rng, shape):
    X = rng.normal(size=shape[:2])
    model = KMeans(shape[2], max_iter=1, random_state=0).fit(X)
    X[101:] = np.nan
    with pytest.raises(ValueError, match="NaN at row 101,"):
        model.predict(X)


@pytest.mark.parametrize("gap", [1e8, 1e13])
def test_seeding_sees_clusters_within_distant_groups(form, gap):
    centres = np.vstack([30 * np.eye(8), 30 * np.eye(8) + gap])
    for seed in range(3):
        X, labels = blobs(centres, 60, seed)
        assert adjusted_rand_score(labels, KMeans(16, random_state=seed).fit_predict(form(X))) > 0.9


@pytest.mark.parametrize("spread", [0, 1])
def test_huge_sparse_values_give_the_dense_inertia(rng, spread):
    patterns = np.where(rng.random((5, 30)) < 0.3, 4e21 * rng.random((5, 30)), 0)
    labels = rng.integers(5, size=500)
    X = np.column_stack([patterns[labels], spread * rng.normal(size=500).clip(0)])
    model = KMeans(5, random_state=0).fit(scipy.sparse.csr_array(X))
    assert_allclose(
        model.inertia_, sum(X[labels == c, -1].var() * sum(labels == c) for c in range(5))
    )
    assert_exact_clustering(model, scipy.sparse.csr_array(X))


@pytest.mark.parametrize("tol", [0, 0.3])
def test_empty_sparse_columns_change_nothing(rng, tol):
    X = rng.normal(size=(400, 60)).clip(0) * (np.arange(60) % 7 == 3)
    ours, theirs = (kind(6, tol=tol, random_state=0) for kind in (KMeans, reference.KMeans))
    assert_allclose(
        ours.fit(scipy.sparse.csr_array(X)).cluster_centers_,
        theirs.fit(X).cluster_centers_,
        atol=1e-12,
    )
    assert ours.n_iter_ == theirs.n_iter_


def test_wide_sparse_rows_need_few_copies_of_the_centres(rng):
    shape, per_row = (2000, 1 << 19), 150
    columns, starts = rng.integers(shape[1], size=shape[0] * per_row), per_row * np.arange(2001)
    X = scipy.sparse.csr_array((rng.random(len(columns)), columns, starts), shape)
    model = KMeans(24, max_iter=3, random_state=0)
    model.fit(X[:50, :5000])  # compiling takes memory too
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * model.cluster_centers_.nbytes
