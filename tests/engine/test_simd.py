"""The SIMD primitives, against NumPy. Arrays end where the last load or store does."""

import numpy as np
import pytest
from numba import config, njit
from numpy.testing import assert_array_equal

from fastmix._engine import simd, target
from fastmix._engine.memory import aligned_zeros, strip_lanes
from fastmix._engine.simd import fill, lanes, load, spread, store
from fastmix._engine.target import BLOCK, STRIP, VECTOR_BITS


@pytest.fixture
def width(dtype):
    return VECTOR_BITS // (8 * np.dtype(dtype).itemsize)


@pytest.fixture
def whole_numbers(rng, dtype):
    """Their sums and products are exact in any order."""
    return lambda *shape: rng.integers(-9, 10, shape).astype(dtype)


@njit
def _lanewise(x, y, out):
    for t in range(0, len(x), lanes(x, 1)):
        a, b = load(x, (t,), 1, lanes(x, 1)), load(y, (t,), 1, lanes(x, 1))
        store(out, (0, t), a + b)
        store(out, (1, t), 2 - a)
        store(out, (2, t), a * 0.5)
        store(out, (3, t), a / b)
        store(out, (4, t), simd.fma(a, b, 3.0))
        store(out, (5, t), simd.maximum(a, b))
        store(out, (6, t), simd.minimum(a, b))
        store(out, (7, t), simd.sqrt(simd.absolute(a)))
        store(out, (8, t), simd.where(a <= b, a, 7.0))
        store(out, (9, t), simd.where((a < b) & (a > 0.0) | (b > 5.0), 1.0, b))
        store(out, (10, t), simd.polynomial(a, (1.0, 2.0, 3.0)))


@np.errstate(all="ignore")
def test_lanewise_operations_match_numpy_and_keep_nan_and_inf(dtype):
    values = np.array([np.nan, np.inf, -np.inf, 0, 1, -3, 6, 0.25], dtype)
    x, y = values.repeat(8), np.tile(values, 8)
    out = np.empty((11, len(x)), dtype)
    _lanewise(x, y, out)
    expected = [
        *(x + y, 2 - x, x / 2, x / y, x * y + 3),
        *(np.where(x > y, x, y), np.where(x < y, x, y), np.sqrt(abs(x))),
        *(np.where(x <= y, x, 7), np.where((x < y) & (x > 0) | (y > 5), 1, y), (3 * x + 2) * x + 1),
    ]
    assert_array_equal(out, expected)


@njit
def _double_and_sum(x, out):
    width = lanes(x, 1)
    sums, whole = fill(x, 0.0, 1, width), len(x) & -width
    for t in range(0, whole, width):
        sums += load(x, (t,), 1, width)
        store(out, (t,), load(x, (t,), 1, width) * 2)
    result = simd.total(sums)
    for t in range(whole, len(x)):
        result += simd.total(load(x, (t,), 1, 1))
        store(out, (t,), load(x, (t,), 1, 1) * 2)
    return result


def test_lengths_and_alignments_around_the_vector_width(whole_numbers, width):
    for length in range(3 * width + 2):
        for start in (0, 1, width - 1):
            x = whole_numbers(4 * width + 2)
            out, expected, part = x.copy(), x.copy(), slice(start, start + length)
            expected[part] *= 2
            assert _double_and_sum(x[part], out[part]) == x[part].sum()
            assert_array_equal(out, expected)


@njit
def _broadcast(x, column, row, out):
    width = lanes(x, STRIP)
    block = load(x, (1, 2, 1), 3, width) - spread(column, (1,), 3)
    store(out, (1, 1), block * load(row, (0,), 1, width) + fill(x, 2.0, 1, 1))
    return width


def test_rows_columns_and_scalars_broadcast(whole_numbers, dtype):
    strip = strip_lanes(dtype)
    x, column, row = whole_numbers(2, 5, strip + 1), whole_numbers(4), whole_numbers(strip)
    out = np.zeros((5, strip + 2), dtype)
    assert _broadcast(x, column, row, out) == strip
    assert_array_equal(out, np.pad((x[1, 2:, 1:] - column[1:, None]) * row + 2, 1))


@njit
def _convert(x, out, integers, bits):
    block = load(x, (0,), 1, lanes(x, 1))
    store(out, (0, 0), simd.cast(block, np.float32(0)))
    store(out, (1, 0), simd.reinterpret(simd.reinterpret(block)))
    store(out, (2, 0), simd.cast(simd.cast(block, integers), out))
    store(integers, (0,), block)
    store(bits, (0,), (simd.reinterpret(block) >> 3) << 1)
    return simd.by_precision(block, 32, 64)


def test_conversions(rng, dtype, width):
    x, out = rng.normal(0, 100, width).astype(dtype), np.empty((3, width))
    integers, bits = np.empty(width, np.int32), np.empty(width, np.int64)
    assert _convert(x, out, integers, bits) == 8 * x.itemsize
    assert_array_equal(out, [x.astype(np.float32), x, np.trunc(x)])
    assert_array_equal(integers, np.trunc(x))
    assert_array_equal(bits, x.view(f"i{x.itemsize}") >> 3 << 1)


