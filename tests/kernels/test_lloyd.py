"""The k-means kernels, at whatever vector width is being compiled for."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster as reference

from benchmarks.naive.kmeans import lloyd
from fastmix import KMeans
from fastmix.cluster import kmeans_plusplus
from tests.helpers import assert_exact_clustering


@pytest.mark.parametrize(
    ("shape", "count", "form"),
    [
        ((333, 3), 5, np.asarray),
        ((4099, 13), 25, np.asarray),
        ((333, 11), 9, scipy.sparse.csr_array),
    ],
    ids=["float screen", "16-bit screen if the CPU has one", "sparse"],
)
def test_seeds_and_iterations(rng, shape, count, form):
    X, weights = rng.normal(size=shape).clip(0), rng.uniform(0.5, 2, shape[0])
    start, rows = kmeans_plusplus(form(X), count, random_state=0)
    assert_array_equal(rows, reference.kmeans_plusplus(X, count, random_state=0)[1])
    model = KMeans(count, init=start, max_iter=4, tol=0).fit(form(X), sample_weight=weights)
    assert_allclose(model.cluster_centers_, lloyd(X, start, 4, weights).centers, atol=1e-12)
    assert_exact_clustering(model, form(X), weights)


def test_labels_of_an_earlier_fit_are_not_used_as_indices(rng):
    """It matters where this folder is run with bounds checks."""
    X = scipy.sparse.csr_array(rng.normal(size=(100, 6)).clip(0))
    KMeans(50, random_state=0).fit(X)
    assert_exact_clustering(KMeans(2, random_state=0).fit(X[:7]), X[:7])
