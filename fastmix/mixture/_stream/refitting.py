"""Fitting a stream's mixture afresh, to its proxy rows and its latest chunk."""

import contextlib
from collections.abc import Iterable

import numpy as np
import scipy.optimize

from fastmix._data.dense import ArraySource
from fastmix._gaussian.covariance import CovarianceType, NotPositiveDefiniteError
from fastmix._gaussian.evaluation import evaluate
from fastmix._kernels.gaussian.search import SAME
from fastmix.mixture._automatic_start import short_run
from fastmix.mixture._diagnosis import standing
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._starts import reordered
from fastmix.mixture._stream.proxies import proxy_rows, rows_wanted
from fastmix.mixture._stream.state import Stream


def rows_for_refit(
    stream: Stream, chunk: ArraySource, kind: CovarianceType, count: int, rng: np.random.Generator
) -> ArraySource:
    """Rows that stand for the stream's, and then the chunk's own. They are at least `count`."""
    parts = [(chunk.X, chunk.own_weights(), np.asarray(chunk.row_numbers))]
    if stream.n_rows:
        n_wanted = rows_wanted(kind, count, chunk.n_features)
        X, weights, owners = proxy_rows(stream.summaries, stream.n_observations, n_wanted, rng)
        parts.insert(0, (X, weights, stream.summaries.first_rows[owners]))
    X, weights, numbers = map(np.concatenate, zip(*parts, strict=True))
    if len(X) < count:
        X, weights, numbers = (part.repeat(count, axis=0) for part in (X, weights / count, numbers))
    is_plain = (weights == 1).all()
    rows = ArraySource(X, None if is_plain else weights, chunk.n_jobs, allow_nan=True)
    n_observations = max(stream.n_rows + chunk.n_rows, rows.total_weight)
    return rows.replace(row_numbers=rows._with_weight(numbers), n_observations=n_observations)


def best_of(problem: Problem, current: Mixture | None, starts: Iterable[Mixture]) -> Run:
    """The best short run. That from the current mixture wins a tie."""
    runs = []
    if current:
        with contextlib.suppress(NotPositiveDefiniteError):  # which only a fixed floor allows
            runs.append(short_run(problem, problem.build(current.moments, current)))
    n_current = len(runs)
    try:
        runs += [short_run(problem, start) for start in starts]
    except NotPositiveDefiniteError:
        if not runs:
            raise

    def rank(i: int) -> tuple:
        soundness, score = standing(problem, runs[i])
        return soundness, score + (SAME if i < n_current else 0.0)

    return runs[max(range(len(runs)), key=rank)]


def in_order_of(earlier: Mixture, problem: Problem, mixture: Mixture) -> Mixture:
    """The mixture with its components numbered so that as much weight as can be keeps its label."""
    gaussians, count = mixture.gaussians._replace(box=None), problem.n_components
    resp = evaluate(
        earlier.state.means,
        gaussians,
        mixture.log_weights[:count],
        problem.source.n_jobs,
        by_component=True,
        scores=True,
    ).by_component
    order = scipy.optimize.linear_sum_assignment(resp * earlier.weights[:, None], maximize=True)[1]
    return mixture if (order == np.arange(count)).all() else reordered(problem, mixture, order)
