"""The oracles themselves, against SciPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.naive import gaussian, kmeans, neighbors

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(60, 3)), rng.normal(size=(40, 3))
COUNTS = rng.integers(3, size=len(X))
WEIGHTS, MEANS = np.array([0.4, 0.6]), X[:2]
UNIT = {
    "full": np.stack([np.eye(3)] * 2),
    "tied": np.eye(3),
    "diag": np.ones((2, 3)),
    "spherical": np.ones(2),
}


def test_single_density_matches_scipy():
    mean, covariance = Y.mean(axis=0), np.cov(Y.T)
    expected = multivariate_normal(mean, covariance).logpdf(X)
    assert_allclose(gaussian.log_density(X, mean, covariance), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", UNIT)
def test_weighted_em_matches_scikit_learn_on_repeated_rows(kind):
    start = {"weights_init": WEIGHTS, "means_init": MEANS, "precisions_init": UNIT[kind]}
    peer = GaussianMixture(2, covariance_type=kind, tol=0, max_iter=3, reg_covar=0.01, **start)
    peer.fit(X.repeat(COUNTS, axis=0))
    mixture = gaussian.fit_mixture(X, WEIGHTS, MEANS, UNIT[kind], kind, 3, 0.01, COUNTS)
    for name, value in mixture._asdict().items():
        assert_allclose(value, getattr(peer, name + "_"), rtol=1e-10)
    resp, log_likelihood = gaussian.responsibilities(Y, *mixture, kind)
    assert_allclose(resp, peer.predict_proba(Y), rtol=1e-10)
    assert_allclose(log_likelihood, peer.score_samples(Y), rtol=1e-10)


@pytest.mark.parametrize("kind", UNIT)
def test_zero_mass_gives_zeros(kind):
    assert not any(part.any() for part in gaussian.weighted_moments(X, np.zeros((60, 2)), kind))


def test_distances_match_scipy():
    A, B = X.reshape(9, 20), Y.reshape(6, 20)  # wide enough for the order of the sum to matter
    exact = neighbors.distances_two_loops(A, B)
    assert_allclose(exact, cdist(A, B), rtol=1e-14)
    assert_array_equal(neighbors.distances_one_loop(A, B), exact)
    assert_allclose(neighbors.distances_no_loop(A, B), exact, rtol=1e-12)


def test_neighbors_and_votes_match_scikit_learn():
    peer = KNeighborsClassifier(5).fit(X, COUNTS)
    assert_allclose(neighbors.nearest_neighbors(Y, X, 5), peer.kneighbors(Y), rtol=1e-12)
    assert_allclose(neighbors.vote_shares(Y, X, COUNTS, 5), peer.predict_proba(Y))
    assert_array_equal(neighbors.classify(Y, X, COUNTS, 5), peer.predict(Y))


def test_ties():
    points, labels = [[1], [-1], [0], [1]], ["b", "a", "c", "b"]
    assert neighbors.nearest_neighbors([[0]], points, 3)[1].tolist() == [[2, 0, 1]]
    assert_allclose(neighbors.vote_shares([[0]], points, labels, 2), [[1 / 6, 2 / 6, 3 / 6]])
    assert neighbors.classify([[0]], points[:2], labels[:2], 1).tolist() == ["a"]


def test_lloyd_matches_scikit_learn():
    peer = KMeans(4, init=X[:4], n_init=1, max_iter=2, tol=0).fit(X, sample_weight=COUNTS + 1)
    centers, labels, inertia = kmeans.lloyd(X, X[:4], 2, COUNTS + 1)
    assert_allclose(centers, peer.cluster_centers_, rtol=1e-12)
    assert_array_equal(labels, peer.labels_)
    assert inertia == pytest.approx(peer.inertia_)
