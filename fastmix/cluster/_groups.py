"""Bounds for groups of centres: when they pay, and the passes that use them."""

from typing import Any

import numpy as np

from fastmix._data.checks import is_affordable
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock, RowSource
from fastmix._distance.packing import pack_probes
from fastmix._engine.blas import product
from fastmix._engine.memory import Array, aligned_empty, aligned_zeros, read_only, reused
from fastmix._engine.target import HAS_SHORT_DOT
from fastmix._engine.threads import round_up
from fastmix._kernels.distance.grouped import (
    HEIGHT,
    LANES,
    MOST_GROUPS,
    Batch,
    Groups,
    RowBounds,
    reassign_by_groups,
)
from fastmix._kernels.distance.screen import (
    FLOOR,
    BytePanels,
    FloatPanels,
    Frame,
    Probes,
    ShortPanels,
)
from fastmix.cluster._passes import Changes, Passes, added_up
from fastmix.cluster._screens import INTEGER_FEATURES

CODES = ShortPanels if HAS_SHORT_DOT else FloatPanels
_FEWEST_CLUSTERS, _FEWEST_PRODUCTS = 8 * LANES, 4e8  # in a pass
_BATCH_CELLS, _BATCH_ROWS = 1 << 17, (32, 256)  # of floors; the fewest and the most rows
_CHECKING, _RELABELLING, _PER_PANEL = 100, 400, 40  # see `Forecast.favours_groups`
_FORECAST_ROWS = 127
_MOST_COST = 1.2  # of a pass by groups, over one with a single bound. Moves shrink, and leads grow


def suits_groups(source: RowSource, n_clusters: int) -> bool:
    """Whether the sizes leave room for a gain, and the rows' codes and bounds fit in memory."""
    n_cells = source.n_rows * source.n_features
    return (
        isinstance(source, LocalSource)
        and not source.is_sparse
        and source.n_features in INTEGER_FEATURES
        and n_clusters >= _FEWEST_CLUSTERS
        and n_cells * n_clusters >= _FEWEST_PRODUCTS
        and is_affordable(2 * n_cells * source.dtype.itemsize)
    )


