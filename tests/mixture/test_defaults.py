"""`GaussianMixture(k).fit(X)`, with no options."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn import mixture as reference
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

from fastmix import BayesianGaussianMixture, GaussianMixture
from fastmix.mixture._em import Problem
from tests.helpers import (
    FAITHFUL,
    assert_nearly_always,
    assert_same_mixture,
    blobs,
    parameters_of,
    variances_of,
    warnings_of,
    with_gaps,
)
from tests.support import draw, mixture_options

OVERLAPPING = draw("full", shape=(3000, 3, 4), gap=2).X
TABLES = {
    "iris": datasets.load_iris().data,
    "wine": datasets.load_wine().data,
    "faithful": FAITHFUL,
    "overlapping": OVERLAPPING,
    "rounded": (2 * OVERLAPPING).round(),
    "sampled": draw("full", shape=(9000, 3, 3), gap=3).X,
}


@pytest.fixture(params=[GaussianMixture, BayesianGaussianMixture])
def estimator(request):
    return request.param


def fit(X, count, kind="full", seed=0, estimator=GaussianMixture, sample_weight=None, **options):
    model = estimator(n_components=count, covariance_type=kind, random_state=seed, **options)
    return model.fit(X, sample_weight=sample_weight)


def test_the_defaults_are_automatic(estimator):
    model = estimator()
    assert (model.tol, model.reg_covar, model.init_params) == ("auto",) * 3
    assert model.max_iter == 1000


def test_one_line_restores_scikit_learns_fit(kind):
    ours = GaussianMixture(**mixture_options(kind)).fit(OVERLAPPING)
    theirs = reference.GaussianMixture(3, covariance_type=kind, random_state=0).fit(OVERLAPPING)
    assert ours.n_iter_ == theirs.n_iter_
    assert_same_mixture(ours, parameters_of(theirs))


def test_overlapping_clusters_reach_their_weights(estimator):
    def holds(seed):
        normal = np.random.default_rng(seed).multivariate_normal
        large, small = [[5, 2], [2, 6]], [[4, 2], [2, 3]]
        X = np.vstack([normal([2, 4], large, 30_000), normal([0, 0], small, 10_000)])
        return abs(fit(X, 2, "full", seed, estimator).weights_.max() - 0.75) < 0.03

    assert_nearly_always(holds)


def beside_wide_noise(seed):
    return blobs([[0, 0], [0, 6]], 1000, seed, [1000, 1])


def cigars(seed):
    X, labels = blobs([[0, 0], [0, 3]], 500, seed, [20, 0.3])
    return X @ [[1, 1], [-1, 1]] / 2**0.5, labels


@pytest.mark.parametrize("make", [beside_wide_noise, cigars])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_clusters_that_kmeans_misses(estimator, make, kind):
    def holds(seed):
        X, labels = make(seed)
        return adjusted_rand_score(labels, fit(X, 2, kind, seed, estimator).predict(X)) > 0.95

    assert_nearly_always(holds)


def test_tiny_units(estimator, kind):
    def holds(seed):
        X, _ = blobs([[0, 0], [6, 6]], 500, seed)
        tiny, plain = (fit(rows, 2, kind, seed, estimator) for rows in (X * 1e-5, X))
        is_same = np.array_equal(tiny.predict(X * 1e-5), plain.predict(X))
        return is_same and np.allclose(variances_of(tiny) / 1e-10, 1, atol=0.3)

    assert_nearly_always(holds)


def test_the_floor_does_not_swamp_distant_clusters(kind):
    def holds(seed):
        model = fit(blobs([[0, 0], [1e5, 1e5]], 500, seed)[0], 2, kind, seed)
        return np.allclose(variances_of(model), 1, atol=0.3)

    assert_nearly_always(holds)


@pytest.mark.parametrize(
    ("X", "count", "published"), [(FAITHFUL, 3, -1126.326), (FAITHFUL[:, 1:], 2, -1034.002)]
)
def test_old_faithful(X, count, published):
    assert_nearly_always(
        lambda seed: abs(fit(X, count, "tied", seed).score(X) * len(X) - published) < 0.05
    )


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_no_shift_or_unit_changes_the_labels(rng, table, kind):
    X = TABLES[table]
    labels, sizes = fit(X, 3, kind).predict(X), np.geomspace(1e-8, 1e8, X.shape[1])
    for moved in (X * sizes, X / sizes, X - rng.permutation(sizes), X + 1e8, (X + 1e3) * sizes):
        assert_array_equal(fit(moved, 3, kind).predict(moved), labels)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("count", [3, 6])
def test_little_is_left_to_gain_at_the_end(table, kind, count):
    X = TABLES[table]
    model = fit(X, count, kind)
    assert model.converged_
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-7
    before = model.score(X)
    model.set_params(warm_start=True, tol=0, max_iter=100).fit(X)
    assert (model.score(X) - before) * len(X) < max(0.05, 1e-5 * len(X))


@pytest.mark.parametrize("seed", [38, 60])  # these starts cross a plateau
def test_little_is_left_to_gain_with_more_parameters_than_rows(seed, monkeypatch):
    monkeypatch.setattr(Problem, "shrunk", lambda self, run: run)  # which leaves EM's optimum
    X = train_test_split(datasets.load_digits().data, test_size=0.2, random_state=0)[0]
    model = GaussianMixture(10, init_params="kmeans", random_state=seed)
    warnings_of(model, X)
    assert model.converged_
    before = model.score(X)
    warnings_of(model.set_params(warm_start=True, tol=0, max_iter=100), X)
    assert (model.score(X) - before) * len(X) < 0.05


@pytest.mark.parametrize("table", TABLES)
def test_the_median_likelihood_is_at_least_scikit_learns(table):
    X = TABLES[table]
    ours = [fit(X, 3, seed=seed, reg_covar=1e-3).score(X) for seed in range(5)]
    peers = [reference.GaussianMixture(3, reg_covar=1e-3, random_state=seed) for seed in range(5)]
    assert np.median(ours) > np.median([peer.fit(X).score(X) for peer in peers]) - 0.05 / len(X)


def test_acceleration_needs_fewer_passes_than_plain_em():
    fast = fit(OVERLAPPING, 4, init_params="kmeans")
    plain = fit(OVERLAPPING, 4, init_params="kmeans", tol=0, max_iter=2 * fast.n_iter_)
    assert fast.converged_ and fast.lower_bound_ > plain.lower_bound_


def test_running_out_of_iterations_warns(estimator):
    model = estimator(n_components=4, max_iter=3, random_state=0)
    (message,) = warnings_of(model, OVERLAPPING)
    assert "max_iter=3" in message
    assert (model.converged_, model.n_iter_) == (False, 3)


@pytest.mark.parametrize("factor", [1e-12, 1e-3, 1e12])
def test_rescaled_weights_do_not_stop_it_early(rng, kind, factor):
    weights = rng.uniform(0.5, 2, len(OVERLAPPING))
    scores = [
        fit(OVERLAPPING, 2, kind, sample_weight=each).score(OVERLAPPING, sample_weight=weights)
        for each in (weights, weights * factor)
    ]
    assert_allclose(*scores, atol=1e-5)


def test_integer_weights_count_as_rows(rng, kind, estimator):
    X, _ = blobs(4 * np.eye(3), 40)
    counts = rng.integers(3, size=len(X))
    model = fit(X, 3, kind, 0, estimator, counts)
    assert_same_mixture(model, parameters_of(fit(X.repeat(counts, 0), 3, kind, 0, estimator)), 1e-6)


def test_rows_without_weight_change_nothing(rng, kind):
    X = TABLES["rounded"]
    rows, weights = np.vstack([1e6 * rng.normal(size=X.shape), X]), np.repeat([0, 1], len(X))
    assert_same_mixture(fit(rows, 2, kind, sample_weight=weights), parameters_of(fit(X, 2, kind)))


def finds_every_cluster(sizes, n_features, kind, seed, change=np.asarray, **options):
    rng = np.random.default_rng(seed)
    centres = 10 * rng.normal(size=(len(sizes), n_features))
    centres[:, 0] = 10 * rng.permutation(len(sizes))
    X = change(blobs(centres, sizes, seed)[0])
    model = fit(X, len(sizes), kind, seed, max_iter=5, **options)
    return np.allclose(np.sort(model.weights_) * len(X), sorted(sizes), rtol=0.1)


@pytest.mark.parametrize(
    ("sizes", "n_features"), [([30_000, 20_000, 100, 50, 25], 3), ([50_000, 200, 60], 8)]
)
def test_small_clusters_in_large_data(kind, sizes, n_features):
    assert_nearly_always(lambda seed: finds_every_cluster(sizes, n_features, kind, seed))


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": 1e-9},
        {"change": lambda X: with_gaps(X, 0.03), "missing": "marginalize"},
        {"estimator": BayesianGaussianMixture},
    ],
    ids=["tiny weights", "missing cells", "Bayesian"],
)
def test_small_clusters_with_other_features(options):
    sizes = [20_000, 10_000, 30]
    assert_nearly_always(lambda seed: finds_every_cluster(sizes, 3, "full", seed, **options))


def test_the_tail_of_a_large_cluster_is_no_small_cluster():
    X, _ = blobs(3 * np.eye(8), 4000)
    assert all(fit(X, 8, seed=seed, max_iter=0).weights_.min() > 0.02 for seed in range(5))


def test_small_clusters_over_several_blocks(small_blocks):
    assert finds_every_cluster([8000, 4000, 50, 20], 3, "full", 0)


def test_samples_come_in_random_order_from_their_own_seed():
    model = fit(FAITHFUL, 2)
    assert_nearly_always(lambda seed: np.diff(model.sample(10, random_state=seed)[1]).min() < 0)
    first, again, other = (model.sample(10, random_state=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.isin(first, other).any()


@pytest.mark.parametrize("seed", range(12))
def test_both_drivers_find_the_same_fit(seed):
    """A fill value makes one call give up for some seeds. Too many iterations rule it out."""
    X = blobs([[0, 0], [8, 8]], 500, seed)[0]
    X[3, 0] = -999
    for rows in (X, X.round(), OVERLAPPING[:200], OVERLAPPING[:, :1].round(1)):
        whole, stepped = (fit(rows, 3, seed=seed, max_iter=most) for most in (1000, 10**6))
        assert_same_mixture(whole, parameters_of(stepped), 1e-6)
