"""Learning from one chunk: a step of incremental EM, or a refit once the past has been outdated.

See Neal and Hinton (1998), A view of the EM algorithm that justifies incremental variants.
"""

import numpy as np

from fastmix._data.checks import is_auto
from fastmix._data.dense import ArraySource
from fastmix._data.randomness import RandomNumbers
from fastmix._data.sources import take_numbers
from fastmix._engine.memory import Array
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._fitting import EMEstimator
from fastmix.mixture._floors import Floor
from fastmix.mixture._noise import around_both, box_around, extremes_of, widened
from fastmix.mixture._slopes import profile_table
from fastmix.mixture._stream.absorbing import MOST_GROWTH, absorb, arrival, redrawn
from fastmix.mixture._stream.findings import is_review_due, new_warnings
from fastmix.mixture._stream.grids import grids_after, rounding_of
from fastmix.mixture._stream.guide import Guide
from fastmix.mixture._stream.refitting import best_of, in_order_of, rows_for_refit
from fastmix.mixture._stream.state import Stream
from fastmix.mixture._stream.summaries import Summaries

_MOST_MISFIT = 0.02  # by which `Guide.misfit` may grow between two refits
_MOST_SURPLUS = 0.1  # share of all the weight that may arrive where it was not expected
_TOLERANCE = 1e-5  # of a refit's gain per row: proxy rows are less exact than this


def floor_for(reg_covar: float | str, earlier: Floor, gaussians: Gaussians) -> Floor:
    """The automatic floor stays as the last fit set it, or else follows from the model's widths."""
    if not is_auto(reg_covar):
        return Floor.fixed(float(reg_covar))
    return earlier if earlier.own_share else Floor.below(gaussians)


def _known_weights(chunk: ArraySource) -> Array | float:
    if not chunk.has_gaps:
        return chunk.total_weight
    return np.einsum("i,ij->j", chunk.own_weights(), ~np.isnan(chunk.X))


def _counted(stream: Stream, chunk: ArraySource, n_given: int, has_noise: bool) -> Stream:
    """The stream with the chunk in everything but its summaries."""
    n_rows, extremes = stream.n_rows + chunk.n_rows, None
    if has_noise:
        earlier = stream.summaries.means if stream.extremes is None else stream.extremes
        extremes = around_both(earlier, extremes_of(chunk))
    return stream._replace(
        weight=stream.weight + chunk.total_weight,
        n_rows=n_rows,
        next_row=stream.next_row + n_given,
        grids=grids_after(stream.grids, chunk, n_rows),
        extremes=extremes,
        known_weights=stream.known_weights + _known_weights(chunk),
    )


def _summarised(
    stream: Stream, chunk: ArraySource, mixture: Mixture, rng: np.random.Generator
) -> Summaries:
    guide = Guide(stream, mixture, chunk.n_jobs)
    summaries = redrawn(guide, stream.summaries, rng)
    return absorb(guide, summaries, arrival(guide, summaries, chunk, rng))


def with_rows(stream: Stream, rows: ArraySource, mixture: Mixture) -> Stream:
    """The stream with some rows that the mixture has already learnt from."""
    stream = _counted(stream, rows, rows.n_rows, mixture.box is not None)
    return stream._replace(
        summaries=_summarised(stream, rows, mixture, np.random.default_rng(stream.seed))
    )


def _step(problem: Problem, start: Mixture, earlier: Floor, share: float) -> tuple[float, Mixture]:
    """One EM step, in which the earlier rows keep their moments and the chunk has this share."""
    past = Moments(
        start.weights * ((1 - share) / (1.0 if problem.box else start.weights.sum())),
        start.gaussians.means,
        earlier.remove(problem.kind, start.gaussians.covariances),
    )
    return problem.step(
        start, lambda new: merge(problem.kind, past, new._replace(mass=new.mass * share))
    )


