"""Predictions from neighbours, in a way that the order of the training rows cannot affect."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.reductions import largest
from fastmix._distance.groups import Groups
from fastmix._distance.ragged import offsets_of, owners, ranges
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
from fastmix._kernels.distance.lists import Neighbours
from fastmix._kernels.distance.votes import fill_slots, share_slots

# Votes this close, relatively, are tied: they differ only in the order of their sums.
_TIE = 1e-12


class Ballots(NamedTuple):
    """One entry for each group of equal points that is near a query."""

    n_queries: int
    queries: Array
    groups: Array
    weights: Array  # of each of the group's points
    sizes: Array
    own_rows: Array | None  # the training rows that the queries are, if those do not vote
    is_own: Array | None  # where the group holds the query itself


def _checked_weights(result: Any, shape: tuple[int, ...]) -> Array:
    """Infinite weights, such as 1 / 0, take all of their query's weight."""
    weights = np.asarray(result)
    if weights.shape != shape or weights.dtype.kind not in "fiub" or not (weights > -np.inf).all():
        raise ValueError(f"weights must return numbers of the shape {shape}, and no NaN or -inf.")
    if (is_infinite := np.isinf(weights)).any():
        weights = np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)
    if not weights.sum(axis=1).all():
        raise ValueError("weights gives all the neighbours of some query zero weight.")
    return weights


def _weigh(distances: Array, weights: Any) -> Array:
    if callable(weights):
        return _checked_weights(weights(distances), distances.shape)
    if weights != "distance":
        return np.ones(distances.shape)
    # Relative to the nearest, so that nothing overflows. Exact matches take all the weight.
    nearest = distances[:, :1]
    return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > nearest)


def cast_ballots(
    found: Neighbours,
    groups: Groups | None,
    k: int,
    weights: Any,
    own_rows: Array | None,
    n_jobs: int | None,
) -> Ballots:
    """`own_rows` says which training rows the queries are, if they are to be left out."""
    n_queries, owner, is_own = len(found.offsets) - 1, owners(found), None
    sizes = groups.sizes[found.indices] if groups else np.ones(len(owner), np.int64)
    if own_rows is not None:
        own = groups.of_row[own_rows] if groups else own_rows
        is_own = found.indices == own[owner]
        sizes -= is_own
    division = split(n_queries, 10 * k, n_jobs)
    distances, point_weights = np.empty((n_queries, k)), np.empty(len(owner))
    fill_slots(division, found, sizes, distances)
    slot_weights = read_only(_weigh(distances, weights), np.float64)
    share_slots(division, found, sizes, slot_weights, point_weights)
    return Ballots(n_queries, owner, found.indices, point_weights, sizes, own_rows, is_own)


def _count_distinct(numbers: Array) -> tuple[Array, Array]:
    if largest(numbers) > 4 * len(numbers):
        return np.unique(numbers, return_counts=True)
    counts = np.bincount(numbers)  # far quicker than a sort
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


class ClassCounts:
    """How many points of each class are in each group."""

    def __init__(self, labels: Array, n_classes: int, groups: Groups | None) -> None:
        self.labels, self.n_classes, self.classes, self.starts = labels, n_classes, labels, None
        if groups:
            pairs, self.counts = _count_distinct(groups.of_row * n_classes + labels)
            self.classes = pairs % n_classes
            self.starts = offsets_of(np.bincount(pairs // n_classes))

    def shares(self, ballots: Ballots) -> Array:
        """Each class's share of each query's votes."""
        if self.starts is None:
            queries, classes = ballots.queries, self.classes[ballots.groups]
            votes = ballots.weights * ballots.sizes
        else:
            first = self.starts[ballots.groups]
            lengths = np.where(ballots.weights, self.starts[ballots.groups + 1] - first, 0)
            entries, queries = ranges(first, lengths), ballots.queries.repeat(lengths)
            classes, counts = self.classes[entries], self.counts[entries]
            if ballots.is_own is not None:
                own_labels = self.labels[ballots.own_rows]
                counts -= ballots.is_own.repeat(lengths) & (classes == own_labels[queries])
            votes = ballots.weights.repeat(lengths) * counts
        cells = np.bincount(
            queries * self.n_classes + classes, votes, ballots.n_queries * self.n_classes
        )
        table = cells.reshape(-1, self.n_classes)
        return table / table.sum(axis=1, keepdims=True)


def winners(shares: Array) -> Array:
    """The first class among those with the most votes."""
    return (shares >= shares.max(axis=1, keepdims=True) * (1 - _TIE)).argmax(axis=1)


def _group_totals(targets: Array, groups: Groups | None) -> Array:
    return np.add.reduceat(targets[groups.members], groups.starts[:-1]) if groups else targets


class TargetTotals:
    """The sum of each group's targets, with one column for each output."""

    def __init__(self, targets: Array, groups: Groups | None) -> None:
        self.targets, self.groups, self.totals = targets, groups, _group_totals(targets, groups)

    @cached_property
    def _of_others(self) -> Array:
        """For each row, the sum of the targets of the other rows in its group."""
        targets, groups = self.targets, self.groups
        if not groups:
            return np.broadcast_to(0.0, targets.shape)
        # A group's largest target is summed apart: taking it from the whole total would cancel.
        sizes = np.abs(targets)
        largest = np.maximum.reduceat(sizes[groups.members], groups.starts[:-1])
        large = np.where(sizes == largest[groups.of_row], targets, 0)
        first, second = (
            _group_totals(t, groups)[groups.of_row] - t for t in (large, targets - large)
        )
        return first + second

    def means(self, ballots: Ballots) -> Array:
        """Each query's weighted mean target."""
        values = self.totals[ballots.groups]
        if ballots.own_rows is not None:
            own_rows = ballots.own_rows[ballots.queries[ballots.is_own]]
            values[ballots.is_own] = self._of_others[own_rows]
        values *= ballots.weights[:, None]
        sums = [np.bincount(ballots.queries, column) for column in values.T]
        return (
            np.column_stack(sums)
            / np.bincount(ballots.queries, ballots.weights * ballots.sizes)[:, None]
        )
