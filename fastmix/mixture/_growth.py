"""A mixture that is made for imputing: grown by splits, under a prior. See docs/numerics.md."""

import copy
import functools
import operator
from collections.abc import Iterator

import numpy as np

from fastmix._data.dense import sample_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL
from fastmix._gaussian.moments import Moments
from fastmix._kernels.gaussian.floor import OWN_SHARE
from fastmix._kernels.gaussian.state import Prior
from fastmix.mixture._automatic_start import sample_rows_for
from fastmix.mixture._distribution import Parameters
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._pooling import prior_strengths
from fastmix.mixture._scoring import weigh_evidence

_MOST_COMPONENTS = 16
_TOLERANCE, _FIRST_STEPS = 1e-4, 5
_FEWEST_STEPS, _MOST_STEPS, _ROWS_PER_STEP = 2, 12, 4  # the last for each parameter
_REACH = 0.8  # deviations, by which a split moves each half: the mean of half a Gaussian
_PRIOR_WIDTH, _UNCORRELATED = 0.5, 0.2  # of the table's covariance, and the share of its diagonal
_PRICE = 0.25  # of a parameter, in log-likelihood. Under the prior, each is far from free
_FLAT = 1e-3  # of a constant column's value: its deviation


def _known_sums(origin: Array, block: RowBlock) -> Array:
    """For each column: the known cells' weight, and their offsets' sum and sum of squares."""
    offsets = block.X - origin
    is_known = offsets == offsets
    offsets[~is_known] = 0
    weighted = offsets * block.weights[:, None] if len(block.weights) else offsets
    mass = np.einsum("n,nj->j", block.all_weights(), is_known)
    return np.array([mass, weighted.sum(axis=0), np.einsum("nj,nj->j", weighted, offsets)])


def _highest(block: RowBlock) -> Array:
    return np.fmax.reduce(block.X).astype(np.float64)


@np.errstate(over="ignore", invalid="ignore")
def _column_moments(source: RowSource) -> tuple[Array, Array, Array]:
    """Each column's share of known cells, and their mean and variance."""
    means: Array = source.reduce(_highest, lambda a, b: np.fmax(a, b), source.n_features)
    for _ in range(2):  # from a value in the column, the mean of equal values is exact
        summarise = functools.partial(_known_sums, means)
        mass, first, second = source.reduce(summarise, operator.add, source.n_features)
        means = means + first / mass
    if not (is_finite := np.isfinite(second + means)).all():
        source.check_finite()
        raise ValueError(f"The variance of column {is_finite.argmin()} overflows float64.")
    return mass / source.n_rows, means, second / mass


def _under_prior(
    source: RowSource, count: int, mean: Array, covariance: Array, strength: float
) -> Problem:
    """A problem whose covariances are shrunk towards this one, which counts as `strength` rows."""
    prior = Prior(FULL.sizes(count, source.n_features))
    prior.concentration, prior.mean_precision = 1.0, 1e-3
    prior.degrees_of_freedom = source.n_features + max(strength - source.n_features, 0)
    prior.mean[:], prior.covariance[:] = mean, strength * covariance
    source = copy.copy(source)
    source.weight_unit = source.n_observations / source.n_rows
    return Problem(source, FULL, count, Floor(0.0, OWN_SHARE), is_small=True, prior=prior)


def _split(mixture: Mixture, count: int, deviations: Array) -> Moments:
    """Halve the heaviest components across their longest axes, until there are `count`."""
    mass, means, covariances = map(np.array, mixture.moments)
    hosts = np.argsort(-mass, kind="stable")[: count - len(mass)]
    values, vectors = np.linalg.eigh(covariances[hosts] / deviations / deviations[:, None])
    moves = _REACH * np.sqrt(values[:, -1:].clip(0)) * vectors[:, :, -1] * deviations
    mass[hosts] /= 2
    means[hosts] -= moves
    covariances[hosts] -= moves[:, :, None] * moves[:, None, :]
    halves = mass[hosts], means[hosts] + 2 * moves, covariances[hosts]
    return Moments(*map(np.concatenate, zip((mass, means, covariances), halves, strict=True)))


def _n_parameters(count: int, n_features: int) -> int:
    return FULL.n_parameters(count, n_features) + count * (n_features + 1)


def _grown(
    rows: RowSource, most: int, mean: Array, variances: Array, known_share: float
) -> Iterator[tuple[Problem, Mixture]]:
    """Mixtures of 1, 2, 4, ... and at last `most` components."""
    n_features, deviations, diagonal = len(mean), np.sqrt(variances), np.diag(variances)
    moments, strength = Moments(np.ones(1), mean[None], diagonal[None]), 1.0
    for is_final in (False, True):
        problem = _under_prior(rows, 1, mean, diagonal, strength)
        mixture = problem.run_accelerated(problem.build(moments), _TOLERANCE, _FIRST_STEPS).mixture
        moments = mixture.moments
        if not is_final:
            ratios = np.linalg.eigvalsh(moments.covariances / deviations / deviations[:, None])
            n_rows = np.array([rows.n_observations * known_share])
            strength = prior_strengths(ratios.clip(0), n_rows, n_features).item()
    yield problem, mixture
    whole, count = mixture.state.covariances[0], 1
    target = _PRIOR_WIDTH * (whole + _UNCORRELATED * (diagonal - whole))
    while count < most:
        count = min(2 * count, most)
        problem = _under_prior(rows, count, mean, target, n_features + 1)
        # Where the rows are few, stopping early is part of the shrinkage.
        n_steps = _FEWEST_STEPS + int(
            rows.n_observations / _n_parameters(count, n_features) / _ROWS_PER_STEP
        )
        start = problem.build(_split(mixture, count, deviations))
        mixture = problem.run_accelerated(start, _TOLERANCE, min(n_steps, _MOST_STEPS)).mixture
        yield problem, mixture


def _merit(fit: tuple[Problem, Mixture]) -> float:
    rows, mixture = fit[0].source, fit[1]
    evidence = weigh_evidence(rows, mixture.gaussians, np.log(mixture.weights))
    return evidence.log_likelihood - _PRICE * _n_parameters(*mixture.state.means.shape)


def grow_mixture(source: RowSource, count: int | None, rng: np.random.RandomState) -> Parameters:
    """A mixture of full covariances, of this size or else of the best."""
    (known, mean, variances), n_features = _column_moments(source), source.n_features
    is_constant = variances == 0
    variances[is_constant] = (_FLAT * np.maximum(np.abs(mean[is_constant]), 1)) ** 2
    rows = sample_of(source, sample_rows_for(count or _MOST_COMPONENTS, n_features), rng)
    affordable = 1 << int(max(rows.n_observations / (n_features + 1), 1)).bit_length() - 1
    with serial_blas(n_features**3):
        fits = list(
            _grown(rows, count or min(affordable, _MOST_COMPONENTS), mean, variances, known.mean())
        )
    problem, mixture = fits[-1] if count or len(fits) == 1 else max(fits, key=_merit)
    if rows.n_rows < source.n_rows:
        whole = copy.copy(source)
        whole.weight_unit = source.n_observations / source.n_rows
        mixture = problem.replace(source=whole).step(mixture)[1]
    means = np.where(is_constant, mean, mixture.state.means)
    covariances = np.where(
        is_constant | is_constant[:, None], np.diag(variances), mixture.state.covariances
    )
    return Parameters(mixture.weights, means, covariances)
