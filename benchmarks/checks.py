"""Helpers for checking answers. They catch skipped or different work; the tests judge accuracy."""

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.table import Case

TOLERANCE = {"float64": 1e-6, "float32": 2e-4}
# Peers that add up 500,000 rows in float32 are off by up to 3e-3.
TOLERANCE_OF_SUMS = TOLERANCE | {"float32": 1e-2}


def assert_close(case: Case, actual: ArrayLike, expected: ArrayLike, sums: bool = False) -> None:
    tolerance = (TOLERANCE_OF_SUMS if sums else TOLERANCE)[case.dtype]
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def spot_rows(n: int, count: int = 64) -> np.ndarray:
    """Evenly spread row numbers, first and last included, where checking all would be slow."""
    return np.linspace(0, n - 1, min(n, count)).astype(int)
