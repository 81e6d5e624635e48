"""Choosing rows as first centres: at random, or by greedy k-means++ (Arthur, Vassilvitskii 2007).

Random numbers are used as scikit-learn uses them.
"""

import contextlib

import numpy as np

from fastmix._data.dense import in_memory
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._kernels.distance.screen import PANEL
from fastmix.cluster._oversampling import draw_distinct, oversample
from fastmix.cluster._screened_trials import ScreenedTrials, suits_screened_trials
from fastmix.cluster._small import SmallSource, for_kmeans, small_seeds, trials_per_seed
from fastmix.cluster._trials import TooCoarseError, Trials, trials_for

_FETCHED_CELLS, _FETCHED_ROWS = 1 << 19, 1 << 14


def _draw(trials: Trials | ScreenedTrials, potentials: Array, uniforms: Array) -> Array:
    """Positions of rows, drawn in proportion to their shares of the panels' `potentials`."""
    running = potentials.cumsum()
    targets = uniforms * running[-1]
    panels = running[:-1].searchsorted(targets, side="right")
    within = trials.shares(panels).cumsum(axis=1, dtype=np.float64)
    # Rounding must not push a target past the panel's last row that has any share.
    remainders = targets - running[panels] + potentials[panels]
    targets = np.minimum(remainders, within[:, -1] * (1 - 1e-15))
    return panels * PANEL + (within > targets[:, None]).argmax(axis=1)


def _greedy_seeds(trials: Trials | ScreenedTrials, first: int, uniforms: Array) -> Array:
    """The seeds' positions."""
    seeds = np.full(len(uniforms) + 1, first, np.int64)
    potentials = trials.add_best(seeds[:1])[1]
    for i, own in enumerate(uniforms, 1):
        candidates = _draw(trials, potentials, own)
        winner, potentials = trials.add_best(candidates)
        seeds[i] = candidates[winner]
    return seeds


def _fetched_if_small(source: RowSource) -> RowSource:
    """A remote table that is small is seeded in memory, so that it gives an array's seeds."""
    is_small = source.n_rows <= max(_FETCHED_CELLS // source.n_features, _FETCHED_ROWS)
    return in_memory(source) if is_small and not isinstance(source, LocalSource) else source


def plusplus_seeds(
    source: RowSource, count: int, rng: np.random.RandomState, n_trials: int | None = None
) -> RowBlock:
    """`count` rows by greedy k-means++, which keeps the best of `n_trials` draws for each."""
    rows = for_kmeans(_fetched_if_small(source), count)
    n_trials = n_trials or trials_per_seed(count)
    if isinstance(rows, SmallSource):
        return rows.rows_at(small_seeds(rows.table, count, rng, n_trials)[1])
    if not isinstance(rows, LocalSource):
        rows = oversample(source, count, rng)
    first = int(rows.positions_at(rng.random_sample(1))[0])
    if count == 1:
        rows.check_finite()
        return rows.rows_at(np.array([first], np.int64))
    uniforms = rng.random_sample((count - 1, n_trials))
    if suits_screened_trials(rows, count):
        return rows.rows_at(_greedy_seeds(ScreenedTrials(rows, n_trials), first, uniforms))
    with contextlib.suppress(TooCoarseError):
        return rows.rows_at(
            _greedy_seeds(trials_for(rows, n_trials, is_exact=False), first, uniforms)
        )
    return rows.rows_at(_greedy_seeds(trials_for(rows, n_trials, is_exact=True), first, uniforms))


def random_seeds(
    source: RowSource, count: int, rng: np.random.RandomState, *, by_shares: bool
) -> RowBlock:
    """`count` distinct rows, drawn by weight.

    With `by_shares`, equal weights use random numbers as unequal ones do.
    """
    rows = _fetched_if_small(source)
    if not isinstance(rows, LocalSource):
        return draw_distinct(rows, count, rng)
    shares = None
    if by_shares or len(rows.weights):
        weights = rows.weights if len(rows.weights) else np.ones(rows.n_rows)
        shares = weights / weights.sum()
    return rows.rows_at(rng.choice(rows.n_rows, count, replace=False, p=shares))
