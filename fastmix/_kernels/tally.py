"""Counting the distinct values in columns that have few."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array

GROUP = 8  # columns that are read together, and whose tables stay in cache
SLOT_BITS = 12
_MIXER = 0x5851F42D4C957F2D


class Tables(NamedTuple):
    """One row for each column. A column whose `values` are full is read no further."""

    values: Array  # in order of first appearance
    masses: Array
    sizes: Array
    slots: Array  # 2^SLOT_BITS hashed places, each 0 or 1 more than a place in `values`


@kernel
def tally_values(part: Part, X: Array, weights: Array, columns: Array, tables: Tables) -> None:
    """Add each row's weight to the mass of its value, except for NaN. The items are groups."""
    values, masses, sizes, slots = tables
    for first in range(part.start * GROUP, part.stop * GROUP, GROUP):
        last = min(first + GROUP, len(columns))
        for row in range(len(X)):
            weight = weights[row] if len(weights) else 1.0
            for i in range(np.uintp(first), np.uintp(last)):
                value = np.float64(X[row, np.uintp(columns[i])] + 0.0)  # -0 becomes 0
                if value != value or sizes[i] == values.shape[1]:
                    continue
                bits = value.view(np.int64)
                slot = (bits ^ bits >> 32) * _MIXER >> 64 - SLOT_BITS  # negative ones wrap
                while slots[i, slot] and values[i, np.uintp(slots[i, slot] - 1)] != value:
                    slot = slot + 1 & (1 << SLOT_BITS) - 1
                if not slots[i, slot]:
                    values[i, sizes[i]] = value
                    sizes[i] += 1
                    slots[i, slot] = sizes[i]
                masses[i, np.uintp(slots[i, slot] - 1)] += weight
