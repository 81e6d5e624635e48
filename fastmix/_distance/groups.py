"""Groups of equal points."""

from typing import NamedTuple

import numpy as np

from fastmix._data.checks import check_finite, check_output_size
from fastmix._data.reductions import all_finite
from fastmix._distance.ragged import in_order, offsets_of, ranges
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
from fastmix._kernels.distance.duplicates import nearest_members, number_groups
from fastmix._kernels.distance.lists import Neighbours

_SAMPLED_ROWS = 4096
_WORTHWHILE_SHARE = 0.02  # of the sample that repeats an earlier row


class Groups(NamedTuple):
    """Numbered by first appearance. Group g is `members[starts[g] : starts[g + 1]]`, in order."""

    of_row: Array
    starts: Array
    members: Array
    sizes: Array

    def nearest_rows(
        self, distances: Array, groups: Array, k: int, n_jobs: int | None
    ) -> tuple[Array, Array]:
        """The k nearest rows, given the k nearest groups or all of them."""
        division = split(len(groups), 20 * k, n_jobs)
        cursors = np.empty((division.n_workers, groups.shape[1] + 16), np.int64)
        result = np.empty((len(groups), k)), np.empty((len(groups), k), np.int64)
        nearest_members(division, distances, groups, self.starts, self.members, cursors, *result)
        return result

    def all_rows(self, found: Neighbours, n_jobs: int | None) -> Neighbours:
        sizes = self.sizes[found.indices]
        offsets = offsets_of(sizes)[found.offsets]
        check_output_size(16 * int(offsets[-1]), f"{offsets[-1]:,} neighbours")
        rows = self.members[ranges(self.starts[found.indices], sizes)]
        return in_order(Neighbours(offsets, found.distances.repeat(sizes), rows), n_jobs)


def _numbered(X: Array) -> Array:
    table, groups = np.full(2 << len(X).bit_length(), -1), np.empty(len(X), np.int64)
    number_groups(split(len(X), 0, 1), read_only(X), table, groups)
    return groups


def find_groups(points: Array, name: str) -> Groups | None:
    """None if a sample shows too few repeated rows to slow a search down."""
    # Random rows, since evenly spaced ones would miss repeats that lie side by side.
    count = min(
        len(points), max(len(points) // 8, 256), _SAMPLED_ROWS, (1 << 18) // points.shape[1]
    )
    if count < 1 / _WORTHWHILE_SHARE:
        return None
    sample = points
    if count < len(points):
        rng = np.random.default_rng(0)
        sample = points[rng.choice(len(points), count, replace=False, shuffle=False)]
    if not all_finite(sample) or _numbered(sample).max() >= (1 - _WORTHWHILE_SHARE) * count:
        return None
    check_finite(points, name)
    of_row = _numbered(points)
    sizes = np.bincount(of_row)
    narrow = of_row.astype(np.min_scalar_type(len(sizes)))  # few groups then get a radix sort
    return Groups(of_row, offsets_of(sizes), np.argsort(narrow, kind="stable"), sizes)