@njit
def _transpose(matrix, rows, out):
    store(out, (0, 0), simd.load_transposed(matrix, rows, 1, 0, 1, lanes(out, 1)))
    store(out, (1, 0), simd.load_transposed(matrix, rows, 1, 1, 2, lanes(out, 1)))
    store(out, (3, 0), simd.load_transposed(matrix, rows, 1, 3, 4, lanes(out, 1)))


def test_load_transposed_gathers_the_listed_rows(rng, whole_numbers, dtype, width):
    matrix, rows = whole_numbers(20, 7), rng.integers(20, size=width + 1)
    out = np.empty((7, width), dtype)
    _transpose(matrix, rows, out)
    assert_array_equal(out, matrix[rows[1:]].T)


@njit
def _products(x, y, out):
    width = lanes(x, 1)
    wide, lower = simd.zeros_for_outer(x, 2, BLOCK), simd.zeros_for_outer(x, 3, 3)
    for t in range(0, x.shape[1], width):
        wide = simd.add_outer(wide, load(x, (0, t), 2, width), load(y, (0, t), BLOCK, width), False)
        lower = simd.add_outer(lower, load(x, (0, t), 3, width), load(y, (0, t), 3, width), True)
    simd.add_totals(out, (0, 1), wide, BLOCK)
    simd.add_totals(out, (2, 0), lower, 3)
    simd.add_totals(out, (5, 1), load(x, (0, 0), 3, width), 3)


def test_outer_products_add_to_their_patch_alone(whole_numbers, width):
    x, y = whole_numbers(3, 3 * width), whole_numbers(BLOCK, 3 * width)
    out, expected = np.ones((6, BLOCK + 1)), np.ones((6, BLOCK + 1))
    _products(x, y, out)
    expected[:2, 1:] += x[:2] @ y.T
    expected[2:5, :3] += np.tril(x @ y[:3].T)
    expected[5, 1:4] += x[:, :width].sum(axis=1)
    assert_array_equal(out, expected)


@njit
def _whiten(factor, x, out):
    product = simd.triangular_product(factor, (1, 2), load(x, (0, 0), BLOCK, lanes(x, 1)))
    store(out, (0, 0), product)
    store(out, (BLOCK, 0), simd.add_squares(fill(x, 1.0, 1, lanes(x, 1)), product))


def test_triangular_product_and_its_squares(whole_numbers, dtype, width):
    factor, x = whole_numbers(BLOCK + 1, BLOCK + 2), whole_numbers(BLOCK, width)
    out = np.empty((BLOCK + 1, width), dtype)
    _whiten(factor, x, out)
    product = np.triu(factor[1:, 2:]).T @ x
    assert_array_equal(out, [*product, 1 + (product**2).sum(axis=0)])


@njit
def _positive_lanes(x):
    bits = simd.lane_bits(load(x, (0, 0), 2, lanes(x, STRIP)) > 0.0)
    return bits, simd.count_bits(bits), simd.lowest_bit(bits)


def test_masks_become_one_bit_for_each_lane(dtype):
    strip = strip_lanes(dtype)
    for chosen in [*([lane] for lane in range(strip)), [1, strip - 1], range(strip)]:
        x = np.zeros((2, strip), dtype)
        x[np.array(chosen) % 2, chosen] = 1
        bits, count, lowest = _positive_lanes(x)
        assert bits % 2**64 == sum(1 << lane for lane in chosen)
        assert (count, lowest) == (len(chosen), chosen[0])


@njit
def _byte_dot(unsigned, signed, sums):
    width = lanes(sums, 2)
    left, right = load(unsigned, (0,), 1, width), load(signed, (0,), 1, width)
    store(sums, (0,), simd.byte_dot(left, right, load(sums, (0,), 1, width)))


@pytest.mark.skipif(not target.HAS_BYTE_DOT, reason="needs VNNI")
def test_byte_dot(rng):
    unsigned = rng.integers(256, size=VECTOR_BITS // 4, dtype=np.uint8)
    signed = rng.integers(-128, 128, VECTOR_BITS // 4, dtype=np.int8)
    sums = np.ones(VECTOR_BITS // 16, np.int32)
    _byte_dot(unsigned.view(np.int32), signed.view(np.int32), sums)
    assert_array_equal(sums, 1 + (unsigned.astype(int) * signed).reshape(-1, 4).sum(axis=1))


@njit
def _copy(x, source, destination):
    store(x, destination, load(x, source, 2, 4))


@pytest.mark.skipif(not config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize("outside", [(2, 0), (0, 2), (-1, 0), (0, -1)])
def test_bounds_checks_catch_loads_and_stores(outside):
    x = np.zeros((3, 5))
    _copy(x, (1, 1), (0, 0))
    for corners in [(outside, (0, 0)), ((0, 0), outside)]:
        with pytest.raises(IndexError):
            _copy(x, *corners)


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 3, 17)])
def test_aligned_zeros_start_on_a_cache_line(shape, dtype):
    array = aligned_zeros(shape, dtype)
    assert array.ctypes.data % target.CACHE_LINE == 0
    assert_array_equal(array, np.zeros(shape, dtype), strict=True)
