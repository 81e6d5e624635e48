"""Other metrics, precomputed distances and sparse points give what scikit-learn gives."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import fastmix
from tests.neighbors.reference import assert_within, distances
from tests.support import run_script

SETTINGS = {
    "manhattan": {"metric": "manhattan"},
    "p=3": {"p": 3},
    "p=inf": {"p": np.inf},
    "p in metric_params": {"p": None, "metric_params": {"p": 1}},
    "weighted": {"metric_params": {"w": np.arange(1.0, 5)}},
    "mahalanobis": {"metric": "mahalanobis", "metric_params": {"VI": np.diag([1.0, 2, 3, 4])}},
    "callable": {"metric": lambda x, y: np.abs(x - y).sum()},
    "missing values": {"metric": "nan_euclidean"},
    "precomputed": {"metric": "precomputed"},
    "sparse": {},
    "sparse cosine": {"metric": "cosine"},
}


@pytest.fixture(params=SETTINGS)
def problem(request, rng):
    X, queries = rng.normal(size=(40, 4)), rng.normal(size=(9, 4))
    if request.param == "precomputed":
        X, queries = distances(X, X), distances(queries, X)
    elif request.param == "missing values":
        X[3, 1] = queries[2, 0] = np.nan
    elif request.param.startswith("sparse"):
        X, queries = scipy.sparse.csc_matrix(X), scipy.sparse.csr_array(queries)
    return SETTINGS[request.param], X, queries


@pytest.mark.usefixtures("small_batches")
def test_searches(problem):
    settings, X, queries = problem
    model, right = (lib.NearestNeighbors(**settings).fit(X) for lib in (fastmix, peer))
    assert model.effective_metric_ == right.effective_metric_
    assert model.effective_metric_params_.keys() == right.effective_metric_params_.keys()
    for rows in (queries, None):
        assert_allclose(model.kneighbors(rows), right.kneighbors(rows), rtol=1e-12)
        graphs = (m.radius_neighbors_graph(rows, 1.8, "distance").toarray() for m in (model, right))
        assert_allclose(*graphs, rtol=1e-12)


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.usefixtures("small_batches")
def test_predictions(problem, name, rng):
    (settings, X, queries), y = problem, rng.integers(3, size=40)
    model, right = (
        getattr(lib, name)(weights="distance", **settings).fit(X, y) for lib in (fastmix, peer)
    )
    for rows in (queries, None):
        assert_allclose(model.predict(rows), right.predict(rows), rtol=1e-9)


@pytest.mark.parametrize("k", [3, 30])
def test_ties_come_in_scikit_learns_order(k, rng):
    X = rng.integers(3, size=(50, 2)).astype(float)
    model, right = (lib.NearestNeighbors(n_neighbors=k, p=1).fit(X) for lib in (fastmix, peer))
    assert_array_equal(model.kneighbors(X), right.kneighbors(X))


def test_a_radius_for_each_query(rng, small_batches):
    X, radii = rng.normal(size=(30, 3)), rng.uniform(0, 3, 30)
    matrix = distances(X, X)
    model = fastmix.NearestNeighbors(metric="precomputed").fit(matrix)
    assert_within(model.radius_neighbors(matrix, radii), matrix, radii)


def test_precomputed_input_under_cross_validation_and_from_a_graph(rng):
    X, y = rng.normal(size=(60, 3)), rng.integers(3, size=60)
    right = cross_val_predict(peer.KNeighborsClassifier(), X, y)
    model = fastmix.KNeighborsClassifier(metric="precomputed")
    assert_array_equal(cross_val_predict(model, distances(X, X), y), right)
    pipeline = make_pipeline(fastmix.KNeighborsTransformer(), model)
    assert_array_equal(cross_val_predict(pipeline, X, y), right)


@pytest.mark.parametrize("form", ["dok", "bsr", "dia"])
def test_graph_formats_that_lose_zero_distances_are_refused(form):
    graph = fastmix.KNeighborsTransformer().fit_transform(np.c_[:8])
    model = fastmix.NearestNeighbors(metric="precomputed").fit(graph)
    for method in (model.fit, model.kneighbors):
        with pytest.raises(TypeError, match="explicit zeros"):
            method(graph.asformat(form))


@pytest.mark.parametrize(
    "settings",
    [{}, {"metric": "l2"}, {"p": 1, "metric": "euclidean"}, {"p": 1, "metric_params": {"p": 2}}],
)
def test_every_spelling_of_euclidean_is_exact(settings):
    X = 1.7e9 + np.c_[[3, 2, 1, 0]]
    model = fastmix.NearestNeighbors(algorithm="brute", **settings).fit(X)
    assert (model.effective_metric_, model.effective_metric_params_) == ("euclidean", {})
    assert_array_equal(model.kneighbors(X[-1:], 4)[0], [[0, 1, 2, 3]])


def test_scikit_learns_threads_leave_the_start_method_unset():
    script = """
        import multiprocessing
        import numpy as np
        from fastmix import NearestNeighbors

        X = np.random.default_rng(0).normal(size=(500, 3))
        model = NearestNeighbors(metric="chebyshev", algorithm="ball_tree", n_jobs=2).fit(X)
        model.kneighbors(X), model.radius_neighbors(X, 0.1)
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run_script(script) == "None"
