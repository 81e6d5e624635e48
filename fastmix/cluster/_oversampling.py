"""Drawing rows in a few passes that keep no state, for tables that live on Dask's workers."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from fastmix._data.dense import ArraySource, standing_for
from fastmix._data.sources import RowBlock, RowSource, joined
from fastmix._engine.memory import Array
from fastmix.cluster._assignment import passes_for
from fastmix.cluster._passes import Passes

_ROUNDS, _DRAWS_PER_CLUSTER, _FEWEST_DRAWS = 5, 2, 64
_CYCLES_PER_ROW = 2000  # overstated, to keep each block's differences small

Race = tuple[Array, RowBlock]  # each row's finishing time, and the rows


def _first_home(count: int, times: Array, rows: RowBlock) -> Race:
    fastest = np.argpartition(times, min(count, len(times)) - 1)[:count]
    return times[fastest], rows.at(fastest)


def _race(count: int, seed: int, rates_of: Callable[[RowBlock], Array], block: RowBlock) -> Race:
    block.check_finite()
    lengths = np.random.default_rng([seed, block.start]).standard_exponential(block.n_rows)
    with np.errstate(all="ignore"):
        return _first_home(count, lengths / rates_of(block), block)


def _merge_races(count: int, a: Race, b: Race) -> Race:
    return _first_home(count, np.concatenate([a[0], b[0]]), joined([a[1], b[1]]))


def draw_distinct(
    source: RowSource,
    count: int,
    rng: np.random.RandomState,
    rates_of: Callable[[RowBlock], Array] = RowBlock.all_weights,
) -> RowBlock:
    """`count` distinct rows, drawn in proportion to their rates (Efraimidis, Spirakis 2006)."""
    race = functools.partial(_race, count, int(rng.randint(2**31 - 1)), rates_of)
    times, rows = source.reduce(race, functools.partial(_merge_races, count), _CYCLES_PER_ROW)
    return rows.at(times.argsort(kind="stable"))


def _potentials(passes: Passes, block: RowBlock) -> Array:
    differences = block.X - passes.centres.exact[passes.label(block)]
    differences *= passes.centres.frame.scale
    return np.einsum("ij,ij->i", differences, differences) * block.all_weights()


def _masses(passes: Passes, block: RowBlock) -> Array:
    return np.bincount(passes.label(block), block.all_weights(), passes.shape[0])


def oversample(source: RowSource, n_clusters: int, rng: np.random.RandomState) -> ArraySource:
    """Candidate seeds by k-means|| (Bahmani et al. 2012), weighted by the rows nearest each."""
    count = max(_DRAWS_PER_CLUSTER * n_clusters, _FEWEST_DRAWS)
    rows = source.draw(rng.random_sample(1))[0]
    for _ in range(_ROUNDS):
        potentials = functools.partial(_potentials, passes_for(source, rows.X))
        rows = joined([rows, draw_distinct(source, count, rng, potentials)])
    passes = passes_for(source, rows.X)
    masses = source.reduce(functools.partial(_masses, passes), operator.add, passes.cycles_per_row)
    return standing_for(source, rows, masses)
