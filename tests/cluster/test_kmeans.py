"""KMeans as a scikit-learn estimator: its options, its input and its state."""

import copy
import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import cluster as reference
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix.cluster
from benchmarks.naive.neighbors import distances_one_loop
from fastmix import KMeans
from fastmix.cluster import kmeans_plusplus
from tests.helpers import assert_exact_clustering, blobs, through_pickle
from tests.support import INPUT_FORMS

X, _ = blobs(5 * np.eye(4), 50)
FRAME = pd.DataFrame(X, columns=list("abcd"))
METHODS = ["fit", "predict", "transform", "score"]
# scikit-learn's own KMeans is expected to fail these too.
SEEDED_BY_ROW = {
    f"check_sample_weight_equivalence_on_{form}_data": "the seeds depend on the order of the rows"
    for form in ("dense", "sparse")
}


@parametrize_with_checks(
    [KMeans(), KMeans(metric="cosine")], expected_failed_checks=lambda _: SEEDED_BY_ROW
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_has_every_parameter_method_and_attribute_of_scikit_learns():
    assert fastmix.cluster.KMeans is KMeans
    assert KMeans().get_params() == reference.KMeans().get_params() | {
        "metric": "euclidean",
        "n_jobs": None,
    }
    ours, theirs = KMeans(2).fit(FRAME), reference.KMeans(2).fit(FRAME)
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
    seeders = kmeans_plusplus, reference.kmeans_plusplus
    accepted, needed = (inspect.signature(seeder).parameters.keys() for seeder in seeders)
    assert accepted >= needed


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_n_init_keeps_the_best_run(init):
    shared = np.random.RandomState(0)
    runs = [KMeans(9, init=init, n_init=1, random_state=shared).fit(X).inertia_ for _ in range(5)]
    assert KMeans(9, init=init, n_init=5, random_state=0).fit(X).inertia_ == min(runs) < max(runs)


def test_a_callable_start_is_called_for_each_of_ten_runs():
    calls = []

    def first_rows(rows, n_clusters, random_state):
        calls.append(type(random_state))
        return rows[:n_clusters]

    model = KMeans(4, init=first_rows).fit(X)
    assert calls == [np.random.RandomState] * 10
    with pytest.warns(RuntimeWarning, match="n_init is ignored"):
        assert_array_equal(KMeans(4, init=X[:4], n_init=3).fit_predict(X), model.labels_)


@pytest.mark.parametrize("factor", [1e-30, 1, 1e30])
def test_weights_count_as_rows_at_any_scale(rng, factor):
    counts = rng.integers(4, size=len(X))
    model = KMeans(6, init=X[:6]).fit(X, sample_weight=counts * factor)
    repeated = KMeans(6, init=X[:6]).fit(X.repeat(counts, axis=0))
    assert model.n_iter_ == repeated.n_iter_
    assert_allclose(model.cluster_centers_, repeated.cluster_centers_)
    assert_exact_clustering(model, X, counts * factor)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_without_weight_get_labels_and_nothing_else(init):
    model, alone = KMeans(4, init=init, random_state=0), KMeans(4, init=init, random_state=0)
    rows, weights = np.vstack([X + 1e3, X]), np.repeat([0, 1], len(X))
    model.fit(rows, sample_weight=weights)
    assert_allclose(model.cluster_centers_, alone.fit(X).cluster_centers_)
    assert_exact_clustering(model, rows, weights)


def test_transform_gives_named_distances(dtype):
    frame = (FRAME + 1e4).astype(dtype)
    model = KMeans(3, random_state=0).set_output(transform="pandas")
    distances = model.fit_transform(frame)
    assert list(distances) == ["kmeans0", "kmeans1", "kmeans2"]
    assert (distances.dtypes == dtype).all()
    assert_allclose(distances, distances_one_loop(frame, model.cluster_centers_), 1e-5)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("dcba")])


def with_split_cells(rows):
    """CSR with unsorted columns, each stored twice."""
    n, d = rows.shape
    values, columns = np.hstack([rows, rows]).ravel() / 2, np.tile(np.arange(d), 2 * n)
    return scipy.sparse.csr_array((values, columns, np.arange(n + 1) * 2 * d))


FORMS = INPUT_FORMS | {
    "CSC": scipy.sparse.csc_matrix,
    "COO of integers": lambda rows: scipy.sparse.coo_array(rows.astype(int)),
    "CSR with repeats": with_split_cells,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_input_works_and_is_not_changed(form):
    given = FORMS[form](X.round())
    before = copy.deepcopy(given)
    model = KMeans(4, random_state=0, copy_x=False).fit(given)
    expected = KMeans(4, random_state=0).fit(X.round())
    assert_array_equal(model.predict(given), expected.labels_)
    assert_allclose(model.transform(given), expected.transform(X.round()))
    assert_array_equal(*(a.data if scipy.sparse.issparse(a) else a for a in (given, before)))


def test_a_pickle_holds_only_the_public_class_and_plain_arrays():
    model = KMeans(4).fit(FRAME)
    loaded = through_pickle(model)
    assert_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.predict(FRAME), model.labels_)


@pytest.fixture
def guarded():
    """A fitted model that must come through the test unchanged, but for its parameters."""
    model = KMeans(4, random_state=0).fit(X)
    before, parameters = copy.deepcopy(vars(model)), model.get_params()
    yield model
    assert_equal(vars(model.set_params(**parameters)), before)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("n_rows", [20, 200])
def test_a_bad_cell_is_named(guarded, form, value, name, n_rows):
    rows = X[:n_rows].copy()
    rows[13, 2] = value
    calls = [getattr(guarded, method) for method in METHODS]
    calls += [KMeans(4, init=X[:4], tol=0).fit, lambda rows: kmeans_plusplus(rows, 4)]
    for call in calls:
        with pytest.raises(ValueError, match=f"{name} at row 13, column 2"):
            call(form(rows))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_clusters", value) for value in (0, 2.5, 201)],
        *[("init", value) for value in ("best", X[:3], X[:4] * np.nan, lambda *_, **__: X[:2])],
        *[("n_init", 0), ("n_init", "many"), ("max_iter", 0), ("tol", -1), ("tol", "auto")],
        *[("verbose", -1), ("random_state", "seed"), ("copy_x", 2), ("algorithm", "full")],
        ("n_jobs", 0),
    ],
)
def test_bad_parameters_are_named(guarded, name, value):
    with pytest.raises(ValueError, match=name):
        guarded.set_params(**{name: value}).fit(X)


@pytest.mark.parametrize("weights", [np.ones(3), np.zeros(200), -np.ones(200), np.nan])
def test_bad_weights_are_named(guarded, weights):
    for call in (guarded.fit, guarded.score):
        with pytest.raises(ValueError, match="sample_weight"):
            call(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("name", "value"), [("n_clusters", 201), ("n_local_trials", 0), ("sample_weight", [1])]
)
def test_bad_seeding_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        kmeans_plusplus(X, **{"n_clusters": 4, name: value})


@pytest.mark.parametrize("method", METHODS[1:])
def test_wrong_width_or_no_fit(guarded, method):
    with pytest.raises(ValueError, match="X has 3 features"):
        getattr(guarded, method)(X[:, :3])
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(X)


def test_overflow_is_an_error(guarded):
    with pytest.raises(ValueError, match="overflows"):
        guarded.fit(X * 1e200)
