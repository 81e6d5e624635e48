"""What the CPU being compiled for can do.

NUMBA_CPU_NAME and NUMBA_CPU_FEATURES select another target, here as in Numba itself.
"""

from numba.core import codegen, config

_listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(name[1:] for name in _listed.split(",") if name.startswith("+"))

VECTOR_BITS = 512 if "avx512f" in FEATURES else 256 if "avx2" in FEATURES else 128
VECTOR_REGISTERS = 32 if FEATURES & {"avx512f", "neon"} else 16
HAS_BYTE_DOT = ("avx512vnni" if VECTOR_BITS == 512 else "avxvnni") in FEATURES
HAS_SHORT_DOT = ("avx512bw" if VECTOR_BITS == 512 else "avx2") in FEATURES

# Micro-kernels hold BLOCK x STRIP vectors of sums, and need STRIP + 2 registers more for operands.
BLOCK = 4
STRIP = 4 if VECTOR_REGISTERS == 32 else 2
CACHE_LINE = 64
