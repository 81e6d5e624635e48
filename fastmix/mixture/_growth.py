"""A mixture that is made for imputing: grown by splits, under a prior. See docs/numerics.md."""

import math
import operator
from collections.abc import Iterator

import numpy as np

from fastmix._data.dense import ArraySource, sample_of, subset_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL
from fastmix._gaussian.moments import Moments
from fastmix._kernels.gaussian.degeneracy import outlier_reach
from fastmix._kernels.gaussian.floor import OWN_SHARE
from fastmix._kernels.gaussian.state import Prior
from fastmix.mixture._automatic_start import sample_rows_for
from fastmix.mixture._distribution import Parameters
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._pooling import prior_strengths
from fastmix.mixture._rare_columns import Components, doubted
from fastmix.mixture._scoring import weigh_evidence

_MOST_COMPONENTS = 16
_TOLERANCE, _FIRST_STEPS, _MOST_FIRST_STEPS = 1e-4, 4, 300
_ROWS_FOR_TWO_STEPS = 4  # for each parameter
_REACH = 0.8  # deviations, by which a split moves each half: the mean of half a Gaussian
_UNCORRELATED = 0.2  # the share of its diagonal in the prior's covariance
_NARROWER = 0.5  # if the components' variance falls to this share of the prior's, they go on
_PRICE = 0.5  # of a parameter, in log-likelihood. Under the prior, each is far from free
_PATIENCE = 2  # sizes in a row that gain nothing
_FAR = 3  # deviations, beyond which a few outliers put themselves
_THINNEST = 1e-9  # of a column's variance, in the prior
_FLAT = 1e-3  # of a constant column's value: its deviation


def _known_weights(block: RowBlock) -> Array:
    block.check_finite()
    return np.einsum("n,nj->j", block.all_weights(), block.X == block.X)


def _rows_to_fit(source: RowSource, count: int, rng: np.random.RandomState) -> ArraySource:
    """All the rows, or a sample in which each column is known often enough."""
    wanted = sample_rows_for(count, source.n_features)
    known = source.reduce(_known_weights, operator.add, source.n_features)
    rows = sample_of(source, int(min(wanted * source.n_rows / known.min(), source.n_rows)), rng)
    if rows.n_rows > 2 * wanted:
        order, is_kept = rng.permutation(rows.n_rows), np.empty(rows.n_rows, bool)
        is_known = ~np.isnan(rows.X[order])
        is_kept[order] = (is_known & (is_known.cumsum(axis=0) <= wanted)).any(axis=1)
        rows, share = subset_of(rows, is_kept), rows.n_observations / rows.n_rows
        rows.n_observations = share * rows.n_rows
    return rows


class _Table:
    """Rows in memory, and each column's moments over its known cells."""

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, rows: ArraySource) -> None:
        rows.weight_unit = rows.n_observations / rows.n_rows  # which the prior is weighed against
        self.rows, is_known = rows, rows.X == rows.X
        self.weights = is_known * rows.whole().all_weights()[:, None]
        self.mass = self.weights.sum(axis=0)
        self.means = np.fmax.reduce(rows.X).astype(np.float64)
        for _ in range(2):  # from a value in the column, the mean of equal values is exact
            self.offsets = np.where(is_known, rows.X - self.means, 0)
            self.means += np.einsum("nj,nj->j", self.weights, self.offsets) / self.mass
        variances = np.einsum("nj,nj,nj->j", self.weights, self.offsets, self.offsets) / self.mass
        if not (is_finite := np.isfinite(variances)).all():
            raise ValueError(f"The variance of column {is_finite.argmin()} overflows float64.")
        self.is_constant = variances == 0
        self.variances = np.where(
            self.is_constant, (_FLAT * np.abs(self.means).clip(1)) ** 2, variances
        )
        self.deviations = np.sqrt(self.variances)
        self._problems: dict[int, Problem] = {}

    def outlying_rows(self) -> Array:
        """A mask of those that multiply the variance of some column."""
        sizes, is_outlier = np.abs(self.offsets), np.zeros(self.rows.n_rows, bool)
        for j in np.flatnonzero(sizes.max(axis=0) > _FAR * self.deviations):
            is_known = self.weights[:, j] > 0
            offsets, weights, mass = (
                self.offsets[is_known, j],
                self.weights[is_known, j],
                self.mass[j],
            )
            if reach := outlier_reach(offsets, weights, mass, 0.0, mass * self.variances[j], 0.0):
                is_outlier |= sizes[:, j] >= reach
        return is_outlier

    def fitted(
        self, start: Moments, covariance: Array, strength: float, tolerance: float, n_steps: int
    ) -> Mixture:
        """EM under a prior for the covariances, which counts as `strength` rows."""
        count, n_features = start.means.shape
        prior = Prior(FULL.sizes(count, n_features))
        prior.concentration, prior.mean_precision = 1.0, 1e-12
        prior.degrees_of_freedom = max(strength, n_features)
        prior.mean[:], prior.covariance[:] = self.means, strength * covariance
        if count not in self._problems:  # each has the rows bound to it
            self._problems[count] = Problem(self.rows, FULL, count, Floor(0.0, OWN_SHARE), True)
        problem = self._problems[count] = self._problems[count].replace(prior=prior)
        return problem.run_accelerated(problem.build(start), tolerance, n_steps).mixture

    def one_gaussian(self) -> Mixture:
        """It is shrunk towards its diagonal, by as much as a first fit suggests."""
        diagonal, known = np.diag(self.variances), self.mass / self.rows.n_rows
        # A step takes a column only as far as it is known.
        least = known.min()
        stopping = _TOLERANCE * least**2, min(math.ceil(_FIRST_STEPS / least), _MOST_FIRST_STEPS)
        start = Moments(np.ones(1), self.means[None], diagonal[None])
        moments = self.fitted(start, diagonal, least, *stopping).moments
        ratios = np.linalg.eigvalsh(
            moments.covariances / self.deviations / self.deviations[:, None]
        )
        n_rows = np.array([self.rows.n_observations * known.mean()])
        strength = prior_strengths(ratios.clip(0), n_rows, len(known)).item()
        return self.fitted(moments, diagonal, strength, *stopping)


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


