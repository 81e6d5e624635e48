"""Weighted moments of a tile's rows, about a reference point for each component.

`tables[part, c]` holds one component's float64 sums over one part of the rows: first moments in
row FIRST, the mass at the start of row MASS, and second moments from row SECOND on.
"""

from typing import Any, NamedTuple

from fastmix._engine.jit import inline, polymorphic, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    add_outer,
    add_totals,
    count_bits,
    fill,
    fma,
    lane_bits,
    lanes,
    load,
    lowest_bit,
    spread,
    store,
    total,
    zeros_for_outer,
)
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.gaussian.workspace import PICKED_RESP, SHORT_BLOCK, Workspace
from fastmix._kernels.tile import whole_strips

FIRST, MASS, SECOND = range(3)

# Copying one value out of a tile costs about as much as this many vector multiply-adds.
_COPY_COST = 3


class FullSums(NamedTuple):
    """Second moments fill a lower triangle."""

    references: Array
    tables: Array


class DiagonalSums(NamedTuple):
    """Second moments fill one row."""

    references: Array
    tables: Array


@polymorphic
def add_moments(
    sums: Any, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    """Add the worker's tile, weighted by its responsibilities, to the part's tables."""


@inline
def total_mass(resp: Array, span: int) -> float:
    width = lanes(resp, STRIP)
    mass = fill(resp, 0.0, 1, width)
    for t in range(0, span, width):
        mass += load(resp, (t,), 1, width)
    return total(mass)


@inline
def add_products(
    left: Array, i: int, height: int, right: Array, j: int, span: int, table: Array, row: int
) -> None:
    """Add `left[i : i + height] @ right[j : j + BLOCK].T` to the table, at (row, j)."""
    width = lanes(left, 1)
    for column in range(j, j + BLOCK, STRIP):  # as many sums as the registers hold
        patch = zeros_for_outer(left, height, STRIP)
        for t in range(0, span, width):
            x, y = load(left, (i, t), height, width), load(right, (column, t), STRIP, width)
            patch = add_outer(patch, x, y, False)
        add_totals(table, (row, column), patch, STRIP)


@inline
def _add_block_row(
    tile: Array,
    resp: Array,
    reference: Array,
    i: int,
    height: int,
    span: int,
    centred: Array,
    weighted: Array,
    table: Array,
) -> None:
    """Moments of features i to i + height with themselves and with every earlier feature.

    Call it for i = 0, BLOCK, ... in turn: it leaves its differences in `centred` for later blocks.
    """
    width, centre = lanes(tile, 1), spread(reference, (i,), height)
    first, square = fill(tile, 0.0, height, width), zeros_for_outer(tile, height, height)
    is_last = i + BLOCK >= len(reference)
    for t in range(0, span, width):
        differences = load(tile, (i, t), height, width) - centre
        products = differences * load(resp, (t,), 1, width)
        first += products
        square = add_outer(square, products, differences, True)
        if not is_last:
            store(centred, (i, t), differences)
        if i:
            store(weighted, (0, t), products)
    add_totals(table, (FIRST, i), first, height)
    add_totals(table, (SECOND + i, i), square, height)
    for j in range(0, i, BLOCK):
        add_products(weighted, 0, height, centred, j, span, table, SECOND + i)


@stage
def add_scatter(
    tile: Array,
    resp: Array,
    reference: Array,
    n_features: int,
    span: int,
    centred: Array,
    weighted: Array,
    table: Array,
) -> None:
    """One component's mass, first moments and triangle of second moments."""
    table[MASS, 0] += total_mass(resp, span)
    for i in range(0, n_features, BLOCK):
        if n_features - i > SHORT_BLOCK:
            _add_block_row(tile, resp, reference, i, BLOCK, span, centred, weighted, table)
        else:
            _add_block_row(tile, resp, reference, i, SHORT_BLOCK, span, centred, weighted, table)


@inline
def _count_positive(resp: Array, span: int) -> int:
    width, count = lanes(resp, STRIP), 0
    for t in range(0, span, width):
        count += count_bits(lane_bits(load(resp, (t,), 1, width) > 0.0))
    return count


@inline
def _pick_positive(
    tile: Array, resp: Array, span: int, rows: Array, picked: Array, picked_resp: Array
) -> int:
    """Copy the rows with any responsibility side by side, and return their span."""
    width, count = lanes(resp, 1), 0
    for t in range(0, span, width):
        positive = lane_bits(load(resp, (t,), 1, width) > 0.0)
        while positive:
            rows[count] = t + lowest_bit(positive)
            positive &= positive - 1
            count += 1
    for t in range(0, whole_strips(count, tile), width):
        store(picked_resp, (t,), fill(resp, 0.0, 1, width))
    for t in range(count):
        picked_resp[t] = resp[rows[t]]
    picked_span = (count + width - 1) & -width
    for t in range(picked_span):
        row = rows[min(t, count - 1)]
        for j in range(0, len(tile), BLOCK):
            store(picked, (j, t), load(tile, (j, row), BLOCK, 1))
    return picked_span


@add_moments.register(FullSums)
def _full(
    sums: FullSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    centred, weighted = work.centred[worker], work.weighted[worker]
    cost_per_row = n_features / (2 * lanes(centred, 1))
    worth_picking = span * cost_per_row / (cost_per_row + _COPY_COST)
    may_pick = 2 * worth_picking * len(sums.references) > span  # else too few can be that sparse
    for c in range(len(sums.references)):
        tile, resp, used = work.tile[worker], work.resp[worker, c], span
        if may_pick and _count_positive(resp, span) < worth_picking:
            picked_resp = work.per_row[worker, PICKED_RESP]
            used = _pick_positive(tile, resp, span, work.rows[worker], centred, picked_resp)
            tile, resp = centred, picked_resp
        if used:
            table = sums.tables[part, c]
            add_scatter(tile, resp, sums.references[c], n_features, used, centred, weighted, table)


@add_moments.register(DiagonalSums)
def _diagonal(
    sums: DiagonalSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, resp, tables = work.tile[worker], work.resp[worker], sums.tables[part]
    width = lanes(tile, 1)
    for c in range(len(sums.references)):
        tables[c, MASS, 0] += total_mass(resp[c], span)
    for j in range(0, n_features, BLOCK):
        for c in range(len(sums.references)):
            centre = spread(sums.references, (c, j), BLOCK)
            first = second = fill(tile, 0.0, BLOCK, width)
            for t in range(0, span, width):
                differences = load(tile, (j, t), BLOCK, width) - centre
                products = differences * load(resp, (c, t), 1, width)
                first += products
                second = fma(products, differences, second)
            add_totals(tables, (c, FIRST, j), first, BLOCK)
            add_totals(tables, (c, SECOND, j), second, BLOCK)
