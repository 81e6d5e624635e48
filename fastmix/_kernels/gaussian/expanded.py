"""Densities and moments as matrix products, for mixtures whose means lie near the origin.

A log density is linear in a row's *terms*: its features, 1, and their squares or the sum of those.
Moments are weighted sums of the same terms. This halves the work of direct differences, but
cancels as the square of a mean's distance from the origin.
"""

from typing import NamedTuple

from fastmix._engine.jit import inline
from fastmix._engine.memory import Array
from fastmix._engine.simd import add_squares, fill, fma, lanes, load, store
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.gaussian.density import log_densities, whiten
from fastmix._kernels.gaussian.scatter import FullSums, add_moments, add_products, add_scatter
from fastmix._kernels.gaussian.workspace import WEIGHT, Workspace


class LinearModel(NamedTuple):
    coefficients: Array  # (components in whole blocks, terms)


class TiedModel(NamedTuple):
    """The last term is the row's squared length, whitened by the shared factor in `panels`."""

    coefficients: Array
    panels: Array
    zeros: Array


class LinearSums(NamedTuple):
    tables: Array  # (parts, components, terms), both padded


class PooledSums(NamedTuple):
    """`all_rows` takes the second moments of the data as one component."""

    tables: Array
    all_rows: FullSums


@inline
def expand(tile: Array, n_features: int, n_terms: int, span: int) -> None:
    """Write the terms after the features: 1, then each square, or their sum if one term is left."""
    width, has_squares = lanes(tile, STRIP), n_terms > n_features + 2
    for t in range(0, span, width):
        store(tile, (n_features, t), fill(tile, 1.0, 1, width))
        length = fill(tile, 0.0, 1, width)
        for j in range(n_features):
            feature = load(tile, (j, t), 1, width)
            length = fma(feature, feature, length)
            if has_squares:
                store(tile, (n_features + 1 + j, t), feature * feature)
        if not has_squares:
            store(tile, (n_features + 1, t), length)


@inline
def _combine(coefficients: Array, tile: Array, span: int, out: Array) -> None:
    width = lanes(tile, STRIP)
    for t in range(0, span, width):
        for c in range(0, len(coefficients), BLOCK):
            sums = fill(tile, 0.0, BLOCK, width)
            for j in range(coefficients.shape[1]):
                sums = fma(load(coefficients, (c, j), BLOCK, 1), load(tile, (j, t), 1, width), sums)
            store(out, (c, t), sums)


@log_densities.register(LinearModel)
def _linear(model: LinearModel, work: Workspace, worker: int, n_features: int, span: int) -> None:
    _combine(model.coefficients, work.tile[worker], span, work.resp[worker])


@log_densities.register(TiedModel)
def _tied(model: TiedModel, work: Workspace, worker: int, n_features: int, span: int) -> None:
    tile, strip, width = work.tile[worker], work.strip[worker], lanes(work.tile, STRIP)
    for t in range(0, span, width):
        length = fill(tile, 0.0, 1, width)
        for j in range(0, n_features, BLOCK):
            length = add_squares(
                length, whiten(model.panels, 0, model.zeros, j, BLOCK, tile, t, strip)
            )
        store(tile, (n_features + 1, t), length)
    _combine(model.coefficients, tile, span, work.resp[worker])


@inline
def _add_terms(table: Array, tile: Array, resp: Array, span: int) -> None:
    for c in range(0, len(resp), BLOCK):
        for j in range(0, table.shape[1], BLOCK):
            add_products(resp, c, BLOCK, tile, j, span, table, c)


@add_moments.register(LinearSums)
def _linear_sums(
    sums: LinearSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    _add_terms(sums.tables[part], work.tile[worker], work.resp[worker], span)


@add_moments.register(PooledSums)
def _pooled_sums(
    sums: PooledSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, centred, weighted = work.tile[worker], work.centred[worker], work.weighted[worker]
    _add_terms(sums.tables[part], tile, work.resp[worker], span)
    origin, table = sums.all_rows.references[0], sums.all_rows.tables[part, 0]
    add_scatter(
        tile, work.per_row[worker, WEIGHT], origin, n_features, span, centred, weighted, table
    )
