"""Explicit vectors: small matrices held in registers, for any vector width and float dtype."""

from typing import Any

from fastmix._engine.simd.across import (
    add_outer,
    add_squares,
    add_totals,
    column_totals,
    count_bits,
    first_bits,
    lane_bits,
    lane_numbers,
    lowest_bit,
    row_minima,
    row_totals,
    shift_in,
    smallest,
    total,
    transpose,
    triangular_product,
    zeros_for_outer,
)
from fastmix._engine.simd.arithmetic import (
    absolute,
    by_precision,
    byte_dot,
    cast,
    fma,
    maximum,
    minimum,
    polynomial,
    reinterpret,
    short_dot,
    sqrt,
    where,
)
from fastmix._engine.simd.memory import (
    fill,
    gather,
    in_frame,
    lanes,
    line_length,
    load,
    load_listed,
    load_narrow_rows,
    load_transposed,
    prefetch,
    spread,
    store,
    store_listed,
)

# Blocks exist only in compiled code, so this name serves annotations alone.
Block = Any
