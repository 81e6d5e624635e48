"""The grids that a stream's columns are rounded to, which its summaries cannot show."""

from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._engine.memory import Array
from fastmix._kernels.gaussian.columns import FILLED_SHARE, MANY_VALUES, MOST_VALUES, OFF_GRID
from fastmix.mixture._columns import Rounding, Tally, describe, merge_tallies, tally_columns

_FEW_VALUES = 32  # that show a grid. A tally of more would be a copy of the column
_LEAST_ERROR = 1e-9


class Grids(NamedTuple):
    """A column is tallied while it has few values. From then on, its grid is only checked."""

    values: Array  # as in a `Tally`
    masses: Array
    is_tallied: Array
    steps: Array  # 0 for none
    origins: Array  # a point of each grid, or NaN until there is one
    errors: Array  # in steps, by which the values near it miss the grid
    n_strays: Array  # values off the grid

    @classmethod
    def known(cls, steps: Array, constants: Array, weight: float) -> "Grids":
        """For rows that are gone. `constants` is NaN where a column varied."""
        is_constant, zeros = constants == constants, np.zeros(len(steps))
        masses = weight * is_constant[:, None]
        return cls(
            constants[:, None], masses, is_constant, steps, zeros + np.nan, zeros + OFF_GRID, zeros
        )

    @classmethod
    def unknown(cls, n_features: int) -> "Grids":
        """Before the first row."""
        none = cls.known(np.zeros(n_features), np.full(n_features, np.nan), 0.0)
        return none._replace(is_tallied=np.ones(n_features, bool))

    def differs_from(self, other: "Grids") -> bool:
        is_changed = np.abs(self.steps - other.steps) > OFF_GRID * self.steps
        return bool((is_changed | (self.is_tallied != other.is_tallied)).any())


def _misses(multiples: Array) -> Array:
    return np.abs(multiples - np.rint(multiples))


@np.errstate(over="ignore", invalid="ignore")
def _checked(grids: Grids, X: Array, n_rows: int) -> Grids:
    """Drop the grids that too many values have left."""
    if not len(own := np.flatnonzero((grids.steps > 0) & ~grids.is_tallied)):
        return grids
    steps, origins, n_strays = grids.steps.copy(), grids.origins.copy(), grids.n_strays.copy()
    values = X[:, own]
    origins[own] = np.where(np.isnan(origins[own]), np.fmin.reduce(values), origins[own])
    multiples = (values - origins[own]) / steps[own]
    allowed = np.minimum(grids.errors[own] * (_FEW_VALUES + np.abs(multiples)), OFF_GRID)
    n_strays[own] += np.count_nonzero(_misses(multiples) > allowed, axis=0)
    steps[n_strays > min(FILLED_SHARE * n_rows, MOST_VALUES)] = 0
    return grids._replace(steps=steps, origins=origins, n_strays=n_strays)


def _anchored(values: Array, masses: Array, step: float) -> tuple[float, float, float]:
    """The step over the values' whole range, the grid's point nearest their mean, and its error."""
    values, masses = values[masses > 0], masses[masses > 0]
    step = np.ptp(values) / np.rint(np.ptp(values) / step)
    multiples = (values - values[0]) / step
    origin = values[0] + step * np.rint(np.average(multiples, weights=masses))
    return step, origin, np.quantile(_misses(multiples), 1 - FILLED_SHARE) + _LEAST_ERROR


def _tallied(grids: Grids, chunk: ArraySource) -> Grids:
    if not len(own := np.flatnonzero(grids.is_tallied)):
        return grids
    new = tally_columns(chunk, own)
    tally = merge_tallies(
        Tally(grids.values[own], grids.masses[own]),
        new._replace(masses=new.masses * chunk.weight_unit),
    )
    is_tallied, steps, origins, errors = (part.copy() for part in grids[2:6])
    steps[own], is_tallied[own] = describe(*tally)[0].steps, tally.sizes() <= _FEW_VALUES
    for i in np.flatnonzero(~is_tallied[own] & (steps[own] > 0)):
        j = own[i]
        steps[j], origins[j], errors[j] = _anchored(tally.values[i], tally.masses[i], steps[j])
    is_kept = is_tallied[own]
    shape = len(steps), tally.sizes()[is_kept].max(initial=1)
    values, masses = np.full(shape, np.nan), np.zeros(shape)
    values[is_tallied], masses[is_tallied] = (part[is_kept, : shape[1]] for part in tally)
    return Grids(values, masses, is_tallied, steps, origins, errors, grids.n_strays)


def grids_after(grids: Grids, chunk: ArraySource, n_rows: int) -> Grids:
    """The grids with one more chunk, after which the stream has `n_rows`."""
    return _tallied(_checked(grids, chunk.X, n_rows), chunk)


def rounding_of(grids: Grids, rows: ArraySource) -> Rounding:
    """What a profile of all the stream's rows would find. `rows` stand for them."""
    steps, variances = grids.steps.copy(), np.zeros(rows.n_features)
    n_values = Tally(grids.values, grids.masses).sizes()
    for j in np.flatnonzero(steps):
        is_known = ~np.isnan(rows.X[:, j])
        values, weights = rows.X[is_known, j], rows.whole().all_weights()[is_known]
        offsets = values - np.average(values, weights=weights)
        variances[j] = np.average(offsets**2, weights=weights)
        if not grids.is_tallied[j]:
            n_values[j] = len(np.unique(np.rint(offsets / steps[j])))
    steps[n_values > MOST_VALUES] = 0
    return Rounding(steps, variances, (steps == 0) | (n_values >= MANY_VALUES))
