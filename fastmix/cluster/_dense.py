"""Lloyd's passes over one block of dense rows."""

from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock
from fastmix._distance.packing import empty_panels, pack_probes, packing_scratch
from fastmix._engine.memory import Array, aligned_zeros, read_only, reused
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import MAX_PARTS, Split, round_up, split
from fastmix._kernels.distance import lloyd
from fastmix._kernels.distance.nearest_centre import Centres, Scratch
from fastmix._kernels.distance.screen import PANEL, FloatPanels, Frame

_ROWS_PER_SUM = 16  # fewer rows for each cluster would not repay zeroing and merging a part's sums
_GAP = 16  # spare clusters keep each part's results off its neighbour's cache lines


class Changes(NamedTuple):
    sums: Array  # to add to the clusters' sums
    n_changed: int


class Survey(NamedTuple):
    """For each cluster, measured from its centre."""

    sums: Array
    inertia: Array
    farthest_distances: Array
    farthest_rows: Array


def cycles_per_row(n_clusters: int, n_features: int) -> float:
    return n_clusters * (n_features + 6) / 16 + 2 * n_features + 8


def pack_centres(centres: Array, frame: Frame, n_jobs: int | None) -> Centres:
    exact = read_only(centres, np.float64)
    return Centres(exact, pack_probes(exact, frame, FloatPanels, n_jobs), frame)


@reused
def _scratch(n_workers: int, n_clusters: int, n_features: int) -> Scratch:
    return Scratch(
        *packing_scratch(n_workers, n_features),
        panels=empty_panels(FloatPanels, n_workers, n_features),
        floors=aligned_zeros((n_workers, round_up(n_clusters, BLOCK), PANEL), np.float32),
        winners=aligned_zeros((n_workers, PANEL), np.int32),
        bounds=aligned_zeros((n_workers, 3, PANEL), np.float32),
        distances=aligned_zeros((n_workers, PANEL), np.float64),
    )


def _divide(n_rows: int, cost: float, n_clusters: int, n_jobs: int | None) -> Split:
    most = max(2, min(MAX_PARTS, n_rows // (_ROWS_PER_SUM * n_clusters)))
    return split(n_rows, cost, n_jobs, multiple=PANEL, max_parts=most)


def reassign(
    centres: Centres,
    drift: Array,
    anchors: Array,
    n_jobs: int | None,
    block: RowBlock,
    memory: lloyd.Memory | None,
) -> tuple[Changes, lloyd.Memory]:
    n_rows, (n_clusters, n_features) = len(block.X), anchors.shape
    if memory is None:
        memory = lloyd.Memory(np.full(n_rows, n_clusters, np.int32), np.zeros(n_rows, np.float32))
    division = _divide(n_rows, cycles_per_row(n_clusters, n_features), n_clusters, n_jobs)
    sums = np.zeros((division.n_parts, n_clusters + _GAP, n_features + 2))
    n_changed = np.empty(division.n_parts, np.int64)
    work = _scratch(division.n_workers, n_clusters, n_features)
    lloyd.reassign(
        division,
        block.X,
        block.weights,
        memory,
        centres,
        drift,
        read_only(anchors),
        work,
        sums,
        n_changed,
    )
    return Changes(sums[:, :n_clusters].sum(axis=0), int(n_changed.sum())), memory


def label(centres: Centres, n_jobs: int | None, block: RowBlock, labels: Array) -> None:
    n_clusters, n_features = centres.exact.shape
    division = split(len(block.X), cycles_per_row(n_clusters, n_features), n_jobs, multiple=PANEL)
    suspects = np.empty(division.n_parts, bool)
    work = _scratch(division.n_workers, n_clusters, n_features)
    lloyd.label_rows(division, block.X, centres, work, labels, suspects)
    if suspects.any():
        block.check_finite()


def survey(centres: Array, n_jobs: int | None, block: RowBlock, labels: Array) -> Survey:
    n_clusters, n_features = centres.shape
    division = _divide(len(block.X), n_features + 20, n_clusters, n_jobs)
    shape = division.n_parts, n_clusters + _GAP
    found = lloyd.Findings(
        np.zeros((*shape, n_features + 2)), np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
    )
    lloyd.survey(division, block.X, block.weights, labels, read_only(centres), found)
    sums, inertia, distances, rows = (result[:, :n_clusters] for result in found)
    if not np.isfinite(inertia).all():
        block.check_finite()
    farthest = rows[distances.argmax(axis=0), np.arange(n_clusters)]
    return Survey(sums.sum(axis=0), inertia.sum(axis=0), distances.max(axis=0), block.X[farthest])
