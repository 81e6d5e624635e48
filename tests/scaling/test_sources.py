"""Every public function and method, on every kind of table in tiny blocks, against an array."""

import inspect

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix import kernels
from tests.helpers import blobs

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names"),
]

# Whole numbers, which every kind holds exactly. Sorted, so that no block can stand for the rest.
_ROWS, _LABELS = blobs([[0, 0, 0], [300, 0, 100], [0, 300, -200]], [400, 300, 200], deviations=40)
ORDER = _LABELS.argsort(kind="stable")
X, Y = _ROWS[ORDER].round(), _LABELS[ORDER]
WEIGHTS = np.where(np.arange(len(X)) // 350 == 1, 0, 1 + np.arange(len(X)) % 3).astype(float)
RESP, RADII = np.eye(3)[Y], 20 + np.arange(len(X)) % 30.0
MEANS, COVARIANCES = np.array([X[c == Y].mean(axis=0) for c in range(3)]), [1600 * np.eye(3)] * 3


def _mapped(dtype, order):
    def save(values, folder):
        path = folder / f"{len(list(folder.iterdir()))}.npy"
        np.save(path, values.astype(dtype, order))
        return np.load(path, mmap_mode="r")

    return save


def _pandas(values):
    return pd.Series(values) if values.ndim == 1 else pd.DataFrame(values, columns=list("abc"))


def _dask_array(values, _):
    return da.from_array(values, ((1, 0, 399, 500), 2)[: values.ndim] if values.ndim > 1 else 450)


def _unknown_sizes(values, _):
    return da.from_array(values, 450)[da.ones(len(values), chunks=450, dtype=bool)]


KINDS = {
    "map": _mapped("<f8", "C"),
    "int16 map by column": _mapped(">i2", "F"),
    "pandas": lambda values, _: _pandas(values),
    "polars": lambda values, _: pl.from_pandas(_pandas(values)),
    "xarray": lambda values, _: xr.DataArray(values),
    "xarray on Dask": lambda values, _: xr.DataArray(da.from_array(values, 450)),
    "Dask array": _dask_array,
    "Dask array of unknown size": _unknown_sizes,
    "Dask frame": lambda values, _: dd.from_pandas(_pandas(values), npartitions=2),
    "sparse": lambda values, _: scipy.sparse.csr_array(values) if values.ndim > 1 else values,
}

_MIXTURE = ("fit", "fit_predict", "predict", "predict_proba", "score_samples", "score", "impute")
_NEIGHBOURS = ("fit", "kneighbors", "kneighbors_graph")
METHODS = {
    "GaussianMixture": (*_MIXTURE, "bic", "aic", "partial_fit"),
    "BayesianGaussianMixture": _MIXTURE,
    "GaussianMixtureSearch": _MIXTURE,
    "GaussianMixtureClassifier": ("fit", "predict", "predict_proba", "predict_log_proba", "score"),
    "GaussianMixtureImputer": ("fit", "transform", "fit_transform"),
    "KMeans": ("fit", "fit_predict", "fit_transform", "predict", "transform", "score"),
    "NearestNeighbors": (*_NEIGHBOURS, "radius_neighbors", "radius_neighbors_graph"),
    "KNeighborsClassifier": (*_NEIGHBOURS, "predict", "predict_proba", "score"),
    "KNeighborsRegressor": (*_NEIGHBOURS, "predict", "score"),
    "KNeighborsTransformer": (*_NEIGHBOURS, "transform", "fit_transform"),
}
SETTINGS = {"n_components": 3, "n_clusters": 3, "covariance_types": "diag", "random_state": 0}
FUNCTIONS = {
    "log_density": lambda f: kernels.log_density(f(X), MEANS, COVARIANCES),
    "responsibilities": lambda f: kernels.responsibilities(f(X), [1 / 3] * 3, MEANS, COVARIANCES),
    "weighted_moments": lambda f: kernels.weighted_moments(f(X), f(RESP)),
    "pairwise_distances": lambda f: kernels.pairwise_distances(f(X), f(X + 1)),
    "nearest_neighbors": lambda f: kernels.nearest_neighbors(f(X + 1), f(X), 3),
    "kmeans_plusplus": lambda f: fastmix.kmeans_plusplus(
        f(X), 5, sample_weight=f(WEIGHTS), random_state=0
    ),
    "fit_many": lambda f: tuple(
        model.means_ for model in fastmix.fit_many(fastmix.GaussianMixture(), [f(X), f(X + 1)])
    ),
    "kneighbors_graph": lambda f: fastmix.kneighbors_graph(f(X), 3, mode="distance"),
    "radius_neighbors_graph": lambda f: fastmix.radius_neighbors_graph(f(X), 30),
}


@pytest.fixture(params=KINDS)
def form(request, tmp_path):
    def convert(values):
        return KINDS[request.param](values, tmp_path)

    convert.is_sparse = request.param == "sparse"
    return convert


def numbers(result):
    """Any result, as a flat array."""
    if isinstance(result, tuple):
        return np.concatenate([numbers(part) for part in result])
    values = result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)
    return np.concatenate(values) if values.dtype == object else values.ravel()


