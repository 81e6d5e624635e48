"""One EM step, and the loop over steps."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._data.progress import Advance
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.estimation import estimate
from fastmix._gaussian.evaluation import log_of
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan
from fastmix._gaussian.summary import expected

# Keeps a starved component's weight positive, as in scikit-learn.
_LEAST_MASS = 10 * np.finfo(np.float64).eps


class Mixture(NamedTuple):
    weights: Array
    gaussians: Gaussians
    plan: Plan


class Problem(NamedTuple):
    """The data, and what is asked of a mixture on it."""

    source: RowSource
    kind: CovarianceType
    reg_covar: float

    def maximise(self, moments: Moments, previous: Gaussians | None = None) -> Gaussians:
        """The Gaussians that suit the moments. A component without mass stays as it was."""
        kind, means, covariances = self.kind, moments.means, moments.covariances.copy()
        kind.diagonals(covariances)[...] += self.reg_covar
        if previous is not None and not moments.mass.all():
            starved = moments.mass == 0
            means = np.where(starved[:, None], previous.means, means)
            if not kind.is_shared:
                covariances[starved] = previous.covariances[starved]
        return Gaussians(kind, means, covariances, kind.factorise(covariances, self.source.n_jobs))

    def step(self, mixture: Mixture, if_starved: Gaussians | None) -> tuple[float, Mixture]:
        """The mixture's mean log-likelihood, and the mixture after one EM step."""
        old = mixture.gaussians
        result = estimate(
            self.source,
            self.kind,
            expected(old, log_of(mixture.weights), self.source.n_jobs),
            mixture.plan,
            old.means,
            lambda moments: self.maximise(moments, if_starved),
        )
        weights = mixing_weights(result.moments.mass)
        return result.score / self.source.n_rows, Mixture(weights, result.gaussians, result.plan)


def mixing_weights(mass: Array) -> Array:
    positive = mass + _LEAST_MASS
    return positive / positive.sum()


def explain(error: NotPositiveDefiniteError, kind: CovarianceType) -> ValueError:
    owner = (
        "the shared covariance"
        if kind.is_shared
        else f"the covariance of component {error.component}"
    )
    return ValueError(
        f"Fitting failed: {owner} is not positive definite at column {error.feature}. The column "
        "may be constant, follow from others or overflow, or the component may have too few rows. "
        "Raise reg_covar, lower n_components or rescale X."
    )


class Run(NamedTuple):
    mixture: Mixture
    bounds: list[float]  # the mean log-likelihood before each step
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


def run_em(
    problem: Problem,
    mixture: Mixture,
    tol: float,
    max_iter: int,
    advance: Advance,
    previous_bound: float = -math.inf,
) -> Run:
    bounds: list[float] = []
    while len(bounds) < max_iter:
        bound, mixture = problem.step(mixture, mixture.gaussians)
        bounds.append(bound)
        advance(log_likelihood=bound)
        if abs(bound - previous_bound) < tol:
            return Run(mixture, bounds, converged=True)
        previous_bound = bound
    return Run(mixture, bounds, converged=False)
