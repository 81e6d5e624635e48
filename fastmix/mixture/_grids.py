"""The distinct values of columns, from all the rows, and the grid that they lie on."""

import functools
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.tally import GROUP, SLOT_BITS, Tables, tally_values

MOST_VALUES = 1024  # a column with more counts as continuous
_SORTED_ROWS = 2048  # these few need no kernel, which a first fit would have to compile
_COMPUTED = 1e-13  # the relative noise of computed values, such as an end less a start
_OFF_GRID = 0.02  # of a step: float32 and decimal steps are not exact
_ON_GRID_SHARE = 0.9
_SMALL_SPACINGS = 64  # large multiples of a step cannot be told from their neighbours
_DIVISORS = (1, 2, 3)  # of the smallest spacing, since no two values need be neighbours on the grid
_FEWEST_TO_DIVIDE = 6  # spacings. With fewer, some divisor would often fit by chance
_FEWEST_TO_OUTVOTE = 4  # values on a grid, which show that one more is a filled cell
_FILLED_SHARE = 0.1  # of the weight outside a column's commonest value


class Tally(NamedTuple):
    """For each column, its distinct values in order with NaN after them, and their total weights.

    It stops at one more than `MOST_VALUES`.
    """

    values: Array
    masses: Array

    def sizes(self) -> Array:
        return np.count_nonzero(self.values == self.values, axis=1)

    def offsets(self) -> Array:
        """The values less their mean."""
        rises = self.values - self.values[:, :1]
        return (
            rises
            - np.nansum(self.masses * rises, axis=1)[:, None] / self.masses.sum(axis=1)[:, None]
        )

    def variances(self) -> Array:
        return np.nansum(self.masses * self.offsets() ** 2, axis=1) / self.masses.sum(axis=1)


def _tally_of(values: Array, masses: Array) -> Tally:
    """Sort each row of `values`, and add up the masses of equal ones."""
    order = values.argsort(axis=1, kind="stable")
    values, masses = np.take_along_axis(values, order, 1), np.take_along_axis(masses, order, 1)
    is_known = values == values
    is_new = is_known.copy()
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    places = np.clip(is_new.cumsum(axis=1) - 1, 0, MOST_VALUES)
    shape = len(values), int(places.max()) + 1
    cells = (places + shape[1] * np.arange(len(values))[:, None])[is_known]
    distinct = np.full(shape, np.nan)
    distinct.ravel()[cells] = values[is_known]
    return Tally(distinct, np.bincount(cells, masses[is_known], distinct.size).reshape(shape))


def _merge_tallies(a: Tally, b: Tally) -> Tally:
    return _tally_of(np.hstack([a.values, b.values]), np.hstack([a.masses, b.masses]))


def _tally_block(columns: Array, n_jobs: int | None, block: RowBlock) -> Tally:
    if block.n_rows <= _SORTED_ROWS:
        values = block.X.T[columns].astype(np.float64)
        return _tally_of(values, np.broadcast_to(block.all_weights(), values.shape))
    shape = len(columns), MOST_VALUES + 1
    tables = Tables(
        np.empty(shape),
        np.zeros(shape),
        np.zeros(len(columns), np.int64),
        np.zeros((len(columns), 1 << SLOT_BITS), np.int16),
    )
    division = split(-(-len(columns) // GROUP), 8 * GROUP * block.n_rows, n_jobs)
    tally_values(division, block.X, block.weights, columns, tables)
    width = max(1, tables.sizes.max())
    values = np.where(np.arange(width) < tables.sizes[:, None], tables.values[:, :width], np.nan)
    return _tally_of(values, tables.masses[:, :width])


def tally_columns(source: RowSource, columns: Array) -> Tally:
    summarise = functools.partial(_tally_block, columns.astype(np.int64), source.n_jobs)
    return source.reduce(summarise, _merge_tallies, 8 * len(columns))


def _spacings(values: Array) -> Array:
    """The differences between each row's sorted values, with NaN for those due to rounding."""
    spacings = np.diff(values, axis=-1, append=np.nan)
    sizes = np.abs(values)
    ranges = np.fmax.reduce(values, axis=-1, keepdims=True) - values[..., :1]
    noise = np.maximum(4 * np.finfo(np.float64).eps * sizes, _COMPUTED * np.minimum(sizes, ranges))
    spacings[~(spacings > noise)] = np.nan
    return spacings


def sorted_spacings(values: Array) -> tuple[Array, Array]:
    """Those differences in order, with NaN after them, and their number."""
    spacings = np.sort(_spacings(values), axis=-1)
    return spacings, np.count_nonzero(spacings == spacings, axis=-1)


def _exact_steps(values: Array, is_kept: Array) -> Array:
    """The step of the grid that each row's kept values lie on, or 0."""
    spacings, counts = sorted_spacings(np.sort(np.where(is_kept, values, np.nan), axis=-1))
    multiples = np.multiply.outer(_DIVISORS, spacings[..., :_SMALL_SPACINGS] / spacings[..., :1])
    n_on_grid = np.count_nonzero(np.abs(multiples - multiples.round()) < _OFF_GRID, axis=-1)
    fits = (n_on_grid >= _ON_GRID_SHARE * np.minimum(counts, _SMALL_SPACINGS)) & (counts > 0)
    fits[1:] &= counts >= _FEWEST_TO_DIVIDE
    return np.where(fits.any(axis=0), spacings[..., 0] / (1 + fits.argmax(axis=0)), 0)


def _is_common(masses: Array) -> Array:
    """All values but the lightest, which together hold a small share. Equal masses stay or go."""
    ascending = np.sort(masses, axis=1)
    running = ascending.cumsum(axis=1)
    budgets = _FILLED_SHARE * (running[:, -1] - ascending[:, -1])
    lightest_kept = ascending[np.arange(len(masses)), (running > budgets[:, None]).argmax(axis=1)]
    return masses >= lightest_kept[:, None] * (1 - 1e-9)


def grid_steps(tally: Tally) -> Array:
    """The spacing of each column's grid, or 0. A few filled cells may lie off it.

    One fill value, such as the mean, lies at an end of the smallest spacing. Several are rare.
    """
    (values, masses), sizes = tally, tally.sizes()
    places, is_common = np.arange(values.shape[1]), _is_common(masses)
    spacings = np.nan_to_num(_spacings(values), nan=np.inf)
    closest, least = spacings.argmin(axis=1)[:, None], spacings.min(axis=1)[:, None]
    is_inner = (places > 0) & (places < sizes[:, None] - 1)
    is_fillable = is_inner & ((sizes[:, None] > _FEWEST_TO_OUTVOTE) | ~is_common)
    subsets = [~(is_fillable & (places == closest + end)) for end in (0, 1)]
    is_mean = is_inner & (np.abs(tally.offsets()) < _OFF_GRID * least)
    steps = _exact_steps(values, np.stack([masses > 0, *subsets, is_common & ~is_mean]))
    found = steps[:3].max(axis=0)
    return np.where(found > 0, found, steps[3]) * (sizes <= MOST_VALUES)
