"""Lloyd's algorithm (1982) in passes over any source, with Hamerly's bounds (2010).

Only rows that change cluster touch the sums, and rows whose lead is safe are not even read.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.progress import Advance, silent
from fastmix._data.reductions import all_of, largest
from fastmix._data.sources import RowBlock, RowSource
from fastmix._data.sparse import SparseSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.distance.lloyd import COUNT, MASS, Clusters, update_means
from fastmix._kernels.distance.screen import PANEL
from fastmix._kernels.distance.small_kmeans import lloyd
from fastmix.cluster._groups import CODES, Forecast, Grouping, suits_groups
from fastmix.cluster._passes import NO_ANCHORS, Changes, Passes, Survey
from fastmix.cluster._screens import Screen, frame_for, screen_for
from fastmix.cluster._small import SmallSource, labels_of
from fastmix.cluster._sparse_means import corrected_means
from fastmix.cluster._spherical import on_sphere, rounding_chord

# Sums are taken afresh once their rounding errors are magnified this much.
_MAX_WEAR = 1e4
# Sparse sums have no anchors, so the mean of equal rows may be this far off, relatively.
_SPARSE_NOISE = 1e-11
# With less inertia than this share of the centres' squared norms, that rounding can show in it.
_SPARSE_INERTIA = 1e-17
_LAST_PASSES = 3  # would not repay changing to groups
_SETTLING_SHARE = 0.01  # of the rows, that move in a pass
_MOST_WHOLE = 1000  # iterations in one call, which bounds the wait for Ctrl-C


class Clustering(NamedTuple):
    centres: Array
    inertia: float  # in units of the source's weights
    n_iter: int
    n_filled: int  # clusters that have rows
    labels: Array | None  # if the source keeps them


def _merge_changes(a: Changes, b: Changes) -> Changes:
    return Changes(a.sums + b.sums, a.n_changed + b.n_changed)


def _merge_surveys(a: Survey, b: Survey) -> Survey:
    keep = a.farthest_distances >= b.farthest_distances
    return Survey(
        a.sums + b.sums,
        a.inertia + b.inertia,
        np.where(keep, a.farthest_distances, b.farthest_distances),
        np.where(keep, a.farthest_positions, b.farthest_positions),
    )


def _anchors_at(source: RowSource, centres: Array) -> Array:
    return centres[:, :0] if source.is_sparse else centres


def mean_variance(source: RowSource) -> float:
    """The mean of the columns' weighted variances."""
    if isinstance(source, SmallSource):
        return source.mean_variance
    frame = frame_for(source)

    def about(point: Array) -> tuple[Array, float]:
        passes, anchor = Passes.prepare(source, point, Screen(frame)), _anchors_at(source, point)
        found = source.reduce(
            lambda block: passes.survey(anchor, block, np.zeros(block.n_rows, np.int32)),
            _merge_surveys,
            passes.cycles_per_row,
        )
        mass = found.sums[0, MASS]
        mean = found.sums[:, :MASS] / mass + (0 if source.is_sparse else anchor)
        return mean, float(found.inertia[0] / mass - np.square(mean - point).sum())

    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = about(frame.origin.astype(np.float64)[None])
        if source.is_sparse:  # their frame is not centred
            variance = about(mean)[1]
    if not math.isfinite(variance):
        raise ValueError("The variance of X overflows float64. Rescale X.")
    return max(variance, 0.0) / source.n_features


