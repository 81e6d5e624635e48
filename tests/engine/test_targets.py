"""The kernel tests again, compiled for narrower vectors."""

import re

import pytest

from fastmix._engine.target import FEATURES
from tests.support import output_of, start_python

KERNEL_TESTS = ["tests/engine/test_simd.py", "tests/engine/test_elementary.py", "tests/kernels"]
SAVED_MODELS = "tests/test_pickles.py"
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
    assert vector_bits_of_a_passing_run(*KERNEL_TESTS, SAVED_MODELS, **target) == 256


def test_128_bit_vectors_with_every_load_and_store_checked():
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": None, "NUMBA_BOUNDSCHECK": 1}
    assert vector_bits_of_a_passing_run(*KERNEL_TESTS, FUSED_PASS, **target) == 128


ARM_SCRIPT = """
import numpy as np
from llvmlite import binding
from fastmix import kernels
from fastmix._kernels.gaussian import passes

kernels.responsibilities(np.ones((40, 5)), [1.0], np.zeros((1, 5)), np.eye(5)[None])
(code,) = passes.evaluate.dispatcher.inspect_llvm().values()
# The host's back end has rewritten Numba's own reference counting, which is not under test.
code = code.replace("llvm.x86.atomic", "reference_count").replace(" immarg", "")
assert "llvm.x86" not in code
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
module = binding.parse_assembly(code)
module.triple, module.data_layout = machine.triple, str(machine.target_data)
print(machine.emit_assembly(module))
"""


def test_the_simd_layer_assembles_for_aarch64(tmp_path):
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": None, "NUMBA_CACHE_DIR": tmp_path}
    assembly = output_of(start_python("-c", ARM_SCRIPT, **target))
    assert re.search(r"fmla\s+v\d+\.2d", assembly)
