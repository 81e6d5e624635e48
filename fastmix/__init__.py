"""Fast Gaussian mixtures, k-means and nearest neighbours with scikit-learn's interface."""

from fastmix import datasets, kernels
from fastmix.cluster import KMeans, kmeans_plusplus
from fastmix.mixture import (
    BayesianGaussianMixture,
    DegenerateFitWarning,
    GaussianMixture,
    GaussianMixtureSearch,
)
from fastmix.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "BayesianGaussianMixture",
    "DegenerateFitWarning",
    "GaussianMixture",
    "GaussianMixtureSearch",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "datasets",
    "kernels",
    "kmeans_plusplus",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
