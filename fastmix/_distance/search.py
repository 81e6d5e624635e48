"""Exact Euclidean search: picks an engine, and hands what one finds hard to the next.

Every engine gives the same answers, so these choices affect only the time.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from fastmix._data.sources import evenly_spaced
from fastmix._distance.engines import BruteForce, TreeSearch
from fastmix._distance.ownership import Ownership, kept
from fastmix._distance.packing import choose_frame
from fastmix._distance.ragged import (
    empty_neighbours,
    even_offsets,
    in_order,
    lists_of,
    move,
    offsets_of,
    query_numbers,
    runs_of,
    shifted,
)
from fastmix._engine.memory import Array, read_only
from fastmix._engine.target import HAS_BYTE_DOT, HAS_SHORT_DOT, STRIP
from fastmix._engine.threads import LAUNCH_CYCLES
from fastmix._kernels.distance.lists import Neighbours
from fastmix._kernels.distance.screen import PANEL, BytePanels, FloatPanels, Frame, ShortPanels
from fastmix._kernels.distance.shortlist import GAVE_UP, Search

_BUILDERS: dict[str, Callable[..., BruteForce | TreeSearch]] = {
    "bytes": functools.partial(BruteForce, kind=BytePanels),
    "shorts": functools.partial(BruteForce, kind=ShortPanels),
    "floats": functools.partial(BruteForce, kind=FloatPanels),
    "tree": TreeSearch,
}
_TREE_ALWAYS, _TREE_FIRST = 8, 16  # features
_INTEGER_FEATURES = range(12, 1 << 16)  # fewer gain nothing, and more could overflow int32
_FEW_POINTS = 2048
_PILOT_QUERIES = 48
_FIRST_GUESS = 32  # neighbours within a radius
_GUESSED_RUNS = 4  # a radius search's first pass has room for this many runs of results
# Exact distances tie where they round to one subnormal number, or overflow. At these scales the
# first is lost in the screen's slack and the second meets its clamp, so it drops no tied point.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-970, 2.0**1000

Expect = Callable[[int], None]  # is told how many more neighbours are coming, and may refuse them


def _engine_order(algorithm: str, n_points: int, n_features: int) -> list[str]:
    if algorithm.endswith("tree") or (algorithm == "auto" and n_features <= _TREE_ALWAYS):
        return ["tree"]
    if n_points < _FEW_POINTS:
        return ["floats"]
    screens = []
    if HAS_SHORT_DOT and n_features in _INTEGER_FEATURES:
        screens = ["bytes" if HAS_BYTE_DOT else "shorts"]
    if algorithm == "brute":
        return [*screens, "floats"]
    if n_features <= _TREE_FIRST:
        return ["tree", *screens, "floats", "tree"]
    # Integers fail where neighbours are close for the data's extent, which is where trees do well.
    return [*screens, *["tree"] * len(screens), "floats", "tree"]


def _launch_size(engine: BruteForce | TreeSearch, k: int) -> int:
    return max(_PILOT_QUERIES, int(LAUNCH_CYCLES / (engine.cycles_per_query + 200 * k)))


class EuclideanSearch:
    """Over finite points in kernel form. Queries must be finite too."""

    def __init__(
        self,
        points: Array,
        algorithm: str,
        n_jobs: int | None,
        ownership: Ownership = Ownership.BORROW,
    ) -> None:
        self.shape, self.dtype, self.first_point = points.shape, points.dtype, points[0].copy()
        origin, scale = choose_frame(points, points.dtype)
        self.frame = Frame(origin, min(max(scale, _LEAST_SCALE), _GREATEST_SCALE))
        self.order = _engine_order(algorithm, *points.shape)
        # A tree's leaves are a copy of the points, so they are the only one that it needs.
        is_tree = self.order[0] == "tree"
        points = points if is_tree else read_only(kept(points, ownership))
        first = _BUILDERS[self.order[0]](points, self.frame, n_jobs)
        self._engines, self.may_hold_non_finite = {self.order[0]: first}, first.may_hold_non_finite
        self._points = None if is_tree and ownership is not Ownership.BORROW else points

    def points(self) -> Array:
        """The points, which are read back from the tree if nothing else holds them."""
        if self._points is not None:
            return self._points
        return cast(TreeSearch, self._engines["tree"]).rows()

    def _engine(self, name: str, n_jobs: int | None) -> BruteForce | TreeSearch:
        if name not in self._engines:
            self._points = self.points()
            self._engines[name] = _BUILDERS[name](self._points, self.frame, n_jobs)
        return self._engines[name]

    def queries_per_launch(self, k: int) -> int:
        return _launch_size(self._engines[self.order[0]], k)

    def _budget(self, step: int, k: int) -> float:
        """Cycles that a query may spend on candidates before the next engine is cheaper."""
        if step == len(self.order) - 1:
            return math.inf
        n_points, n_features = self.shape
        depth = n_features / {"bytes": 4, "shorts": 2}.get(self.order[step + 1], 1)
        unavoidable = k * (n_features + 120 * math.log(n_points)) + 4000
        return unavoidable + n_points * (depth + 4) / (PANEL // STRIP)

    def _attempt(
        self, step: int, queries: Array, k: int, radii: Array, out: Neighbours, n_jobs: int | None
    ) -> Array:
        """Search with one engine, in launches of bounded work. Returns `Search.counts`."""
        engine, budget = self._engine(self.order[step], n_jobs), self._budget(step, k)
        counts = np.full(len(queries), GAVE_UP, np.int64)
        most = _launch_size(engine, len(out.indices) // len(queries))
        start, size = 0, most if budget == math.inf else _PILOT_QUERIES
        while start < len(queries):
            rows = slice(start, start + size)
            search = Search(
                queries[rows],
                self.shape[0],
                engine.scale,
                k,
                radii[rows],
                budget,
                out.offsets[start : start + size + 1],
                out.distances,
                out.indices,
                counts[rows],
            )
            engine.run(search, n_jobs)
            start, size = start + size, most
            if start < len(queries) and np.mean(counts[rows] == GAVE_UP) > 0.5:
                break
        return counts

    def _fill(
        self,
        queries: Array,
        k: int,
        radii: Array,
        out: Neighbours,
        n_jobs: int | None,
        step: int = 0,
    ) -> Array:
        counts = self._attempt(step, queries, k, radii, out, n_jobs)
        if step < len(self.order) - 1 and counts.min() == GAVE_UP:
            hard = np.flatnonzero(counts == GAVE_UP)
            # Offsets bound a query's room from above too, so the hard ones get their own arrays.
            room = out.offsets[hard + 1] - out.offsets[hard]
            own = empty_neighbours(offsets_of(room))
            own_radii = radii if k else radii[hard]
            counts[hard] = self._fill(read_only(queries[hard]), k, own_radii, own, n_jobs, step + 1)
            move(own, hard, out, n_jobs)
        return counts

    def _as_queries(self, queries: Array) -> Array:
        return read_only(queries, np.promote_types(queries.dtype, self.dtype))

    def nearest(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        out = empty_neighbours(even_offsets(len(queries), k))
        self._fill(self._as_queries(queries), k, np.empty(0), out, n_jobs)
        return out.distances.reshape(-1, k), out.indices.reshape(-1, k)

    def _guess_room(self, queries: Array, radii: Array, n_jobs: int | None, expect: Expect) -> int:
        """The length of list that most queries' neighbours fit in."""
        if len(queries) <= 8 * _PILOT_QUERIES:
            return _FIRST_GUESS
        sample, sample_radii = (evenly_spaced(a, _PILOT_QUERIES).copy() for a in (queries, radii))
        no_room = empty_neighbours(np.zeros(len(sample) + 1, np.int64))
        counts = self._fill(read_only(sample), 0, sample_radii, no_room, n_jobs)
        expect(int(counts.mean() * len(queries)))
        return int(min(1.5 * counts.max(), 4 * counts.mean())) + 8

    def _completed(
        self, queries: Array, radii: Array, first: Neighbours, counts: Array, n_jobs: int | None
    ) -> Neighbours:
        """The ordered lists of a first pass, with a second search for those that lacked room."""
        result = empty_neighbours(offsets_of(counts))
        move(first, query_numbers(first), result, n_jobs)
        if len(crowded := np.flatnonzero(counts > np.diff(first.offsets))):
            second = empty_neighbours(offsets_of(counts[crowded]))
            self._fill(read_only(queries[crowded]), 0, radii[crowded], second, n_jobs)
            move(second, crowded, result, n_jobs)
        return in_order(result, n_jobs)

    def within(
        self, queries: Array, radii: Array, n_jobs: int | None, most: int, expect: Expect
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Runs of queries with their neighbours: at most `most`, unless one query has more."""
        queries, radii = self._as_queries(queries), np.array(radii, np.float64)
        room = self._guess_room(queries, radii, n_jobs, expect)
        size = max(1, _GUESSED_RUNS * most // room)
        for start in range(0, len(queries), size):
            some, reach = queries[start : start + size], radii[start : start + size]
            first = empty_neighbours(even_offsets(len(some), room))
            counts = self._fill(some, 0, reach, first, n_jobs)
            offsets = offsets_of(counts)
            expect(int(offsets[-1]))
            for run in runs_of(offsets, most):
                yield (
                    shifted(run, start),
                    self._completed(
                        some[run], reach[run], lists_of(first, run), counts[run], n_jobs
                    ),
                )
            del first  # before the next is allocated