def _usual_covariance(table: _Table, mixture: Mixture) -> Array:
    """The components' mean covariance, with its correlations lowered."""
    values = mixture.state
    usual = FULL.pooled(
        values.row_covariances if len(values.mass) > 1 else values.covariances, values.mass
    )[0]
    diagonal = _UNCORRELATED * usual.diagonal() + _THINNEST * table.variances
    return (1 - _UNCORRELATED) * usual + np.diag(diagonal)


def _grown(table: _Table, most: int) -> Iterator[Mixture]:
    """Mixtures of 1, 2, 4, ... and at last `most` components."""
    rows, count = table.rows, 1
    yield (mixture := table.one_gaussian())
    target = _usual_covariance(table, mixture)
    while count < most:
        count = min(2 * count, most)
        # Where the rows are few, stopping early is part of the shrinkage.
        per_parameter = rows.n_observations / _n_parameters(count, rows.n_features)
        n_steps = 2 if per_parameter >= _ROWS_FOR_TWO_STEPS else 1
        moments, is_narrower = _split(mixture, count, table.deviations), True
        while is_narrower:  # as when clusters come apart
            mixture = table.fitted(moments, target, rows.n_features + 1, _TOLERANCE, n_steps)
            moments, before, target = mixture.moments, target, _usual_covariance(table, mixture)
            is_narrower = bool((target.diagonal() < _NARROWER * before.diagonal()).any())
        yield mixture


def _of_best_size(table: _Table) -> Mixture:
    rows, merits, mixtures = table.rows, [], []
    affordable = max(int(rows.n_observations / (rows.n_features + 1)), 1)
    for mixture in _grown(table, min(1 << affordable.bit_length() - 1, _MOST_COMPONENTS)):
        evidence = weigh_evidence(rows, mixture.gaussians, np.log(mixture.weights))
        merits.append(evidence.log_likelihood - _PRICE * _n_parameters(*mixture.state.means.shape))
        mixtures.append(mixture)
        if len(merits) - np.argmax(merits) > _PATIENCE:
            break
    return mixtures[np.argmax(merits)]


def grow_mixture(source: RowSource, count: int | None, rng: np.random.RandomState) -> Parameters:
    """A mixture of full covariances, of this size or else of the best."""
    whole = table = _Table(_rows_to_fit(source, count or _MOST_COMPONENTS, rng))
    is_outlier = whole.outlying_rows() if count != 1 else np.zeros(1, bool)
    # Outliers would make the prior far too wide. They get a Gaussian that is as wide as the table.
    has_outliers = bool(
        is_outlier.any() and (whole.weights[~is_outlier].sum(axis=0) > whole.mass / 2).all()
    )
    if has_outliers:
        table = _Table(subset_of(whole.rows, ~is_outlier))
    with serial_blas(source.n_features**3):
        mixture = list(_grown(table, count - has_outliers))[-1] if count else _of_best_size(table)
        weights, own = mixture.weights, Components(FULL, *mixture.gaussians[1:3])
        _, means, covariances = doubted(own, table.rows, table.means, table.variances)
        if has_outliers:
            wide, share = (
                whole.one_gaussian().state,
                1 - table.rows.total_weight / whole.rows.total_weight,
            )
            weights = np.append(weights * (1 - share), share)
            means, covariances = (
                np.vstack([means, wide.means]),
                np.vstack([covariances, wide.covariances]),
            )
    is_flat = whole.is_constant
    covariances = np.where(is_flat | is_flat[:, None], np.diag(whole.variances), covariances)
    return Parameters(weights, np.where(is_flat, whole.means, means), covariances)
