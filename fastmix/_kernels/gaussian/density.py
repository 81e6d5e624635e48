"""Log densities of a tile's rows, from direct differences with each mean.

Every model gives `out[c, t] = offsets[c] - |whitened difference|^2 / 2`. Means are relative to the
tile's origin and padded with zeros to whole blocks. `panels[c, p, i]` is row i, and block p of the
columns, of the upper triangular factor U of a precision matrix U U^T. A shared factor is
stored once.
"""

import math
from typing import Any, NamedTuple

from fastmix._engine.jit import inline, polymorphic
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    add_squares,
    fill,
    fma,
    lanes,
    load,
    maximum,
    spread,
    store,
    triangular_product,
)
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.gaussian.workspace import SHORT_BLOCK, Workspace


class FullModel(NamedTuple):
    offsets: Array
    means: Array
    panels: Array


class DiagonalModel(NamedTuple):
    offsets: Array
    means: Array
    inverse_deviations: Array


@polymorphic
def log_densities(model: Any, work: Workspace, worker: int, n_features: int, span: int) -> None:
    """Fill the worker's `resp` with the log densities of its tile."""


@inline
def whiten(
    panels: Array, c: int, centre: Array, j: int, height: int, tile: Array, t: int, strip: Array
) -> Block:
    """Features j to j + height of U^T (x - centre), for one strip of rows.

    Call it for j = 0, BLOCK, ... in turn: it leaves its differences in `strip` for later blocks.
    """
    width, panel = lanes(tile, STRIP), j // BLOCK
    differences = load(tile, (j, t), height, width) - spread(centre, (j,), height)
    store(strip, (j, 0), differences)
    whitened = triangular_product(panels, (c, panel, j, 0), differences)
    for i in range(j):
        factors = spread(panels, (c, panel, i, 0), height)
        whitened = fma(factors, load(strip, (i, 0), 1, width), whitened)
    return whitened


@inline
def component_densities(
    model: FullModel, c: int, tile: Array, n_features: int, span: int, strip: Array, out: Array
) -> None:
    width, panels, mean, offset = lanes(tile, STRIP), model.panels, model.means[c], model.offsets[c]
    own = c if c < len(panels) else 0
    for t in range(0, span, width):
        squares = fill(tile, 0.0, 1, width)
        for j in range(0, n_features, BLOCK):
            if n_features - j > SHORT_BLOCK:
                whitened = whiten(panels, own, mean, j, BLOCK, tile, t, strip)
                squares = add_squares(squares, whitened)
            else:
                last = whiten(panels, own, mean, j, SHORT_BLOCK, tile, t, strip)
                squares = add_squares(squares, last)
        # Overflow can give inf - inf. A bad row still shows, as -inf under every component.
        store(out, (t,), maximum(fma(squares, -0.5, offset), -math.inf))


@log_densities.register(FullModel)
def _full(model: FullModel, work: Workspace, worker: int, n_features: int, span: int) -> None:
    tile, strip, out = work.tile[worker], work.strip[worker], work.resp[worker]
    for c in range(len(model.offsets)):
        component_densities(model, c, tile, n_features, span, strip, out[c])


@log_densities.register(DiagonalModel)
def _diagonal(
    model: DiagonalModel, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, out, width = work.tile[worker], work.resp[worker], lanes(work.tile, STRIP)
    for t in range(0, span, width):
        for c in range(0, len(model.offsets), 2):
            squares = fill(tile, 0.0, 2, width)
            for j in range(n_features):
                differences = load(tile, (j, t), 1, width) - load(model.means, (c, j), 2, 1)
                whitened = differences * load(model.inverse_deviations, (c, j), 2, 1)
                squares = fma(whitened, whitened, squares)
            store(out, (c, t), fma(squares, -0.5, spread(model.offsets, (c,), 2)))
