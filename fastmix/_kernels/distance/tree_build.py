"""Ordering rows as the leaves of a k-d tree, and packing those leaves."""

from typing import Any

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    cast,
    fill,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    shift_in,
    smallest,
    store,
    total,
    where,
)
from fastmix._kernels.tile import load_tile

LEAF, FAN = 32, 16  # points in a leaf, and children of a node

_SAMPLED_ROWS, _PIVOT_SAMPLES = 16, 8
_DOUBLE, _MAGNITUDE = np.float64(0), 2**63 - 1


@inline
def _widest_feature(X: Array, order: Array, first: int, last: int, row_mask: int) -> int:
    """By mean absolute difference within a small sample, which one outlier cannot dominate."""
    step, widest, most = max(1, (last - first) // _SAMPLED_ROWS), 0, -1.0
    n_steps = (last - first - 1) // step
    for j in range(X.shape[1]):
        width, previous = 0.0, np.float64(X[order[first] & row_mask, j])
        for i in range(1, n_steps + 1):
            value = np.float64(X[order[np.uintp(first + i * step)] & row_mask, j])
            width, previous = width + abs(value - previous), value
        if width > most:
            widest, most = j, width
    return widest


@inline
def _attach_keys(X: Array, order: Array, first: int, last: int, row_mask: int) -> None:
    """Above each row number, put bits that sort as its widest feature does."""
    feature = _widest_feature(X, order, first, last, row_mask)
    # Measured from one of the rows, nearby values differ in their leading bits.
    reference = np.float64(X[order[first] & row_mask, feature])
    for i in range(np.uintp(first), np.uintp(last)):
        row = order[i] & row_mask
        bits = reinterpret(cast(load(X, (row, feature), 1, 1), _DOUBLE) - reference)
        store(order, (i,), (bits ^ (bits >> 63 & _MAGNITUDE)) & ~row_mask | row)


@inline
def _partition(words: Array, first: int, last: int, pivot: int) -> Any:
    """Move the words below the pivot to the front, without branching, and return where they end."""
    end = np.uintp(first)
    for i in range(np.uintp(first), np.uintp(last)):
        word = words[i]
        words[i] = words[end]
        words[end] = word
        end += np.uintp(word < pivot)
    return np.intp(end)


@inline
def _pivot(words: Array, first: int, last: int, middle: int, state: np.uint64) -> int:
    """A word likely to lie a little past `middle`, seen from the nearer end. Never the lowest."""
    size = last - first
    count = _PIVOT_SAMPLES if size > 16 * _PIVOT_SAMPLES else min(size, 3)
    lowest = fill(words, -_MAGNITUDE - 1, 1, _PIVOT_SAMPLES)
    samples, stretch = fill(words, _MAGNITUDE, 1, _PIVOT_SAMPLES), size // count
    for i in range(count):  # at pseudo-random places, so that no input order is slow
        place = np.int64(state >> np.uint64(6 * i) & np.uint64(0xFFFF)) * stretch >> 16
        word = words[np.uintp(first + i * stretch + place)]
        samples = maximum(shift_in(lowest, samples), minimum(samples, word))
    rank = max(
        1, min((middle - first) * (count - 1) // size + (2 * (middle - first) < size), count - 1)
    )
    return smallest(where(lane_numbers(samples) < rank, _MAGNITUDE, samples))


@inline
def _select(words: Array, first: int, last: int, middle: int) -> None:
    """Rearrange distinct words until none before `middle` is above any from `middle` on."""
    state = np.uint64(last)
    while first < middle < last:
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        end = _partition(words, first, last, _pivot(words, first, last, middle, state))
        first, last = (end, last) if end <= middle else (first, end)


@kernel
def split_nodes(
    part: Part, X: Array, size: int, final_size: int, row_mask: int, order: Array
) -> None:
    """Halve runs of `size` rows at their medians, again and again, into runs of `final_size`.

    `order` holds row numbers under `row_mask`. The higher bits are scratch.
    """
    for node in range(part.start, part.stop):
        start, stop, run = node * size, min((node + 1) * size, len(order)), size
        while run > final_size:
            for first in range(start, stop - run // 2, run):
                last = min(first + run, stop)
                _attach_keys(X, order, first, last, row_mask)
                _select(order, first, last, first + run // 2)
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
