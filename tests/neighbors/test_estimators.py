"""scikit-learn's conventions, pickles, DataFrames and errors."""

import inspect
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import neighbors as peer
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix
from fastmix import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
)
from tests.neighbors.reference import hard_rows

X, Y = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
@parametrize_with_checks(
    [
        KNeighborsClassifier(),
        KNeighborsClassifier(metric="precomputed"),
        KNeighborsRegressor(),
        KNeighborsRegressor(weights="distance", metric="cosine"),
        KNeighborsTransformer(),
        NearestNeighbors(),
    ]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "verbose"]


@pytest.mark.parametrize("name", fastmix.neighbors.__all__)
def test_signatures_are_scikit_learns(name):
    ours, theirs = getattr(fastmix, name), getattr(peer, name)
    assert ours is getattr(fastmix.neighbors, name)
    assert parameters(ours) == parameters(theirs)
    for method, function in inspect.getmembers(theirs, inspect.isfunction):
        if not method.startswith("_") and method != "fit_transform":
            assert parameters(getattr(ours, method)) == parameters(function), method


def test_fitted_attributes_are_scikit_learns(Model):
    model, right = Model().fit(X, Y), getattr(peer, Model.__name__)().fit(X, Y)
    for name in filter(lambda name: name.endswith("_"), vars(right)):
        assert_array_equal(getattr(model, name), getattr(right, name), name)


@pytest.mark.parametrize("holder", [peer.KDTree, peer.BallTree, NearestNeighbors().fit])
def test_fit_takes_the_rows_of_a_tree_or_of_a_fitted_model(Model, holder):
    assert_array_equal(Model().fit(holder(X), Y).kneighbors(), Model().fit(X, Y).kneighbors())


def answers(model, queries):
    output = model.predict(queries) if hasattr(model, "predict") else []
    return np.concatenate([np.ravel(model.kneighbors(queries)), output])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("shape", ["normal", "duplicates"])
def test_pickles_hold_only_the_public_class_and_plain_arrays(Model, shape, metric):
    queries, points = hard_rows(shape, 10, 500, 20)
    model, classes = Model(metric=metric).fit(points, np.arange(500) % 3), set()
    expected, stored = answers(model, queries), pickle.dumps(model)

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            classes.add(f"{module}.{name}")
            return super().find_class(module, name)

    assert_array_equal(answers(Recorder(io.BytesIO(stored)).load(), queries), expected)
    assert {c for c in classes if not c.startswith("numpy")} == {
        f"fastmix.neighbors.{Model.__name__}"
    }
    assert len(stored) < 1.1 * points.nbytes


