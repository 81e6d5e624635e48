"""The mixture's part in summarising: it groups the summaries, and lends them a shape."""

import numpy as np

from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import DIAGONAL, CovarianceType
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.parameters import Gaussians, log_of
from fastmix._kernels.gaussian.floor import OWN_SHARE
from fastmix._kernels.gaussian.pack import LOG_ROOT_TWO_PI
from fastmix.mixture._em import Mixture
from fastmix.mixture._stream.state import Stream
from fastmix.mixture._stream.summaries import (
    Summaries,
    component_moments,
    most_summaries,
    storage_for,
)

_STRENGTH = 4  # rows for each direction, by which a host's shape counts in a summary's
_PATTERN_BITS, _FEW_GAPS = 4, 0.01  # a column that fewer rows lack gets no bit


def log_roots(kind: CovarianceType, factors: Array) -> Array:
    """Half the log determinant of each precision."""
    return np.log(kind.diagonals(factors)).sum(axis=1)


def _steadied(kind: CovarianceType, covariances: Array, rows: Array) -> Array:
    """Covariances on so many rows, shrunk towards the typical diagonal at their own sizes.

    A young stream's components are overfitted, and would set rows apart that belong together.
    """
    logs = np.log(kind.diagonals(covariances))
    typical = np.average(logs, axis=0, weights=rows)
    targets = np.exp(typical + (logs - typical).mean(axis=1, keepdims=True))
    strength = 2 * covariances[0].size
    shares = kind.shares(np.full(len(rows), strength), rows + strength)
    return covariances + shares * (DIAGONAL.converted(targets, kind, *targets.shape) - covariances)


def _open_columns(stream: Stream, kind: CovarianceType, shape: tuple[int, ...]) -> Array:
    """The columns with the most gaps, as many as leave room for each host with each pattern."""
    room = most_summaries(kind, shape[0], shape[1], 2**_PATTERN_BITS)
    count = min(_PATTERN_BITS, max(room // (2 * (shape[0] + 1)), 1).bit_length() - 1)
    count -= count < shape[1]  # one bit is for all the other columns
    columns = stream.known_weights.argsort(kind="stable")[: max(count, 0)]
    return columns[stream.known_weights[columns] < (1 - _FEW_GAPS) * stream.weight]


class Guide:
    """Each row and each summary has a *host*: the component that it belongs to.

    Its *stratum* is its host, its gaps in the gappiest columns, and whether it has other gaps. Only
    those in one stratum are joined, so that overlapping clusters are not mixed up, nor known values
    with drawn ones.
    """

    def __init__(self, stream: Stream, mixture: Mixture, n_jobs: int | None) -> None:
        own, means, _, factors, _ = self.components = mixture.gaussians
        (count, n_features), n_observations = means.shape, stream.n_observations
        self.mixture, self.n_jobs, self.kind = mixture, n_jobs, storage_for(own)
        self.unit = stream.weight / n_observations
        self.open_columns = _open_columns(stream, own, means.shape)
        self.room = most_summaries(own, count, n_features, 2 ** len(self.open_columns))
        self.precisions = own.converted(own.square(factors), self.kind, count, n_features)
        self.least_variances = stream.floor.under(np.zeros(n_features))
        rows = np.exp(mixture.log_weights) * n_observations
        shapes = _steadied(self.kind, component_moments(self.components)[1], rows)
        self.shapes = shapes * (count / self.room) ** (2 / n_features)  # which tile the host
        self.strength = _STRENGTH * (2 + n_features)

    @np.errstate(over="ignore", invalid="ignore")
    def _fits(self, means: Array, covariances: Array) -> Array:
        """Each component's mean weighted log density over rows with each of these moments."""
        fits = evaluate(
            means, self.components, self.mixture.log_weights, self.n_jobs, by_component=True
        ).by_component
        precisions = self.precisions.reshape(len(self.precisions), -1)
        fits[:, : len(precisions)] -= product(covariances.reshape(len(means), -1), precisions.T) / 2
        return np.where(fits == fits, fits, -np.inf)

    def strata_of(self, hosts: Array, known: Array) -> Array:
        if not len(self.open_columns):
            return hosts
        has_others = np.delete(known, self.open_columns, axis=1).min(axis=1, initial=1) < 1
        bits = np.column_stack([known[:, self.open_columns] == 0, has_others])
        return hosts + len(self.shapes) * (bits @ (1 << np.arange(bits.shape[1])))

    def strata(self, summaries: Summaries) -> Array:
        if not len(summaries.mass):
            return np.empty(0, np.int64)
        hosts = self._fits(summaries.means, summaries.covariances).argmax(axis=1)
        return self.strata_of(hosts, summaries.known)

    def doubts(self, summaries: Summaries) -> Array:
        """The share of each summary's covariance that is its host's shape, for want of rows."""
        return self.strength / (summaries.mass / self.unit + self.strength)

    def gaussians(self, summaries: Summaries, strata: Array) -> Gaussians:
        hosts = strata % len(self.shapes)
        doubts = self.doubts(summaries).reshape(self.kind.shape(len(hosts), 1))
        covariances = summaries.covariances * (1 - doubts) + self.shapes[hosts] * doubts
        variances = self.kind.diagonals(covariances)
        variances += OWN_SHARE * variances + self.least_variances
        factors = self.kind.factorise(covariances, self.n_jobs)
        return Gaussians(self.kind, summaries.means, covariances, factors)

    def misfit(self, summaries: Summaries) -> float:
        """The log-likelihood per row that the mixture loses, where summaries do better."""
        kind, means, covariances, factors, _ = self.gaussians(summaries, self.strata(summaries))
        shares = summaries.mass / summaries.mass.sum()
        own = log_of(shares) + log_roots(kind, factors) - means.shape[1] * (LOG_ROOT_TWO_PI + 0.5)
        gains = own - self._fits(means, covariances).max(axis=1)
        return float((shares * np.maximum(gains, 0)).sum())
