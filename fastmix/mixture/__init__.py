"""Gaussian mixtures."""

from fastmix.mixture._gaussian_mixture import GaussianMixture

__all__ = ["GaussianMixture"]
