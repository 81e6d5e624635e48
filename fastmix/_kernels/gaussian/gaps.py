"""Densities and moments of rows with missing (NaN) cells, through the stages for complete rows.

Under one component, a row's gaps are filled with their conditional means. The density of the known
cells is then that of the filled row, over that of the gaps at their mean. The expected moments are
those of the filled row, plus the conditional covariance of the gaps. Components share a row's gaps,
so a block of them is solved at once, one in each lane.
"""

import math
from typing import NamedTuple

from fastmix._engine.elementary import log
from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import Block, fill, fma, lanes, load, store, total, where
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.gaussian.density import (
    DiagonalModel,
    FullModel,
    component_densities,
    log_densities,
)
from fastmix._kernels.gaussian.scatter import (
    FIRST,
    MASS,
    SECOND,
    DiagonalSums,
    FullSums,
    add_moments,
    add_scatter,
    total_mass,
)
from fastmix._kernels.gaussian.workspace import Workspace

_LOG_TWO_PI = math.log(2 * math.pi)
_START, _FEATURE, _ROW = range(
    3
)  # rows of a workspace's `gaps`: each row's first gap, and each gap's place


class GappyFullModel(NamedTuple):
    complete: FullModel
    panels: Array  # for each block of components: the precisions' rows, and then the means


class GappyDiagonalModel(NamedTuple):
    complete: DiagonalModel
    absent: Array  # stands in for a gap's whitened square, and cancels its normalising constant


class GappyFullSums(NamedTuple):
    complete: FullSums
    model: GappyFullModel


class GappyDiagonalSums(NamedTuple):
    complete: DiagonalSums
    model: GappyDiagonalModel


class Imputation(NamedTuple):
    """In place of sums: the moments of each gap over the Gaussians, by West's (1979) updates."""

    mass: Array  # for each row
    means: Array
    scatter: Array  # the variance times the mass
    model: GappyFullModel


@inline
def _list_gaps(tile: Array, n_features: int, span: int, gaps: Array) -> None:
    """Number the tile's gaps row by row, and note where each lies."""
    count = 0
    for t in range(span):
        gaps[_START, t] = count
        for j in range(n_features):
            gaps[_FEATURE, count], gaps[_ROW, count] = j, t
            count += math.isnan(tile[j, t])
    gaps[_START, span] = count


@stage
def _solve_row(
    panel: Array, tile: Array, t: int, gaps: Array, solved: Array, fills: Array
) -> Block:
    """For a block of components: -log of the density of one row's gaps, at their means.

    Those means go into `fills`, and their covariance into `solved`.
    """
    start, n_features = gaps[_START, t], panel.shape[1]
    missing, means = gaps[_FEATURE, start : gaps[_START, t + 1]], panel[n_features]
    count, offsets, pulls = len(missing), solved[n_features], solved[n_features + 1]
    zero = logs = fill(panel, 0.0, 1, BLOCK)
    for j in range(n_features):
        store(offsets, (j, 0), load(means, (j, 0), 1, BLOCK) * -1.0 + tile[j, t])
    for j in missing:
        store(offsets, (j, 0), zero)
    for a in range(count):
        pull = zero
        for j in range(n_features):
            pull = fma(
                load(panel, (missing[a], j, 0), 1, BLOCK), load(offsets, (j, 0), 1, BLOCK), pull
            )
        store(pulls, (a, 0), pull)
        for b in range(count):
            store(solved, (a, b, 0), load(panel, (missing[a], missing[b], 0), 1, BLOCK))
    # Gauss-Jordan inversion in place. Multiplying by the inverse afterwards would miss a thin axis.
    for a in range(count):
        pivot = load(solved, (a, a, 0), 1, BLOCK)
        logs += where(pivot > 0.0, log(pivot), math.nan)
        inverse = (zero + 1.0) / pivot
        store(solved, (a, a, 0), zero + 1.0)
        pull = load(pulls, (a, 0), 1, BLOCK) * inverse
        store(pulls, (a, 0), pull)
        for b in range(count):
            store(solved, (a, b, 0), load(solved, (a, b, 0), 1, BLOCK) * inverse)
        for other in range(count):
            if other != a:
                factor = load(solved, (other, a, 0), 1, BLOCK) * -1.0
                store(solved, (other, a, 0), zero)
                store(pulls, (other, 0), fma(factor, pull, load(pulls, (other, 0), 1, BLOCK)))
                for b in range(count):
                    value = load(solved, (other, b, 0), 1, BLOCK)
                    store(
                        solved, (other, b, 0), fma(factor, load(solved, (a, b, 0), 1, BLOCK), value)
                    )
    for a in range(count):
        store(
            fills,
            (start + a, 0),
            load(means, (missing[a], 0), 1, BLOCK) - load(pulls, (a, 0), 1, BLOCK),
        )
    return fma(logs, -0.5, count * _LOG_TWO_PI / 2)


@inline
def _fill_tile(tile: Array, span: int, gaps: Array, fills: Array, lane: int) -> None:
    for i in range(gaps[_START, span]):
        tile[gaps[_FEATURE, i], gaps[_ROW, i]] = fills[i, lane]


