"""The pass of sparse EM (Neal and Hinton 1998), in which each row meets only its candidates.

A *pair* is a row and one of its candidates. A batch of rows is copied into the cache, and each
component then reads its own rows from there: for their densities, and later for their moments.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.elementary import exp, log
from fastmix._engine.jit import inline, polymorphic, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    cast,
    column_totals,
    fill,
    fma,
    gather,
    lanes,
    load,
    load_listed,
    row_totals,
    spread,
    store,
    total,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.gaussian.candidates import Candidates
from fastmix._kernels.gaussian.density import DiagonalModel, FullModel, component_densities
from fastmix._kernels.gaussian.passes import Input
from fastmix._kernels.gaussian.responsibility import load_weights
from fastmix._kernels.gaussian.scatter import (
    FIRST,
    MASS,
    SECOND,
    DiagonalSums,
    FullSums,
    add_scatter,
)
from fastmix._kernels.gaussian.workspace import PICKED_RESP, WEIGHT, Workspace
from fastmix._kernels.tile import load_tile, whole_strips

_PAIRS = 8  # whose densities are summed at once. They may run on into the next list
_DOUBLE = np.float64(0)
_PEAK, _SHARES = 1, 2  # rows of Batch.per_row, after WEIGHT


class Batch(NamedTuple):
    """Scratch arrays. The first axis is the worker."""

    table: Array  # the rows less the origin, padded with zeros. So is the spare row
    resp: Array  # for each pair: its log density, then its responsibility
    per_row: Array
    zeros: Array  # one for each column of the table, for all workers


@inline
def _copy_rows(X: Array, start: int, n_rows: int, origin: Array, table: Array) -> None:
    """The last vector of a row overlaps the one before."""
    n_features, width = len(origin), lanes(table, 1)
    for t in range(n_rows):
        for step in range(0, n_features * (n_features >= width), width):
            j = min(step, n_features - width)
            values = cast(load(X, (start + t, j), 1, width), table)
            store(table, (t, j), values - load(origin, (j,), 1, width))
        for j in range(n_features * (n_features < width)):
            store(table, (t, j), cast(load(X, (start + t, j), 1, 1), table) - origin[j])


@polymorphic
def _densities(
    model: Any,
    c: int,
    n_pairs: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    """Put component c's weighted log densities at the first rows into `resp`. It may overrun."""