class _Run:
    """The state of one run."""

    def __init__(
        self, source: RowSource, centres: Array, is_spherical: bool, corrects_means: bool
    ) -> None:
        self.is_spherical, self.corrects_means = is_spherical, corrects_means
        self.source, self.frame, self.centres = source, frame_for(source), centres
        self.screen = screen_for(source, len(centres), self.frame)
        no_sums = np.zeros((len(centres), source.n_features + 2))
        self.clusters = self._fresh_clusters(centres, no_sums)
        self.drift = np.zeros(len(centres) + 1)
        self.drift[-1] = np.inf  # for unlabelled rows
        self.memories: list[Any] | None = None
        self.has_moved = True  # since the rows were last assigned
        self.moves = np.zeros(len(centres))  # the last ones, in the frame
        self.forecast: Forecast | None = None
        self.grouping: Grouping | None = None

    def _fresh_clusters(self, centres: Array, sums: Array) -> Clusters:
        return Clusters(np.array(_anchors_at(self.source, centres)), sums, np.zeros((len(sums), 2)))

    def _labelling(self) -> Passes:
        passes = Passes.prepare(self.source, self.centres, self.screen)
        if passes.codes is not self.screen.codes:  # for good: going back would pack the rows again
            self.screen = Screen(self.frame, passes.codes)
        return passes

    def consider_groups(self) -> None:
        """Change for good to a bound for each group of centres, if that has become faster."""
        sizes = self.clusters.sums[:, COUNT]
        self.forecast = self.forecast or Forecast(self.source, self.centres, sizes, self.frame)
        if self.forecast.favours_groups(self.moves, self.screen.codes):
            self.grouping, self.screen = Grouping(self.source, sizes), Screen(self.frame, CODES)
            self.memories = [memory._replace(packed=None) for memory in self.memories or []]

    def reassign(self) -> Changes:
        passes, anchors = self._labelling(), self.clusters.anchors
        step: Any = functools.partial(passes.reassign, self.drift.astype(np.float32), anchors)
        if self.grouping:
            groups = self.grouping.packed(passes.centres.probes)
            step = functools.partial(self.grouping.reassign, passes, groups, anchors)
        changes, self.memories = self.source.reduce_with_state(
            step, _merge_changes, passes.cycles_per_row, self.memories
        )
        if self.memories is None:  # the source keeps no labels, so every row was added afresh
            self.clusters.sums[:] = self.clusters.turnover[:] = 0
        if self.screen.pilot and changes.n_changed < _SETTLING_SHARE * self.source.n_rows:
            self.screen = self.screen._replace(is_settling=True)
        self.has_moved = False
        return changes

    def survey(self, centres: Array, anchors: Array) -> Survey:
        passes = Passes.prepare(self.source, centres, Screen(self.frame))
        labelling = None if self.memories else self._labelling()

        def step(block: RowBlock, memory: Any) -> tuple[Survey, Any]:
            labels = labelling.label(block) if labelling else memory.labels
            return passes.survey(anchors, block, labels), memory

        return self.source.reduce_with_state(
            step, _merge_surveys, passes.cycles_per_row, self.memories
        )[0]

    def _labels_by_block(self) -> list[Array]:
        padded, count = [memory.labels for memory in self.memories or []], len(self.centres)
        return [each[: len(each) - np.count_nonzero(each[-PANEL:] == count)] for each in padded]

    def finish(self) -> Array | None:
        """The labels, if the source keeps them. The rest of the rows' state is freed first."""
        labels, self.memories = self._labels_by_block(), None
        return np.concatenate(labels) if labels else None

    def _apply(self, changes: Array) -> tuple[Array, Array, Array]:
        """The new means, their moves and their wear."""
        count, n_features = self.centres.shape
        results = np.empty(self.centres.shape), np.empty(count), np.empty(count)
        division = split(count, 8 * n_features, self.source.n_jobs)
        update_means(division, self.clusters, changes, self.centres, self.frame, *results)
        return results

    def _refresh(self, centres: Array) -> tuple[Array, Survey]:
        found = self.survey(centres, _anchors_at(self.source, centres))
        self.clusters = self._fresh_clusters(centres, found.sums)
        return self._apply(np.zeros(found.sums.shape))[0], found

    def update(self, changes: Array) -> tuple[float, bool]:
        """Move to the means. Returns the sum of squared moves, and if any cluster was refilled."""
        means, moves, wear = self._apply(changes)
        counts = self.clusters.sums[:, COUNT]
        if all_of(counts) and largest(wear) < _MAX_WEAR and not self.corrects_means:
            if self.is_spherical:
                return self._move_to_means(means), False
            return self._record_moves(means, moves), False
        # Twice, so that the mean of equal rows is exactly that row and none of them looks far off.
        means, _ = self._refresh(np.where(np.isfinite(means), means, self.centres))
        means, found = self._refresh(means)
        if self.corrects_means and isinstance(self.source, SparseSource):
            means = corrected_means(self.source, np.concatenate(self._labels_by_block()), means)
        empty, distances = np.flatnonzero(counts == 0), found.farthest_distances
        noise = _SPARSE_NOISE * np.abs(means).max(axis=1) * self.source.is_sparse
        noise += rounding_chord(self.source.dtype) * self.is_spherical
        donors = np.argsort(np.where(distances > noise, -distances, 0), kind="stable")[: len(empty)]
        donors = donors[distances[donors] > noise[donors]]
        refilled = empty[: len(donors)]
        if len(refilled):
            means[refilled] = self.source.rows_at(found.farthest_positions[donors]).X
            self.clusters.anchors[refilled] = _anchors_at(self.source, means[refilled])
        return self._move_to_means(means), len(refilled) > 0

    def _move_to_means(self, means: Array) -> float:
        if self.is_spherical:
            means = on_sphere(means, self.centres, self.source.dtype)
        return self.move_to(means)

    def move_to(self, centres: Array) -> float:
        steps = np.abs(centres - self.centres)
        longest = steps.max(axis=1)
        steps /= np.where(longest > 0, longest, 1)[:, None]  # so that no square vanishes
        return self._record_moves(centres, longest * np.sqrt((steps * steps).sum(axis=1)))

    def _record_moves(self, centres: Array, moves: Array) -> float:
        self.moves = moves * (self.frame.scale * (1 + 1e-9))
        if self.grouping:
            self.grouping.note_moves(self.moves)
        # By the triangle inequality, a lead shrinks by at most its centre's move and one other's.
        squares, fastest = sum((moves * moves).tolist()), moves.argmax()
        longest = moves[fastest]
        spent, moves[fastest] = moves + longest, 0
        spent[fastest] = longest + largest(moves)
        self.drift[:-1] += spent * (self.frame.scale * (1 + 1e-9))
        self.centres, self.has_moved = centres, self.has_moved or longest > 0
        return squares


