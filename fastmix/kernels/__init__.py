"""Array functions on the compiled kernels. They check their input and never change it."""

from fastmix.kernels._densities import log_density, responsibilities
from fastmix.kernels._moments import WeightedMoments, merge_moments, weighted_moments

__all__ = [
    "WeightedMoments",
    "log_density",
    "merge_moments",
    "responsibilities",
    "weighted_moments",
]
