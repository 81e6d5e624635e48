"""Gaussian mixtures."""

from fastmix.mixture._bayesian import BayesianGaussianMixture
from fastmix.mixture._classifier import GaussianMixtureClassifier
from fastmix.mixture._diagnosis import DegenerateFitWarning
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._imputer import GaussianMixtureImputer
from fastmix.mixture._search import GaussianMixtureSearch

__all__ = [
    "BayesianGaussianMixture",
    "DegenerateFitWarning",
    "GaussianMixture",
    "GaussianMixtureClassifier",
    "GaussianMixtureImputer",
    "GaussianMixtureSearch",
]
