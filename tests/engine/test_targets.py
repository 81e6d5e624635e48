"""The kernel tests again, compiled for narrower vectors."""

import pytest

from fastmix._engine.target import FEATURES
from tests.support import output_of, start_python

KERNEL_TESTS = ["tests/engine/test_simd.py", "tests/engine/test_elementary.py", "tests/kernels"]
FUSED_PASS = "tests/mixture/test_fit.py::test_one_step_on_odd_shapes"

RERUN = """
import sys, pytest
status = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]])
print(sys.modules["fastmix._engine.target"].VECTOR_BITS)
sys.exit(status)
"""


def vector_bits_of_a_passing_run(*tests, **environment):
    process = start_python("-c", RERUN, *tests, PYTEST_ADDOPTS=None, **environment)
    return int(output_of(process).split()[-1])


@pytest.mark.skipif(not {"avx2", "fma"} <= FEATURES, reason="needs AVX2")
def test_256_bit_vectors():
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    assert vector_bits_of_a_passing_run(*KERNEL_TESTS, **target) == 256


def test_128_bit_vectors_with_every_load_and_store_checked():
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": None, "NUMBA_BOUNDSCHECK": 1}
    assert vector_bits_of_a_passing_run(*KERNEL_TESTS, FUSED_PASS, **target) == 128
