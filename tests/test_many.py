"""`fit_many`, against a plain loop."""

import _thread
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as TheirMixture

from fastmix import (
    BayesianGaussianMixture,
    DegenerateFitWarning,
    GaussianMixture,
    GaussianMixtureSearch,
    KMeans,
    fit_many,
)
from tests.helpers import blobs, with_gaps

TABLES = [blobs(5 * np.eye(2, 1 + i % 3), 20 + 17 * i**2, i)[0] for i in range(14)]
TABLES += [TABLES[5].round(), TABLES[6].astype(np.float32), TABLES[7].tolist()]
ESTIMATORS = [
    GaussianMixture(2),
    GaussianMixture(2, covariance_type="tied", n_init=2, n_jobs=2),
    GaussianMixture(2, init_params="kmeans", tol=1e-3, weights_init=[0.4, 0.6]),
    BayesianGaussianMixture(n_components=3),
    GaussianMixtureSearch((1, 2), ("diag", "full")),
    KMeans(3),
]


def state_of(model):
    state = dict(vars(model))
    if isinstance(state["random_state"], np.random.RandomState):
        state["random_state"] = state["random_state"].get_state()
    if "best_estimator_" in state:
        state["best_estimator_"] = state_of(state["best_estimator_"])
    return state


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("random_state", [3, None, np.random.RandomState(1)], ids=type)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_each_model_has_the_bits_of_a_loop(estimator, random_state):
    estimator = clone(estimator).set_params(random_state=random_state)
    np.random.seed(0)  # noqa: NPY002
    expected = [state_of(clone(estimator).fit(table)) for table in TABLES]
    for n_jobs in (1, 4):
        np.random.seed(0)  # noqa: NPY002
        assert_equal(list(map(state_of, fit_many(estimator, TABLES, n_jobs=n_jobs))), expected)
    assert not hasattr(estimator, "n_features_in_")


def test_a_fit_does_not_depend_on_the_table_before_it(kind):
    model, X = GaussianMixture(2, covariance_type=kind, random_state=0), TABLES[4][:-3]
    first, _, last = fit_many(model, [X, TABLES[4].round() * 1e90, X], n_jobs=1)
    assert_equal(vars(first), vars(last))


def test_tables_with_gaps():
    tables = [with_gaps(table, 0.1) for table in TABLES[4:6]]
    model = GaussianMixture(2, missing="marginalize", random_state=0)
    for fitted, table in zip(fit_many(model, tables, n_jobs=2), tables, strict=True):
        assert_array_equal(fitted.means_, clone(model).fit(table).means_)


def test_the_result_has_the_form_of_the_tables():
    model, stack = KMeans(1), np.arange(24.0).reshape(3, 4, 2)
    means = stack.mean(axis=1, keepdims=True)
    for tables in (stack, tuple(stack)):
        assert_array_equal([each.cluster_centers_ for each in fit_many(model, tables)], means)
    found = fit_many(model, dict(zip("cab", stack, strict=True)))
    assert list(found) == list("cab")
    assert_array_equal(found["a"].cluster_centers_, means[1])
    assert list(fit_many(model, pd.Series({"b": stack[0], "a": stack[1]}))) == ["b", "a"]
    assert (fit_many(model, []), fit_many(model, {})) == ([], {})


@pytest.mark.parametrize(
    ("group", "columns"),
    [
        (lambda frame: frame.groupby("gene"), ["x", "y", "batch"]),
        (lambda frame: frame.groupby(["gene", "batch"]), ["x", "y"]),
        (lambda frame: frame.groupby("batch")[["y", "x"]], ["y", "x"]),
        (lambda frame: frame.groupby("gene")["y"], ["y"]),
        (lambda frame: frame.set_index("gene").groupby(level=0), ["x", "y", "batch"]),
    ],
)
def test_groups_leave_out_their_keys(rng, group, columns):
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    grouped = group(
        frame.assign(gene=rng.choice(list("pqr"), 200), batch=rng.integers(2, size=200))
    )
    found = fit_many(KMeans(1), grouped)
    assert list(found) == [key for key, _ in grouped]
    for key, rows in grouped:
        assert list(found[key].feature_names_in_) == columns
        assert np.allclose(found[key].cluster_centers_, pd.DataFrame(rows)[columns].mean())


@pytest.mark.parametrize("n_jobs", [1, 4])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (pd.DataFrame({"a": [1, np.nan, 3]}), r"NaN at row 1, column 0 \('a'\)"),
        (np.ones((1, 2)), "1 sample"),
        (np.ones(5), "not a table"),
    ],
)
def test_the_first_bad_table_is_named(bad, message, n_jobs):
    tables = dict(enumerate(TABLES)) | {"first": bad, "second": np.ones((0, 2))}
    with pytest.raises(ValueError, match=f"Table 'first': .*{message}"):
        fit_many(GaussianMixture(2), tables, n_jobs=n_jobs)


def test_bad_arguments():
    with pytest.raises(TypeError, match="estimator must be"):
        fit_many(TheirMixture(), TABLES)
    for one in (TABLES[0], pd.DataFrame(TABLES[0]), 3, "table", iter(TABLES)):
        with pytest.raises(TypeError, match="tables must be"):
            fit_many(KMeans(), one)
    with pytest.raises(ValueError, match=r"^n_components"):
        fit_many(GaussianMixture(0), TABLES)
    with pytest.raises(ValueError, match=r"^covariance_type"):
        fit_many(GaussianMixture(covariance_type="round"), TABLES)
    with pytest.raises(ValueError, match="n_jobs"):
        fit_many(KMeans(), TABLES, n_jobs=0)


def test_warnings_come_as_one(rng):
    tables = rng.normal(size=(40, 300, 1))
    tables[::4, 7] = 1e4
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit_many(GaussianMixture(), tables, n_jobs=2)
        fit_many(KMeans(2), [np.ones((5, 1))] * 2)
    outliers, duplicates = caught
    assert (outliers.category, outliers.filename) == (DegenerateFitWarning, __file__)
    assert "10 of 40 tables" in str(outliers.message) and "Table 4: " in str(outliers.message)
    assert list(outliers.message.by_table) == list(range(0, 40, 4))
    assert duplicates.category is ConvergenceWarning


def test_one_progress_bar_on_request(capsys):
    fit_many(GaussianMixture(), TABLES)
    assert capsys.readouterr() == ("", "")
    (model,) = fit_many(GaussianMixture(verbose=1), TABLES[:1], verbose=1)
    printed = capsys.readouterr().err
    assert "Fits" in printed and "EM" not in printed and model.verbose == 1


def test_ctrl_c_stops_every_thread():
    fit_many(GaussianMixture(2), TABLES[8:9])
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fit_many(GaussianMixture(6, tol=0), [TABLES[8]] * 20_000, n_jobs=3)
    for thread in threading.enumerate():
        if thread.name == "fastmix":
            thread.join(60)
            assert not thread.is_alive()
