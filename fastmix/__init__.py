"""Fast Gaussian mixtures, k-means and nearest neighbours with scikit-learn's interface."""

from fastmix import kernels
from fastmix.mixture import GaussianMixture
from fastmix.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "GaussianMixture",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "kernels",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