@reused
def _batch(n_workers: int, n_groups: int, width: int) -> Batch:
    n_rows = int(np.clip(_BATCH_CELLS // (n_groups * width), *_BATCH_ROWS))
    return Batch(
        masks=aligned_zeros((n_workers, n_rows), np.int64),
        lists=aligned_zeros((n_workers, n_groups, n_rows + HEIGHT), np.int32),
        lengths=aligned_zeros((n_workers, round_up(n_groups, LANES)), np.int64),
        # The spare vector keeps the rows' floors out of each other's cache sets.
        floors=aligned_zeros((n_workers, n_rows, n_groups * width + LANES), np.float32),
        lows=aligned_zeros((n_workers, n_rows, round_up(n_groups, LANES)), np.float32),
        found=aligned_zeros((n_workers, 2 * LANES), np.float32),
        moves=aligned_zeros((n_workers, n_rows, 2), np.int64),
    )


class Grouping:
    """Centres in groups by the sizes of their clusters, since those of one size move alike."""

    def __init__(self, source: RowSource, sizes: Array) -> None:
        count = len(sizes)
        most = min(MOST_GROUPS, round_up(source.n_features, LANES) * source.dtype.itemsize // 4)
        self.width = round_up(-(-count // most), LANES)
        self.n_groups = -(-count // self.width)
        self.numbers = np.full(self.n_groups * self.width, count)
        self.numbers[:count] = sizes.argsort(kind="stable")
        self.of_centre = self.numbers[:count].argsort() // self.width
        self.centre_drift, self.group_drift = (
            np.zeros(count),
            np.zeros(round_up(self.n_groups, LANES)),
        )

    def by_group(self, values: Array, spare: float) -> Array:
        """Values for each centre, along the last axis, as (..., groups, slots)."""
        padded = np.concatenate([values, np.full((*values.shape[:-1], 1), spare)], axis=-1)
        return padded[..., self.numbers].reshape(*values.shape[:-1], self.n_groups, self.width)

    def note_moves(self, moves: Array) -> None:
        """Take how far each centre has moved, in the frame."""
        self.centre_drift += moves
        self.group_drift[: self.n_groups] += self.by_group(moves, 0).max(axis=1)

    def packed(self, probes: Probes) -> Groups:
        count, slots = len(self.of_centre), self.numbers.clip(max=len(self.of_centre) - 1)
        codes = aligned_empty(
            (len(slots) // LANES, probes.codes.shape[1], LANES), probes.codes.dtype
        )
        codes[:] = probes.codes[slots].reshape(len(codes), LANES, -1).swapaxes(1, 2)
        if CODES is FloatPanels:
            codes *= -0.5  # the rows' codes have the factor of -2
        terms = probes.terms[:, slots]
        terms[FLOOR, count:] = np.inf
        panels = CODES(codes, terms.reshape(len(terms), -1, LANES).swapaxes(0, 1).copy())
        drifts = self.centre_drift.astype(np.float32), self.group_drift.astype(np.float32)
        used = -1 if self.n_groups == MOST_GROUPS else (1 << self.n_groups) - 1
        return Groups(panels, self.width, self.numbers, self.of_centre, *drifts, used)

    def reassign(
        self, passes: Passes, groups: Groups, anchors: Array, block: RowBlock, memory: Any
    ) -> tuple[Changes, RowBounds]:
        """As `Passes.reassign`, whose memory it can take over."""
        if not isinstance(memory, RowBounds):
            codes, terms = pack_probes(block.X, passes.centres.frame, CODES, passes.n_jobs)
            lower = aligned_zeros((block.n_rows, len(self.group_drift)), np.float32)
            upper = np.full(block.n_rows, np.inf, np.float32)
            memory = RowBounds(memory.labels, upper, lower, Probes(codes, terms.T.copy()))
        division, sums = passes.divide(block, anchors)
        n_changed = np.empty(division.n_parts, np.int64)
        batch = _batch(division.n_workers, self.n_groups, self.width)
        reassign_by_groups(
            division,
            block.X,
            block.weights,
            memory,
            passes.centres,
            groups,
            read_only(anchors),
            batch,
            sums,
            n_changed,
        )
        return Changes(added_up(sums[:, : passes.shape[0]]), sum(n_changed.tolist())), memory


class Forecast:
    """What passes would cost with a bound for each group, or with one, from a few rows' leads.

    A bound lasts for about its lead over the moves that use it up.
    """

    def __init__(self, source: RowSource, centres: Array, sizes: Array, frame: Frame) -> None:
        self.grouping, self.n_features = Grouping(source, sizes), source.n_features
        rows, centres = (
            (each - frame.origin) * frame.scale
            for each in (source.preview(_FORECAST_ROWS).X, centres)
        )
        squares = (centres * centres).sum(axis=1) - 2 * product(rows.astype(np.float64), centres.T)
        distances = np.sqrt(np.maximum(squares + (rows * rows).sum(axis=1, keepdims=True), 0))
        self.labels = distances.argmin(axis=1)
        leads = distances - distances.min(axis=1, keepdims=True)
        leads[np.arange(len(rows)), self.labels] = np.inf
        self.leads = self.grouping.by_group(leads, np.inf).min(axis=2) + 1e-30

    def favours_groups(self, moves: Array, codes: type) -> bool:
        """Whether they are faster while centres move this far, than one bound with these codes."""
        grouping, own = self.grouping, moves[self.labels, None]
        shares = np.minimum((grouping.by_group(moves, 0).max(axis=1) + own) / self.leads, 1)
        single = np.minimum((moves.max() + own) / self.leads.min(axis=1, keepdims=True), 1).mean()
        # Costs for a row, in the time that a panel takes over one feature.
        n_panels, n_features = len(grouping.numbers) / LANES, self.n_features
        by_groups = _CHECKING + _RELABELLING * np.minimum(shares.sum(axis=1), 1).mean()
        by_groups += shares.mean() * n_panels * (n_features + _PER_PANEL)
        depth = n_features / 2 if codes is BytePanels else n_features
        return by_groups < _MOST_COST * single * n_panels * (depth + LANES)