def _on_chunk(model: EMEstimator, earlier: Floor, chunk: ArraySource) -> Problem:
    gaussians = model._gaussians()
    problem = model._problem_under(chunk, floor_for(model.reg_covar, earlier, gaussians), None)
    if model.noise:
        problem.box = widened(gaussians.box, chunk) if gaussians.box else model._problem(chunk).box
    return problem


def _without_refit(
    before: Stream, stream: Stream, chunk: ArraySource, mixture: Mixture, rng: np.random.Generator
) -> Stream | None:
    """The stream with the chunk summarised, or None if a refit is due."""
    summaries = stream.summaries
    if (
        (stream.known_weights > (1 + MOST_GROWTH) * stream.refit_weights).any()
        or is_review_due(stream)
        or stream.grids.differs_from(before.grids)
        or (stream.extremes is None) != (before.extremes is None)
    ):
        return None
    guide = Guide(stream, mixture, chunk.n_jobs)
    new = arrival(guide, summaries, chunk, rng)
    if new.surplus.sum() > _MOST_SURPLUS * stream.weight:
        return None
    usual = guide.misfit(summaries) if stream.misfit is None else stream.misfit
    summaries = absorb(guide, summaries, new)
    if guide.misfit(summaries) > usual + _MOST_MISFIT:
        return None
    return stream._replace(summaries=summaries, misfit=usual)


def _refit(
    model: EMEstimator,
    before: Stream,
    stream: Stream,
    chunk: ArraySource,
    current: Mixture | None,
    rng: np.random.Generator,
) -> tuple[Problem, Run]:
    kind = model._kind()
    rows = rows_for_refit(before, chunk, kind, model._count, rng)
    rounding = rounding_of(stream.grids, rows)
    columns = profile_table(rows, find_relations=kind.has_matrices, rounding=rounding)
    problem = model._problem(rows, columns).replace(tolerance=_TOLERANCE)
    if stream.extremes is not None:
        problem = problem.replace(box=box_around(problem, stream.extremes))
    with RandomNumbers(int(rng.integers(2**31))) as seeds:
        starts = (next(iter(model._starts(problem, seeds))) for _ in range(model.n_init))
        best = best_of(problem, current, starts).unshrunk
    if current and not model._has_given_parameters():
        best = in_order_of(current, problem, best)
    return model._finished(problem, problem.run(best, model.tol, int(model.max_iter)))


def learn(
    model: EMEstimator, before: Stream, chunk: ArraySource, n_given: int
) -> tuple[Stream, list[Warning]]:
    """Set the fitted attributes. The chunk has `n_given` rows with those of no weight."""
    numbers = take_numbers(chunk.row_numbers, np.arange(chunk.n_rows))
    chunk = chunk.replace(row_numbers=before.next_row + numbers)
    rng = np.random.default_rng([before.seed, before.next_row])
    stream, mixture = _counted(before, chunk, n_given, model.noise), None
    if before.n_rows:
        problem = _on_chunk(model, stream.floor, chunk)
        start, share = model._resume(problem), chunk.total_weight / stream.weight
        bound, mixture = _step(problem, start, stream.floor, share)
        if after := _without_refit(before, stream, chunk, start, rng):
            model._set_parameters(mixture.weights, mixture.gaussians)
            model.lower_bound_, model.lower_bounds_, model.n_iter_ = bound, [bound], 1
            model.converged_ = False
            return after._replace(floor=problem.floor), []
    problem, run = _refit(model, before, stream, chunk, mixture, rng)
    model._record(problem, run)
    stream = stream._replace(floor=problem.floor, refit_weights=stream.known_weights)
    summaries = _summarised(stream, chunk, run.mixture, rng)
    misfit = Guide(stream, run.mixture, chunk.n_jobs).misfit(summaries)
    stream = stream._replace(
        summaries=summaries._replace(recent_mass=0 * summaries.mass), misfit=misfit
    )
    return new_warnings(model, before, stream, problem, run)
