"""The tables that people really pass give the clean array's result, or an error with the cause."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

from fastmix import (
    BayesianGaussianMixture,
    GaussianMixture,
    GaussianMixtureSearch,
    KMeans,
    KNeighborsClassifier,
    KNeighborsRegressor,
    kernels,
)

NAMES = ["a", "b", "flag"]


@pytest.fixture
def clean(rng):
    """Small integers, which every dtype below holds exactly."""
    flags = rng.integers(2, size=(700, 1))
    return np.hstack([rng.integers(30, size=(700, 2)) + 60 * flags, flags]).astype(float)


def frame(X, dtypes="float64"):
    return pd.DataFrame(X, columns=NAMES).astype(dtypes)


def unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


TABLES = {
    "pandas": frame,
    "nullable": lambda X: frame(X, {"a": "Int64", "b": "Float64", "flag": "boolean"}),
    "boolean": lambda X: frame(X, {"flag": bool}),
    "arrow": lambda X: frame(X, {"a": "int32[pyarrow]", "b": "double[pyarrow]"}),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES).cast({"a": pl.Int16, "flag": pl.Boolean}),
    "masked": lambda X: np.ma.masked_array(X, mask=False),
    "float16": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "uint8": lambda X: X.astype(np.uint8),
    "objects": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "reversed strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
}
CALLS = {
    "mixture": lambda X: GaussianMixture(2, random_state=0).fit(X).score_samples(X),
    "k-means": lambda X: KMeans(3, random_state=0).fit(X).transform(X),
    "neighbours": lambda X: KNeighborsRegressor().fit(X, np.arange(700)).predict(X),
    "density": lambda X: kernels.log_density(X, [1, 2, 0], np.eye(3)),
    "distances": kernels.pairwise_distances,
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.mark.parametrize("table", TABLES)
def test_same_result_as_the_clean_array(call, table, clean):
    np.testing.assert_array_equal(call(TABLES[table](clean)), call(clean))


def with_gap(X):
    X[5, 1] = np.nan
    return X


GAPPY_TABLES = {
    "nullable": lambda X: frame(with_gap(X), "Float64"),
    "arrow": lambda X: frame(with_gap(X), "double[pyarrow]"),
    "polars": lambda X: pl.DataFrame(with_gap(X), schema=NAMES).fill_nan(None),
    "masked": lambda X: np.ma.masked_array(X, mask=np.isnan(with_gap(X.copy()))),
}


@pytest.mark.parametrize("table", GAPPY_TABLES)
def test_every_kind_of_gap_is_named(call, table, clean):
    with pytest.raises(ValueError, match="NaN at row 5, column 1"):
        call(GAPPY_TABLES[table](clean))


@pytest.mark.parametrize(
    "table",
    [
        lambda X: frame(X).assign(b="text"),
        lambda X: frame(X).assign(b=pd.Timestamp("2020-01-01")),
        lambda X: X.astype(int).astype("datetime64[s]"),
        lambda X: X + 1j,
        lambda X: frame(X).assign(b=pd.Categorical([pd.Timestamp("2020-01-01"), pd.NaT] * 350)),
        lambda X: [[np.datetime64("2020-01-01"), 1.0, 2.0]] * 700,
        lambda X: [[np.datetime64("2020-01-01")] * 3] * 700,
        lambda X: pl.LazyFrame(X),
        lambda X: xr.Dataset({"a": ("row", X[:, 0])}),
    ],
    ids=[
        "text",
        "date column",
        "dates",
        "complex",
        "date categories",
        "date cells",
        "date lists",
        "query",
        "data set",
    ],
)
def test_what_is_not_a_number_is_refused(call, table, clean):
    with pytest.raises((TypeError, ValueError), match="X "):
        call(table(clean))


@pytest.mark.parametrize("table", ["pandas", "polars"])
@pytest.mark.parametrize("model", [GaussianMixture(2), KMeans(2), KNeighborsRegressor()])
def test_reordered_columns_are_refused(model, table, clean):
    X = TABLES[table](clean)
    model.fit(X, clean[:, 0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[NAMES[::-1]])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "cells",
    [
        [datetime.datetime(2020, 1, 1), None],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [datetime.timedelta(1), None],
        ["1.5", "text"],
        [1.5, None],
        [1.5, np.inf],
    ],
    ids=["times", "dates", "durations", "text", "missing", "infinite"],
)
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_bad_column_is_named(call, library, cells, is_alone):
    others = {} if is_alone else {"a": np.arange(700.0), "b": np.arange(700)}
    if not (is_alone and call is CALLS["density"] and isinstance(cells[0], float)):
        with pytest.raises((TypeError, ValueError), match=rf"column {len(others)} \('when'\)"):
            call(library(others | {"when": cells * 350}))


@pytest.mark.parametrize(
    ("model", "methods"),
    [
        (GaussianMixture(2), ["predict", "score", "bic", "partial_fit"]),
        (KMeans(2), ["predict", "transform", "score"]),
        (KNeighborsRegressor(), ["predict", "kneighbors", "kneighbors_graph"]),
    ],
)
def test_a_fitted_model_names_a_bad_column(model, methods, clean):
    model.fit(frame(clean), clean[:, 0])
    for method in methods:
        with pytest.raises(ValueError, match=r"NaN at row 5, column 1 \('b'\)\."):
            getattr(model, method)(frame(with_gap(clean)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 1])
def test_one_bad_cell_among_many_rounded_rows_is_named(rng, value, column):
    X = np.column_stack([rng.integers(50, size=100_000), rng.normal(size=100_000)])
    X[17, column] = value
    with pytest.raises(ValueError, match=f"at row 17, column {column}"):
        GaussianMixture(2).fit(X)


def test_masked_or_dated_targets_and_weights_are_refused(clean):
    masked = np.ma.masked_array(clean[:, 2] + 1, np.arange(700) == 5)
    fitted = KNeighborsRegressor().fit(clean, masked.data)
    for call in (
        lambda: GaussianMixture().fit(clean, sample_weight=masked),
        lambda: KMeans(2).fit(clean, sample_weight=masked),
        lambda: KNeighborsRegressor().fit(clean, masked),
        lambda: KNeighborsClassifier().fit(clean, masked.astype(int)),
        lambda: fitted.score(clean, masked),
        lambda: fitted.score(clean, masked.data, masked),
    ):
        with pytest.raises(ValueError, match=r"masked,? at row 5"):
            call()
    with pytest.raises(ValueError, match="means contains NaN"):
        kernels.log_density(clean, masked[3:6], np.eye(3))
    with pytest.raises(ValueError, match="y holds dates"):
        KNeighborsRegressor().fit(clean, pd.Series(pd.to_datetime(["2020-01-01", None] * 350)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("narrow", [np.int8, np.uint8, np.uint64])
@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(5, max_iter=127, n_init=2),
        GaussianMixture(100, init_params="kmeans", max_iter=2, covariance_type="tied"),
        BayesianGaussianMixture(n_components=5, max_iter=127),
        GaussianMixtureSearch(5, "diag", max_iter=127),
        KMeans(127, max_iter=127, n_init=2),
        KNeighborsRegressor(127),
    ],
    ids=lambda model: type(model).__name__,
)
def test_numpy_integers_and_flags_act_as_pythons(model, narrow, clean):
    settings = (
        model.get_params()
        | {"n_jobs": 2}
        | dict.fromkeys({"random_state"} & {*model.get_params()}, 0)
    )
    narrowed = {name: narrow(value) for name, value in settings.items() if type(value) is int}
    ours = type(model)(**settings | narrowed | {"verbose": np.False_})
    found, expected = (
        m.fit(clean, clean[:, 0]).predict(clean) for m in (ours, type(model)(**settings))
    )
    np.testing.assert_array_equal(found, expected)
