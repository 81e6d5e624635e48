"""What `partial_fit` keeps beside the fitted attributes, and how it starts from a given model."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._scoring import MixtureModel
from fastmix.mixture._stream.grids import Grids
from fastmix.mixture._stream.summaries import (
    NO_ROW,
    Summaries,
    component_moments,
    empty_at,
    storage_for,
)


class Past(NamedTuple):
    """What a model needs to know about its rows, if its components are to stand for them."""

    weight: float
    n_rows: int  # that have weight
    floor: tuple = ()
    steps: Array | None = None  # of the columns' grids

    @classmethod
    def of(cls, problem: Problem) -> "Past":
        source, columns = problem.source, problem.columns
        steps = columns.steps.copy() if columns else None
        return cls(source.total_weight, source.n_rows, tuple(problem.floor), steps)


class Stream(NamedTuple):
    """A stream between two chunks. Its parts are never changed in place."""

    weight: float
    n_rows: int  # that have weight
    next_row: int  # its number, which counts those without weight too
    floor: Floor
    summaries: Summaries
    grids: Grids
    extremes: Array | None  # of the columns, if there is noise
    known_weights: Array  # for each column, of the rows that have it
    refit_weights: Array  # the same at the last refit
    seed: int
    misfit: float | None = None  # of the mixture, at the last refit: see `Guide.misfit`
    warned: tuple[str, ...] = ()
    suspected: tuple[tuple[str, int], ...] = ()  # faults, each with the row count when it is due
    storage: str = ""  # the covariance type that has the parameters' shapes
    checksum: int = 0  # of the parameters, which shows if the caller has assigned others

    @property
    def n_observations(self) -> float:
        return max(self.n_rows, self.weight)

    def as_plain(self) -> dict[str, Any]:
        """Without private classes, for pickles."""
        return {
            name: tuple(value) if isinstance(value, tuple) else value
            for name, value in self._asdict().items()
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Stream":
        classes = {"floor": Floor, "summaries": Summaries, "grids": Grids}
        return cls(**plain | {name: own(*plain[name]) for name, own in classes.items()})


def checksum(model: MixtureModel) -> int:
    """Of the attributes that decide a model's densities."""
    arrays = model.weights_, model.means_, model.precisions_cholesky_
    return zlib.crc32(b"".join(np.asarray(each, "<f8").tobytes() for each in arrays))


def new_stream(kind: CovarianceType, n_features: int, seed: int) -> Stream:
    none = empty_at(storage_for(kind), np.empty((0, n_features)), np.empty(0, np.int64))
    zeros = np.zeros(n_features)
    return Stream(0.0, 0, 0, Floor(), none, Grids.unknown(n_features), None, zeros, zeros, seed)


def _components(mixture: Mixture, floor: Floor, weight: float) -> Summaries:
    """A summary for each component that has weight."""
    own, shares = mixture.gaussians, np.exp(mixture.log_weights)
    means, covariances = component_moments(
        own._replace(covariances=floor.remove(own.kind, own.covariances))
    )
    mass = shares * (weight / shares.sum())
    first_rows, known = np.full(len(mass), NO_ROW), np.ones(means.shape)
    return Summaries(mass, means, covariances, 0 * mass, first_rows, known).at(mass > 0)


def stream_from(mixture: Mixture, past: Past, floor: Floor, seed: int) -> Stream:
    """The stream of a model whose rows are gone."""
    summaries = _components(mixture, floor, past.weight)
    variances, means = summaries.kind.diagonals(summaries.covariances), summaries.means
    constants = np.where(((variances == 0) & (means == means[0])).all(axis=0), means[0], np.nan)
    steps = np.zeros(len(constants)) if past.steps is None else past.steps
    weights = np.full(len(constants), past.weight)
    return Stream(
        past.weight,
        past.n_rows,
        past.n_rows,
        floor,
        summaries,
        Grids.known(steps, constants, past.weight),
        mixture.box.bounds if mixture.box else None,
        weights,
        weights,
        seed,
    )
