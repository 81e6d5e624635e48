"""The search engines. Each packs the points once, and then fills in a `Search`."""

import itertools
import math

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.sources import GOLDEN
from fastmix._distance.packing import may_hold_non_finite, pack_panels, pack_probes
from fastmix._distance.ragged import sorter
from fastmix._engine.memory import Array, aligned_empty, aligned_zeros, read_only, reused
from fastmix._engine.target import BLOCK, STRIP
from fastmix._engine.threads import round_up, split, thread_count
from fastmix._kernels.distance.brute import search_panels
from fastmix._kernels.distance.screen import PANEL, Frame
from fastmix._kernels.distance.shortlist import MAX_CEILINGS, Points, Search, Shortlists
from fastmix._kernels.distance.tree_build import FAN, LEAF, pack_leaves, split_nodes
from fastmix._kernels.distance.tree_search import Leaves, Trail, Tree, search_tree

_GROUP = 64 * BLOCK  # queries that share each panel's trip through the cache
_SHORTLIST_BYTES = 2 << 20
_SUBTREE_ROWS = 8192  # these stay in cache while they are split down to leaves
_QUERY_RUN = 64  # queries are ordered in space down to runs of this many
_SINGLE_SCALE, _DOUBLE_SCALE, _SINGLE_FEATURES = 2.0**30, 2.0**200, 1 << 16
_MAX_LEVELS = 16