def _iterate(
    source: RowSource,
    centres: Array,
    max_iter: int,
    tolerance: float,
    advance: Advance,
    is_spherical: bool = False,
    corrects_means: bool = False,
) -> tuple[_Run, int]:
    """Iterate until no label changes, or the squared moves add up to at most `tolerance`."""
    run, n_iter = (
        _Run(source, np.array(centres, np.float64, order="C"), is_spherical, corrects_means),
        0,
    )
    may_group = suits_groups(source, len(centres))
    while n_iter < max_iter:
        if may_group and not run.grouping and 2 <= n_iter <= max_iter - _LAST_PASSES:
            run.consider_groups()
        n_iter += 1
        sums, n_changed = run.reassign()
        shift, refilled = run.update(sums)
        del sums  # with many columns they are as large as the centres
        advance(rows_moved=n_changed)
        is_settled = shift <= tolerance if tolerance else not run.has_moved  # tiny squares vanish
        if not refilled and (is_settled or not n_changed):
            break
    if source.dtype == FLOAT32:  # the labels must belong to the centres that the caller will hold
        run.move_to(run.centres.astype(FLOAT32).astype(FLOAT64))
    if run.has_moved and run.memories:
        run.reassign()
    return run, n_iter


def _run_whole(
    source: RowSource, centres: Array, max_iter: int, tolerance: float
) -> Clustering | None:
    """The run in one compiled call, or None if the table is large or a cluster needs a refill."""
    if not isinstance(source, SmallSource):
        return None
    table, centres = source.table, np.array(centres, np.float64, order="C")
    n_iter = lloyd(table, centres, min(max_iter, _MOST_WHOLE), tolerance, source.dtype == FLOAT32)
    labels = labels_of(table)
    if table.has_empty_cluster or n_iter == _MOST_WHOLE < max_iter:
        return None
    return Clustering(
        centres, table.inertia, n_iter, int(np.count_nonzero(np.bincount(labels))), labels
    )


def run_lloyd(
    source: RowSource,
    centres: Array,
    max_iter: int,
    tolerance: float,
    advance: Advance,
    *,
    is_spherical: bool = False,
) -> Clustering:
    """Lloyd's algorithm from these centres. If it `is_spherical`, they are kept at length 1."""
    if not is_spherical and (found := _run_whole(source, centres, max_iter, tolerance)):
        advance(found.n_iter)
        return found
    return _run_in_passes(source, centres, max_iter, tolerance, advance, is_spherical)


@np.errstate(all="ignore")  # here and below, empty clusters and overflow are dealt with explicitly
def _run_in_passes(
    source: RowSource,
    centres: Array,
    max_iter: int,
    tolerance: float,
    advance: Advance,
    is_spherical: bool,
) -> Clustering:
    run, n_iter = _iterate(source, centres, max_iter, tolerance, advance, is_spherical)
    found = run.survey(run.centres, NO_ANCHORS)
    if source.is_sparse:
        norms = np.einsum("c,cj,cj->", found.sums[:, MASS], run.centres, run.centres)
        if 0 < found.inertia.sum() < _SPARSE_INERTIA * norms:
            run, n_iter = _iterate(
                source, centres, max_iter, tolerance, advance, is_spherical, True
            )
            found = run.survey(run.centres, NO_ANCHORS)
    n_filled = int(np.count_nonzero(found.sums[:, COUNT]))
    return Clustering(run.centres, float(found.inertia.sum()), n_iter, n_filled, run.finish())


@np.errstate(all="ignore")
def labels_and_centres(
    source: RowSource, centres: Array, max_iter: int, tolerance: float
) -> tuple[Any, Array]:
    """The same for finite rows, without the last pass. The labels are None on Dask."""
    if found := _run_whole(source, centres, max_iter, tolerance):
        return found.labels, found.centres
    run, _ = _iterate(source, centres, max_iter, tolerance, silent)
    return run.finish(), run.centres
