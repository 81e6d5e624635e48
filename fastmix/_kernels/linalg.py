"""Float64 linear algebra for routines: loops on narrow matrices, and libraries on wide ones."""

import math

import numpy as np

from fastmix._engine.blas import product
from fastmix._engine.jit import inline
from fastmix._engine.routine import in_python, routine, subroutine
from fastmix._engine.simd import fill, fma, lanes, load, store, total
from fastmix._engine.threads import serial_blas
from fastmix._engine.view import Matrix, Vector

NEITHER, FIRST, SECOND = range(3)  # which factor of a product is transposed
WIDE = 32  # a product with more rows, columns and terms than this goes to BLAS
_WIDE_FOR_JACOBI, _MOST_SWEEPS = 16, 40
_FEW = 4  # lanes, for what is left of a row
_EPSILON = float(np.finfo(np.float64).eps)


@subroutine
def set_all(out: Vector, value: float) -> None:
    """Set every cell to the value."""
    width = lanes(out, 1)
    for t in range(0, len(out) & -width, width):
        store(out, (t,), fill(out, value, 1, width))
    for t in range(len(out) & -width, len(out)):
        out[t] = value


@subroutine
def combine(out: Vector, a: float, x: Vector, b: float, y: Vector) -> None:
    """Set `out = a * x + b * y`, over the length of `out`. It may be one of the operands."""
    width = lanes(out, 1)
    for t in range(0, len(out) & -width, width):
        store(out, (t,), load(x, (t,), 1, width) * a + load(y, (t,), 1, width) * b)
    for t in range(len(out) & -width, len(out)):
        out[t] = a * x[t] + b * y[t]


@subroutine
def copy(out: Vector, x: Vector) -> None:
    """Set `out = x`, over the length of `out`."""
    width = lanes(out, 1)
    for t in range(0, len(out) & -width, width):
        store(out, (t,), load(x, (t,), 1, width))
    for t in range(len(out) & -width, len(out)):
        out[t] = x[t]


@routine
def dot(x: Vector, y: Vector) -> float:
    """The dot product, over the length of `x`."""
    width = lanes(x, 2)
    sums = fill(x, 0.0, 1, width)
    for t in range(0, len(x) & -width, width):
        sums = fma(load(x, (t,), 1, width), load(y, (t,), 1, width), sums)
    result = total(sums) if len(x) >= width else 0.0
    for t in range(len(x) & -width, len(x)):
        result += x[t] * y[t]
    return result


@in_python
def _multiply_wide(a: Matrix, b: Matrix, transposed: int, out: Matrix) -> None:
    with np.errstate(all="ignore"):
        product(a.T if transposed == FIRST else a, b.T if transposed == SECOND else b, out)


@routine
def multiply(a: Matrix, b: Matrix, transposed: int, out: Matrix) -> None:
    """Set `out` to the matrix product. `transposed` is NEITHER, FIRST or SECOND."""
    n_rows, n_columns = out.shape
    depth = len(a) if transposed == FIRST else a.shape[1]
    if n_rows > WIDE and n_columns > WIDE and depth > WIDE:
        _multiply_wide(a, b, transposed, out)
    elif transposed == SECOND:
        for i in range(n_rows):
            for j in range(n_columns):
                out[i, j] = dot(a[i], b[j])
    else:
        down, across = (1, n_rows) if transposed == FIRST else (depth, 1)
        factors, width = a.flat, lanes(out, 1)
        for i in range(n_rows):
            for j in range(0, n_columns & -width, width):
                sums = fill(out, 0.0, 1, width)
                for t in range(depth):
                    sums = fma(load(b, (t, j), 1, width), factors[i * down + t * across], sums)
                store(out, (i, j), sums)
            for j in range(n_columns & -width, n_columns & -_FEW, _FEW):
                few = fill(out, 0.0, 1, _FEW)
                for t in range(depth):
                    few = fma(load(b, (t, j), 1, _FEW), factors[i * down + t * across], few)
                store(out, (i, j), few)
            for j in range(n_columns & -width | n_columns & -_FEW, n_columns):
                value = 0.0
                for t in range(depth):
                    value += b[t, j] * factors[i * down + t * across]
                out[i, j] = value


@in_python
def _eigh_wide(matrix: Matrix, values: Vector, vectors: Matrix) -> None:
    with serial_blas(len(matrix) ** 3):
        values[: len(matrix)], vectors.T[:] = np.linalg.eigh(matrix)


@inline
def _rotated(x: float, y: float, cosine: float, sine: float) -> tuple[float, float]:
    return cosine * x - sine * y, sine * x + cosine * y


@routine
def eigh(matrix: Matrix, values: Vector, vectors: Matrix) -> None:
    """Find a symmetric matrix's eigenvalues, and its eigenvectors as rows. It destroys the matrix.

    Narrow matrices take Jacobi's cyclic method (Golub and Van Loan, Matrix Computations, 8.5).
    """
    size = len(matrix)
    if size > _WIDE_FOR_JACOBI:
        _eigh_wide(matrix, values, vectors)
        return
    set_all(vectors.flat, 0.0)
    for p in range(size):
        vectors[p, p], values[p] = 1.0, matrix[p, p]
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for p in range(size):
            for q in range(p):
                off = matrix[p, q]
                if math.fabs(off) > _EPSILON * math.sqrt(math.fabs(values[p] * values[q])):
                    is_diagonal, cotangent = False, (values[q] - values[p]) / (2 * off)
                    root = math.copysign(math.sqrt(1 + cotangent * cotangent), cotangent)
                    tangent = 1 / (cotangent + root)
                    cosine = 1 / math.sqrt(1 + tangent * tangent)
                    sine = tangent * cosine
                    values[p], values[q] = values[p] - tangent * off, values[q] + tangent * off
                    for j in range(size):
                        x, y = _rotated(matrix[p, j], matrix[q, j], cosine, sine)
                        if j != p and j != q:
                            matrix[p, j] = matrix[j, p] = x
                            matrix[q, j] = matrix[j, q] = y
                        x, y = _rotated(vectors[p, j], vectors[q, j], cosine, sine)
                        vectors[p, j], vectors[q, j] = x, y
                    matrix[p, q] = matrix[q, p] = 0.0
        if is_diagonal:
            break
