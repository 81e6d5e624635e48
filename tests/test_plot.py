"""The plots draw the right numbers, and explain bad input."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.datasets import load_wine
from sklearn.mixture import BayesianGaussianMixture as BayesianReference
from sklearn.mixture import GaussianMixture as Reference

from benchmarks.naive.gaussian import full_covariances
from fastmix import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch, plot
from fastmix.datasets import make_mixture

NAMES = ["height", "mass", "age"]


@pytest.fixture(autouse=True)
def _without_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def frame():
    return pd.DataFrame(make_mixture(600, 3, 3, random_state=0).X, columns=NAMES)


@pytest.fixture
def model(frame):
    return GaussianMixture(3, random_state=0).fit(frame)


def points_of(ax):
    return np.vstack([points.get_offsets() for points in ax.collections])


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_ellipses_trace_the_95_percent_contour(frame, kind):
    model = Reference(3, covariance_type=kind, random_state=0).fit(frame)
    ax = plot.mixture(model, frame, features=("age", 0))
    matrices = full_covariances(model.covariances_, kind, 3, 3)[:, [2, 0]][:, :, [2, 0]]
    angles = np.linspace(0, 6, 12)
    for ellipse, mean, matrix in zip(ax.patches, model.means_, matrices, strict=True):
        rim = ellipse.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)])
        offsets = rim - mean[[2, 0]]
        squared = (offsets @ np.linalg.inv(matrix) * offsets).sum(axis=1)
        assert_allclose(1 - np.exp(-squared / 2), 0.95)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", "height")


def test_points_take_the_colour_of_their_component(model, frame):
    given = plt.subplots()[1]
    assert plot.mixture(model, frame, ax=given) is given
    labels = model.predict(frame)
    for component, (points, ellipse) in enumerate(
        zip(given.collections, given.patches, strict=True)
    ):
        assert_array_equal(points.get_offsets(), frame[labels == component][NAMES[:2]])
        assert_allclose(points.get_facecolor()[0, :3], ellipse.get_edgecolor()[:3])
    given.figure.canvas.draw()


def test_a_switched_off_component_gets_no_ellipse(model, frame):
    model.weights_ = np.array([0.5, 0, 0.5])
    assert [text.get_text() for text in plot.mixture(model, frame).texts] == ["0", "2"]


def test_one_feature_shows_the_densities(model, frame):
    ax = plot.mixture(SimpleNamespace(best_estimator_=model), frame, features="mass")
    total, *parts = ax.lines
    deviations = np.sqrt(model.covariances_[:, 1, 1])
    expected = model.weights_ * norm.pdf(total.get_xdata()[:, None], model.means_[:, 1], deviations)
    assert_allclose(np.transpose([part.get_ydata() for part in parts]), expected)
    assert_allclose(total.get_ydata(), expected.sum(axis=1))
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_huge_tables_are_sampled_without_being_read():
    X = np.broadcast_to(np.float32([1, 2]), (10**11, 2))
    model = Reference(random_state=0).fit([[0, 1], [2, 2], [1, 4]])
    assert len(points_of(plot.mixture(model, X, max_points=300))) == 300
    labels = np.broadcast_to("a", len(X))
    assert len(points_of(plot.pairs(X, labels, max_points=300)[0, 1])) == 300


def test_pairs_keeps_sampled_rows_with_their_labels(frame):
    frame["side"] = np.where(frame["age"] > 0, "right", "left")
    frame.index = frame.index[::-1]
    axes = plot.pairs(frame, frame["side"], features=["age", "mass"], max_points=200)
    left, right = (points.get_offsets() for points in axes[1, 0].collections)
    assert left[:, 0].max() <= 0 < right[:, 0].min()
    assert_array_equal(points_of(axes[0, 1]), points_of(axes[1, 0])[:, ::-1])
    assert legend_of(axes[0, 1]) == ["left", "right"]
    assert [ax.get_xlabel() for ax in axes[1]] == ["age", "mass"]
    assert axes[0, 0].get_ylim() == axes[0, 1].get_ylim()


def test_pairs_takes_lists_gaps_constants_and_many_classes(rng):
    X = np.c_[rng.normal(size=200), np.ones(200)]
    X[0, 0] = np.nan
    axes = plot.pairs(X.tolist(), [None, *map(str, range(199))], feature_names=["a", "b"])
    assert axes[0, 1].get_legend() is None
    assert axes[1, 0].get_ylabel() == "b"
    axes[0, 0].figure.canvas.draw()


def test_selection_draws_collapsed_fits_hollow():
    search = SimpleNamespace(
        criterion="bic",
        best_params_={"n_components": 2, "covariance_type": "diag"},
        results_={
            "n_components": np.array([3, 1, 2, 2, 1]),
            "covariance_type": np.array(["full", "full", "full", "diag", "diag"]),
            "bic": np.array([1.0, 9, 7, 5, 8]),
            "aic": np.array([0.0, 8, 6, 4, 7]),
            "rounding_penalty": np.zeros(5),
            "collapsed": np.array([True, False, False, False, False]),
        },
    )
    ax = plot.selection(search)
    drawn = [
        (line.get_xydata().tolist(), line.get_markerfacecolor() == "none") for line in ax.lines
    ]
    assert drawn == [
        ([[1, 9], [2, 7]], False),
        ([[3, 1]], True),
        ([[1, 8], [2, 5]], False),
        ([[2, 5]], True),
    ]
    assert legend_of(ax) == ["full", "diag", "collapsed", "chosen: 2, diag"]
    assert plot.selection(search, criterion="aic").lines[0].get_ydata().tolist() == [8, 6]
    assert ax.get_ylabel() == "BIC (lower is better)"


def test_selection_draws_what_the_search_ranks_by():
    search = SimpleNamespace(
        criterion="bic",
        best_params_={"n_components": 1, "covariance_type": "full"},
        results_={
            "n_components": np.array([1, 2]),
            "covariance_type": np.array(["full", "full"]),
            "bic": np.array([9.0, 5]),
            "rounding_penalty": np.array([1.0, 7]),
            "collapsed": np.array([False, False]),
        },
    )
    ax = plot.selection(search)
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 10], [2, 12]], [[1, 10]]]
    assert ax.get_ylabel() == "BIC + rounding penalty (lower is better)"


def test_the_ring_is_on_the_lowest_point_for_rounded_rows(frame):
    search = GaussianMixtureSearch(range(1, 7), "full", random_state=0).fit((frame / 3).round())
    curve, *_, ring = plot.selection(search).lines
    assert ring.get_ydata().tolist() == [curve.get_ydata().min()]


def test_convergence_compares_fits(model):
    ax = plot.convergence(model, label="first")
    plot.convergence(SimpleNamespace(lower_bounds_=[-3, -2]), label="second", ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), model.lower_bounds_)
    assert ax.lines[1].get_xydata().tolist() == [[1, -3], [2, -2]]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()
    assert legend_of(ax) == ["first", "second"]
    assert ax.get_ylabel() == "log-likelihood per row"


@pytest.mark.parametrize("estimator", [BayesianGaussianMixture, BayesianReference])
def test_convergence_names_the_bayesian_bound(model, frame, estimator):
    bayesian = estimator(random_state=0).fit(frame)
    if not hasattr(bayesian, "lower_bounds_"):
        pytest.skip("this scikit-learn keeps no history")
    ax = plot.convergence(bayesian)
    assert ax.get_ylabel() == "total variational lower bound"
    with pytest.raises(ValueError, match="other axes"):
        plot.convergence(model, ax=ax)


def test_a_bad_value_is_named_by_its_row_in_the_whole_table(model, frame):
    frame.loc[300:, "age"] = np.inf
    with pytest.raises(ValueError, match=r"infinity at row 3\d\d, column 2"):
        plot.mixture(model, frame, max_points=50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: plot.mixture(GaussianMixture(), X), "Expected a fitted Gaussian mixture"),
        (lambda m, X: plot.mixture(m, X[NAMES[:2]]), "X has 2 features, but the model has 3"),
        (lambda m, X: plot.mixture(m, X, features=["mass", "size"]), "'size'.*height, mass, age"),
        (lambda m, X: plot.mixture(m, X, features=3), "position below 3"),
        (lambda m, X: plot.mixture(m, X, features=NAMES), "one or two columns"),
        (lambda m, X: plot.mixture(m, X, features=["age", -1]), "twice"),
        (lambda m, X: plot.mixture(m, X, max_points=0), "max_points"),
        (lambda m, X: plot.pairs(X, [0, 1]), "labels should have the shape"),
        (lambda m, X: plot.pairs(np.ones((5, 13))), "Choose some with features"),
        (lambda m, X: plot.pairs(X.to_numpy(), feature_names=["a"]), "feature_names has 1"),
        (lambda m, X: plot.pairs(X, axes=[None]), "axes should have the shape"),
        (lambda m, X: plot.selection(m), "Expected a fitted GaussianMixtureSearch"),
        (lambda m, X: plot.convergence(SimpleNamespace(lower_bounds_=[])), "no iterations"),
    ],
)
def test_bad_input_is_explained_before_a_figure_is_made(model, frame, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, frame)
    assert not plt.get_fignums()


def test_selection_tells_14_families_apart_and_shows_the_contenders():
    search = GaussianMixtureSearch(range(1, 5), random_state=0).fit(load_wine().data)
    ax, scores = plot.selection(search), search.results_["bic"]
    assert set(legend_of(ax)) > set(search.results_["covariance_type"])
    curves = [line for line in ax.lines if line.get_linestyle() != "None"]
    assert len({(line.get_color(), line.get_linestyle()) for line in curves}) == 14
    low, high = ax.get_ylim()
    assert low < scores.min() < np.median(scores) < high < scores.max()


def test_noise_is_drawn_apart(rng):
    X = np.vstack([rng.normal(size=(300, 2)), rng.uniform(-20, 20, (60, 2))])
    model = GaussianMixture(covariance_type="VEV", noise=True).fit(X)
    ax = plot.mixture(model, X)
    assert_array_equal(ax.lines[0].get_xydata(), X[model.predict(X) < 0])
    assert legend_of(ax)[-1] == f"noise ({model.noise_weight_:.1%})" and len(ax.patches) == 1
    x, y = plot.mixture(model, X, features=0).lines[0].get_data()
    assert_allclose(y, np.exp(model.marginal([0]).score_samples(x[:, None])))
