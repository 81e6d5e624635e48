"""Low-precision copies of rows, and the micro-kernel that bounds distances between them.

Contract, derived in docs/numerics.md: for rows x and y in one frame,

    floor = FLOOR[x] + FLOOR[y] - 2 * (dot product of their codes)
    floor <= squared distance <= floor + WIDTH[x] + WIDTH[y]

A *panel* holds PANEL rows along the vector lanes. *Probes* are the other operand: the same codes
row by row, BLOCK of which meet a panel at once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline, polymorphic
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array, strip_lanes
from fastmix._engine.simd import (
    Block,
    absolute,
    add_squares,
    byte_dot,
    cast,
    fill,
    first_bits,
    fma,
    lane_bits,
    load,
    maximum,
    minimum,
    reinterpret,
    short_dot,
    spread,
    sqrt,
    store,
    where,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.tile import list_rows, load_tile
from fastmix._kernels.transpose import write_transposed

PANEL = strip_lanes(np.float32)

# Rows of `terms`. STEP is the value of one unit of an integer code.
FLOOR, WIDTH, STEP = range(3)

# Coordinates are clamped to this, so squares stay finite. Clamping can only shorten a distance, so
# floors stay valid. The row's WIDTH becomes inf, as it does for NaN.
_LIMIT = 2.0**50
_UNDERFLOW = 2.0**-110
# The slack for float32 arithmetic, as shares of a row's squared norm.
ROUNDING_PER_FEATURE, ROUNDING = 3 * 2.0**-24, 32 * 2.0**-24
# A byte code's typical error, relative to its row's norm. Any value gives a valid bound.
BYTE_ERROR = 1 / 160
_SHORT_NORM = 32000  # of a row of short codes, so that no dot product overflows int32
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits


class Frame(NamedTuple):
    """Codes stand for `(row - origin) * scale`. The scale is a power of two."""

    origin: Array
    scale: float


class FloatPanels(NamedTuple):
    codes: Array  # (panels, features, PANEL) float32
    terms: Array  # (panels, 3, PANEL)


class BytePanels(NamedTuple):
    """Each int32 holds four features. A last row undoes the offset of the probes' bytes."""

    codes: Array  # (panels, features / 4 + 1, PANEL) int32
    terms: Array


class ShortPanels(NamedTuple):
    """Each int32 holds two features."""

    codes: Array  # (panels, features / 2, PANEL) int32
    terms: Array


class Probes(NamedTuple):
    codes: Array  # (rows, depth), padded to whole blocks with rows whose FLOOR is inf
    terms: Array  # (3, rows)


@polymorphic
def _staging(panels: Any, codes: Array, scratch: Array) -> Array:
    """Where a panel's rows wait to be encoded."""
    return scratch


@_staging.register(FloatPanels)
def _in_place(panels: FloatPanels, codes: Array, scratch: Array) -> Array:
    return codes


@polymorphic
def _encode(panels: Any, p: int, tile: Array, norms: Block) -> Any:
    """Write panel p's codes. Returns the slack that their error adds to the rounding's."""


@_encode.register(FloatPanels)
def _encode_floats(panels: FloatPanels, p: int, tile: Array, norms: Block) -> Any:
    return 0.0


@inline
def _quantise(
    panels: Any, p: int, tile: Array, step: Block, bits: int, depth: int
) -> tuple[Block, Block]:
    """Write `depth` words of codes. Returns each row's squared error, and the sum of its codes."""
    per_word, per_step = 32 // bits, 1.0 / step
    errors = code_sums = fill(tile, 0.0, 1, PANEL)
    for word in range(depth):
        packed = fill(panels.codes, 0, 1, PANEL)
        for place in range(per_word):
            values = load(tile, (per_word * word + place, 0), 1, PANEL)
            rounded = fma(values, per_step, _ROUNDER)
            packed = packed | (reinterpret(rounded) & (1 << bits) - 1) << bits * place
            code = rounded - _ROUNDER
            error = code * step - values
            errors, code_sums = fma(error, error, errors), code_sums + code
        store(panels.codes, (p, word, 0), packed)
    store(panels.terms, (p, STEP, 0), step)
    return errors, code_sums


@inline
def _quantisation_slack(errors: Block, norms: Block, typical_error: float) -> Block:
    return fma(errors, 1.02 * (1 + 1 / typical_error), norms * (1.02 * typical_error))


@_encode.register(BytePanels)
def _encode_bytes(panels: BytePanels, p: int, tile: Array, norms: Block) -> Any:
    depth, largest = panels.codes.shape[1] - 1, fill(tile, 1 / _LIMIT, 1, PANEL)
    for j in range(len(tile)):
        largest = maximum(largest, absolute(load(tile, (j, 0), 1, PANEL)))
    errors, code_sums = _quantise(panels, p, tile, largest * (1 / 127), 8, depth)
    store(panels.codes, (p, depth, 0), code_sums * -128.0)
    return _quantisation_slack(errors, norms, BYTE_ERROR)


@_encode.register(ShortPanels)
def _encode_shorts(panels: ShortPanels, p: int, tile: Array, norms: Block) -> Any:
    depth, step = panels.codes.shape[1], maximum(sqrt(norms), 1 / _LIMIT) * (1 / _SHORT_NORM)
    _quantise(panels, p, tile, step, 16, depth)
    # Measuring the errors would cost more than assuming half a step in every feature.
    errors = step * step * (0.51 * depth)
    return _quantisation_slack(errors, norms, math.sqrt(0.51 * depth) / _SHORT_NORM)


