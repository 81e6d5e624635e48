"""GaussianMixtureSearch."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.naive import gaussian as naive
from fastmix import DegenerateFitWarning, GaussianMixture, GaussianMixtureSearch
from tests.helpers import (
    FAITHFUL,
    assert_nearly_always,
    blobs,
    parameters_of,
    through_pickle,
    warnings_of,
    with_gaps,
)

X, _ = blobs([[0, 0], [10, 0], [0, 10]], 60)


@parametrize_with_checks([GaussianMixtureSearch(1, ("full", "diag"))])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_old_faithful():
    def holds(seed):
        search = GaussianMixtureSearch(random_state=seed).fit(FAITHFUL)
        assert len(pd.DataFrame(search.results_)) == 9 * 14
        return search.best_params_ == {"n_components": 3, "covariance_type": "tied"}

    assert_nearly_always(holds)


@pytest.mark.parametrize("extra", ["constant", "total", "flag"])
def test_a_degenerate_column_does_not_mislead_it(extra):
    def holds(seed):
        rows, labels = blobs([[0, 0], [10, 0], [0, 10]], 100, seed)
        column = {"constant": 7 + 0 * labels, "total": rows.sum(axis=1), "flag": labels == 0}[extra]
        search = GaussianMixtureSearch(range(1, 6), random_state=seed)
        return search.fit(np.column_stack([rows, column])).best_params_["n_components"] == 3

    assert_nearly_always(holds)


def test_results_match_plain_formulas(rng, kind):
    rows, weights = blobs([[0, 0, 0], [2, 2, 0]], 100)[0], rng.integers(4, size=200)
    search = GaussianMixtureSearch(2, kind, random_state=0).fit(rows, sample_weight=weights)
    (result,) = pd.DataFrame(search.results_).itertuples()
    resp, scores = naive.responsibilities(rows, *parameters_of(search.best_estimator_), kind)
    size = 1 + 6 + {"full": 12, "tied": 6, "diag": 6, "spherical": 2}[kind]
    bic = size * np.log(weights.sum()) - 2 * weights @ scores
    assert (result.n_parameters, result.converged, result.collapsed) == (size, True, False)
    assert_allclose(
        [result.log_likelihood, result.bic, result.aic, result.icl],
        [
            weights @ scores,
            bic,
            2 * size - 2 * weights @ scores,
            bic - 2 * weights @ np.log(resp.max(axis=1)),
        ],
    )


@pytest.mark.parametrize(("criterion", "count"), [("bic", 2), ("aic", 2), ("icl", 1)])
def test_the_criterion_decides(criterion, count):
    rows, _ = blobs([[0], [2.5]], 500)
    search = GaussianMixtureSearch([1, 2], "tied", criterion, random_state=0).fit(rows)
    assert search.best_index_ == search.results_[criterion].argmin()
    assert search.best_params_["n_components"] == count


def test_it_predicts_and_scores_with_the_winner():
    frame = pd.DataFrame(with_gaps(X, 0.05), columns=["a", "b"])
    options = {"missing": "marginalize", "random_state": 0}
    fitted = GaussianMixtureSearch([2, 3, 4], **options).fit(frame)
    search, winner = through_pickle(fitted), GaussianMixture(**fitted.best_params_, **options)
    assert_equal(search.fit_predict(frame), winner.fit_predict(frame))
    assert winner.n_components == 3
    search = through_pickle(fitted)
    for method in ("predict", "predict_proba", "score_samples", "score", "impute"):
        assert_equal(getattr(search, method)(frame), getattr(winner, method)(frame))
    assert_equal(search.sample(5, 1), winner.sample(5, 1))
    with pytest.raises(ValueError, match="feature names should match"):
        search.predict(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("sizes", "fitted"),
    [(2, [2]), (range(1, 3), [1, 2]), (np.array([3, 1, 3]), [3, 1]), ([2, 181], [2])],
)
def test_sizes_are_an_integer_or_any_sequence(sizes, fitted):
    assert list(GaussianMixtureSearch(sizes, "diag").fit(X).results_["n_components"]) == fitted


def test_a_collapsed_fit_is_marked_and_cannot_win():
    search = GaussianMixtureSearch([1, 6], "full", random_state=0)
    assert not warnings_of(search, X[:12])
    assert list(search.results_["collapsed"]) == [False, True]
    assert (search.results_["bic"].argmin(), search.best_index_) == (1, 0)


def test_if_all_collapse_the_simplest_wins_with_one_warning():
    search = GaussianMixtureSearch([7, 5, 6], "full", random_state=0)
    (message,) = warnings_of(search, X[:8])
    assert "Every fit collapsed" in message and search.best_params_["n_components"] == 5


def test_normalised_weights_get_a_warning():
    (message,) = warnings_of(GaussianMixtureSearch([2, 3], "tied"), X, sample_weight=1 / len(X))
    assert "sample_weight sums to 1," in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in (0, [], [1, 2.5], "3", [181, 182])],
        *[("covariance_types", value) for value in ("round", [], ["full", None])],
        *[("criterion", "best"), ("tol", -1), ("missing", "drop"), ("verbose", -1), ("n_jobs", 0)],
    ],
)
def test_bad_parameters_are_named(name, value):
    search = GaussianMixtureSearch(**{name: value})
    with pytest.raises(ValueError, match=name):
        search.fit(X)
    with pytest.raises(NotFittedError):
        search.predict(X)


@pytest.mark.parametrize("seed", range(3))
def test_coarse_rounding_does_not_make_clusters(seed):
    rng = np.random.default_rng(seed)
    one = rng.normal(size=(3000, 1)).round()
    two = (rng.normal(size=(3000, 1)) + 7 * rng.integers(2, size=(3000, 1))).round()
    search = GaussianMixtureSearch(random_state=seed)
    assert [search.fit(rows).best_params_["n_components"] for rows in (one, two)] == [1, 2]


@pytest.mark.parametrize("total", [10, 100])
def test_weights_that_count_as_far_fewer_rows_get_a_warning(total):
    rows, _ = blobs([[0, 0], [5, 0], [0, 5]], 500)
    search = GaussianMixtureSearch([2, 3], "tied", random_state=0)
    (message,) = warnings_of(search, rows, sample_weight=total / len(rows))
    assert f"sample_weight sums to {total}," in message
    for criterion in (search.best_estimator_.bic, search.best_estimator_.aic):
        with pytest.warns(DegenerateFitWarning, match=f"sums to {total},"):
            criterion(rows, sample_weight=total / len(rows))


@pytest.mark.parametrize("types", [("spherical", "tied", "full"), ("diag", "spherical")])
def test_types_that_coincide_on_one_column_have_the_results_of_their_own_fits(types):
    X = blobs([[0], [9]], 200, deviations=np.linspace(1, 2, 400)[:, None])[0] ** 2
    search = GaussianMixtureSearch((1, 2), types, random_state=0).fit(X)
    results = search.results_
    assert list(results["covariance_type"]) == [name for name in types for _ in range(2)]
    for size, name, bic in zip(
        *map(results.get, ("n_components", "covariance_type", "bic")), strict=True
    ):
        assert_allclose(
            bic, GaussianMixture(size, covariance_type=name, random_state=0).fit(X).bic(X), 1e-7
        )
    assert (
        search.best_estimator_.covariance_type == search.best_params_["covariance_type"] == types[0]
    )


def test_families_are_reported_by_one_name_each():
    search = GaussianMixtureSearch(3, ("VVV", "full", "VEI", "EEE"), random_state=0).fit(X)
    assert list(search.results_["covariance_type"]) == ["full", "VEI", "tied"]


def test_it_chooses_what_mclust_does_for_iris():
    search = GaussianMixtureSearch(random_state=0).fit(load_iris().data)
    assert search.best_params_ == {"n_components": 2, "covariance_type": "VEV"}
    assert_allclose(search.results_["bic"][search.best_index_], 561.7285, atol=0.01)


@pytest.mark.parametrize(("n_features", "sizes", "n_fits"), [(1, [1, 2], 3), (3, [1], 3)])
def test_equivalent_models_are_fitted_once(monkeypatch, rng, n_features, sizes, n_fits):
    rows, calls, fit = rng.normal(size=(200, n_features)) ** 3, [], GaussianMixture._fit_source
    monkeypatch.setattr(
        GaussianMixture,
        "_fit_source",
        lambda *args, **options: calls.append(1) or fit(*args, **options),
    )
    results = pd.DataFrame(GaussianMixtureSearch(sizes, random_state=0).fit(rows).results_)
    assert (len(calls), len(results)) == (n_fits, 14 * len(sizes))
    for result in results.itertuples():
        own = GaussianMixture(
            result.n_components, covariance_type=result.covariance_type, random_state=0
        )
        assert_allclose(result.bic, own.fit(rows).bic(rows), 1e-6)


@pytest.mark.parametrize("share", [0, 0.1])
def test_borrowed_starts_reach_each_family_s_own_optimum(share):
    rows, options = with_gaps(X, share), {"missing": "marginalize", "random_state": 0}
    for result in pd.DataFrame(GaussianMixtureSearch(3, **options).fit(rows).results_).itertuples():
        own = GaussianMixture(3, covariance_type=result.covariance_type, **options)
        assert_allclose(result.bic, own.fit(rows).bic(rows), atol=0.01)


def test_every_family_has_its_own_starts_if_several_are_asked_for():
    options = {"n_init": 3, "random_state": 0}
    results = pd.DataFrame(GaussianMixtureSearch(5, **options).fit(FAITHFUL).results_)
    for result in results.itertuples():
        own = GaussianMixture(5, covariance_type=result.covariance_type, **options)
        assert_allclose(result.bic, own.fit(FAITHFUL).bic(FAITHFUL), 1e-6)


def test_threads_and_earlier_fits_do_not_change_the_results():
    first = GaussianMixtureSearch(range(1, 5), random_state=0, n_jobs=1).fit(FAITHFUL).results_
    GaussianMixtureSearch(range(1, 5), n_jobs=1).fit(FAITHFUL[::-1] ** 2)
    for n_jobs in (1, 3):
        search = GaussianMixtureSearch(range(1, 5), random_state=0, n_jobs=n_jobs)
        assert_equal(search.fit(FAITHFUL).results_, first)


def test_it_warns_if_the_largest_of_several_sizes_wins():
    (message,) = warnings_of(GaussianMixtureSearch([1, 2], random_state=0), X)
    assert "2 components, the largest size tried" in message
    for sizes in (2, [3, 4]):
        assert not warnings_of(GaussianMixtureSearch(sizes, random_state=0), X)


def test_wide_tables_skip_the_families_that_could_only_collapse(rng):
    rows = rng.normal(size=(12, 15))
    names = set(GaussianMixtureSearch(2).fit(rows).results_["covariance_type"])
    assert names == {"full", "tied", "diag", "spherical", "EII", "EEI", "VEI", "EVI"}
    assert GaussianMixtureSearch(2, "VEV").fit(rows).best_params_["covariance_type"] == "VEV"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "gaps"), [((8, 3), 0), ((40, 6), 0.2)])
def test_few_or_gappy_rows_do_not_give_a_singular_winner(shape, gaps, seed):
    rng = np.random.default_rng(seed)
    search = GaussianMixtureSearch(range(1, 8), missing="marginalize", random_state=0)
    search.fit(with_gaps(rng.normal(size=shape), gaps, seed))
    assert search.best_params_["n_components"] <= 2
    assert np.median(search.score_samples(rng.normal(size=(200, shape[1])))) > -40
