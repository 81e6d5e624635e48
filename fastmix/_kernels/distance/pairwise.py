"""All distances between two sets of rows, a square patch at a time.

Sums come from direct differences or from dot products. Any sum whose error bound is too wide is
replaced by the exact distance. The bounds are derived in docs/numerics.md.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    absolute,
    add_squares,
    cast,
    fill,
    first_bits,
    fma,
    lane_bits,
    lanes,
    load,
    lowest_bit,
    minimum,
    smallest,
    spread,
    sqrt,
    store,
    total,
    where,
)
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.screen import Frame
from fastmix._kernels.tile import list_rows, load_tile
from fastmix._kernels.transpose import write_transposed

_DOUBLE = np.float64(0)
# Features summed in one run: it bounds the rounding error, and fits the first-level cache.
CHUNK = 64


class Operand(NamedTuple):
    rows: Array
    panels: Array  # (panels, features, one strip), in the frame
    norms: Array  # (panels, one strip), squared
    first: int  # the position of these rows in the output
    has_tiny_values: bool = True  # whose differences could vanish when squared


class Recipe(NamedTuple):
    by_dot_products: bool
    trusted_share: float  # of the two squared norms, that a sum must exceed
    trusted_range: tuple[float, float]
    unscale: float
    square_factor: float  # 0 for distances, else this times their squares
    cap: float  # rounding must not carry a multiple of a square past this
    is_swapped: bool  # x gives the output's columns
    is_mirrored: bool  # x and y come from one table, and patches below the diagonal are copies


@kernel
def pack_operand(part: Part, operand: Operand, frame: Frame, rows: Array, findings: Array) -> None:
    """`findings[part]` gets 0 or NaN for norms that are finite or not, and the least size but 0."""
    X, panels = operand.rows, operand.panels
    width = lanes(panels, STRIP)
    alarms, least = fill(_DOUBLE, 0.0, 1, width), fill(panels, math.inf, 1, width)
    for p in range(part.start, part.stop):
        list_rows(p * width, len(X) - p * width, np.intp(width), rows[part.worker])
        load_tile(X, rows[part.worker], np.intp(width), frame.origin, frame.scale, panels[p])
        norms = fill(_DOUBLE, 0.0, 1, width)
        for j in range(X.shape[1]):
            values = load(panels, (p, j, 0), 1, width)
            norms = add_squares(norms, cast(values, _DOUBLE))
            least = where(values != 0.0, minimum(absolute(values), least), least)
        store(operand.norms, (p, 0), norms)
        alarms += norms - norms
    findings[part.number, 0], findings[part.number, 1] = total(alarms), smallest(least)


@stage
def _sum_patch(left: Array, right: Array, n_rows: int, by_dot_products: bool, patch: Array) -> None:
    """Dot products or squared differences, of the first rows of one panel with another panel."""
    width, n_features = lanes(patch, STRIP), len(left)
    for first in range(0, n_features, CHUNK):
        features = range(first, min(first + CHUNK, n_features))
        for i in range(0, n_rows, BLOCK):
            sums = fill(patch, 0.0, BLOCK, width)
            if by_dot_products:
                for j in features:
                    sums = fma(spread(left, (j, i), BLOCK), load(right, (j, 0), 1, width), sums)
            else:
                for j in features:
                    differences = load(right, (j, 0), 1, width) - spread(left, (j, i), BLOCK)
                    sums = fma(differences, differences, sums)
            if first:
                sums += load(patch, (i, 0), BLOCK, width)
            store(patch, (i, 0), sums)


@inline
def _write_row(values: Array, count: int, row: int, column: int, out: Array) -> None:
    width = lanes(values, STRIP)
    if count == width:
        store(out, (row, column), load(values, (0,), 1, width))
    elif count >= 4:
        for step in range(0, count, 4):
            lane = min(step, count - 4)
            store(out, (row, column + lane), load(values, (lane,), 1, 4))
    else:
        for lane in range(count):
            store(out, (row, column + lane), load(values, (lane,), 1, 1))


@kernel
def fill_distances(
    part: Part, x: Operand, y: Operand, recipe: Recipe, patches: Array, out: Array
) -> None:
    """The items are pairs of panels."""
    patch, width = patches[part.worker], lanes(patches, STRIP)
    lowest, highest = recipe.trusted_range
    if not (recipe.by_dot_products or x.has_tiny_values or y.has_tiny_values):
        lowest = -1.0  # only equal rows give 0
    for item in range(part.start, part.stop):
        p, q = divmod(item, len(y.panels))
        top, left = x.first + p * width, y.first + q * width
        if recipe.is_mirrored and top > left:
            continue
        n_rows, n_columns = min(width, len(x.rows) - p * width), min(width, len(y.rows) - q * width)
        _sum_patch(x.panels[p], y.panels[q], n_rows, recipe.by_dot_products, patch)
        for i in range(n_rows):
            squares, floor = load(patch, (i, 0), 1, width), fill(patch, lowest, 1, width)
            if recipe.by_dot_products:
                norms = load(y.norms, (q, 0), 1, width) + load(x.norms, (p, i), 1, 1)
                squares, floor = fma(squares, -2.0, norms), fma(norms, recipe.trusted_share, floor)
            if recipe.square_factor:
                results = squares * (recipe.unscale * recipe.square_factor) * recipe.unscale
                results = minimum(results, recipe.cap)
            else:
                results = sqrt(squares) * recipe.unscale
            store(patch, (i, 0), results)
            doubtful = ~lane_bits((squares > floor) & (squares < highest)) & first_bits(n_columns)
            while doubtful:
                lane = lowest_bit(doubtful)
                doubtful ^= 1 << lane
                distance = exact_distance(x.rows, p * width + i, y.rows, q * width + lane)
                factor = distance * recipe.square_factor if recipe.square_factor else 1.0
                patch[i, lane] = min(distance * factor, recipe.cap)
            if not recipe.is_swapped:
                _write_row(patch[i], n_columns, top + i, left, out)
        if recipe.is_swapped or (recipe.is_mirrored and top < left):
            write_transposed(patch, np.intp(0), (n_columns, n_rows), 0.0, out, (left, top))
