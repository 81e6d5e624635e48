"""Structs, views, and calls between routines and Python."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmix._engine.routine import in_python, long_routine, routine, subroutine
from fastmix._engine.struct import Nested, Struct, Table, number
from fastmix._engine.view import Matrix, Vector


class Sizes(NamedTuple):
    length: int


class Inner(Struct):
    total = number(float)
    flags = Table(3, dtype=bool)
    cells = Table(2, "length")


class Outer(Struct):
    n_swaps = number(int)
    first = Nested(Inner)
    second = Nested(Inner)


@subroutine
def add_up(inner: Inner) -> None:
    for cell in range(len(inner.cells.flat) - 1, -1, -1):
        inner.total += inner.cells.flat[cell]
    inner.flags[1] = inner.total > 0


@routine
def add_up_and_swap(outer: Outer) -> None:
    add_up(outer.first)
    outer.first, outer.second = outer.second, outer.first
    outer.n_swaps += 1


def test_both_sides_see_the_same_fields_and_copies_stand_alone():
    outer = Outer(Sizes(5))
    outer.first.cells[:] = np.arange(10).reshape(2, 5)
    untouched = outer.copy()
    add_up_and_swap(outer)
    for each in (outer, outer.copy(), pickle.loads(pickle.dumps(outer))):
        assert (each.n_swaps, each.first.total, each.second.total) == (1, 0, 45)
        assert_array_equal(each.second.flags, [False, True, False])
    assert (untouched.n_swaps, untouched.first.total, untouched.first.cells[1, 4]) == (0, 0, 9)


@in_python
def sort_or_fail(values: Vector, limit: int) -> int:
    if len(values) > limit:
        raise OverflowError("too long")
    values.sort()
    return len(values)


@long_routine
def sort_rows(matrix: Matrix, limit: int) -> int:
    count = 0
    for row in range(len(matrix)):
        count += sort_or_fail(matrix[row], limit)
    return count


def test_python_gets_the_arrays_and_its_errors_come_through(rng):
    matrix = rng.normal(size=(3, 4))
    expected = np.sort(matrix)
    assert sort_rows(matrix, 4) == 12
    assert_array_equal(matrix, expected)
    with pytest.raises(OverflowError, match="too long"):
        sort_rows(matrix, 3)


@pytest.mark.parametrize("bad", [np.ones((3, 4)).T, np.ones(3), np.ones((3, 4), np.float32), 1.0])
def test_an_array_of_another_layout_is_refused(bad):
    with pytest.raises((TypeError, ValueError)):
        sort_rows(bad, 4)
