"""From the tables of sums that a pass fills (see scatter.py) to moments."""

from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.routine import routine
from fastmix._engine.simd import load, store
from fastmix._engine.target import BLOCK
from fastmix._engine.view import Matrix, Stack, Vector
from fastmix._kernels.gaussian.scatter import FIRST, MASS, SECOND
from fastmix._kernels.linalg import set_all

# Float64 moments are taken again if a mean is more deviations than this from its reference point.
MAX_SHIFT = 100.0


@kernel
def add_parts(part: Part, tables: Array) -> None:
    """Add each component's tables to that of the first part, in order."""
    height, width = tables.shape[2], tables.shape[3]
    for c in range(part.start, part.stop):
        for other in range(1, len(tables)):
            for i in range(height):
                is_triangle = height > SECOND + 1 and i >= SECOND
                for j in range(0, i - SECOND + 1 if is_triangle else width, BLOCK):
                    addend = load(tables, (other, c, i, j), 1, BLOCK)
                    store(tables, (0, c, i, j), load(tables, (0, c, i, j), 1, BLOCK) + addend)


@routine
def centre_moments(tables: Stack, mass: Vector, shifts: Matrix, covariances: Stack) -> None:
    """Find each component's mass, its mean less its reference point, and its covariance.

    If there is one covariance for several components, it is their weighted mean.
    """
    count, height, n_features = covariances.shape
    total = 0.0
    for c in range(len(mass)):
        mass[c] = tables[c, MASS, 0]
        total += mass[c]
    set_all(covariances.flat, 0.0)
    for c in range(len(mass)):
        table, shift, divisor = tables[c], shifts[c], mass[c] if mass[c] else 1.0
        covariance = covariances[c if c < count else 0]
        share = mass[c] / total if count < len(mass) and total else 1.0
        for j in range(n_features):
            shift[j] = table[FIRST, j] / divisor
            if height == 1:
                covariance[0, j] += share * (table[SECOND, j] / divisor - shift[j] * shift[j])
            for i in range(j + 1 if height > 1 else 0):
                covariance[j, i] += share * (table[SECOND + j, i] / divisor - shift[i] * shift[j])
    for c in range(count):
        for j in range(height):
            for i in range(j):
                covariances[c, i, j] = covariances[c, j, i]
