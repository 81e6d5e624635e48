"""Order statistics."""

from fastmix._engine.routine import subroutine
from fastmix._engine.view import Vector


@subroutine
def select(values: Vector, count: int, rank: int) -> float:
    """The value of this rank among the first `count`, with all smaller ones moved before it.

    Hoare's quickselect (1961), with partitions that take no branch.
    """
    low, high, pivot, takes_equals = 0, count, values[count // 2], False
    while True:
        end = low
        for t in range(low, high):
            value = values[t]
            values[t], values[end] = values[end], value
            end += not value > pivot if takes_equals else value < pivot
        if rank < end and takes_equals:
            return pivot
        low, high = (low, end) if rank < end else (end, high)
        takes_equals = rank >= end and not takes_equals
        if not takes_equals:
            pivot = values[(low + high) // 2]
