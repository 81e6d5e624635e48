"""Predictions from neighbours, in a way that the order of the training rows cannot affect."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import as_parameter
from fastmix._distance.groups import Groups
from fastmix._distance.ragged import offsets_of, owners, ranges
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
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
    is_own: Array | None  # where the group holds the query itself, which then does not vote


def _weigh(distances: Array, weights: Any) -> Array:
    if callable(weights):
        return as_parameter(weights(distances), "The result of weights", distances.shape)
    if weights != "distance":
        return np.ones(distances.shape)
    # Relative to the nearest, so that nothing overflows. Exact matches take all the weight.
    nearest = distances[:, :1]
    return np.divide(nearest, distances, out=np.ones(distances.shape), where=distances > nearest)


def cast_ballots(
    index: Any, queries: Any, k: int, weights: Any, own_rows: slice | None, n_jobs: int | None
) -> Ballots:
    """`own_rows` says which training rows the queries are, if they are to be left out."""
    found = index.nearest_with_ties(queries, k + (own_rows is not None), n_jobs)
    n_queries, owner, is_own = queries.shape[0], owners(found), None
    sizes = index.groups.sizes[found.indices] if index.groups else np.ones(len(owner), np.int64)
    if own_rows is not None:
        own = (
            index.groups.of_row[own_rows]
            if index.groups
            else np.arange(own_rows.start, own_rows.stop)
        )
        is_own = found.indices == own[owner]
        sizes -= is_own
    division = split(n_queries, 10 * k, n_jobs)
    distances, point_weights = np.empty((n_queries, k)), np.empty(len(owner))
    fill_slots(division, found, sizes, distances)
    slot_weights = read_only(_weigh(distances, weights))
    if callable(weights) and not slot_weights.sum(axis=1).all():
        raise ValueError("weights gives all the neighbours of some query zero weight.")
    share_slots(division, found, sizes, slot_weights, point_weights)
    return Ballots(n_queries, owner, found.indices, point_weights, sizes, is_own)


class ClassCounts:
    """How many points of each class are in each group."""

    def __init__(self, labels: Array, n_classes: int, groups: Groups | None) -> None:
        self.n_classes, self.classes, self.starts = n_classes, labels, None
        if groups:
            pairs, self.counts = np.unique(groups.of_row * n_classes + labels, return_counts=True)
            self.classes, self.starts = (
                pairs % n_classes,
                offsets_of(np.bincount(pairs // n_classes)),
            )

    def shares(self, ballots: Ballots, own_labels: Array) -> Array:
        """Each class's share of each query's votes."""
        if self.starts is None:
            queries, classes = ballots.queries, self.classes[ballots.groups]
            votes = ballots.weights * ballots.sizes
        else:
            first = self.starts[ballots.groups]
            lengths = self.starts[ballots.groups + 1] - first
            entries, queries = ranges(first, lengths), ballots.queries.repeat(lengths)
            classes, counts = self.classes[entries], self.counts[entries]
            if ballots.is_own is not None:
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


def group_totals(targets: Array, groups: Groups | None) -> Array:
    return np.add.reduceat(targets[groups.members], groups.starts[:-1]) if groups else targets


def weighted_means(ballots: Ballots, totals: Array, own_targets: Array) -> Array:
    """`totals` has the sum of each group's targets, with one column for each output."""
    values = totals[ballots.groups]
    if ballots.is_own is not None:
        values[ballots.is_own] -= own_targets[ballots.queries[ballots.is_own]]
    values *= ballots.weights[:, None]
    sums = [np.bincount(ballots.queries, column) for column in values.T]
    return (
        np.column_stack(sums)
        / np.bincount(ballots.queries, ballots.weights * ballots.sizes)[:, None]
    )
