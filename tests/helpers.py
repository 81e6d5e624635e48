"""Clusters with known labels, and checks that the k-means and mixture tests share."""

import io
import pickle
import warnings

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.naive.gaussian import full_covariances
from benchmarks.naive.neighbors import distances_one_loop
from fastmix.mixture import DegenerateFitWarning
from tests.support import ROOT

FAITHFUL = np.loadtxt(ROOT / "tests/data/faithful.csv", delimiter=",", skiprows=1)


def blobs(centres, sizes, seed=0, deviations=1):
    """Shuffled rows around the centres, and their labels."""
    rng, centres = np.random.default_rng(seed), np.asarray(centres, float)
    labels = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    return centres[labels] + deviations * rng.normal(size=centres[labels].shape), labels


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def assert_nearly_always(holds):
    failures = [seed for seed in range(20) if not holds(seed)]
    assert len(failures) <= 1, f"fails for the seeds {failures}"


def warnings_of(model, X, **arguments):
    """Fit the model, and return the message of every warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, **arguments)
    assert all(warning.filename == __file__ for warning in caught), "must point at the caller"
    return [str(warning.message) for warning in caught]


def streamed(model, X, n_chunks):
    """The model after `partial_fit` on each chunk. Young and sorted streams may well warn."""
    with warnings.catch_warnings(action="ignore", category=DegenerateFitWarning):
        for chunk in np.array_split(X, n_chunks):
            model.partial_fit(chunk)
    return model


def parameters_of(model):
    return model.weights_, model.means_, model.covariances_


def storage_of(name):
    """The type of scikit-learn's that has the shapes of a family."""
    if not name.isupper():
        return name
    return (
        "tied"
        if name == "EEE"
        else {"II": "spherical", "EI": "diag", "VI": "diag"}.get(name[1:], "full")
    )


def matrices_of(model):
    return full_covariances(
        model.covariances_, storage_of(model.covariance_type), *model.means_.shape
    )


def variances_of(model):
    return np.diagonal(matrices_of(model), axis1=1, axis2=2)


def assert_same_mixture(model, expected, tolerance=1e-9):
    for actual, right in zip(parameters_of(model), expected, strict=True):
        assert_allclose(actual, right, tolerance, tolerance)


def assert_valid(model, X):
    assert np.isfinite(np.linalg.cholesky(matrices_of(model))).all()
    assert np.isfinite(model.precisions_).all() and np.isfinite(model.score_samples(X)).all()
    assert_allclose(model.weights_.sum(), 1)


def assert_exact_clustering(model, X, weights=None):
    """Labels are the nearest centres, with ties to the lower index, and the inertia is theirs."""
    dense = X.toarray() if scipy.sparse.issparse(X) else X
    distances = distances_one_loop(model.cluster_centers_, dense).T
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    inertia = np.sum(distances.min(axis=1) ** 2 * (1 if weights is None else weights))
    assert_allclose([model.inertia_, -model.score(X, sample_weight=weights)], inertia, 1e-9)


class _PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        is_public = module in ("fastmix.mixture", "fastmix.cluster")
        assert is_public or module.partition(".")[0] == "numpy", (module, name)
        return super().find_class(module, name)


def through_pickle(model):
    """A copy, from a pickle that may name only public classes and NumPy."""
    return _PublicUnpickler(io.BytesIO(pickle.dumps(model))).load()