@polymorphic
def _add_moments(
    sums: Any,
    part: int,
    c: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    """Add these rows to component c's table for the part."""


@_densities.register(DiagonalModel)
def _diagonal_densities(
    model: DiagonalModel,
    c: int,
    n_pairs: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    table, width, offset = batch.table[worker], lanes(resp, 1), model.offsets[c]
    for i in range(0, n_pairs, _PAIRS):
        squares = fill(table, 0.0, _PAIRS, width)
        for j in range(0, model.means.shape[1], width):
            mean = load(model.means, (c, j), 1, width)
            differences = load_listed(table, rows, i, j, _PAIRS, width) - mean
            whitened = differences * load(model.inverse_deviations, (c, j), 1, width)
            squares = fma(whitened, whitened, squares)
        store(resp, (i,), fma(row_totals(squares), -0.5, offset))


@_add_moments.register(DiagonalSums)
def _diagonal_moments(
    sums: DiagonalSums,
    part: int,
    c: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    table, totals, width = batch.table[worker], sums.tables[part, c], lanes(resp, 1)
    mass = fill(_DOUBLE, 0.0, 1, BLOCK)
    for i in range(0, len(rows), BLOCK):
        mass += cast(load(resp, (i,), 1, BLOCK), _DOUBLE)
    totals[MASS, 0] += total(mass)
    for j in range(0, totals.shape[1], width):
        centre = load(sums.references, (c, j), 1, width)
        first = second = fill(table, 0.0, BLOCK, width)
        for i in range(0, len(rows), BLOCK):
            differences = load_listed(table, rows, i, j, BLOCK, width) - centre
            products = differences * spread(resp, (i,), BLOCK)
            first += products
            second = fma(products, differences, second)
        store(
            totals,
            (FIRST, j),
            load(totals, (FIRST, j), 1, width) + cast(column_totals(first), totals),
        )
        store(
            totals,
            (SECOND, j),
            load(totals, (SECOND, j), 1, width) + cast(column_totals(second), totals),
        )


@stage
def _load_listed_tile(count: int, batch: Batch, work: Workspace, worker: int) -> int:
    """Transpose the first `count` of the worker's listed rows, and return their span."""
    listed, tile = work.rows[worker], work.tile[worker]
    span = whole_strips(count, tile)
    for t in range(count, span):
        listed[t] = listed[0]
    load_tile(batch.table[worker], listed, span, batch.zeros, 1.0, tile)
    return span


@_densities.register(FullModel)
def _full_densities(
    model: FullModel,
    c: int,
    n_pairs: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    tile, out, listed = work.tile[worker], work.resp[worker], work.rows[worker]
    for start in range(0, n_pairs, work.tile_rows):
        count = min(work.tile_rows, n_pairs - start)
        for t in range(0, count, BLOCK):
            store(listed, (t,), load(rows, (start + t,), 1, BLOCK))
        span = _load_listed_tile(count, batch, work, worker)
        component_densities(model, c, tile, len(batch.zeros), span, work.strip[worker], out[0])
        for t in range(0, count, BLOCK):
            store(resp, (start + t,), load(out, (0, t), 1, BLOCK))


@_add_moments.register(FullSums)
def _full_moments(
    sums: FullSums,
    part: int,
    c: int,
    rows: Array,
    resp: Array,
    batch: Batch,
    work: Workspace,
    worker: int,
) -> None:
    listed, picked, count = work.rows[worker], work.per_row[worker, PICKED_RESP], 0
    for i in range(len(rows)):
        listed[count], picked[count] = rows[i], resp[i]
        count += resp[i] > 0
        if count == work.tile_rows or (i == len(rows) - 1 and count):
            for t in range(count, _load_listed_tile(count, batch, work, worker)):
                picked[t] = 0
            width = lanes(picked, 1)
            add_scatter(
                work.tile[worker],
                picked,
                sums.references[c],
                len(batch.zeros),
                (count + width - 1) & -width,
                work.centred[worker],
                work.weighted[worker],
                sums.tables[part, c],
            )
            count = 0


@inline
def _score_rows(span: int, noise: float, cutoff: float, per_row: Array) -> tuple[float, float]:
    """Turn each row's sum of shares into its weight over that. Returns as `_normalise` does."""
    width = lanes(per_row, 1)
    scores = noise_mass = fill(_DOUBLE, 0.0, 1, width)
    for t in range(0, span, width):
        weights, peaks = load(per_row, (WEIGHT, t), 1, width), load(per_row, (_PEAK, t), 1, width)
        of_noise = exp(noise - peaks, cutoff)
        shares = load(per_row, (_SHARES, t), 1, width) + of_noise
        scale = weights / shares
        store(per_row, (_SHARES, t), scale)
        scores = fma(cast(peaks + log(shares), _DOUBLE), cast(weights, _DOUBLE), scores)
        noise_mass += cast(of_noise * scale, _DOUBLE)
    return total(scores), total(noise_mass)


@stage
def _normalise(
    rows: Array, n_pairs: int, n_rows: int, noise: float, cutoff: float, resp: Array, per_row: Array
) -> tuple[float, float]:
    """Turn the pairs' log densities into responsibilities times row weights.

    Returns the weighted sum of the rows' scores, and the mass of a noise component with the
    weighted log density `noise`. Both `rows` and `resp` have room for a last whole vector.
    """
    peaks, shares, width = per_row[_PEAK], per_row[_SHARES], lanes(resp, 1)
    span = whole_strips(n_rows, resp)
    for t in range(0, span, width):
        store(peaks, (t,), fill(resp, noise, 1, width))
        store(shares, (t,), fill(resp, 0.0, 1, width))
    for t in range(n_rows, span):
        peaks[t], shares[t] = max(noise, 0.0), 1
    for i in range(n_pairs):
        row, density = np.uint16(rows[np.uintp(i)]), resp[np.uintp(i)]
        peaks[row] = density if density > peaks[row] else peaks[row]
    for i in range(0, n_pairs, width):
        highest = gather(peaks, load(rows, (i,), 1, width))
        store(resp, (i,), exp(load(resp, (i,), 1, width) - highest, cutoff))
    for i in range(n_pairs):
        shares[np.uint16(rows[np.uintp(i)])] += resp[np.uintp(i)]
    found = _score_rows(span, noise, cutoff, per_row)
    for i in range(0, n_pairs, width):
        scale = gather(shares, load(rows, (i,), 1, width))
        store(resp, (i,), load(resp, (i,), 1, width) * scale)
    return found


@kernel
def expect_and_sum_pairs(
    part: Part,
    data: Input,
    candidates: Candidates,
    model: Any,
    noise: float,
    cutoff: float,
    batch: Batch,
    work: Workspace,
    sums: Any,
    totals: Array,
) -> None:
    """As `expect_and_sum`, for each part of the batches."""
    worker, size, score, noise_mass = part.worker, candidates.batch_rows, 0.0, 0.0
    resp, per_row = batch.resp[worker], batch.per_row[worker]
    per_row[_PEAK, size], per_row[_SHARES, size] = math.inf, 0  # so the spare row takes nothing
    for number in range(part.start, part.stop):
        n_rows, starts = min(size, len(data.X) - number * size), candidates.starts[number]
        span, rows = whole_strips(n_rows, resp), candidates.rows[starts[0] :]
        _copy_rows(data.X, number * size, n_rows, data.origin, batch.table[worker])
        load_weights(data.weights, number * size, n_rows, span, per_row)
        for c in range(data.n_components):
            first, last = starts[c] - starts[0], starts[c + 1] - starts[0]
            if first < last:
                _densities(model, c, last - first, rows[first:], resp[first:], batch, work, worker)
        found = _normalise(rows, starts[-1] - starts[0], n_rows, noise, cutoff, resp, per_row)
        score, noise_mass = score + found[0], noise_mass + found[1]
        for c in range(data.n_components):
            first, last = starts[c] - starts[0], starts[c + 1] - starts[0]
            if first < last:
                own = rows[first:last], resp[first:last]
                _add_moments(sums, part.number, c, own[0], own[1], batch, work, worker)
    totals[part.number, 0], totals[part.number, 1] = score, noise_mass
