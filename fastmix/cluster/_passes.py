"""Lloyd's passes over one block of rows, dense or sparse."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT64
from fastmix._data.sources import RowBlock, RowSource
from fastmix._data.sparse import SparseBlock
from fastmix._distance.packing import (
    choose_frame,
    empty_panels,
    pack_panels,
    pack_probes,
    packing_scratch,
)
from fastmix._engine.memory import Array, aligned_zeros, read_only, reused
from fastmix._engine.target import BLOCK, HAS_BYTE_DOT
from fastmix._engine.threads import MAX_PARTS, Split, round_up, split
from fastmix._kernels.distance import lloyd
from fastmix._kernels.distance.nearest_centre import Centres, Scratch
from fastmix._kernels.distance.screen import PANEL, FloatPanels, Frame, ShortPanels
from fastmix._kernels.distance.sparse import (
    CENTRE_LANES,
    SparseCentres,
    measure_all,
    transpose_centres,
)

_ROWS_PER_SUM = 16  # fewer rows for each cluster would not repay zeroing and merging a part's sums
# Where 16-bit codes repay making them, and are still precise enough.
_SHORT_FEATURES, _SHORT_CLUSTERS, _SHORT_ROWS = range(12, 4096), 24, 4096
_GAP = 16  # spare numbers keep each part's results off its neighbour's cache lines


class Changes(NamedTuple):
    sums: Array  # to add to the clusters' sums
    n_changed: int


class Survey(NamedTuple):
    """For each cluster, measured from its centre."""

    sums: Array
    inertia: Array
    farthest_distances: Array
    farthest_rows: Array


@reused
def _scratch(n_workers: int, n_clusters: int, n_features: int, kind: type) -> Scratch:
    return Scratch(
        *packing_scratch(n_workers, n_features),
        panels=empty_panels(kind, n_workers, n_features),
        floors=aligned_zeros((n_workers, round_up(n_clusters, BLOCK), PANEL), np.float32),
        winners=aligned_zeros((n_workers, PANEL), np.int32),
        leads=aligned_zeros((n_workers, PANEL), np.float32),
        limits=aligned_zeros((n_workers, PANEL), np.float32),
        waiting=aligned_zeros((n_workers, 2 * PANEL), np.int64),
    )


def pack_sparse_centres(centres: Array, scale: float, n_jobs: int | None) -> SparseCentres:
    count, n_features = centres.shape
    width = round_up(count, CENTRE_LANES)
    packed = SparseCentres(
        aligned_zeros((n_features, width), np.float64), np.empty((2, width)), count, scale
    )
    division = split(width // CENTRE_LANES, 16 * n_features, n_jobs)
    rows = packing_scratch(division.n_workers, 1)[0]
    transpose_centres(division, read_only(centres, np.float64), packed, rows)
    return packed


def sparse_squares(block: RowBlock, centres: SparseCentres, n_jobs: int | None) -> Array:
    """The squared distance from each sparse row to each centre."""
    squares = np.empty((block.n_rows, centres.norms.shape[1]))
    cost = squares.shape[1] * (1 + (block.X.starts[-1] - block.X.starts[0]) / block.n_rows)
    measure_all(split(block.n_rows, cost, n_jobs), block.X, centres, squares)
    return squares[:, : centres.n_centres]


def frame_for(source: RowSource) -> Frame:
    if not source.is_sparse:
        return choose_frame(source.preview().X, source.dtype)
    stored = np.append(source.X.values[:1000], 0)[:, None]
    return Frame(
        np.zeros(source.n_features), choose_frame(np.vstack([stored, -stored]), FLOAT64).scale
    )


class Passes(NamedTuple):
    """The passes for one set of centres. It is small, and can be sent to where the rows are."""

    centres: Any  # packed
    shape: tuple[int, int]
    screen: type
    keeps_panels: bool
    cycles_per_row: float
    n_jobs: int | None

    @classmethod
    def prepare(cls, source: RowSource, centres: Array, frame: Frame) -> "Passes":
        count, n_features = centres.shape
        exact = read_only(centres, np.float64)
        screen: type = FloatPanels
        packed: Any
        if source.is_sparse:
            packed, cost = (
                pack_sparse_centres(exact, frame.scale, source.n_jobs),
                (count + 8) * source.cells_per_row,
            )
        else:
            if (
                HAS_BYTE_DOT
                and n_features in _SHORT_FEATURES
                and count >= _SHORT_CLUSTERS
                and source.n_rows >= _SHORT_ROWS
            ):
                screen = ShortPanels
            packed = Centres(exact, pack_probes(exact, frame, screen, source.n_jobs), frame)
            cost = count * (n_features + 6) / 16 + 2 * n_features + 8
        return cls(
            packed,
            (count, n_features),
            screen,
            source.is_resident and not source.is_sparse,
            cost,
            source.n_jobs,
        )

    def _work(self, division: Split) -> Scratch:
        screened = (1, 1) if isinstance(self.centres, SparseCentres) else self.shape
        return _scratch(division.n_workers, *screened, self.screen)

    def _divide(self, block: RowBlock) -> tuple[Split, Array]:
        """The parts, and zero sums for each."""
        count, n_features = self.shape
        n_cells = (
            block.X.starts[-1] - block.X.starts[0]
            if isinstance(block, SparseBlock)
            else block.X.size
        )
        most = max(2, min(MAX_PARTS, n_cells // (_ROWS_PER_SUM * count * n_features)))
        division = split(
            block.n_rows, self.cycles_per_row, self.n_jobs, multiple=PANEL, max_parts=most
        )
        return division, np.zeros((division.n_parts, count + _GAP // n_features, n_features + 2))

    def _new_memory(self, block: RowBlock) -> lloyd.Memory:
        padded = round_up(block.n_rows, PANEL)
        if self.keeps_panels:
            packed = pack_panels(block.X, self.centres.frame, self.screen, self.n_jobs)
        else:
            packed = empty_panels(self.screen, 0, 1)
        return lloyd.Memory(
            np.full(padded, self.shape[0], np.int32), np.zeros(padded, np.float32), packed
        )

    def reassign(
        self, drift: Array, anchors: Array, block: RowBlock, memory: lloyd.Memory | None
    ) -> tuple[Changes, lloyd.Memory]:
        count = self.shape[0]
        memory = memory or self._new_memory(block)
        division, sums = self._divide(block)
        n_changed, work = np.empty(division.n_parts, np.int64), self._work(division)
        lloyd.reassign(
            division,
            block.X,
            block.weights,
            memory,
            self.centres,
            drift,
            read_only(anchors),
            work,
            sums,
            n_changed,
        )
        return Changes(sums[:, :count].sum(axis=0), int(n_changed.sum())), memory

    def label(self, block: RowBlock, out: Array | None = None) -> Array:
        labels = np.empty(block.n_rows, np.int32) if out is None else out
        division = split(block.n_rows, self.cycles_per_row, self.n_jobs, multiple=PANEL)
        suspects = np.empty(division.n_parts, bool)
        lloyd.label_rows(division, block.X, self.centres, self._work(division), labels, suspects)
        if suspects.any():
            block.check_finite()
            if isinstance(block, SparseBlock):
                raise ValueError("Squared distances from X overflow float64. Rescale X.")
        return labels

    def survey(self, anchors: Array, block: RowBlock, labels: Array) -> Survey:
        (count, n_features), (division, sums) = self.shape, self._divide(block)
        shape = division.n_parts, count + _GAP
        found = lloyd.Findings(sums, np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64))
        lloyd.survey(
            division, block.X, block.weights, labels, self.centres, read_only(anchors), found
        )
        sums, inertia, distances, rows = (result[:, :count] for result in found)
        if not np.isfinite(inertia).all():
            block.check_finite()
        farthest = block.dense_rows(rows[distances.argmax(axis=0), np.arange(count)], n_features)
        return Survey(sums.sum(axis=0), inertia.sum(axis=0), distances.max(axis=0), farthest)
