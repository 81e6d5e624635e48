"""Stepwise EM: one EM step for each chunk, blended with what the earlier chunks gave."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import is_auto
from fastmix._data.dense import ArraySource, in_memory
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._automatic_start import sample_rows_for
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor

# The first w of the stream's weight W counts as (w / W) to this power. Early rows, which a worse
# model shared out, then fade, at a cost of a third more variance than a plain average has.
_FADING = 2
# A fit to n rows loses about 1 / 2n per parameter on new rows, and single steps mend that slowly
# where clusters overlap. This many rows leave only 0.01 to mend.
_ROWS_PER_PARAMETER = 50
_MOST_RESERVE_CELLS = 1 << 21


class Stream(NamedTuple):
    """What `partial_fit` keeps beside the fitted attributes. It is pickled as a plain dict."""

    weight: float  # of all the rows so far
    floor: tuple | None = None
    reserve: tuple[Array, Array] | None = None  # the first rows and their weights
    n_fitted: int = 0  # rows of the reserve


def stream_from(gaussians: Gaussians, chunk: RowSource) -> Stream:
    """For a model that was given, not fitted. One chunk may be too small to judge anything by."""
    count, n_features = gaussians.means.shape
    n_rows = max(chunk.n_rows, sample_rows_for(count, n_features))
    return Stream(n_rows * chunk.weight_unit)


def floor_for(stream: Stream, reg_covar: float | str, gaussians: Gaussians) -> Floor:
    """The automatic floor stays as the start set it, or else follows from the model's widths."""
    if not is_auto(reg_covar):
        return Floor.fixed(float(reg_covar))
    if (floor := Floor(*stream.floor or ())).own_share:
        return floor
    return Floor.below(gaussians)


def step_on_chunk(problem: Problem, mixture: Mixture, weight_seen: float) -> tuple[float, Mixture]:
    """The chunk's mean log-likelihood before the step, and the mixture after it."""
    share = -math.expm1(-_FADING * math.log1p(problem.source.total_weight / weight_seen))
    covariances = problem.floor.remove(problem.kind, mixture.gaussians.covariances)
    past = Moments(
        mixture.weights * ((1 - share) / (1.0 if problem.box else mixture.weights.sum())),
        mixture.gaussians.means,
        covariances,
    )
    return problem.step(
        mixture, lambda new: merge(problem.kind, past, new._replace(mass=new.mass * share))
    )


def _rows_to_keep(count: int, n_features: int) -> int:
    """Enough for full covariances, and so for every type."""
    n_parameters = count * (n_features + 1) * (n_features + 2) // 2
    wanted = min(_ROWS_PER_PARAMETER * n_parameters, _MOST_RESERVE_CELLS // n_features)
    return max(wanted, sample_rows_for(count, n_features))


def keep_young_rows(
    stream: Stream, chunk: RowSource, count: int, is_first: bool
) -> tuple[tuple[Array, Array] | None, RowSource | None]:
    """The reserve after this chunk, and the rows to fit afresh if that is due.

    A start from few rows would be poor for good. So rows are kept until there are
    enough, and fitted again whenever their number has doubled.
    """
    enough = _rows_to_keep(count, chunk.n_features)
    if stream.reserve is None and (not is_first or chunk.n_rows >= enough):
        return None, chunk if is_first else None
    rows = in_memory(chunk).whole()
    rows.check_finite()
    X, weights = np.array(rows.X), rows.all_weights() * chunk.weight_unit
    if stream.reserve is not None:
        X = np.concatenate([stream.reserve[0], X])
        weights = np.concatenate([stream.reserve[1], weights])
    is_due = len(X) >= min(2 * stream.n_fitted, enough)
    to_fit = ArraySource(X, weights, chunk.n_jobs, allow_nan=True) if is_due else None
    return (X, weights) if len(X) < enough else None, to_fit