@reused
def _shortlists(n_workers: int, n_slots: int, spacing: int, k: int) -> Shortlists:
    """Scratch for `n_slots` queries a worker. The short arrays have `spacing` entries a slot."""
    capacity, n_ceilings = _capacity(k), round_up(k, PANEL // STRIP) if k <= MAX_CEILINGS else 0
    total = n_workers * n_slots
    return Shortlists(
        bases=aligned_zeros((total * spacing,), np.float32),
        limits=aligned_zeros((total * spacing,), np.float32),
        sizes=aligned_zeros((total * spacing,), np.int64),
        costs=aligned_zeros((total * spacing,), np.int64),
        ceilings=aligned_zeros((total * spacing, n_ceilings), np.float32),
        floors=np.empty((total, capacity), np.float32),
        candidates=np.empty((total, capacity), np.int64),
        exact_distances=np.empty((n_workers, capacity + k)),
        exact_indices=np.empty((n_workers, capacity + k), np.int64),
        sorter=sorter(n_workers, capacity + k),
    )


def _capacity(k: int) -> int:
    # Without ceilings only a full list lowers the limit, so a longer one would gain nothing.
    return (4 * k if k <= MAX_CEILINGS else k) + 256


def shortlist_bytes(n_queries: int, k: int, n_jobs: int | None) -> int:
    """The most scratch that a search takes for its k, or 0 where that is a few megabytes."""
    if k <= MAX_CEILINGS:
        return 0
    capacity = _capacity(k)
    return min(n_queries, thread_count(n_jobs)) * (12 * BLOCK * capacity + 40 * (capacity + k))


@reused
def _hit_scratch(n_workers: int) -> Array:
    return aligned_zeros((n_workers, BLOCK + 1, PANEL), np.float32)


class BruteForce:
    def __init__(self, points: Array, frame: Frame, n_jobs: int | None, kind: type) -> None:
        self.points, self.kind, self.frame, self.scale = Points(points), kind, frame, frame.scale
        self.panels = pack_panels(points, frame, kind, n_jobs)
        self.may_hold_non_finite = may_hold_non_finite(self.panels)
        n_panels, depth, _ = self.panels.codes.shape
        self.cycles_per_query = n_panels * STRIP * (depth + 4) + 2000
        near_golden = itertools.count(max(1, round(GOLDEN * n_panels)))
        self.stride = next(s for s in near_golden if math.gcd(s, n_panels) == 1) % n_panels

    def run(self, search: Search, n_jobs: int | None) -> None:
        n_queries = len(search.queries)
        group = BLOCK * max(1, min(_GROUP, _SHORTLIST_BYTES // (12 * _capacity(search.k))) // BLOCK)
        most_parts = (
            1 if n_queries <= BLOCK else max(2 * thread_count(n_jobs) - 1, n_queries // 128)
        )
        division = split(
            n_queries, self.cycles_per_query, n_jobs, multiple=BLOCK, max_parts=most_parts
        )
        probes = pack_probes(search.queries, self.frame, self.kind, n_jobs)
        lists = _shortlists(division.n_workers, group, 1, search.k)
        hits = _hit_scratch(division.n_workers)
        search_panels(division, search, self.points, lists, self.panels, probes, self.stride, hits)


def _spatial_order(X: Array, final_size: int, n_jobs: int | None) -> Array:
    """Row numbers, arranged so that each run of `final_size` is a cell of a k-d tree."""
    order, size = np.arange(len(X), dtype=np.int64), 1 << (len(X) - 1).bit_length()
    row_mask = size - 1
    while size > final_size:
        target = final_size if size <= _SUBTREE_ROWS else size // 2
        division = split(-(-len(X) // size), 8 * size * math.log2(size / target), n_jobs)
        split_nodes(division, X, size, target, row_mask, order)
        size = target
    order &= row_mask
    return order


def _missing_boxes(n_children: int, n_features: int, dtype: np.dtype) -> Array:
    return np.full((-(-n_children // FAN), n_features, 2, FAN), np.nan, dtype)


def _parent_boxes(boxes: Array) -> Array:
    parents = _missing_boxes(len(boxes), boxes.shape[1], boxes.dtype)
    nodes, lanes = np.divmod(np.arange(len(boxes), dtype=np.int64), FAN)
    parents[nodes, :, 0, lanes] = np.fmin.reduce(boxes[:, :, 0], axis=2)
    parents[nodes, :, 1, lanes] = np.fmax.reduce(boxes[:, :, 1], axis=2)
    return parents


@reused
def _path_scratch(n_workers: int) -> Trail:
    return Trail(
        aligned_zeros((n_workers, _MAX_LEVELS), np.int64),
        aligned_zeros((n_workers, _MAX_LEVELS, FAN), np.int32),
        aligned_zeros((n_workers, 2, LEAF), np.float32),
    )


class TreeSearch:
    def __init__(self, points: Array, frame: Frame, n_jobs: int | None) -> None:
        (n_points, n_features), dtype = points.shape, points.dtype
        # float32 squares are scaled only once summed, and by enough to overflow if the sum did.
        is_single = dtype == FLOAT32 and 1 / _SINGLE_SCALE < frame.scale < _SINGLE_SCALE
        self.dtype = FLOAT32 if is_single and n_features <= _SINGLE_FEATURES else FLOAT64
        self.scale = 2.0 if is_single else min(max(frame.scale, 1 / _DOUBLE_SCALE), _DOUBLE_SCALE)
        n_leaves, order = -(-n_points // LEAF), _spatial_order(points, LEAF, n_jobs)
        order = np.append(order, order[-1:].repeat(-n_points % LEAF)) if n_points % LEAF else order
        leaves = aligned_empty((n_leaves, n_features, LEAF), dtype)
        levels = [_missing_boxes(n_leaves, n_features, dtype)]
        division = split(n_leaves, LEAF * (n_features + 10), n_jobs, multiple=FAN)
        alarms = np.empty(division.n_parts)
        pack_leaves(division, points, order, np.zeros(n_features, dtype), leaves, levels[0], alarms)
        self.may_hold_non_finite = not np.isfinite(alarms).all()
        while len(levels[-1]) > 1:
            levels.append(_parent_boxes(levels[-1]))
        level_starts = np.cumsum([0, *map(len, levels[:-1])], dtype=np.int64)
        boxes = aligned_zeros((level_starts[-1] + 1, n_features, 2, FAN), dtype)
        self.tree = Tree(order, leaves, np.concatenate(levels, out=boxes), level_starts)
        # A guess that errs high: it only decides how many queries go into one launch.
        self.cycles_per_query = min(n_points, LEAF << min(n_features, 30)) * n_features / 4 + 2000
        self.shape = points.shape

    def rows(self) -> Array:
        """A new array of the points, read back from the leaves."""
        rows = np.empty(self.shape, self.tree.leaves.dtype)
        rows[self.tree.order.reshape(-1, LEAF)] = self.tree.leaves.transpose(0, 2, 1)
        return read_only(rows)

    def run(self, search: Search, n_jobs: int | None) -> None:
        n_queries = len(search.queries)
        if search.queries.itemsize < self.dtype.itemsize:  # their dtype is that of the arithmetic
            search = search._replace(queries=read_only(search.queries, self.dtype))
        # Neighbouring queries share leaves, which pays once the tree outgrows the cache.
        if self.tree.leaves.nbytes > 1 << 20:
            order = _spatial_order(search.queries, _QUERY_RUN, n_jobs)
        else:
            order = np.arange(n_queries, dtype=np.int64)
        division = split(n_queries, self.cycles_per_query + 100 * search.k, n_jobs)
        # The spacing keeps the workers on separate cache lines.
        lists = _shortlists(division.n_workers, 1, 32, search.k)
        # Unused rows keep the workers on separate cache lines here too.
        spare_rows = np.empty(
            (division.n_workers, 32, search.queries.shape[1]), self.tree.leaves.dtype
        )
        points = Leaves(self.tree, spare_rows)
        search_tree(division, search, lists, points, order, _path_scratch(division.n_workers))
