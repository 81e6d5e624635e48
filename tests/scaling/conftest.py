import numpy as np
import pytest

from fastmix import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch, KMeans

CENTRES = np.array([[0, 0, 0], [5, 0, 2], [0, 6, -3]])


@pytest.fixture
def blobs(rng):
    """Sorted by cluster, so that a start taken from the first rows alone would fail."""
    labels = np.repeat(np.arange(3), [5000, 4000, 3000])
    return CENTRES[labels] + rng.normal(size=(len(labels), 3)), labels


@pytest.fixture
def weights(rng, blobs):
    weights = rng.integers(4, size=len(blobs[0])).astype(float)
    weights[1000:3100] = 0  # whole pieces without weight
    return weights


def _mixture(covariance_type):
    unit = {"full": np.stack([np.eye(3)] * 3), "diag": np.ones((3, 3))}[covariance_type]
    start = {"weights_init": [0.3, 0.3, 0.4], "means_init": CENTRES + 0.5, "precisions_init": unit}
    return GaussianMixture(3, covariance_type=covariance_type, **start)


MODELS = {
    "full": lambda: _mixture("full"),
    "diag": lambda: _mixture("diag"),
    "bayesian": lambda: BayesianGaussianMixture(n_components=3, random_state=0),
    "search": lambda: GaussianMixtureSearch([2, 3], "full", random_state=0),
    "kmeans": lambda: KMeans(3, init=CENTRES + 2.0, tol=0),
    "kmeans, empty cluster": lambda: KMeans(3, init=[[0, 0, 0], [1, 1, 1], [99, 99, 99]]),
}


@pytest.fixture(params=MODELS)
def make_model(request):
    return MODELS[request.param]


@pytest.fixture
def assert_same_fit():
    def check(model, expected, X, tolerance=1e-9):
        if not isinstance(model, KMeans) and getattr(model, "means_init", None) is None:
            tolerance = max(tolerance, 1e-4)  # their own samples may give them different starts
        model, expected = (getattr(m, "best_estimator_", m) for m in (model, expected))
        if isinstance(model, KMeans):
            assert model.n_iter_ == expected.n_iter_
            assert model.inertia_ == pytest.approx(expected.inertia_, rel=tolerance)
            np.testing.assert_array_equal(np.asarray(model.labels_), model.predict(X))
            found, wanted = model.cluster_centers_, expected.cluster_centers_
        else:
            assert model.score(X) == pytest.approx(expected.score(X), abs=tolerance)
            found, wanted = (m.means_[m.means_[:, 2].argsort()] for m in (model, expected))
        np.testing.assert_allclose(found, wanted, atol=tolerance * 10)

    return check
