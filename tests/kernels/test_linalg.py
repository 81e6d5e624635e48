"""The routines' linear algebra and order statistics, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from fastmix._engine.routine import routine
from fastmix._engine.view import Vector
from fastmix._kernels import linalg
from fastmix._kernels.gaussian.cholesky import SUCCESS, factorise
from fastmix._kernels.gaussian.variational import _digamma
from fastmix._kernels.selection import select

SIZES = [1, 2, 7, 16, 17, 33, 70]  # on both sides of each switch to a library


@pytest.mark.parametrize("size", SIZES)
def test_products(rng, size):
    a = rng.normal(size=(size, size + 2))
    b = rng.normal(size=(size + 2, size + 1))
    out = np.empty((size, size + 1))
    for left, right, transposed in [
        (a, b, linalg.NEITHER),
        (a.T, b, linalg.FIRST),
        (a, b.T, linalg.SECOND),
    ]:
        out[:] = np.nan
        linalg.multiply(left.copy(), right.copy(), transposed, out)
        assert_allclose(out, a @ b, atol=1e-12)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("rank_share", [1, 0.5, 0])
def test_eigenpairs(rng, size, rank_share):
    root = rng.normal(size=(size, int(size * rank_share)))
    matrix, values, vectors = root @ root.T, np.empty(size), np.empty((size, size))
    linalg.eigh(matrix.copy(), values, vectors)
    assert_allclose(vectors @ vectors.T, np.eye(size), atol=1e-13)
    assert_allclose(vectors.T * values @ vectors, matrix, atol=1e-11)


@pytest.mark.parametrize("size", SIZES)
def test_factors_and_the_first_bad_pivot(rng, size):
    roots = rng.normal(size=(3, size, 2 * size))
    matrices, factors = roots @ roots.swapaxes(1, 2), np.zeros((3, size, size))
    assert factorise(matrices, factors, 1) == SUCCESS
    assert_allclose(factors, np.linalg.inv(np.linalg.cholesky(matrices)).swapaxes(1, 2), atol=1e-11)
    matrices[1, -1, -1] = 0
    assert factorise(matrices, factors, 1) == 2 * size - 1


@routine
def select_from_python(values: Vector, rank: int) -> float:
    return select(values, len(values), rank)


@pytest.mark.parametrize("n_values", [1, 3, 1000])
def test_selection(rng, n_values):
    for length in (1, 2, 3, 10, 300):
        values = rng.integers(n_values, size=length).astype(float)
        ordered = np.sort(values)
        for rank in {0, length // 3, length - 1}:
            assert select_from_python(values, rank) == ordered[rank]
            assert (np.sort(values[: rank + 1]) == ordered[: rank + 1]).all()


@routine
def digamma(x: float) -> float:
    return _digamma(x)


def test_digamma():
    points = np.geomspace(1e-12, 1e12, 300)
    assert_allclose(list(map(digamma, points)), scipy.special.digamma(points), 2e-15, 2e-15)
