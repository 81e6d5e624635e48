"""Variational Bayes for mixtures, in scikit-learn's formulation.

The posterior follows from the same moments as a maximum-likelihood fit, so it uses the same pass.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastmix._engine.memory import Array
from fastmix._gaussian.layout import LOG_ROOT_TWO_PI
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._collapse import rows_needed
from fastmix.mixture._columns import Columns
from fastmix.mixture._em import Mixture, Problem

_TIGHT = 0.1


class Prior(NamedTuple):
    is_process: bool  # a Dirichlet process, not a Dirichlet distribution
    concentration: float
    mean_precision: float
    mean: Array
    degrees_of_freedom: float
    covariance: Array  # shaped as for one component


class Posterior(NamedTuple):
    """What the posterior holds beyond the Gaussians."""

    concentration: Any  # for a process, the two parameters of each stick's Beta distribution
    mean_precision: Array
    degrees_of_freedom: Any  # one number if the covariance is shared

    def mixing_weights(self) -> Array:
        weights = self.concentration
        if isinstance(weights, tuple):
            (taken, left), both = weights, weights[0] + weights[1]
            weights = taken / both
            weights[1:] *= (left / both)[:-1].cumprod()
        return weights / weights.sum()

    def log_weights(self, n_features: int) -> Array:
        """All that the expected log density adds to that of the posterior's mean Gaussians."""
        if isinstance(self.concentration, tuple):
            taken, left = self.concentration
            of_both = digamma(taken + left)
            expected = digamma(taken) - of_both
            expected[1:] += (digamma(left) - of_both)[:-1].cumsum()
        else:
            expected = digamma(self.concentration) - digamma(self.concentration.sum())
        halves = _half_degrees(self.degrees_of_freedom, n_features)
        log_determinants = digamma(halves).sum(axis=0) - n_features * np.log(halves[0])
        return expected + (log_determinants - n_features / self.mean_precision) / 2

    def log_normalisers(self, gaussians: Gaussians) -> float:
        count, n_features = gaussians.means.shape
        halves = _half_degrees(self.degrees_of_freedom, n_features)
        log_roots = gaussians.log_root_determinants() - n_features / 2 * np.log(halves[0])
        wisharts = 2 * halves[0] * log_roots + gammaln(halves).sum(axis=0)
        if isinstance(self.concentration, tuple):
            dirichlet = betaln(*self.concentration).sum()
        else:
            dirichlet = gammaln(self.concentration).sum() - gammaln(self.concentration.sum())
        means = n_features / 2 * np.log(self.mean_precision).sum()
        return float(wisharts.sum() * (count // len(wisharts)) + dirichlet - means)


def cluster_share(columns: Columns, variances: Array) -> float:
    """About how much of the data's variance is one cluster's, or 1 unless that is a small share.

    A prior as wide as all the data would swamp clusters that are much tighter.
    """
    is_varying = ~columns.is_constant & (variances > 0)
    shares = (columns.scales[is_varying] / 2) ** 2 / np.broadcast_to(variances, is_varying.shape)[
        is_varying
    ]
    share = float(shares.min(initial=1))
    return share if share < _TIGHT else 1.0


def _half_degrees(degrees_of_freedom: Any, n_features: int) -> Array:
    return (degrees_of_freedom - np.arange(n_features)[:, None]) / 2


@dataclass(frozen=True, kw_only=True)
class VariationalProblem(Problem):
    prior: Prior
    is_regularised = True

    @property
    def bound_unit(self) -> float:
        return self.source.total_weight

    def is_starved(self, moments: Moments) -> Array:
        """Never: a component without rows returns to the prior, which is how spare ones vanish."""
        return np.zeros(len(moments.mass), bool)

    def posterior(self, moments: Moments) -> Posterior:
        prior, counts = self.prior, moments.mass * self.source.total_weight
        concentration: Any = prior.concentration + counts
        if prior.is_process:
            later = np.zeros(len(counts))
            later[-2::-1] = counts[:0:-1].cumsum()
            concentration = 1 + counts, prior.concentration + later
        degrees = prior.degrees_of_freedom + self._evidence(counts)
        return Posterior(concentration, prior.mean_precision + counts, degrees)

    def _evidence(self, counts: Array) -> Any:
        """The rows that each covariance counts."""
        return counts.sum() / len(counts) if self.kind.is_shared else counts

    def gaussians_for(self, moments: Moments, previous: Gaussians | None) -> Gaussians:
        kind, prior, ones = self.kind, self.prior, np.ones(len(moments.mass))
        counts, gaps = moments.mass * self.source.total_weight, moments.means - prior.mean
        pull = prior.mean_precision / (prior.mean_precision + counts)
        degrees = prior.degrees_of_freedom + self._evidence(counts) * ones
        covariances = (
            prior.covariance * kind.shares(ones, degrees)
            + self.floor.add(kind, moments.covariances) * kind.shares(counts, degrees)
            + kind.outer(gaps, counts * pull, degrees)
        )
        means = moments.means - gaps * pull[:, None]
        return Gaussians(kind, means, *self.floor.limit(kind, covariances, self.source.n_jobs))

    def is_swamped(self, mixture: Mixture) -> Array:
        """Well-filled components that the covariance prior makes at least twice as wide."""
        kind, counts = self.kind, mixture.moments.mass * self.source.total_weight
        own = kind.diagonals(mixture.moments.covariances)
        evidence = np.reshape(self._evidence(counts), (-1, 1))
        is_wider = kind.diagonals(self.prior.covariance) > 3 * evidence * own
        is_wider &= own > self.floor.under(own)  # on a single value, any prior is wider
        return is_wider.any(axis=1) & (counts >= rows_needed(kind, self.source.n_features))

    def weights_for(self, moments: Moments) -> tuple[Array, Array]:
        posterior = self.posterior(moments)
        return posterior.mixing_weights(), posterior.log_weights(self.source.n_features)

    def bound(self, before: Mixture, mean_score: float, after: Mixture) -> float:
        """The responsibilities' entropy needs no pass: it is the score less the mean density."""
        old, (shares, means, covariances) = before.gaussians, after.moments
        squares = self.kind.expected_squares(old.factors, means - old.means, covariances)
        log_peaks = old.log_root_determinants() - means.shape[1] * LOG_ROOT_TWO_PI
        entropy = mean_score - (shares * (before.log_weights + log_peaks - squares / 2)).sum()
        normalisers = self.posterior(after.moments).log_normalisers(after.gaussians)
        return float(entropy + normalisers / self.source.total_weight)
