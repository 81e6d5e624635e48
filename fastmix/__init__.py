"""Fast Gaussian mixtures, k-means and nearest neighbours with scikit-learn's interface."""

from fastmix import kernels
from fastmix.mixture import GaussianMixture

__all__ = ["GaussianMixture", "kernels"]