def test_search_settings_take_effect_at_the_next_fit_even_through_a_pickle(Model):
    model = Model().fit(X, Y)
    expected = answers(model, X)
    restored = pickle.loads(pickle.dumps(model.set_params(metric="cosine")))
    assert_array_equal(answers(restored, X), expected)
    assert restored.fit(X, Y).effective_metric_ == "cosine"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_data_frames(Model, metric):
    frame = pd.DataFrame(X, columns=list("abc")).astype({"b": "Float64"})
    model = Model(metric=metric).fit(frame, pd.Series(Y))
    assert model.feature_names_in_.tolist() == list("abc")
    assert_array_equal(answers(model, frame), answers(Model(metric=metric).fit(X, Y), X))
    assert model.kneighbors_graph().nnz == 100
    assert fastmix.kneighbors_graph(frame, 2, metric=metric, include_self=True).nnz == 40
    with pytest.raises(ValueError, match="feature names should match"):
        model.kneighbors(frame[list("cba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.kneighbors(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_a_failed_fit_leaves_the_model_as_it_was(Model):
    spoilt = pd.DataFrame(np.full((9, 2), np.nan), columns=["a", "b"])
    for model in (Model(), Model().fit(X, Y)):
        before = dict(vars(model))
        with pytest.raises(ValueError, match="NaN at row 0, column 0"):
            model.fit(spoilt, np.arange(9) % 2)
        assert vars(model).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(model).items())


def test_every_query_method_needs_a_fit(Model):
    names = "kneighbors kneighbors_graph radius_neighbors predict predict_proba transform"
    for name in filter(lambda name: hasattr(Model, name), names.split()):
        with pytest.raises(NotFittedError):
            getattr(Model(), name)(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_neighbors", 0),
        ("n_neighbors", 1.5),
        ("algorithm", "fast"),
        ("leaf_size", 0),
        ("p", 0),
        ("metric", "nearness"),
        ("metric", 3),
        ("metric_params", [1]),
        ("n_jobs", 0),
    ],
)
def test_bad_settings_are_named(Model, name, value):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        Model(**{name: value}).fit(X, Y)


def fitted():
    return NearestNeighbors().fit(X)


ERRORS = {
    "n_neighbors <= n_samples_fit, but n_neighbors = 21": lambda: fitted().kneighbors(X, 21),
    "n_neighbors < n_samples_fit, but n_neighbors = 20": lambda: fitted().kneighbors(None, 20),
    "n_neighbors must be an integer of at least 1, got 0": lambda: fitted().kneighbors(X, 0),
    "X has 2 features, but NearestNeighbors is expecting 3": lambda: fitted().kneighbors(X[:, :2]),
    "Reshape your data": lambda: fitted().kneighbors(X[0]),
    "NaN at row 1, column 2": lambda: fitted().kneighbors([[0, 0, 0], [0, 0, np.nan]]),
    "infinity at row 0, column 1": lambda: fitted().radius_neighbors([[0, np.inf, 0]]),
    "radius must be a non-negative number, got -1": lambda: fitted().radius_neighbors(X, -1),
    "radius must be a non-negative number, got nan": lambda: fitted().radius_neighbors(X, np.nan),
    "radius must be a non-negative number, got 'a'": lambda: NearestNeighbors(radius="a").fit(X),
    "radius should have the shape": lambda: fitted().radius_neighbors(X, [1, 2]),
    "mode must be one of .* got 'a'": lambda: fitted().kneighbors_graph(mode="a"),
    "mode must be one of .* got 'b'": lambda: fitted().radius_neighbors_graph(mode="b"),
    "mode must be one of .* got 'c'": lambda: KNeighborsTransformer(mode="c").fit(X),
    "include_self must be": lambda: fastmix.kneighbors_graph(X, 2, include_self="yes"),
    "Got p=1, but the estimator has 2": lambda: fastmix.kneighbors_graph(fitted(), 2, p=1),
    "weights must be one of": lambda: KNeighborsRegressor(weights="near").fit(X, Y),
    "X has 20, y 19": lambda: KNeighborsClassifier().fit(X, Y[1:]),
    "y contains NaN": lambda: KNeighborsRegressor().fit(X, Y * np.nan),
    "Unknown label type": lambda: KNeighborsClassifier().fit(X, X[:, 0]),
}


@pytest.mark.parametrize("message", ERRORS)
def test_bad_input(message):
    with pytest.raises(ValueError, match=message):
        ERRORS[message]()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_oversized_outputs_are_refused_with_their_whole_size(metric):
    points, queries = np.c_[:100_000.0], np.broadcast_to(0.0, (1_000_000, 1))
    model = NearestNeighbors(metric=metric, algorithm="brute").fit(points)
    with pytest.raises(MemoryError, match=r"would take 1,490\.\d GiB"):
        model.kneighbors(queries, 100_000)
    with pytest.raises(MemoryError, match=r"would take 1,490\.\d GiB"):
        model.radius_neighbors(queries, np.inf)


def test_oversized_probabilities_are_refused():
    model = KNeighborsClassifier().fit(np.c_[:3000], np.arange(3000) % 1000)
    with pytest.raises(MemoryError, match=r"would take 7,45\d\.\d GiB"):
        model.predict_proba(np.broadcast_to(0.0, (10**9, 1)))


def test_a_search_large_enough_to_be_sized_first_still_answers_and_checks(monkeypatch):
    monkeypatch.setattr("fastmix.neighbors._unsupervised._FEW_PAIRS", 0)
    model, queries = fitted(), np.tile(X, (10, 1))
    assert_array_equal(np.concatenate(model.radius_neighbors(queries, 0)[1]), np.arange(200) % 20)
    queries[100:, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 100, column 1"):
        model.radius_neighbors(queries)


def test_only_verbose_queries_print(capsys):
    fitted().kneighbors()
    assert capsys.readouterr() == ("", "")
    NearestNeighbors(verbose=1).fit(X).kneighbors()
    assert "Neighbours" in capsys.readouterr().err
