"""Array functions on the compiled kernels. They check their input and never change it."""

from fastmix.kernels._densities import log_density, responsibilities
from fastmix.kernels._distances import nearest_neighbors, pairwise_distances
from fastmix.kernels._moments import WeightedMoments, merge_moments, weighted_moments

__all__ = [
    "WeightedMoments",
    "log_density",
    "merge_moments",
    "nearest_neighbors",
    "pairwise_distances",
    "responsibilities",
    "weighted_moments",
]
