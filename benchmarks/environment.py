"""The conditions of a measurement: how to make them equal, and how to record them."""

import os
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_info

DISTRIBUTIONS = (
    *("fastmix", "numba", "numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu"),
    *("pykdtree", "pomegranate", "torchgmm", "torch", "gmmx", "jax"),
)

HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # these can halve the peers' speed


def fair_variables() -> dict[str, str]:
    """Environment variables that give every library all usable cores and its best BLAS kernel."""
    kept = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    pools = ("OMP", "OPENBLAS", "MKL", "NUMBA")
    return kept | {f"{pool}_NUM_THREADS": str(cpu_count()) for pool in pools}


def restart_fairly() -> None:
    """Run this command again under `fair_variables` if need be: BLAS reads them on import."""
    if (variables := fair_variables()) != dict(os.environ):
        sys.exit(subprocess.call([sys.executable, *sys.orig_argv[1:]], env=variables))


def describe() -> dict[str, Any]:
    """Versions, threads, and the BLAS libraries loaded in this process."""
    versions = {}
    for name in DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    blas = [
        f"{pool['internal_api']} {pool['version']} with the {pool.get('architecture', 'default')} "
        f"kernel (`{Path(pool['filepath']).parent.name}`)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return {"versions": versions, "threads": cpu_count(), "blas": blas}
