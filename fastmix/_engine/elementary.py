"""exp and log on blocks. The error bounds are tested, and listed in docs/numerics.md."""

import math

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.simd import Block, by_precision, cast, fma, polynomial, reinterpret, where

# Chebyshev fits of exp on |r| <= ln(2) / 2, with exp(0) = 1 exactly.
_EXP_SINGLE = (
    1.0,
    1.0,
    0.49999371887106436,
    0.16666576989698775,
    0.04187568633968518,
    0.008363179052722578,
)
_EXP_DOUBLE = (
    1.0,
    1.0000000000000013,
    0.5000000000000001,
    0.16666666666615607,
    0.04166666666662413,
    0.008333333367332009,
    0.0013888888917213717,
    0.0001984119061583585,
    2.4801521295954376e-05,
    2.763265575933203e-06,
    2.7620088445409746e-07,
)
# log((1 + s) / (1 - s)) / s as a series in s^2.
_LOG_SINGLE = tuple(2 / odd for odd in range(1, 10, 2))
_LOG_DOUBLE = tuple(2 / odd for odd in range(1, 20, 2))

_LN2 = math.log(2)
# ln(2) in two pieces: the first is short enough to multiply by any exponent exactly.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.121944400546905828e-4
# Adding these rounds to an integer, and leaves it in the low bits with the exponent's bias.
_ROUNDER_SINGLE, _ROUNDER_DOUBLE = 1.5 * 2**23 + 127, 1.5 * 2**52 + 1023
_ROOT_HALF_SINGLE = int(np.sqrt(np.float32(0.5)).view(np.int32))
_ROOT_HALF_DOUBLE = int(np.sqrt(np.float64(0.5)).view(np.int64))

# The lowest arguments whose exp is still a normal number.
LOWEST_EXPONENT = {np.dtype(np.float32): -87.0, np.dtype(np.float64): -708.0}


@inline
def exp(x: Block, cutoff: float) -> Block:
    """exp(x) for x <= 0, and exactly 0 below `cutoff` (at least LOWEST_EXPONENT). NaN stays NaN."""
    rounder = by_precision(x, _ROUNDER_SINGLE, _ROUNDER_DOUBLE)
    rounded = fma(x, 1 / _LN2, rounder)
    exponent = rounded - rounder
    remainder = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, x))
    power_of_two = reinterpret(reinterpret(rounded) << by_precision(x, 23, 52))
    result = polynomial(remainder, by_precision(x, _EXP_SINGLE, _EXP_DOUBLE)) * power_of_two
    return where(x < cutoff, 0.0, result)


@inline
def log(x: Block) -> Block:
    """log(x) for positive normal x. NaN and inf give NaN."""
    bits, mantissa_bits = reinterpret(x), by_precision(x, 23, 52)
    exponent = (bits - by_precision(x, _ROOT_HALF_SINGLE, _ROOT_HALF_DOUBLE)) >> mantissa_bits
    mantissa = reinterpret(bits - (exponent << mantissa_bits))  # from sqrt(1/2) to sqrt(2)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = polynomial(ratio * ratio, by_precision(x, _LOG_SINGLE, _LOG_DOUBLE))
    return fma(cast(exponent, x), _LN2, fma(ratio, series, x - x))
