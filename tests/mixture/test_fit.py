"""Fits against the plain loops and scikit-learn; weights, starts, threads and memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import mixture as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from tests.support import (
    CONDITIONS,
    TOLERANCE,
    assert_same_gaussians,
    draw,
    mixture_options,
    odd_shape,
    starting_at,
)

pytestmark = pytest.mark.usefixtures("planning")

STARTS = ["kmeans", "k-means++", "random", "random_from_data"]


def fitted_attributes(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def assert_same_fit(model, other, tolerance):
    assert fitted_attributes(model).keys() >= fitted_attributes(other).keys()
    for name, expected in fitted_attributes(other).items():
        assert np.shape(getattr(model, name)) == np.shape(expected), name
        assert_allclose(getattr(model, name), expected, tolerance, tolerance, err_msg=name)


def check_against_loops(sample, kind, n_iter=3, reg_covar=0, sample_weight=None):
    options = starting_at(sample, kind, tol=0, max_iter=n_iter, reg_covar=reg_covar)
    model = GaussianMixture(**options).fit(sample.X, sample_weight=sample_weight)
    expected = naive.fit_mixture(*sample, kind, n_iter, reg_covar, sample_weight)
    tolerance = TOLERANCE[sample.X.dtype.type]
    assert_allclose(model.weights_, expected.weights, rtol=tolerance)
    assert_same_gaussians((model.means_, model.covariances_), expected[1:], kind, tolerance)
    first_score = np.average(naive.responsibilities(*sample, kind)[1], weights=sample_weight)
    assert_allclose(model.lower_bounds_[0], first_score, tolerance, tolerance)


@pytest.mark.parametrize("gap", [1, 25])
def test_one_step_on_odd_shapes(kind, gap):
    for seed in range(16):
        n, d, k = odd_shape(seed)
        sample = draw(kind, shape=(n + 128, d, k), seed=seed, gap=gap)
        weights = np.linspace(1, 2, n + 128) if seed % 2 else None
        check_against_loops(sample, kind, n_iter=1, reg_covar=0.1, sample_weight=weights)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_hard_conditions(kind, dtype, condition):
    sample = draw(kind, dtype, **CONDITIONS[condition])
    check_against_loops(sample, kind, n_iter=1 if condition == "offset" else 3)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_float32_keeps_the_thin_axis_at_condition_1e8(kind):
    check_against_loops(draw(kind, np.float32, thin=1e-8), kind)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_float32_thin_axes_on_both_sides_of_the_switch_to_float64(kind):
    for seed, thin in enumerate(np.logspace(-2, -5, 24)):
        sample = draw(kind, np.float32, (300, 4, 1), seed=seed, thin=thin)
        model = GaussianMixture(**starting_at(sample, kind, reg_covar=0)).fit(sample.X)
        expected = naive.weighted_moments(sample.X, np.ones((300, 1)), kind)
        assert_same_gaussians((model.means_, model.covariances_), expected[1:], kind, 1e-3)


def test_separated_clusters_in_many_features(kind, dtype):
    check_against_loops(draw(kind, dtype, (2500, 22, 12), gap=25), kind, n_iter=1)


def test_weighted_rows_over_several_blocks(rng, kind, dtype, small_blocks):
    sample = draw(kind, dtype, (1201, 5, 3), gap=3)
    sample.X[:] = sample.X[sample.X[:, 0].argsort()]
    check_against_loops(sample, kind, sample_weight=rng.integers(4, size=1201) / 3)


@pytest.mark.parametrize("distance", [30, 1e4, 1e12])
def test_a_mean_that_moves_far_in_one_step(kind, dtype, distance):
    sample = draw(kind, dtype, (400, 5, 1))
    check_against_loops(sample._replace(means=sample.means + distance), kind, n_iter=1)


def test_covariances_that_shrink_a_lot_in_one_step(kind, dtype):
    sample = draw(kind, dtype, gap=1e5)
    check_against_loops(sample._replace(covariances=sample.covariances * 1e7), kind, n_iter=2)


@pytest.mark.parametrize(("gap", "tol"), [(1, 1e-3), (3, 1e-4), (25, 1e-3)])
def test_parity_with_scikit_learn(kind, dtype, gap, tol):
    sample = draw(kind, dtype, (2000, 6, 4), gap=gap)
    options = starting_at(sample, kind, tol=tol, reg_covar=1e-3, means_init=sample.means + 0.7)
    X, wide, tolerance = sample.X, sample.X.astype(np.float64), TOLERANCE[dtype]
    ours, theirs = GaussianMixture(**options), reference.GaussianMixture(**options)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(wide))
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, True)
    assert_same_fit(ours, theirs, tolerance)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        expected = getattr(theirs, method)(wide)
        assert_allclose(getattr(ours, method)(X), expected, tolerance, tolerance, err_msg=method)


def test_warm_start_matches_scikit_learn(kind):
    sample = draw(kind, gap=2)
    options = starting_at(sample, kind, max_iter=2, warm_start=True, means_init=sample.means + 1)
    ours, theirs = GaussianMixture(**options), reference.GaussianMixture(**options)
    for _ in range(12):
        assert_same_fit(ours.fit(sample.X), theirs.fit(sample.X), 1e-9)
    assert ours.converged_


@pytest.mark.parametrize("given", ["weights_init", "means_init", "precisions_init"])
def test_part_of_a_start_can_be_given(kind, given):
    sample = draw(kind)
    value = starting_at(sample, kind)[given]
    model = GaussianMixture(**mixture_options(kind, max_iter=0, **{given: value})).fit(sample.X)
    assert_allclose(getattr(model, given.removesuffix("init")), value, rtol=1e-9)
    assert (model.n_iter_, model.converged_) == (0, False)


def test_running_out_of_iterations_warns_at_the_caller():
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = GaussianMixture(**mixture_options(tol=0, max_iter=2)).fit(draw("full").X)
    assert (model.n_iter_, model.converged_, caught[0].filename) == (2, False, __file__)


@pytest.mark.parametrize("init_params", STARTS)
def test_every_start_finds_separated_clusters(kind, dtype, init_params):
    sample = draw(kind, dtype, (300, 3, 2), gap=8, seed=1)
    options = mixture_options(kind, 2, init_params=init_params, n_init=5, tol=0, max_iter=60)
    if (kind, init_params) == ("tied", "random"):  # starts at a saddle point of the likelihood
        options.update(n_init=1, max_iter=3000)
    labels = GaussianMixture(**options).fit_predict(sample.X)
    assert adjusted_rand_score(labels, naive.responsibilities(*sample, kind)[0].argmax(axis=1)) == 1


@pytest.mark.parametrize("condition", ["offset", "huge", "tiny"])
def test_the_kmeans_start_survives_extreme_float32(kind, condition):
    sample = draw(kind, np.float32, gap=25, **CONDITIONS[condition])
    model = GaussianMixture(**mixture_options(kind, reg_covar=0)).fit(sample.X)
    truth = naive.responsibilities(*sample, kind)[0].argmax(axis=1)
    assert adjusted_rand_score(model.predict(sample.X), truth) == 1


def test_n_init_keeps_the_best_run():
    X, options = draw("full").X, mixture_options(n_components=6, random_state=None, max_iter=3)
    shared = np.random.RandomState(0)
    runs = [GaussianMixture(**options).set_params(random_state=shared).fit(X) for _ in range(5)]
    best = GaussianMixture(**options).set_params(n_init=5, random_state=0).fit(X)
    assert len({run.lower_bound_ for run in runs}) > 1
    assert_same_fit(best, max(runs, key=lambda run: run.lower_bound_), 0)


@pytest.mark.parametrize("most", [1, 4], ids=["dropped", "repeated"])
def test_integer_weights_count_as_rows(rng, kind, dtype, most):
    sample = draw(kind, dtype, gap=2)
    counts, tolerance = rng.integers(most + 1, size=400), TOLERANCE[dtype]
    X, repeated, options = sample.X, sample.X.repeat(counts, axis=0), starting_at(sample, kind)
    X[counts.argmin()] = 1e30
    weighted, plain = GaussianMixture(**options), GaussianMixture(**options).fit(repeated)
    labels = weighted.fit_predict(X, sample_weight=counts)
    assert_same_fit(weighted, plain, tolerance)
    assert_array_equal(labels.repeat(counts), plain.predict(repeated))
    for method in ("score", "bic", "aic"):
        expected = getattr(plain, method)(repeated)
        assert_allclose(getattr(weighted, method)(X, sample_weight=counts), expected, tolerance)


@pytest.mark.parametrize("init_params", STARTS)
def test_no_start_sees_rows_without_weight(init_params):
    X, kept = draw("full", gap=3).X, np.arange(400) % 3 > 0
    X[~kept] += 100
    options = mixture_options(init_params=init_params, max_iter=2)
    model = GaussianMixture(**options).fit(X, sample_weight=kept)
    assert abs(model.means_).max() < 10


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_the_scale_of_the_weights_does_not_matter(rng, dtype, factor):
    X, weights = draw("full", dtype, gap=3).X, rng.random(400)
    scaled, plain = (
        GaussianMixture(**mixture_options()).fit(X, sample_weight=w)
        for w in (weights * factor, weights)
    )
    assert_same_fit(scaled, plain, TOLERANCE[dtype])


def test_a_component_without_rows_stays_finite(kind, dtype):
    sample = draw(kind, dtype)
    sample.means[1] += 1e3
    model = GaussianMixture(**starting_at(sample, kind)).fit(sample.X)
    assert all(np.isfinite(value).all() for value in fitted_attributes(model).values())
    assert model.weights_[1] < 1e-12
    assert_array_equal(model.means_[1], sample.means[1])


@pytest.mark.parametrize("init_params", STARTS)
def test_one_seed_gives_the_same_bits_at_any_thread_count(kind, dtype, init_params):
    X = draw(kind, dtype, (20_001, 13, 7), gap=3).X
    options = mixture_options(kind, 7, init_params=init_params, max_iter=3)
    one, *others = (GaussianMixture(**options, n_jobs=n_jobs).fit(X) for n_jobs in (1, 2, 4))
    for other in others:
        assert_equal(fitted_attributes(other), fitted_attributes(one))
        assert other.score(X) == one.score(X)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_blas_threads_change_no_bit(kind):
    sample = draw(kind, shape=(1400, 333, 1))
    options, results = starting_at(sample, kind, max_iter=1), []
    lower = np.linalg.cholesky(options["precisions_init"])
    for n_threads in (1, 2):
        with threadpool_limits(n_threads, "blas"):
            model = GaussianMixture(**options, n_jobs=n_threads).fit(sample.X)
            results.append(fitted_attributes(model))
            model.precisions_cholesky_ = lower
            results[-1]["scores"] = model.score_samples(sample.X)
    assert_equal(*results)


def test_blas_threads_change_no_bit_of_a_sample():
    model, samples = (
        GaussianMixture(**mixture_options()).fit(draw("full", shape=(900, 130, 3)).X),
        [],
    )
    for n_threads in (1, 2):
        with threadpool_limits(n_threads, "blas"):
            samples.append(model.sample(1500))
    assert_equal(*samples)


@pytest.mark.parametrize("init_params", STARTS)
def test_memory_does_not_grow_with_rows_times_components(init_params):
    """Kernels cannot allocate, so tracemalloc sees everything. One n x k array is 205 MB."""
    X = draw("full", shape=(100_000, 8, 256), gap=30).X
    model = GaussianMixture(**mixture_options("full", 256, init_params=init_params, max_iter=1))
    model.fit(X[:5000]).score(X[:5000])  # compiles
    tracemalloc.start()
    try:
        model.fit_predict(X)
        model.bic(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6