@inline
def _needs_solving(gaps: Array, resp: Array, t: int, first: int, last: int) -> bool:
    """Whether the row has gaps, and a share in any of these components."""
    share = 0.0
    for c in range(first, last):
        share += resp[c, t]
    return (share != 0) & (gaps[_START, t + 1] > gaps[_START, t])


@log_densities.register(GappyFullModel)
def _full(model: GappyFullModel, work: Workspace, worker: int, n_features: int, span: int) -> None:
    tile, gaps, out = work.tile[worker], work.gaps[worker], work.resp[worker]
    solved, fills, count = work.solved[worker], work.fills[worker], len(model.complete.offsets)
    corrections = fills[len(fills) - span :]
    _list_gaps(tile, n_features, span, gaps)  # the later stages use these lists too
    for first in range(0, count, BLOCK):
        for t in range(span):
            correction = fill(fills, 0.0, 1, BLOCK)
            if gaps[_START, t + 1] > gaps[_START, t]:
                correction = _solve_row(model.panels[first // BLOCK], tile, t, gaps, solved, fills)
            store(corrections, (t, 0), correction)
        for c in range(first, min(first + BLOCK, count)):
            _fill_tile(tile, span, gaps, fills, c - first)
            component_densities(
                model.complete, c, tile, n_features, span, work.strip[worker], out[c]
            )
            for t in range(span):
                out[c, t] += corrections[t, c - first]


@add_moments.register(GappyFullSums)
def _full_sums(
    sums: GappyFullSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, gaps, resp = work.tile[worker], work.gaps[worker], work.resp[worker]
    solved, fills, centred = work.solved[worker], work.fills[worker], work.centred[worker]
    references, tables = sums.complete.references, sums.complete.tables[part]
    for first in range(0, len(references), BLOCK):
        last = min(first + BLOCK, len(references))
        for t in range(span):
            if _needs_solving(gaps, resp, t, first, last):
                _solve_row(sums.model.panels[first // BLOCK], tile, t, gaps, solved, fills)
                missing = gaps[_FEATURE, gaps[_START, t] : gaps[_START, t + 1]]
                for a in range(len(missing)):
                    for b in range(a + 1):
                        for c in range(first, last):  # one triangle may not be positive definite
                            covariance = (solved[a, b, c - first] + solved[b, a, c - first]) / 2
                            tables[c, SECOND + missing[a], missing[b]] += resp[c, t] * covariance
        for c in range(first, last):
            _fill_tile(tile, span, gaps, fills, c - first)
            add_scatter(
                tile,
                resp[c],
                references[c],
                n_features,
                span,
                centred,
                work.weighted[worker],
                tables[c],
            )


@add_moments.register(Imputation)
def _impute(
    sums: Imputation, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, gaps, resp = work.tile[worker], work.gaps[worker], work.resp[worker]
    solved, fills, count = work.solved[worker], work.fills[worker], len(sums.model.complete.offsets)
    for first in range(0, count, BLOCK):
        last = min(first + BLOCK, count)
        for t in range(span):
            if not _needs_solving(gaps, resp, t, first, last):
                continue
            _solve_row(sums.model.panels[first // BLOCK], tile, t, gaps, solved, fills)
            row, start = work.rows[worker, t], gaps[_START, t]
            for c in range(first, last):
                earlier, own = sums.mass[row], resp[c, t]
                sums.mass[row] = earlier + own
                share = own / (earlier + own)
                for a in range(gaps[_START, t + 1] - start if own else 0):
                    j = gaps[_FEATURE, start + a]
                    move = fills[start + a, c - first] - sums.means[row, j]
                    sums.means[row, j] += share * move
                    sums.scatter[row, j] += (
                        own * solved[a, a, c - first] + earlier * share * move * move
                    )


@log_densities.register(GappyDiagonalModel)
def _diagonal(
    model: GappyDiagonalModel, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, (offsets, means, inverse_deviations) = work.tile[worker], model.complete
    width = lanes(tile, STRIP)
    for t in range(0, span, width):
        for c in range(len(model.absent)):
            squares = fill(tile, 0.0, 1, width)
            for j in range(n_features):
                values = load(tile, (j, t), 1, width)
                whitened = (values - means[c, j]) * inverse_deviations[c, j]
                squares += where(values <= math.inf, whitened * whitened, model.absent[c, j])
            store(work.resp, (worker, c, t), fma(squares, -0.5, offsets[c]))


@add_moments.register(GappyDiagonalSums)
def _diagonal_sums(
    sums: GappyDiagonalSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, model, width = work.tile[worker], sums.model.complete, lanes(work.tile, STRIP)
    for c in range(len(sums.complete.references)):
        reference = sums.complete.references[c]
        resp, table = work.resp[worker, c], sums.complete.tables[part, c]
        table[MASS, 0] += total_mass(resp, span)
        for j in range(n_features):
            first = second = fill(tile, 0.0, 1, width)
            variance = 1 / (model.inverse_deviations[c, j] * model.inverse_deviations[c, j])
            for t in range(0, span, width):
                values, shares = load(tile, (j, t), 1, width), load(resp, (t,), 1, width)
                differences = where(values <= math.inf, values, model.means[c, j]) - reference[j]
                products = differences * shares
                first += products
                second += fma(
                    products, differences, where(values <= math.inf, 0.0, shares * variance)
                )
            table[FIRST, j] += total(first)
            table[SECOND, j] += total(second)
