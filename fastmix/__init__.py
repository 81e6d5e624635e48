"""Fast Gaussian mixtures, k-means and nearest neighbours with scikit-learn's interface."""

from fastmix import datasets, kernels
from fastmix._many import fit_many
from fastmix.cluster import KMeans, kmeans_plusplus
from fastmix.mixture import (
    BayesianGaussianMixture,
    DegenerateFitWarning,
    GaussianMixture,
    GaussianMixtureClassifier,
    GaussianMixtureImputer,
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
    "GaussianMixtureClassifier",
    "GaussianMixtureImputer",
    "GaussianMixtureSearch",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "datasets",
    "fit_many",
    "kernels",
    "kmeans_plusplus",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
