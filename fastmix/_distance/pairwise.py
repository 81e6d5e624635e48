"""Filling a matrix of distances."""

import functools
from collections.abc import Iterator

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64, check_finite, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._data.reductions import any_of, largest, least
from fastmix._data.sources import evenly_spaced
from fastmix._distance.packing import choose_frame
from fastmix._engine.memory import Array, aligned_empty, aligned_zeros, reused, strip_lanes
from fastmix._engine.target import STRIP
from fastmix._engine.threads import LAUNCH_CYCLES, round_up, split
from fastmix._kernels.distance.pairwise import CHUNK, Operand, Recipe, fill_distances, pack_operand
from fastmix._kernels.distance.screen import Frame

_DIRECT_FEATURES = 12  # up to here, direct differences cost no more than writing the result
_DIRECT_PRODUCTS = 2e6  # nor, up to here, more than finding out whether dot products suit
_MIRRORED_FEATURES = 48  # with fewer, transposing a patch costs more than computing it again
_PILOT_PAIRS = 64
_PLAIN_SIZE = 2.0**20  # values within this factor of 1 need no scaling
_TINY = {FLOAT32: 2.0**-30, FLOAT64: 2.0**-400}
_ACCURACY = {FLOAT32: 1e-5, FLOAT64: 1e-12}
_TRUSTED_RANGE = {FLOAT32: (1e-25, 1e38), FLOAT64: (1e-280, 1e308)}
_KEPT_CELLS, _STREAMED_CELLS = 1 << 22, 1 << 19


@reused
def _scratch(n_workers: int, dtype: np.dtype) -> tuple[Array, Array]:
    width = strip_lanes(dtype)
    patches = aligned_zeros((n_workers, width, width), dtype)
    return aligned_zeros((n_workers, width), np.int64), patches


@functools.lru_cache
def _trusted_share(n_features: int, dtype: np.dtype, is_squared: bool) -> float:
    """A sum's error, in units of the error allowed. Above 1, even differences have too much."""
    roundings = min(n_features, CHUNK) + n_features / CHUNK + 10
    if dtype == FLOAT64:
        roundings += n_features  # the norms get no extra precision
    error = roundings * np.finfo(dtype).eps / 2
    return float(error / _ACCURACY[dtype] * (1.02 if is_squared else 0.52))


@functools.cache
def _pilot_places() -> Array:
    return np.random.default_rng(0).random((2, _PILOT_PAIRS))


@np.errstate(all="ignore")
def _suits_dot_products(X: Array, Y: Array, origin: Array, trusted_share: float) -> bool:
    x, y = (
        rows[(places * len(rows)).astype(np.int64)] - origin
        for rows, places in zip((X, Y), _pilot_places(), strict=True)
    )
    norms = np.einsum("ij,ij->i", x, x) + np.einsum("ij,ij->i", y, y)
    doubtful = np.count_nonzero(norms - 2 * np.einsum("ij,ij->i", x, y) <= trusted_share * norms)
    # Rough cycles for a pair: its exact distance, and what differences cost beyond a dot product.
    return bool(doubtful / _PILOT_PAIRS * (X.shape[1] / 2 + 80) <= X.shape[1] / 10)


def _operands(
    table: Array, name: str, size: int, frame: Frame, dtype: np.dtype, n_jobs: int | None
) -> Iterator[Operand]:
    width, n_features = strip_lanes(dtype), table.shape[1]
    for first in range(0, len(table), size):
        rows = as_float_rows(table[first : first + size], n_jobs, frame.origin.dtype)
        n_panels = -(-len(rows) // width)
        panels = aligned_empty((n_panels, n_features, width), dtype)
        operand = Operand(rows, panels, np.empty((n_panels, width), dtype), first)
        division = split(n_panels, 2 * width * n_features, n_jobs)
        findings = np.empty((division.n_parts, 2))
        pack_operand(division, operand, frame, _scratch(division.n_workers, dtype)[0], findings)
        if any_of(findings[:, 0]):
            check_finite(rows, name, range(first, len(table)))
        # Scaling may have rounded a tiny value to 0.
        has_tiny_values = frame.scale != 1 or least(findings[:, 1]) < _TINY[dtype]
        yield operand._replace(has_tiny_values=has_tiny_values)


def _able_to_undo(scale: float, dtype: np.dtype) -> np.dtype:
    return dtype if 2.0**-124 <= scale <= 2.0**124 else FLOAT64


def _arithmetic(
    X: Array, Y: Array, dtype: np.dtype, is_squared: bool
) -> tuple[Frame, np.dtype, float]:
    """The frame and dtype of the sums. With dot products, also the share that they can trust."""
    n_features = X.shape[1]
    if _trusted_share(n_features, dtype, is_squared) > 1:
        dtype = FLOAT64
    rows_dtype = np.result_type(float_dtype(X.dtype), float_dtype(Y.dtype), dtype)
    if n_features > _DIRECT_FEATURES and X.size * len(Y) > _DIRECT_PRODUCTS:
        frame = choose_frame(Y, rows_dtype)
        dtype = _able_to_undo(frame.scale, dtype)
        share = _trusted_share(n_features, dtype, is_squared)
        if _suits_dot_products(X, Y, frame.origin, share):
            return frame, dtype, share
    # Differences are accurate only between rows that were neither moved nor rounded.
    scale, typical = 1.0, largest(np.abs(evenly_spaced(Y, 4), dtype=rows_dtype))
    if not 1 / _PLAIN_SIZE < typical < _PLAIN_SIZE:
        scale = choose_frame(Y, rows_dtype).scale
    dtype = _able_to_undo(scale, rows_dtype)
    return Frame(np.zeros(n_features, dtype), scale), dtype, 0.0


def fill_pairwise(
    X: Array,
    Y: Array,
    square_factor: float,
    out: Array,
    n_jobs: int | None,
    cap: float = np.inf,
) -> None:
    """Distances, or `square_factor` times their squares, which are at most `cap`."""
    n_features, (frame, dtype, share) = X.shape[1], _arithmetic(X, Y, out.dtype, square_factor > 0)
    width, sides = strip_lanes(dtype), [(X, "X"), (Y, "X" if Y is X else "Y")]
    is_swapped = len(Y) < min(len(X), 0.7 * width)  # so few rows would leave most lanes idle
    (left, left_name), (right, right_name) = sides[::-1] if is_swapped else sides
    limits, is_mirrored = _TRUSTED_RANGE[dtype], Y is X and n_features >= _MIRRORED_FEATURES
    recipe = Recipe(
        share > 0, share, limits, 1 / frame.scale, square_factor, cap, is_swapped, is_mirrored
    )
    cycles_per_pair = (n_features + 16) * STRIP / width
    # Each side is packed again for every block of the other, unless that other is small.
    right_cells = _STREAMED_CELLS if left.size <= _STREAMED_CELLS // 8 else _KEPT_CELLS
    for y in _operands(
        right, right_name, round_up(right_cells // n_features + 1, width), frame, dtype, n_jobs
    ):
        size = min(_STREAMED_CELLS / n_features, LAUNCH_CYCLES / cycles_per_pair / len(y.rows))
        for x in _operands(left, left_name, round_up(int(size) + 1, width), frame, dtype, n_jobs):
            n_patches = len(x.panels) * len(y.panels)
            division = split(n_patches, cycles_per_pair * width * min(width, len(left)), n_jobs)
            fill_distances(division, x, y, recipe, _scratch(division.n_workers, dtype)[1], out)
