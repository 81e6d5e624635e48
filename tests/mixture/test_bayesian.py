"""BayesianGaussianMixture. It shares more tests in test_defaults.py and test_degenerate.py."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn import mixture as reference
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmix import BayesianGaussianMixture
from tests.helpers import assert_valid, blobs, through_pickle, variances_of, warnings_of
from tests.support import draw, mixture_options

pytestmark = pytest.mark.usefixtures("planning")

X = draw("full", shape=(400, 3, 3), gap=3).X


@pytest.fixture(params=["dirichlet_process", "dirichlet_distribution"])
def prior(request):
    return {"weight_concentration_prior_type": request.param}


def unfitted(count, kind="full", **options):
    options = {"n_components": count, "covariance_type": kind, "random_state": 0, **options}
    return BayesianGaussianMixture(**options)


def assert_same_fit(ours, theirs, tolerance=1e-8):
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            if name.startswith("lower_bound"):  # scikit-learn's have a stray axis for "tied"
                value = np.reshape(value, -1 if name == "lower_bounds_" else ())
            assert np.shape(getattr(ours, name)) == np.shape(value), name
            assert_allclose(getattr(ours, name), value, tolerance, tolerance, err_msg=name)
    for method in ("predict_proba", "score_samples", "score"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance, tolerance)


@parametrize_with_checks([BayesianGaussianMixture()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_has_every_parameter_of_scikit_learns():
    theirs = reference.BayesianGaussianMixture().get_params()
    assert BayesianGaussianMixture().get_params().keys() == {*theirs, "n_jobs"}


@pytest.mark.parametrize("has_priors", [False, True])
def test_parity_with_scikit_learn(kind, prior, has_priors):
    options = mixture_options(kind, 4, max_iter=30, warm_start=True, **prior)
    if has_priors:
        options |= {
            "weight_concentration_prior": 3.0,
            "mean_precision_prior": 0.2,
            "mean_prior": [1.0, 2, 3],
            "degrees_of_freedom_prior": 7.5,
            "covariance_prior": {"diag": [1.0, 2, 3], "spherical": 2.0}.get(kind, np.eye(3) + 1),
        }
    ours, theirs = BayesianGaussianMixture(**options), reference.BayesianGaussianMixture(**options)
    for _ in range(2):  # the second goes on from the first
        assert_same_fit(ours.fit(X), theirs.fit(X))


def test_float32_rows_give_nearly_the_same_fit(kind):
    options = mixture_options(kind, max_iter=5, tol=0)
    ours = BayesianGaussianMixture(**options).fit(X.astype(np.float32))
    assert_same_fit(ours, reference.BayesianGaussianMixture(**options).fit(X), 1e-3)


def test_weights_count_as_scikit_learns_repeated_rows(rng, kind, prior):
    counts, options = rng.integers(4, size=len(X)), mixture_options(kind, max_iter=3, **prior)
    ours, theirs = (
        estimator(**options, warm_start=True).fit(X)
        for estimator in (BayesianGaussianMixture, reference.BayesianGaussianMixture)
    )
    assert_same_fit(ours.fit(X, sample_weight=counts), theirs.fit(X.repeat(counts, axis=0)))


def test_by_default_spare_components_vanish(kind, prior):
    for seed in range(3):
        rows, _ = blobs([[0, 0], [10, 0], [0, 10]], 300, seed)
        model = unfitted(8, kind, random_state=seed, **prior)
        assert not warnings_of(model, rows)
        assert np.count_nonzero(model.weights_ > 0.02) == 3


def test_little_is_left_to_gain_at_the_end(kind, prior):
    model = unfitted(5, kind, **prior).fit(X)
    before = model.lower_bound_
    assert model.converged_
    model.set_params(warm_start=True, tol=0, max_iter=100).fit(X)
    assert abs(model.lower_bound_ - before) < 0.05


def test_more_features_than_a_component_has_rows(rng):
    rows = 1000 * rng.standard_normal((60, 30), np.float32)
    assert_valid(unfitted(5).fit(rows), rows)


@pytest.mark.parametrize("gap", [30, 1e5])
def test_the_default_prior_does_not_swamp_tight_clusters(kind, gap):
    rows, _ = blobs([[0, 0], [gap, gap]], 500)
    model = unfitted(2, kind)
    assert not warnings_of(model, rows)
    assert_allclose(variances_of(model), 1, atol=0.2)


def test_a_tight_cluster_beside_a_wide_one_gets_a_warning(rng):
    rows = np.vstack([rng.normal(size=(100, 2)) + 3000, 300 * rng.normal(size=(2000, 2))])
    (message,) = warnings_of(unfitted(2), rows)
    assert "swamps component" in message and "covariance_prior" in message


def test_normalised_weights_get_a_warning():
    (message,) = warnings_of(unfitted(3), X, sample_weight=1 / len(X))
    assert "sample_weight sums to 1," in message


def test_a_pickle_holds_only_the_public_class_and_plain_arrays(kind, prior):
    model = unfitted(3, kind, **prior).fit(X)
    loaded = through_pickle(model)
    assert_equal(vars(loaded), vars(model))
    assert_equal((loaded.score(X), loaded.sample(3)), (model.score(X), model.sample(3)))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weight_concentration_prior_type", "flat"),
        *[("weight_concentration_prior", value) for value in (0, np.inf, "low")],
        *[("mean_precision_prior", -1), ("degrees_of_freedom_prior", 2)],
        *[("mean_prior", value) for value in ([0, 0], [0, 0, np.nan])],
        *[("covariance_prior", value) for value in (1, np.ones((3, 3)), np.tri(3))],
    ],
)
def test_bad_priors_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        BayesianGaussianMixture(**{name: value}).fit(X)


def test_giving_the_default_mean_prior_changes_nothing():
    rows, _ = blobs([[0, 0], [100, 100]], 300)
    plain, given = (
        unfitted(2, covariance_prior=np.eye(2), mean_prior=mean).fit(rows)
        for mean in (None, rows.mean(axis=0))
    )
    assert plain.mean_precision_prior_ == given.mean_precision_prior_ < 0.01
    assert_allclose(plain.covariances_, given.covariances_)
