"""Exact Euclidean search: picks an engine, and hands what one finds hard to the next.

Every engine gives the same answers, so these choices affect only the time.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from fastmix._data.checks import check_output_size
from fastmix._data.sources import evenly_spaced
from fastmix._distance.engines import BruteForce, TreeSearch
from fastmix._distance.packing import choose_frame
from fastmix._distance.ragged import empty_neighbours, in_order, move, offsets_of
from fastmix._engine.memory import Array, read_only
from fastmix._engine.target import HAS_BYTE_DOT, HAS_SHORT_DOT, STRIP
from fastmix._engine.threads import LAUNCH_CYCLES
from fastmix._kernels.distance.lists import Neighbours
from fastmix._kernels.distance.screen import PANEL, BytePanels, FloatPanels, ShortPanels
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


class TooManyNeighbours(Exception):
    """A radius search would return more than its caller allowed."""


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

    def __init__(self, points: Array, algorithm: str, n_jobs: int | None) -> None:
        self.points, self.frame = points, choose_frame(points, points.dtype)
        self.order = _engine_order(algorithm, *points.shape)
        self._engines: dict[str, BruteForce | TreeSearch] = {}
        self.may_hold_non_finite = self._engine(self.order[0], n_jobs).may_hold_non_finite

    def _engine(self, name: str, n_jobs: int | None) -> BruteForce | TreeSearch:
        if name not in self._engines:
            self._engines[name] = _BUILDERS[name](self.points, self.frame, n_jobs)
        return self._engines[name]

    def queries_per_launch(self, k: int) -> int:
        return _launch_size(self._engines[self.order[0]], k)

    def _budget(self, step: int, k: int) -> float:
        """Cycles that a query may spend on candidates before the next engine is cheaper."""
        if step == len(self.order) - 1:
            return math.inf
        n_points, n_features = self.points.shape
        depth = n_features / {"bytes": 4, "shorts": 2}.get(self.order[step + 1], 1)
        unavoidable = k * (n_features + 120 * math.log(n_points)) + 4000
        return unavoidable + n_points * (depth + 4) / (PANEL // STRIP)

    def _attempt(
        self, step: int, queries: Array, k: int, radii: Array, out: Neighbours, n_jobs: int | None
    ) -> Array:
        """Search with one engine, in launches of bounded work. Returns `Search.counts`."""
        engine, budget = self._engine(self.order[step], n_jobs), self._budget(step, k)
        counts = np.full(len(queries), GAVE_UP)
        most = _launch_size(engine, k)
        start, size = 0, most if budget == math.inf else _PILOT_QUERIES
        while start < len(queries):
            rows = slice(start, start + size)
            search = Search(
                queries[rows],
                len(self.points),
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
        return read_only(queries, np.promote_types(queries.dtype, self.points.dtype))

    def nearest(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        out = empty_neighbours(np.arange(0, k * len(queries) + 1, k))
        self._fill(self._as_queries(queries), k, np.empty(0), out, n_jobs)
        return out.distances.reshape(-1, k), out.indices.reshape(-1, k)

    def within(
        self, queries: Array, radii: Array, n_jobs: int | None, most: float = math.inf
    ) -> Neighbours:
        """Search with a guess of the room needed, then again for queries that needed more."""
        queries, radii = self._as_queries(queries), np.array(radii, np.float64)
        guess = _FIRST_GUESS
        if len(queries) > 8 * _PILOT_QUERIES:
            sample, sample_radii = (
                evenly_spaced(a, _PILOT_QUERIES).copy() for a in (queries, radii)
            )
            no_room = empty_neighbours(np.zeros(len(sample) + 1, np.int64))
            found = self._fill(read_only(sample), 0, sample_radii, no_room, n_jobs)
            if found.mean() * len(queries) > most:
                raise TooManyNeighbours
            check_output_size(
                int(16 * found.mean() * len(queries)), "The neighbours within this radius"
            )
            guess = int(min(1.5 * found.max(), 4 * found.mean())) + 8
        first = empty_neighbours(np.arange(0, guess * len(queries) + 1, guess))
        counts = self._fill(queries, 0, radii, first, n_jobs)
        if counts.sum() > most:
            raise TooManyNeighbours
        result = empty_neighbours(offsets_of(counts))
        move(first, np.arange(len(counts)), result, n_jobs)
        if len(crowded := np.flatnonzero(counts > guess)):
            second = empty_neighbours(offsets_of(counts[crowded]))
            self._fill(read_only(queries[crowded]), 0, radii[crowded], second, n_jobs)
            move(second, crowded, result, n_jobs)
        return in_order(result, n_jobs)
