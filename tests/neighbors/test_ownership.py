"""A fitted model depends on nothing that its user can edit or assign."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.neighbors import KDTree

import fastmix
from fastmix import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from tests.neighbors.reference import assert_nearest, distances, hard_rows, traced

SEARCHES = {
    "tree": {"algorithm": "kd_tree"},
    "brute": {"algorithm": "brute"},
    "cosine": {"metric": "cosine"},
    "scikit-learn's tree": {"p": 1},
    "scikit-learn's brute force": {"p": 1, "algorithm": "brute"},
}


def read_only_view(X):
    view = X.view()
    view.flags.writeable = False
    return view


# Each shares the memory of the array that it is given.
HOLDERS = {
    "array": lambda X: X,
    "read-only view": read_only_view,
    "frame": lambda X: pd.DataFrame(X, copy=False),
    "tree": KDTree,
    "model": lambda X: NearestNeighbors(algorithm="brute").fit(X),
}


def answers(model, queries):
    found = [model.kneighbors(queries), model.kneighbors()]
    return found + ([model.predict(queries)] if hasattr(model, "predict") else [])


def assert_unmoved_by(edit, model, queries):
    expected, stored = answers(model, queries), pickle.dumps(model)
    edit()
    for survivor in (model, pickle.loads(stored), pickle.loads(pickle.dumps(model))):
        for pair in zip(answers(survivor, queries), expected, strict=True):
            assert_array_equal(*pair)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("shape", ["normal", "duplicates"])
def test_editing_the_rows_or_targets_changes_nothing(Model, shape, search, holder):
    (queries, X), y = hard_rows(shape, 5, 100, 4), np.arange(100.0) % 3
    model = Model(**SEARCHES[search]).fit(HOLDERS[holder](X), y)
    stored = pickle.dumps(model)

    def edit():
        X[:], y[:] = np.nan, 7
        X.resize(200, 2)  # in place, as the size stays

    assert_unmoved_by(edit, model, queries)
    assert pickle.dumps(model) == stored


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_editing_sparse_rows_or_precomputed_distances_changes_nothing(metric, form, rng):
    X, queries = form(1 + rng.random((30, 30))), 1 + rng.random((4, 30))

    def edit():
        for values in (X,) if form is np.asarray else (X.data, X.indices):
            values[:] = 0

    assert_unmoved_by(edit, NearestNeighbors(metric=metric).fit(X), queries)


def test_editing_the_metrics_parameters_changes_nothing(rng):
    (X, queries), options = rng.normal(size=(2, 30, 3)), {"w": np.array([1.0, 2, 3])}
    model = NearestNeighbors(metric_params=options).fit(X)
    right = np.sort(cdist(queries, X, "minkowski", **options))[:, :5]

    def edit():
        options["w"][0], options["p"] = 100, 1

    assert_unmoved_by(edit, model, queries)
    assert_allclose(model.kneighbors(queries)[0], right, rtol=1e-6)


def test_an_engine_that_is_built_after_an_edit_has_the_fitted_rows():
    queries, X = hard_rows("normal", 20, 3000, 16)
    model, matrix = NearestNeighbors().fit(X), distances(queries, X)
    X[:] = np.nan
    assert_nearest(model.kneighbors(queries), matrix, 5)
    assert len(model._index.search._engines) > 1


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_a_writable_memory_map_is_copied(mode, tmp_path):
    queries, X = hard_rows("normal", 5, 100, 4)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode=mode)
    model = NearestNeighbors(algorithm="brute").fit(read_only_view(mapped))
    assert_unmoved_by(lambda: mapped.fill(0), model, queries)


@pytest.mark.parametrize("search", ["brute", "scikit-learn's brute force"])
def test_a_read_only_memory_map_is_shared_but_not_its_shape(search, tmp_path):
    queries, X = hard_rows("normal", 5, 100, 4)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = NearestNeighbors(**SEARCHES[search]).fit(mapped)
    assert np.shares_memory(model._index.rows(), mapped)
    assert_unmoved_by(lambda: mapped.resize(200, 2), model, queries)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.int32, pd.DataFrame])
@pytest.mark.parametrize(("search", "index_share"), [("tree", 0.15), ("brute", 0.55)])
def test_a_model_holds_one_copy_of_its_rows(search, index_share, convert, rng):
    X = rng.normal(size=(20_000, 32)) * 100
    given, model = convert(X), NearestNeighbors(**SEARCHES[search])
    stored = pickle.dumps(copy.copy(model).fit(given))
    _, held, peak = traced(lambda: model.fit(given))
    assert X.nbytes < held < (1 + index_share) * X.nbytes
    assert search == "tree" or peak < 1.7 * X.nbytes
    assert traced(lambda: pickle.loads(stored))[1] < (1 + index_share) * X.nbytes


@pytest.mark.parametrize("shape", ["normal", "duplicates"])
@pytest.mark.parametrize("search", SEARCHES)
def test_a_pickle_holds_the_rows_in_their_own_narrow_dtype(search, shape):
    X = (hard_rows(shape, 1, 300, 5)[1] * 20).astype(np.int8)
    state = NearestNeighbors(**SEARCHES[search]).fit(X).__getstate__()
    assert_array_equal(state["_fit_X"], X, strict=True)


def test_one_shot_functions_make_no_copy(rng):
    X = rng.normal(size=(300, 2000))
    for call in (
        lambda: fastmix.kernels.nearest_neighbors(X[:4], X, 1),
        lambda: fastmix.kneighbors_graph(X, 1),
    ):
        call()
        assert traced(call)[2] < 1.5 * X.nbytes  # the codes of the points and of the queries


QUERY_METHODS = (
    "kneighbors kneighbors_graph radius_neighbors radius_neighbors_graph predict predict_proba "
    "transform"
)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_samples_fit_", 10**6),
        ("n_samples_fit_", 9),
        ("n_features_in_", 2),
        ("n_features_in_", 9),
    ],
)
def test_an_assigned_size_is_an_error(Model, name, value, metric, rng):
    model = Model(metric=metric).fit(rng.normal(size=(20, 3)), np.arange(20) % 2)
    setattr(model, name, value)
    for method in filter(lambda method: hasattr(model, method), QUERY_METHODS.split()):
        for queries in (None, np.zeros((2, model.n_features_in_))):
            with pytest.raises(ValueError, match=f"{name} is {value}, but fit set it to"):
                getattr(model, method)(queries)


def test_assigned_feature_names_admit_no_other_width():
    model = KNeighborsRegressor(1).fit(pd.DataFrame(np.eye(3), columns=list("abc")), [1, 2, 3])
    model.feature_names_in_ = np.array(["a", "b"], object)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(pd.DataFrame(np.eye(2), columns=list("ab")))


@pytest.mark.parametrize("restore", [lambda model: model, copy.deepcopy])
def test_classes_can_be_renamed_but_not_added_or_removed(restore):
    model = KNeighborsClassifier(1).fit(np.eye(3), [0, 1, 2])
    model.classes_, model.outputs_2d_ = ["a", "b", "c"], True
    assert restore(model).predict(np.eye(3)).tolist() == ["a", "b", "c"]
    for model.classes_ in (np.arange(2), np.arange(4)):
        for method in (restore(model).predict, restore(model).predict_proba):
            with pytest.raises(ValueError, match="classes_ must hold the 3 classes"):
                method(np.eye(3))
