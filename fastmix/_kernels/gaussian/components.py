"""Work on each component's own matrices, in parallel across components."""

import math

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, fma, lanes, load, spread, store
from fastmix._engine.target import BLOCK, STRIP
from fastmix._kernels.gaussian.scatter import FIRST, MASS, SECOND


@kernel
def central_moments(
    part: Part, tables: Array, mass: Array, shifts: Array, covariances: Array
) -> None:
    """Add up the parts' tables in order, and move the second moments to each component's mean.

    `covariances[c]` has a row for every feature, or one row for the diagonal alone.
    """
    n_features, n_rows = shifts.shape[1], covariances.shape[1]
    for c in range(part.start, part.stop):
        table = tables[0, c]
        for other in range(1, len(tables)):
            for i in range(len(table)):
                is_triangle = n_rows > 1 and i >= SECOND
                for j in range(0, i - SECOND + 1 if is_triangle else n_features, BLOCK):
                    addend = load(tables, (other, c, i, j), 1, BLOCK)
                    store(table, (i, j), load(table, (i, j), 1, BLOCK) + addend)
        mass[c] = table[MASS, 0]
        divisor = mass[c] if mass[c] else 1.0
        for j in range(n_features):
            shifts[c, j] = table[FIRST, j] / divisor
            if n_rows == 1:
                covariances[c, 0, j] = table[SECOND, j] / divisor - shifts[c, j] * shifts[c, j]
            else:
                for i in range(j + 1):
                    value = table[SECOND + j, i] / divisor - shifts[c, i] * shifts[c, j]
                    covariances[c, i, j] = covariances[c, j, i] = value


@inline
def _eliminate(rows: Array, j: int, height: int, pivots: range, strips: range) -> None:
    """From each of `height` rows, subtract its multiple of every finished row in `pivots`."""
    width, half = lanes(rows, STRIP), rows.shape[1] // 2
    for t in strips:
        block = load(rows, (j, t), height, width)
        for i in range(max(pivots.start, t - half), pivots.stop):
            block = fma(spread(rows, (i, j), height) * -1.0, load(rows, (i, t), 1, width), block)
        store(rows, (j, t), block)


@inline
def _invert(matrix: Array, start: int, stop: int, rows: Array, factor: Array) -> int:
    """Returns the first feature without a positive pivot, or -1."""
    n_features, width, half = len(matrix), lanes(rows, STRIP), rows.shape[1] // 2
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, n_features)
        strips = range(first & -width, half + last, width)
        for t in strips:
            store(rows, (first, t), fill(rows, 0.0, BLOCK, width))
        for j in range(first, last):
            for i in range(j, n_features):
                rows[j, i] = matrix[j, i]
            rows[j, half + j] = 1
        _eliminate(rows, first, BLOCK, range(first), strips)
        for j in range(first, last):
            _eliminate(rows, j, 1, range(first, j), strips)
            if not 0 < rows[j, j] < math.inf:
                return j
            scale = 1 / math.sqrt(rows[j, j])
            for t in strips:
                store(rows, (j, t), load(rows, (j, t), 1, width) * scale)
            for i in range(j + 1):
                factor[i, j] = rows[j, half + i]
    return -1


@kernel
def invert_cholesky(
    part: Part,
    matrices: Array,
    start: int,
    stop: int,
    scratch: Array,
    factors: Array,
    failed_at: Array,
) -> None:
    """Upper triangular `factors[c]` with U U^T = inverse of `matrices[c]`.

    Row reduction of [matrix | identity] gives [L^T | inverse of L], and U is the transpose of the
    latter. `scratch[worker]` has whole blocks of rows, and each half is whole strips wide.

    It does the features from `start`, a whole block, to `stop`. To go on from an earlier call,
    each matrix must have scratch of its own.
    """
    for c in range(part.start, part.stop):
        own = c if len(scratch) == len(matrices) else part.worker
        failed_at[c] = _invert(matrices[c], start, stop, scratch[own], factors[c])


@kernel
def pack_factors(part: Part, factors: Array, panels: Array, is_upper: Array) -> None:
    """Copy factors into zeroed panels (see density.py), and note which are upper triangular."""
    n_features = factors.shape[1]
    whole = n_features - n_features % BLOCK
    for c in range(part.start, part.stop):
        below_diagonal = 0
        for i in range(n_features):
            for j in range(i):
                below_diagonal |= factors[c, i, j] != 0
            for j in range(i - i % BLOCK, whole, BLOCK):
                store(panels, (c, j // BLOCK, i, 0), load(factors, (c, i, j), 1, BLOCK))
            for j in range(whole, n_features):
                panels[c, whole // BLOCK, i, j - whole] = factors[c, i, j]
        is_upper[c] = not below_diagonal
