"""Sharing k votes among neighbours, so that points at equal distance count equally.

`sizes` says how many points each neighbour stands for. A query has k *slots*, one for each of its
k nearest points.
"""

from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._kernels.distance.lists import Neighbours


@kernel
def fill_slots(part: Part, found: Neighbours, sizes: Array, slot_distances: Array) -> None:
    k = slot_distances.shape[1]
    for q in range(part.start, part.stop):
        slot = 0
        for i in range(found.offsets[q], found.offsets[q + 1]):
            for _ in range(min(sizes[i], k - slot)):
                slot_distances[q, slot] = found.distances[i]
                slot += 1


@kernel
def share_slots(
    part: Part, found: Neighbours, sizes: Array, slot_weights: Array, point_weights: Array
) -> None:
    """The points at one distance divide the weight of that distance's slots."""
    for q in range(part.start, part.stop):
        slot, first, end = 0, found.offsets[q], found.offsets[q + 1]
        while first < end:
            last, n_points, weight = first + 1, sizes[first], 0.0
            while last < end and found.distances[last] == found.distances[first]:
                last, n_points = last + 1, n_points + sizes[last]
            for _ in range(min(n_points, slot_weights.shape[1] - slot)):
                weight += slot_weights[q, slot]
                slot += 1
            for i in range(first, last):
                point_weights[i] = weight / max(n_points, 1)
            first = last