def answer(name, method, form, **settings):
    """The method's result on converted input, or a fitted model's answers on the array."""
    model = getattr(fastmix, name)(**settings)
    model.set_params(**{key: SETTINGS[key] for key in SETTINGS.keys() & model.get_params()})
    is_supervised, arguments = name.endswith(("Classifier", "Regressor")), {}
    if "fit" not in method:
        model.fit(X, Y)
    if is_supervised and method in ("fit", "score"):
        arguments["y"] = form(Y)
    if method in ("score", "bic", "aic") or ("fit" in method and "Neighbors" not in name):
        arguments["sample_weight"] = form(WEIGHTS)
    if method.startswith("radius"):
        arguments["radius"] = form(RADII)
    result = getattr(model, method)(form(X), **arguments)
    if result is model:
        query = next(
            each
            for each in ("score_samples", "transform", "predict", "kneighbors")
            if hasattr(model, each)
        )
        result = getattr(model, query)(X)
    return numbers(result)


def test_every_public_call_that_takes_rows_is_listed():
    public = {*fastmix.__all__, *kernels.__all__}
    others = {"datasets", "kernels", "DegenerateFitWarning", "WeightedMoments", "merge_moments"}
    assert public - others == {*METHODS, *FUNCTIONS}
    for name, listed in METHODS.items():
        methods = (getattr(getattr(fastmix, name), each) for each in dir(getattr(fastmix, name)))
        taking_rows = {
            method.__name__
            for method in filter(inspect.isfunction, methods)
            if "X" in inspect.signature(method).parameters and not method.__name__.startswith("_")
        }
        assert taking_rows == set(listed), name


@pytest.mark.parametrize(
    ("name", "method"), [(name, method) for name in METHODS for method in METHODS[name]]
)
def test_methods(name, method, form):
    if form.is_sparse and "Mixture" in name:
        with pytest.raises(TypeError, match="parse"):
            answer(name, method, form)
    elif not (form.is_sparse and "Neighbors" in name and "fit" in method):  # scikit-learn's ties
        assert_allclose(answer(name, method, form), answer(name, method, np.asarray), 1e-7, 1e-7)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name, form):
    if form.is_sparse and name in (*kernels.__all__, "fit_many"):
        with pytest.raises(TypeError, match="parse"):
            FUNCTIONS[name](form)
    elif not (form.is_sparse and name == "kneighbors_graph"):
        assert_allclose(
            numbers(FUNCTIONS[name](form)), numbers(FUNCTIONS[name](np.asarray)), 1e-9, 1e-9
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("form", ["int16 map by column", "Dask array"], indirect=True)
@pytest.mark.parametrize(
    "start",
    [
        *({"init_params": name} for name in ("kmeans", "k-means++", "random", "random_from_data")),
        {"means_init": MEANS},
    ],
    ids=str,
)
def test_every_start_of_a_mixture(form, start):
    found, expected = (
        answer("GaussianMixture", "fit", f, max_iter=3, **start) for f in (form, np.asarray)
    )
    assert_allclose(found, expected, 1e-7)


@pytest.fixture(params=["map", "Dask"])
def large_form(request, tmp_path, monkeypatch):
    """Too large, as far as seeding knows, to be read into memory."""
    monkeypatch.setattr("fastmix._data.sources._MIN_BLOCK_ROWS", 9000)
    monkeypatch.setattr("fastmix.cluster._trials._CELLS_PER_READ", 1 << 18)
    monkeypatch.setattr("fastmix.cluster._seeding._FETCHED_CELLS", 0)
    monkeypatch.setattr("fastmix.cluster._seeding._FETCHED_ROWS", 0)
    if request.param == "map":
        return lambda values: KINDS["map"](values, tmp_path)
    return lambda values: da.from_array(values, (len(values) // 3 + 1, -1))


@pytest.mark.parametrize("seed", range(2))
def test_seeding_finds_small_far_clusters(large_form, seed):
    centres = np.vstack([np.zeros(8), np.full(8, 10), 3000 * np.eye(8)])
    rows, labels = blobs(centres, [30_000] * 2 + [5] * 8, seed)
    for model in (
        fastmix.KMeans(10, random_state=seed),
        fastmix.GaussianMixture(
            10, covariance_type="tied", init_params="kmeans", random_state=seed
        ),
    ):
        model.set_params(**{"reg_covar": 1e-6} if hasattr(model, "reg_covar") else {})
        assert adjusted_rand_score(labels, model.fit(large_form(rows)).predict(rows)) == 1


def test_any_number_of_seeds_are_distinct_rows_with_weight(rng, large_form):
    rows, weights = rng.normal(size=(900, 4)), np.arange(900) % 3
    seeds, numbers = fastmix.kmeans_plusplus(large_form(rows), 500, sample_weight=weights)
    assert len(set(numbers)) == 500 and weights[numbers].all() and (seeds == rows[numbers]).all()
    model = fastmix.KMeans(600, init="random", n_init=1, max_iter=1)
    assert model.fit(large_form(rows), sample_weight=weights).inertia_ == 0
