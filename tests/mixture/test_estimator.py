"""GaussianMixture as a scikit-learn estimator: its tools, its input and its state."""

import copy
import inspect
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import mixture as reference
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastmix.mixture
from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from tests.support import (
    INPUT_FORMS,
    TOLERANCE,
    compiled_signatures,
    draw,
    mixture_options,
)

X = draw("full", gap=8).X
FRAME = pd.DataFrame(X, columns=list("abcde"))
METHODS = ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]


def unfitted(kind="full", **overrides):
    return GaussianMixture(**mixture_options(kind, **overrides))


@parametrize_with_checks([GaussianMixture()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_has_every_parameter_and_method_of_scikit_learns():
    theirs = reference.GaussianMixture
    assert fastmix.mixture.GaussianMixture is GaussianMixture
    assert GaussianMixture().get_params().keys() >= {*theirs().get_params(), "n_jobs"}
    for name in dir(theirs):
        if not name.startswith("_"):
            ours = inspect.signature(getattr(GaussianMixture, name)).parameters
            assert ours.keys() >= inspect.signature(getattr(theirs, name)).parameters.keys()


def test_pipeline_passes_weights_on(rng):
    weights, scaled = rng.random(len(X)), StandardScaler().fit_transform(X)
    pipeline = make_pipeline(StandardScaler(), unfitted())
    pipeline.fit(X, gaussianmixture__sample_weight=weights)
    assert pipeline.score(X) == unfitted().fit(scaled, sample_weight=weights).score(scaled)


def test_grid_search_finds_the_components():
    search = GridSearchCV(unfitted(), {"n_components": [1, 2, 3, 20]}, cv=3, error_score="raise")
    assert search.fit(X).best_params_ == {"n_components": 3}


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_get_the_same_bits(backend):
    rows = draw("full", shape=(30_000, 5, 3), gap=8).X  # large enough to be memory-mapped
    expected = unfitted().fit(rows).covariances_
    tasks = (joblib.delayed(unfitted(n_jobs=2).fit)(rows) for _ in range(4))
    assert_equal([m.covariances_ for m in joblib.Parallel(2, backend)(tasks)], [expected] * 4)


def test_clone_keeps_parameters_and_drops_the_fit():
    model = unfitted(means_init=X[:3], n_jobs=1).fit(X)
    assert_equal(vars(clone(model)), model.get_params())
    assert_equal(vars(clone(model).fit(X)), vars(model))


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_the_model = (module, name) == ("fastmix.mixture", "GaussianMixture")
        assert is_the_model or module.partition(".")[0] == "numpy", (module, name)
        return super().find_class(module, name)


def test_a_pickle_holds_only_the_public_class_and_plain_arrays(kind):
    model = unfitted(kind).fit(FRAME)
    scores = model.score_samples(FRAME)
    loaded = PublicUnpickler(io.BytesIO(pickle.dumps(model))).load()
    assert_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.score_samples(FRAME), scores)
    state = vars(model).keys() - model.get_params().keys()
    assert {name for name in state if not name.endswith("_")} == {"_stream"}


def test_a_pickle_from_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastmix._data.estimator.FORMAT_VERSION", 999)
        stored = pickle.dumps(unfitted())
    with pytest.raises(ValueError, match="Upgrade fastmix"):
        pickle.loads(stored)


def test_column_names_are_recorded_and_checked():
    model = unfitted().fit(FRAME)
    assert list(model.feature_names_in_) == list("abcde")
    assert_array_equal(model.predict(FRAME.astype("Float64")), unfitted().fit_predict(X))
    for method in METHODS:
        with pytest.raises(ValueError, match="feature names should match"):
            getattr(model, method)(FRAME[list("edcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X), "feature_names_in_")


@pytest.mark.parametrize("form", INPUT_FORMS)
def test_any_form_of_input_works_with_no_further_compile(rng, form):
    def results(rows, weights):
        model = unfitted().fit(rows, sample_weight=weights)
        return vars(model), [getattr(model, method)(rows) for method in METHODS]

    rows, weights = X.round(), rng.integers(1, 4, len(X)).astype(float)
    expected, compiled = results(rows, weights), compiled_signatures()
    given = INPUT_FORMS[form](rows.copy()), INPUT_FORMS[form](weights.copy())
    assert_equal(results(*given), expected)
    results(given[0], None)
    assert compiled and compiled_signatures() == compiled
    assert_equal([np.array(part, float) for part in given], [rows, weights])


def test_fitted_arrays_belong_to_the_model():
    means = X[:3].copy()
    model = unfitted(means_init=means, max_iter=0).fit(X)
    model.means_ += 1
    assert_array_equal(means, X[:3])
    assert means.flags.writeable


def with_cell(value):
    rows = X.copy()
    rows[123, 4] = value
    return rows


BAD_ROWS = [
    (with_cell(np.nan), "X contains NaN at row 123, column 4"),
    (with_cell(-np.inf), "X contains infinity at row 123, column 4"),
    (X[0], "X is not a table"),
    (X[:0], "X is not a table"),
    (X[None], "X is not a table"),
    (X.astype("datetime64[s]"), "X holds dates"),
]
BAD_WEIGHTS = [
    (np.ones(399), "sample_weight should have the shape"),
    (np.ones((400, 1)), "sample_weight should have the shape"),
    (np.zeros(400), "sample_weight .* all weights are zero"),
    (5 - np.arange(400), "sample_weight is negative at row 6"),
    (np.full(400, np.inf), "sample_weight contains NaN or infinity"),
]


@pytest.fixture
def guarded():
    """A fitted model that must come through the test unchanged, but for its parameters."""
    model = unfitted().fit(X)
    before, parameters, scores = copy.deepcopy(vars(model)), model.get_params(), model.score(X)
    yield model
    assert_equal(vars(model.set_params(**parameters)), before)
    assert model.score(X) == scores


@pytest.mark.parametrize(("rows", "message"), BAD_ROWS)
def test_bad_rows(guarded, rows, message):
    for method in METHODS:
        with pytest.raises(ValueError, match=message):
            getattr(guarded, method)(rows)
    for start in ("kmeans", "k-means++", "random", "random_from_data"):
        with pytest.raises(ValueError, match=message):
            guarded.set_params(init_params=start).fit(rows)
    with pytest.raises(ValueError, match=message):
        guarded.set_params(warm_start=True).fit(rows)


@pytest.mark.parametrize(("weights", "message"), BAD_WEIGHTS)
def test_bad_weights(guarded, weights, message):
    for method in ("fit", "fit_predict", "score", "bic", "aic"):
        with pytest.raises(ValueError, match=message):
            getattr(guarded, method)(X, sample_weight=weights)


def test_a_bad_cell_keeps_its_row_number_among_zero_weights(guarded, small_blocks):
    for dropped in (slice(50), slice(100, 150)):
        weights = np.ones(400)
        weights[dropped] = 0
        for method in (guarded.fit, guarded.score):
            with pytest.raises(ValueError, match="NaN at row 123"):
                method(with_cell(np.nan), sample_weight=weights)


@pytest.mark.parametrize("method", METHODS)
def test_wrong_width_or_no_fit(guarded, method):
    with pytest.raises(ValueError, match="X has 4 features"):
        getattr(guarded, method)(X[:, :4])
    with pytest.raises(NotFittedError):
        getattr(unfitted(), method)(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, 2.5, "3", 401)],
        *[("tol", value) for value in (-1, np.nan, None)],
        *[("reg_covar", value) for value in (-1, np.inf, "small")],
        *[("max_iter", -1), ("n_init", 0), ("verbose", -1), ("verbose_interval", 0)],
        *[("covariance_type", "round"), ("init_params", "best"), ("warm_start", "yes")],
        *[("n_jobs", 0), ("n_jobs", "all"), ("random_state", "seed")],
        *[("weights_init", value) for value in ([1, 1, 1], [0.5, 0.5], [2, -1, 0])],
        *[("means_init", value) for value in (np.ones((3, 5)), np.full((3, 4), np.nan))],
        *[("precisions_init", value) for value in (np.eye(4), np.ones((3, 4, 4)))],
        ("precisions_init", [np.tri(4)] * 3),
    ],
)
def test_bad_parameters_are_named(guarded, name, value):
    with pytest.raises(ValueError, match=name):
        guarded.set_params(**{name: value}).fit(FRAME.iloc[:, :4])


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"n_components": 1}, {"X": X[:1]}, "1 sample"),
        ({}, {"X": X, "sample_weight": np.arange(400) < 2}, "n_components=3 .* zero weight"),
        ({"reg_covar": 0}, {"X": X * [1, 1, 0, 1, 1]}, "not positive definite at column 2"),
        ({}, {"X": X * 1e200}, "overflow"),
        ({"warm_start": True}, {"X": X[:, :4]}, "warm_start"),
        ({"warm_start": True, "n_components": 2}, {"X": X}, "warm_start"),
    ],
)
def test_fits_that_cannot_work(guarded, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        guarded.set_params(**parameters).fit(**arguments)


def test_an_interrupted_fit_changes_nothing(guarded, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fastmix.mixture._em.Problem.run", interrupt)
        guarded.fit(FRAME.iloc[:, :2])


@pytest.mark.parametrize("fitted", [True, False], ids=["fitted", "never fitted"])
@pytest.mark.parametrize("thin", [0.5, 1e-6])
def test_assigned_attributes_take_effect(kind, dtype, fitted, thin):
    """The factors are lower triangular, as in the usual recipe, and covariances_ is left stale."""
    rows, weights, means, covariances = sample = draw(kind, dtype, seed=1, thin=thin)
    model = unfitted(kind).fit(X) if fitted else unfitted(kind)
    model.weights_, model.means_ = weights.tolist(), np.asfortranarray(means)
    has_matrices = kind in ("full", "tied")
    model.precisions_cholesky_ = (
        np.linalg.cholesky(np.linalg.inv(covariances)) if has_matrices else covariances**-0.5
    )
    (resp, scores), tolerance = naive.responsibilities(*sample, kind), TOLERANCE[dtype]
    assert_allclose(model.predict_proba(rows), resp, atol=tolerance)
    assert_allclose(model.score_samples(rows), scores, tolerance, tolerance)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_stale_covariances_do_not_vouch_for_float32(kind):
    rows, _, means, covariances = draw(kind, np.float32, (400, 2, 1), scale=1e3, thin=1e-8)
    model = unfitted(kind, n_components=1).fit(draw(kind, shape=(400, 2, 1)).X)
    model.means_ = means
    model.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(-1, -2)
    expected = naive.log_density(rows, means[0], covariances, kind)
    assert_allclose(model.score_samples(rows), expected, rtol=1e-5)


def test_edits_in_place_take_effect_and_feed_a_warm_start(kind):
    model = unfitted(kind, warm_start=True).fit(X)
    model.predict(X)
    model.means_[0] += 2
    model.weights_[:] = [0.1, 0.1, 0.8]
    start = model.weights_, model.means_, model.covariances_
    assert_allclose(model.score_samples(X), naive.responsibilities(X, *start, kind)[1], 1e-9)
    expected = naive.fit_mixture(X, *start, kind, 1, 1e-6)
    assert_allclose(model.set_params(max_iter=1).fit(X).means_, expected.means, 1e-9)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("weights_", value) for value in (np.ones(2), np.zeros(3), [-1, 1, 1])],
        *[("means_", value) for value in (np.ones(5), np.ones((0, 5)), np.full((3, 5), np.nan))],
        *[("precisions_cholesky_", np.zeros(shape)) for shape in [(3, 5, 5), (3, 4, 4), (5, 5)]],
    ],
)
def test_bad_assigned_attributes_are_named(name, value):
    model = unfitted().fit(X)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.predict(X)


def test_samples_follow_the_mixture(kind):
    model = unfitted(kind).fit(X)
    rows, components = model.sample(30_000)
    assert_equal(model.sample(30_000), (rows, components))
    assert_allclose(np.bincount(components) / 30_000, model.weights_, atol=0.02)
    for c, matrix in enumerate(naive.full_covariances(model.covariances_, kind, 3, 5)):
        assert_allclose(rows[components == c].mean(axis=0), model.means_[c], atol=0.06)
        assert_allclose(np.cov(rows[components == c].T), matrix, atol=0.1)
    with pytest.raises(ValueError, match="n_samples"):
        model.sample(0)


def test_sample_refuses_assigned_covariances_that_are_not_positive_definite(kind):
    model = unfitted(kind).fit(X)
    model.covariances_ = -model.covariances_
    with pytest.raises(ValueError, match=r"covariances_ .*not positive definite"):
        model.sample()


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_is_shown_on_request(capsys, verbose):
    unfitted(verbose=verbose).fit(X)
    assert ("log_likelihood" in "".join(capsys.readouterr())) == bool(verbose)
