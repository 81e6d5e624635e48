"""The one Lloyd loop.

Only rows that change cluster touch the sums, and rows whose lead is safe are not even read.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.progress import Advance, silent
from fastmix._data.sources import RowBlock, RowSource
from fastmix._distance.packing import choose_frame
from fastmix._engine.memory import Array
from fastmix._kernels.distance.lloyd import COUNT, MASS
from fastmix.cluster import _dense
from fastmix.cluster._dense import Changes, Survey

# Sums are taken afresh once what has passed through them is this much larger than what is left.
_MAX_TURNOVER = 1e4


class Clustering(NamedTuple):
    centres: Array
    inertia: float  # in units of the source's weights
    n_iter: int
    n_filled: int  # clusters that have rows
    memories: list[Any]  # for each block


def _merge_changes(a: Changes, b: Changes) -> Changes:
    return Changes(a.sums + b.sums, a.n_changed + b.n_changed)


def _merge_surveys(a: Survey, b: Survey) -> Survey:
    keep = a.farthest_distances >= b.farthest_distances
    return Survey(
        a.sums + b.sums,
        a.inertia + b.inertia,
        np.where(keep, a.farthest_distances, b.farthest_distances),
        np.where(keep[:, None], a.farthest_rows, b.farthest_rows),
    )


def mean_variance(source: RowSource) -> float:
    """The mean of the columns' weighted variances."""
    middle = choose_frame(source.preview(), source.dtype).origin.astype(np.float64)[None]

    def as_one_cluster(block: RowBlock) -> Survey:
        return _dense.survey(middle, source.n_jobs, block, np.zeros(len(block.X), np.int32))

    found = source.reduce(as_one_cluster, _merge_surveys, source.n_features)
    mass = found.sums[0, MASS]
    with np.errstate(over="ignore", invalid="ignore"):
        variance = found.inertia[0] / mass - np.square(found.sums[0, :MASS] / mass).sum()
    if not np.isfinite(variance):
        raise ValueError("The variance of X overflows float64. Rescale X.")
    return max(float(variance), 0.0) / source.n_features


class _Run:
    """The state of one run. Each centre is its anchor plus the mean difference in its sums."""

    def __init__(self, source: RowSource, centres: Array) -> None:
        self.source, self.frame = source, choose_frame(source.preview(), source.dtype)
        self.cost = _dense.cycles_per_row(*centres.shape)
        self.centres = self.anchors = centres
        self.sums = np.zeros((len(centres), source.n_features + 2))
        self.turnover = np.zeros_like(self.sums)
        self.drift = np.append(np.zeros(len(centres)), np.inf)  # the last is for unlabelled rows
        self.memories: list[Any] | None = None

    def reassign(self) -> int:
        packed = _dense.pack_centres(self.centres, self.frame, self.source.n_jobs)
        step = functools.partial(
            _dense.reassign, packed, self.drift, self.anchors, self.source.n_jobs
        )
        changes, self.memories = self.source.reduce_with_state(
            step, _merge_changes, self.cost, self.memories
        )
        self.sums += changes.sums
        self.turnover += np.abs(changes.sums)
        return changes.n_changed

    def survey(self, centres: Array) -> Survey:
        n_jobs = self.source.n_jobs

        def step(block: RowBlock, memory: Any) -> tuple[Survey, Any]:
            return _dense.survey(centres, n_jobs, block, memory.labels), memory

        return self.source.reduce_with_state(step, _merge_surveys, self.cost, self.memories)[0]

    def _means(self) -> Array:
        filled = self.sums[:, COUNT:] > 0
        return np.where(
            filled, self.anchors + self.sums[:, :MASS] / self.sums[:, MASS, None], self.centres
        )

    def _refresh(self, anchors: Array) -> Survey:
        found = self.survey(anchors)
        self.anchors, self.sums, self.turnover = anchors, found.sums, np.zeros_like(found.sums)
        return found

    def _is_worn(self, means: Array) -> bool:
        """Whether rounding in the sums, or in a distant anchor, could show in the means."""
        mass = self.sums[:, MASS, None]
        sizes = mass * (np.abs(means - self.frame.origin) + 1 / self.frame.scale)
        passed = self.turnover[:, :MASS] + np.abs(self.sums[:, :MASS])
        is_fresh = (passed <= _MAX_TURNOVER * sizes) & (
            self.turnover[:, MASS, None] <= _MAX_TURNOVER * mass
        )
        return not (is_fresh | (self.sums[:, COUNT:] == 0)).all()

    def next_centres(self) -> tuple[Array, bool]:
        """The clusters' means, and whether an empty cluster was given a new place."""
        means, empty = self._means(), np.flatnonzero(self.sums[:, COUNT] == 0)
        if not (len(empty) or self._is_worn(means)):
            return means, False
        # Twice, so that the mean of equal rows is exactly that row and none of them looks far off.
        self._refresh(np.where(np.isfinite(means), means, self.centres))
        found = self._refresh(self._means())
        means = self._means()
        donors = np.argsort(-found.farthest_distances, kind="stable")[: len(empty)]
        donors = donors[found.farthest_distances[donors] > 0]
        moved = empty[: len(donors)]
        means[moved] = self.anchors[moved] = found.farthest_rows[donors]
        return means, len(moved) > 0

    def move_to(self, centres: Array) -> float:
        """Returns the sum of the squared moves."""
        moves = np.sqrt(np.square((centres - self.centres) * self.frame.scale).sum(axis=1))
        second, largest = np.sort(np.append(moves, 0))[-2:]
        # By the triangle inequality, a lead shrinks by at most its centre's move and one other's.
        self.drift[:-1] += (moves + np.where(moves == largest, second, largest)) * (1 + 1e-9)
        self.centres = centres
        return float(np.square(moves / self.frame.scale).sum())


@np.errstate(all="ignore")  # empty clusters and overflow are dealt with explicitly
def run_lloyd(
    source: RowSource,
    centres: Array,
    max_iter: int,
    tolerance: float,
    advance: Advance = silent,
) -> Clustering:
    """Iterate until no label changes, or the squared moves add up to at most `tolerance`."""
    run, n_iter = _Run(source, centres.astype(np.float64)), 0
    while n_iter < max_iter:
        n_iter += 1
        n_changed = run.reassign()
        means, relocated = run.next_centres()
        shift = run.move_to(means)
        advance(rows_moved=n_changed)
        if not relocated and (n_changed == 0 or shift <= tolerance):
            break
    # The final labels belong to the centres exactly as the caller will hold them.
    run.move_to(run.centres.astype(source.dtype).astype(np.float64))
    run.reassign()
    found = run.survey(run.centres)
    n_filled = int(np.count_nonzero(found.sums[:, COUNT]))
    return Clustering(run.centres, float(found.inertia.sum()), n_iter, n_filled, run.memories or [])
