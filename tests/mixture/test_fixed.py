"""`fixed=`: some parameters stay at their start, and the rest are the optimum given those."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from tests.helpers import assert_same_mixture, blobs, parameters_of
from tests.support import draw, starting_at

NAMES = ("weights", "means", "covariances")
CHOICES = [*NAMES, NAMES[:2], NAMES[1:], NAMES[::2], NAMES]


def plain_step(X, mixture, kind, fixed, weights):
    resp = naive.responsibilities(X, *mixture, kind)[0] * weights[:, None]
    mass, means, covariances = naive.weighted_moments(X, resp, kind)
    if "means" in fixed:  # with its mirror images, each component's rows centre on the fixed mean
        mirrored = [2 * mean - X for mean in mixture[1]]
        shares = [resp * own for own in np.eye(len(mass))]
        covariances = naive.weighted_moments(
            np.vstack([X, *mirrored]), np.vstack([resp, *shares]), kind
        ).covariances
    fitted = mass / mass.sum(), means, covariances
    return [(mixture if name in fixed else fitted)[i] for i, name in enumerate(NAMES)]


@pytest.mark.parametrize("fixed", CHOICES, ids=str)
def test_steps_and_the_optimum_match_plain_loops(rng, kind, fixed):
    start, weights = draw(kind, shape=(150, 3, 2), gap=3), rng.uniform(0.5, 2, 150)
    X = 1.2 * start.X + 0.3
    model = GaussianMixture(**starting_at(start, kind, max_iter=1, reg_covar=0), fixed=fixed)
    model.fit(X, sample_weight=weights)
    assert_same_mixture(model, plain_step(X, start[1:], kind, fixed, weights))

    model.set_params(tol="auto", reg_covar="auto", max_iter=1000).fit(X, sample_weight=weights)
    assert model.converged_
    assert_same_mixture(model, plain_step(X, parameters_of(model), kind, fixed, weights), 1e-3)
    model.partial_fit(X + 1)
    for name, actual, given in zip(NAMES, parameters_of(model), start[1:], strict=True):
        assert np.allclose(actual, given, 1e-12, 1e-12) == (name in fixed)


def test_fixed_means_need_no_other_start(kind):
    centres = [[9, 0], [0, 0], [0, 9]]
    X, _ = blobs(centres, [100, 300, 600])
    model = GaussianMixture(3, covariance_type=kind, means_init=centres, fixed="means").fit(X)
    assert model.means_.tolist() == centres
    assert_allclose(model.weights_, [0.1, 0.3, 0.6], atol=1e-3)


def test_fixed_weights_go_to_the_clusters_of_their_size(kind):
    X, _ = blobs([[9, 0], [0, 0], [0, 9]], [100, 300, 600])
    for seed in range(5):
        options = {"weights_init": [0.1, 0.3, 0.6], "fixed": "weights", "random_state": seed}
        model = GaussianMixture(3, covariance_type=kind, **options).fit(X)
        assert_allclose(model.means_, [[9, 0], [0, 0], [0, 9]], atol=0.3)


def test_fixed_covariances_go_to_the_clusters_of_their_width():
    X, labels = blobs([[0, 0]] * 3, 200)
    X = X * np.array([0.3, 1, 3])[labels, None] + 30 * labels[:, None]
    for seed in range(5):
        options = {"precisions_init": [11, 1, 0.11], "fixed": "covariances", "random_state": seed}
        model = GaussianMixture(3, covariance_type="spherical", **options).fit(X)
        assert_allclose(model.means_[:, 0], [0, 30, 60], atol=1)


@pytest.mark.parametrize(("fixed", "size"), [((), 19), ("weights", 18), (NAMES[1:], 1)])
def test_criteria_count_only_free_parameters(fixed, size):
    sample = draw("full", shape=(100, 3, 2))
    model = GaussianMixture(**starting_at(sample, "full"), fixed=fixed).fit(sample.X)
    assert_allclose(model.aic(sample.X), 2 * size - 200 * model.score(sample.X))


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        *zip(NAMES, ["weights_init", "means_init", "precisions_init"], strict=True),
        *[(value, "fixed must be one of") for value in ("mean", ["means", 3], True)],
    ],
)
def test_bad_choices_are_named(fixed, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(fixed=fixed).fit(np.eye(3))
