"""Drawing what a chunk's rows leave open, as stochastic EM does (Celeux and Diebolt 1985)."""

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.imputation import impute
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._distribution import draw_samples
from fastmix.mixture._em import Mixture


def _conditional_draws(
    gaussians: Gaussians, c: int, X: Array, n_jobs: int | None, rng: np.random.Generator
) -> Array:
    """X with its gaps drawn from one component, given the other cells.

    A free draw is moved by the regression on those cells (Hoffman and Ribak 1991).
    """
    kind, means, covariances, factors, box = gaussians
    if box and c == len(means):
        return np.where(np.isnan(X), rng.uniform(box.bounds[0], box.bounds[1], X.shape), X)
    own = slice(None) if kind.is_shared else slice(c, c + 1)
    centred = Gaussians(kind, np.zeros((1, X.shape[1])), covariances[own], factors[own])
    free = means[c] + draw_samples(kind, np.ones(1), *centred[1:3], len(X), rng)[0]
    return np.where(np.isnan(X), free + impute(X - free, centred, np.zeros(1), n_jobs), X)


def completed(
    chunk: ArraySource, mixture: Mixture, rng: np.random.Generator
) -> tuple[ArraySource, Array]:
    """The chunk with its gaps drawn from the mixture, and a component drawn for each row.

    The most probable values would understate how much the rows vary and the components overlap.
    """
    resp = mixture.evaluated(
        chunk.whole(), chunk.n_jobs, by_component=True, scores=True
    ).by_component
    left, hosts = rng.random(chunk.n_rows), np.zeros(chunk.n_rows, np.int64)
    for shares in resp.T[:-1]:
        left -= shares
        hosts += left >= 0
    if not chunk.has_gaps:
        return chunk, hosts
    X, is_gappy = chunk.X.copy(), np.isnan(chunk.X).any(axis=1)
    for c in np.unique(hosts[is_gappy]).tolist():
        rows = is_gappy & (hosts == c)
        X[rows] = _conditional_draws(mixture.gaussians, c, X[rows], chunk.n_jobs, rng)
    return chunk.replace(X=read_only(X), has_gaps=False), hosts