@inline
def _squared_norms(tile: Array, n_features: int) -> Block:
    norms = fill(tile, 0.0, 1, PANEL)
    for j in range(n_features):
        norms = add_squares(norms, load(tile, (j, 0), 1, PANEL))
    return norms


@inline
def pack_panel(X: Array, rows: Array, frame: Frame, scratch: Array, panels: Any, p: int) -> None:
    """Encode `X[rows[:PANEL]]` as panel p. `scratch` has zero rows past the features."""
    n_features, tile = X.shape[1], _staging(panels, panels.codes[p], scratch)
    load_tile(X, rows, np.intp(PANEL), frame.origin, frame.scale, tile)
    norms = _squared_norms(tile, n_features)
    is_ordinary = norms < _LIMIT * _LIMIT
    if lane_bits(is_ordinary) != first_bits(np.intp(PANEL)):
        for j in range(n_features):
            store(tile, (j, 0), maximum(minimum(load(tile, (j, 0), 1, PANEL), _LIMIT), -_LIMIT))
        norms = _squared_norms(tile, n_features)
    rounding = fma(norms, n_features * ROUNDING_PER_FEATURE + ROUNDING, _UNDERFLOW)
    slack = rounding + _encode(panels, p, tile, norms)
    store(panels.terms, (p, FLOOR, 0), norms - slack)
    store(panels.terms, (p, WIDTH, 0), where(is_ordinary, slack + slack, math.inf))


@polymorphic
def _as_probe(panels: Any, codes: Block) -> Block:
    return codes


@_as_probe.register(FloatPanels)
def _as_factor(panels: FloatPanels, codes: Block) -> Block:
    return codes * -2.0


@_as_probe.register(BytePanels)
def _as_unsigned(panels: BytePanels, codes: Block) -> Block:
    return codes ^ 0x80808080  # adds 128 to each byte


@inline
def _copy_as_probes(panels: Any, p: int, count: int, probes: Probes, start: int) -> None:
    codes, depth, zero = panels.codes[p], probes.codes.shape[1], np.intp(0)
    for j in range(depth):
        store(codes, (j, 0), _as_probe(panels, load(codes, (j, 0), 1, PANEL)))
    write_transposed(codes, zero, (count, depth), zero, probes.codes, (start, zero))
    for term in range(3):
        for lane in range(count):
            probes.terms[term, np.uintp(start + lane)] = panels.terms[p, term, lane]


@kernel
def pack_rows(
    part: Part, X: Array, frame: Frame, rows: Array, tiles: Array, panels: Any, probes: Probes
) -> None:
    """Encode X as panels, the last padded with the last row.

    If `probes` has room, it gets the rows instead, and `panels` is scratch for each worker.
    """
    worker, wants_probes = part.worker, len(probes.codes) > 0
    for p in range(part.start, part.stop):
        count, place = min(PANEL, len(X) - p * PANEL), worker if wants_probes else p
        list_rows(p * PANEL, count, np.intp(PANEL), rows[worker])
        pack_panel(X, rows[worker], frame, tiles[worker], panels, place)
        if wants_probes:
            _copy_as_probes(panels, place, count, probes, p * PANEL)


@polymorphic
def screen(panels: Any, p: int, probes: Probes, q: int, addend: Block) -> Block:
    """`addend - 2 * dot products` of probes q to q + BLOCK (rows) with panel p (lanes)."""


@screen.register(FloatPanels)
def _screen_floats(panels: FloatPanels, p: int, probes: Probes, q: int, addend: Block) -> Block:
    sums = fill(panels.codes, -0.0, BLOCK, PANEL) + addend  # adding -0 costs nothing
    for j in range(panels.codes.shape[1]):
        factors = load(probes.codes, (q, j), BLOCK, 1)
        sums = fma(factors, load(panels.codes, (p, j, 0), 1, PANEL), sums)
    return sums


@inline
def _rescale(dots: Block, panels: Any, p: int, probes: Probes, q: int, addend: Block) -> Block:
    scaled = cast(dots, addend) * (load(panels.terms, (p, STEP, 0), 1, PANEL) * -2.0)
    return fma(scaled, spread(probes.terms, (STEP, q), BLOCK), addend)


@screen.register(BytePanels)
def _screen_bytes(panels: BytePanels, p: int, probes: Probes, q: int, addend: Block) -> Block:
    depth = panels.codes.shape[1] - 1
    dots = fill(panels.codes, 0, BLOCK, PANEL) + load(panels.codes, (p, depth, 0), 1, PANEL)
    for word in range(depth):
        probe_words = load(probes.codes, (q, word), BLOCK, 1)
        dots = byte_dot(probe_words, load(panels.codes, (p, word, 0), 1, PANEL), dots)
    return _rescale(dots, panels, p, probes, q, addend)


@screen.register(ShortPanels)
def _screen_shorts(panels: ShortPanels, p: int, probes: Probes, q: int, addend: Block) -> Block:
    dots = fill(panels.codes, 0, BLOCK, PANEL)
    for word in range(panels.codes.shape[1]):
        probe_words = load(probes.codes, (q, word), BLOCK, 1)
        dots = short_dot(probe_words, load(panels.codes, (p, word, 0), 1, PANEL), dots)
    return _rescale(dots, panels, p, probes, q, addend)
