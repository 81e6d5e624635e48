"""Lloyd's passes over one block of rows, dense or sparse."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._data.reductions import all_finite, any_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._data.sparse import SparseBlock
from fastmix._distance.packing import (
    empty_panels,
    pack_panels,
    packing_scratch,
)
from fastmix._engine.memory import Array, aligned_zeros, read_only, reused
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import MAX_PARTS, Split, round_up, split
from fastmix._kernels.distance import lloyd
from fastmix._kernels.distance.nearest_centre import N_MEASURED, Scratch
from fastmix._kernels.distance.screen import PANEL, ShortPanels
from fastmix._kernels.distance.sparse import (
    SparseCentres,
    measure_all,
)
from fastmix.cluster._screens import Screen, bytes_repay, pack_dense_centres, pack_sparse_centres

_ROWS_PER_SUM = 16  # fewer rows for each cluster would not repay zeroing and merging a part's sums
_LARGE_SUMS = 1 << 22
GAP = 16  # spare numbers keep each part's results off its neighbour's cache lines
# With this many rows to relabel, screening their whole panel is cheaper than packing them anew.
_CROWD = PANEL // 3
NO_ANCHORS = np.empty((0, 0))


class Changes(NamedTuple):
    sums: Array  # to add to the clusters' sums
    n_changed: int


class Survey(NamedTuple):
    """For each cluster, measured from its centre."""

    sums: Array  # of only the mass and the count, if there were no anchors
    inertia: Array
    farthest_distances: Array
    farthest_positions: Array


@reused
def _scratch(n_workers: int, n_clusters: int, n_features: int, kind: type) -> Scratch:
    return Scratch(
        *packing_scratch(n_workers, n_features),
        panels=empty_panels(kind, n_workers, n_features),
        floors=aligned_zeros((n_workers, round_up(n_clusters, BLOCK), PANEL), np.float32),
        winners=aligned_zeros((n_workers, PANEL), np.int32),
        leads=aligned_zeros((n_workers, PANEL), np.float32),
        nearest=aligned_zeros((n_workers, PANEL), np.float64),
        waiting=aligned_zeros((n_workers, 2 * PANEL), np.int64),
        moves=aligned_zeros((n_workers, PANEL, 2), np.int64),
        tallies=aligned_zeros((n_workers, GAP), np.int64),
    )


def sparse_squares(block: RowBlock, centres: SparseCentres, n_jobs: int | None) -> Array:
    """The squared distance from each sparse row to each centre."""
    squares = np.empty((block.n_rows, centres.norms.shape[1]))
    cost = squares.shape[1] * (1 + (block.X.starts[-1] - block.X.starts[0]) / block.n_rows)
    measure_all(split(block.n_rows, cost, n_jobs), block.X, centres, squares)
    return squares[:, : centres.n_centres]


def added_up(by_part: Array) -> Array:
    return by_part[0] if len(by_part) == 1 else by_part.sum(axis=0)


class Passes(NamedTuple):
    """The passes for one set of centres. It is small, and can be sent to where the rows are."""

    centres: Any  # packed
    shape: tuple[int, int]
    codes: type
    keeps_panels: bool
    cycles_per_row: float
    n_jobs: int | None

    @classmethod
    def prepare(cls, source: RowSource, centres: Array, screen: Screen) -> "Passes":
        """With the screen's codes, or with finer ones if its pilot shows that they are faster."""
        (count, n_features), n_jobs = centres.shape, source.n_jobs
        if source.is_sparse:
            sparse = pack_sparse_centres(centres, screen.frame.scale, n_jobs)
            cost = (count + 8) * source.cells_per_row
            return cls(sparse, (count, n_features), screen.codes, False, cost, n_jobs)
        dense = pack_dense_centres(centres, screen, n_jobs)
        cost = count * (n_features + 6) / 16 + 2 * n_features + 8
        passes = cls(dense, (count, n_features), screen.codes, source.is_resident, cost, n_jobs)
        if screen.pilot:
            measured = passes._measured(screen.pilot)
            if not bytes_repay(count, n_features, measured, screen.is_settling):
                return cls.prepare(source, centres, Screen(screen.frame, ShortPanels))
        return passes

    def _measured(self, block: RowBlock) -> float:
        """The exact distances that a row needs, on average."""
        return self._label(block, np.empty(block.n_rows, np.int32))[1] / block.n_rows

    def _work(self, division: Split) -> Scratch:
        screened = (1, 1) if isinstance(self.centres, SparseCentres) else self.shape
        return _scratch(division.n_workers, *screened, self.codes)

    def divide(self, block: RowBlock, anchors: Array) -> tuple[Split, Array]:
        """The parts, and zero sums for each."""
        count, n_features = self.shape
        n_cells = (
            block.X.starts[-1] - block.X.starts[0]
            if isinstance(block, SparseBlock)
            else block.X.size
        )
        n_sums = count * n_features
        # A second copy of sums that outweigh the rows would cost much memory, for little gain.
        fewest = 1 if isinstance(block, SparseBlock) and n_sums > max(n_cells, _LARGE_SUMS) else 2
        most = max(fewest, min(MAX_PARTS, n_cells // (_ROWS_PER_SUM * n_sums)))
        division = split(
            block.n_rows, self.cycles_per_row, self.n_jobs, multiple=PANEL, max_parts=most
        )
        width = n_features + 2 if len(anchors) else 2
        return division, np.zeros((division.n_parts, count + GAP // width, width))

    def _ready(self, memory: lloyd.Memory | None, block: RowBlock) -> lloyd.Memory:
        """The block's memory, with panels in these passes' codes."""
        if memory and type(memory.packed) is self.codes:
            return memory
        if self.keeps_panels:
            packed = pack_panels(block.X, self.centres.frame, self.codes, self.n_jobs)
        else:
            packed = empty_panels(self.codes, 0, 1)
        if memory:
            return memory._replace(packed=packed)
        padded = round_up(block.n_rows, PANEL)
        labels = np.full(padded, self.shape[0], np.int32)
        crowd = PANEL + 1 if isinstance(block, SparseBlock) else _CROWD  # those are never packed
        return lloyd.Memory(labels, np.zeros(padded, np.float32), packed, crowd)

    def reassign(
        self, drift: Array, anchors: Array, block: RowBlock, memory: lloyd.Memory | None
    ) -> tuple[Changes, lloyd.Memory]:
        count, memory = self.shape[0], self._ready(memory, block)
        division, sums = self.divide(block, anchors)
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
        return Changes(added_up(sums[:, :count]), sum(n_changed.tolist())), memory

    def _label(self, block: RowBlock, labels: Array) -> tuple[bool, int]:
        """Says whether any row may not be finite, and how many exact distances were needed."""
        division = split(block.n_rows, self.cycles_per_row, self.n_jobs, multiple=PANEL)
        suspects, work = np.empty(division.n_parts, bool), self._work(division)
        work.tallies[:, N_MEASURED] = 0
        lloyd.label_rows(division, block.X, self.centres, work, labels, suspects)
        return any_of(suspects), sum(work.tallies[:, N_MEASURED].tolist())

    def label(self, block: RowBlock, out: Array | None = None) -> Array:
        labels = np.empty(block.n_rows, np.int32) if out is None else out
        if self._label(block, labels)[0]:
            block.check_finite()
            if isinstance(block, SparseBlock):
                raise ValueError("Squared distances from X overflow float64. Rescale X.")
        return labels

    def _measure(self, anchors: Array, block: RowBlock, labels: Array) -> list[Array]:
        count, (division, sums) = self.shape[0], self.divide(block, anchors)
        shape = division.n_parts, count + GAP
        found = lloyd.Findings(sums, np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64))
        lloyd.survey(
            division, block.X, block.weights, labels, self.centres, read_only(anchors), found
        )
        if not all_finite(found.inertia):
            block.check_finite()
        return [result[:, :count] for result in found]

    def inertia(self, block: RowBlock, labels: Array) -> float:
        return float(self._measure(NO_ANCHORS, block, labels)[1].sum())

    def survey(self, anchors: Array, block: RowBlock, labels: Array) -> Survey:
        sums, inertia, distances, rows = self._measure(anchors, block, labels)
        farthest = block.start + rows[distances.argmax(axis=0), np.arange(self.shape[0])]
        return Survey(added_up(sums), added_up(inertia), distances.max(axis=0), farthest)
