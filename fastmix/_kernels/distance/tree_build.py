"""Ordering rows as the leaves of a k-d tree, and packing those leaves."""

from typing import Any

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, load, smallest, total
from fastmix._kernels.tile import load_tile

LEAF, FAN = 32, 16  # points in a leaf, and children of a node

_SAMPLED_ROWS = 16


@inline
def _widest_feature(X: Array, order: Array, first: int, last: int) -> int:
    """By mean absolute difference within a small sample, which one outlier cannot dominate."""
    step, widest, most = max(1, (last - first) // _SAMPLED_ROWS), 0, -1.0
    for j in range(X.shape[1]):
        width = 0.0
        for i in range(first + step, last, step):
            width += abs(np.float64(X[order[i], j]) - X[order[i - step], j])
        if width > most:
            widest, most = j, width
    return widest


@inline
def _partition(
    keys: Array, order: Array, first: int, last: int, pivot: float, ties_first: bool
) -> Any:
    """Move the keys below the pivot to the front, without branching, and return where they end."""
    end = np.uintp(first)
    for i in range(np.uintp(first), np.uintp(last)):
        key, row = keys[i], order[i]
        keys[i], order[i] = keys[end], order[end]
        keys[end], order[end] = key, row
        end += np.uintp(key <= pivot if ties_first else key < pivot)
    return np.intp(end)


@inline
def _select(keys: Array, order: Array, first: int, last: int, middle: int) -> None:
    """Rearrange until no key before `middle` is above any from `middle` on."""
    state = np.uint64(last)
    while first < middle < last:
        # The median of three keys at pseudo-random places, so that no input order is slow.
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        size, places = last - first, np.int64(state >> np.uint64(4))
        a = keys[first + ((places & 0xFFFFF) * size >> 20)]
        b = keys[first + ((places >> 20 & 0xFFFFF) * size >> 20)]
        c = keys[first + ((places >> 40) * size >> 20)]
        pivot = max(min(a, b), min(max(a, b), c))
        end = _partition(keys, order, first, last, pivot, False)
        if end == first:
            end = _partition(keys, order, first, last, pivot, True)
            if end >= middle or end == first:  # the middle lies among equal keys, or NaN
                return
        first, last = (end, last) if end <= middle else (first, end)


@kernel
def split_nodes(
    part: Part, X: Array, size: int, final_size: int, order: Array, keys: Array
) -> None:
    """Halve runs of `size` rows at their medians, again and again, into runs of `final_size`."""
    for node in range(part.start, part.stop):
        start, stop, run = node * size, min((node + 1) * size, len(order)), size
        while run > final_size:
            for first in range(start, stop - run // 2, run):
                last = min(first + run, stop)
                feature = _widest_feature(X, order, first, last)
                for i in range(np.uintp(first), np.uintp(last)):
                    keys[i] = X[np.uintp(order[i]), np.uintp(feature)]
                _select(keys, order, first, last, first + run // 2)
            run //= 2


@kernel
def pack_leaves(
    part: Part, X: Array, order: Array, zeros: Array, leaves: Array, boxes: Array, alarms: Array
) -> None:
    """Transpose each leaf's points, and box them. Any NaN or inf sets the part's alarm to NaN."""
    alarm = fill(leaves, 0.0, 1, LEAF)
    for leaf in range(part.start, part.stop):
        load_tile(X, order[leaf * LEAF :], np.intp(LEAF), zeros, 1.0, leaves[leaf])
        for j in range(X.shape[1]):
            values = load(leaves, (leaf, j, 0), 1, LEAF)
            alarm += values - values
            boxes[leaf // FAN, j, 0, leaf % FAN] = smallest(values)
            boxes[leaf // FAN, j, 1, leaf % FAN] = -smallest(values * -1.0)
    alarms[part.number] = total(alarm)
