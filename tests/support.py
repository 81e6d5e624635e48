"""Data, comparisons and subprocesses that several test modules share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose

from benchmarks.naive.gaussian import full_covariances

ROOT = Path(__file__).parent.parent
TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}


class Sample(NamedTuple):
    """Rows, and the mixture that they were drawn from."""

    X: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def draw(kind, dtype=np.float64, shape=(400, 5, 3), *, seed=0, gap=1, offset=0, scale=1, thin=0.5):
    """`shape` is (rows, features, components), and the means lie `gap` deviations from `offset`.

    `scale` multiplies the columns. `thin` is the variance along a matrix's shortest axis.
    """
    (n, d, k), rng = shape, np.random.default_rng(seed)
    directions = rng.normal(size=(k, d))
    means = offset + scale * gap * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    variances, scales = rng.uniform(0.5, 1.5, (k, d)), np.broadcast_to(scale, d).astype(float)
    axes = np.linalg.qr(rng.normal(size=(k, d, d)))[0]
    roots = scales[:, None] * axes * np.sqrt(np.where(np.arange(d), variances, thin))[:, None, :]
    matrices = roots @ roots.swapaxes(1, 2)
    covariances = {
        "full": matrices,
        "tied": matrices[0],
        "diag": variances * scales**2,
        "spherical": variances[:, 0] * scales.max() ** 2,
    }[kind]
    weights = rng.dirichlet(np.full(k, 20))
    labels, X = rng.choice(k, n, p=weights), rng.normal(size=(n, d))
    for c, root in enumerate(np.linalg.cholesky(full_covariances(covariances, kind, k, d))):
        X[labels == c] = means[c] + X[labels == c] @ root.T
    return Sample(X.astype(dtype), weights, means, covariances)


# Arguments for `draw`. Between them they reach every arithmetic plan: see test_plans.py.
CONDITIONS = {
    "overlapping": {},
    "apart": {"gap": 25},
    "distant": {"gap": 1e4},
    "offset": {"offset": 1e6},
    "huge": {"scale": 1e19},
    "tiny": {"scale": 1e-25},
    "mixed units": {"scale": np.logspace(-8, 8, 5)},
    "correlated": {"thin": 1e-2},
    "nearly collinear": {"thin": 1e-6},
}


def odd_shape(seed):
    """(rows, features, components), around the sizes of vectors, register blocks and tiles."""
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([1, 8, 16, 32, 64, 256, 512]) + rng.integers(-1, 2)
    return max(1, int(n_rows)), [*range(1, 14), 17, 31, 66][seed % 16], int(rng.integers(1, 11))


def _unaligned(X):
    shifted = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), offset=1)
    shifted[...] = X
    return shifted


# Other ways to hold an array's values. Those that change the dtype suit small whole numbers.
INPUT_FORMS = {
    "list": lambda X: X.tolist(),
    "int64": lambda X: X.astype(np.int64),
    "int8": lambda X: X.astype(np.int8),
    "float16": lambda X: X.astype(np.float16),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder()),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": lambda X: np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "unaligned": _unaligned,
}


def assert_same_gaussians(actual, expected, kind, tolerance):
    """Compare (means, covariances) in the expected deviations, so that thin axes count in full."""
    (means, covariances), (right_means, right_covariances) = actual, expected
    assert (means.shape, covariances.shape) == (right_means.shape, right_covariances.shape)
    matrices, right = (
        full_covariances(c, kind, *means.shape) for c in (covariances, right_covariances)
    )
    whiten = np.linalg.inv(np.linalg.cholesky(right))
    assert_allclose(whiten @ (matrices - right) @ whiten.swapaxes(1, 2), 0, atol=tolerance)
    # A mean far from 0 is known only to its last few bits.
    rounding = 32 * np.abs(whiten) @ np.spacing(np.abs(right_means))[..., None]
    errors = np.abs(whiten @ (means - right_means)[..., None])
    assert_allclose(np.maximum(errors - rounding, 0), 0, atol=tolerance)


def compiled_signatures():
    """What every fastmix kernel has compiled, or loaded from the cache, in this process."""
    return {
        (name, attribute, str(signature))
        for name, module in list(sys.modules.items())
        if name.startswith("fastmix._kernels.")
        for attribute, value in vars(module).items()
        for signature in getattr(getattr(value, "dispatcher", None), "signatures", ())
    }


def start_python(*arguments, root=ROOT, **environment):
    """Start Python on the fastmix under `root`. A variable set to None is removed."""
    merged = {**os.environ, "PYTHONPATH": root, **environment}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=root,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """Wait for a process to succeed, and return what it printed."""
    try:
        output, errors = process.communicate(timeout=1200)
    finally:
        process.kill()
    assert process.returncode == 0, output + errors
    return output.strip()


def run_script(script, **options):
    return output_of(start_python("-c", textwrap.dedent(script), **options))


def mixture_options(kind="full", n_components=3, **overrides):
    """scikit-learn's defaults, spelt out, and a seed."""
    defaults = {"tol": 1e-3, "reg_covar": 1e-6, "max_iter": 100, "init_params": "kmeans"}
    chosen = {"n_components": n_components, "covariance_type": kind, "random_state": 0}
    return {**defaults, **chosen, **overrides}


def starting_at(sample, kind, **overrides):
    """Options for a fit that starts at the sample's own mixture."""
    _, weights, means, covariances = sample
    if kind in ("full", "tied"):
        roots = np.linalg.inv(np.linalg.cholesky(covariances))
        precisions = roots.swapaxes(-1, -2) @ roots
    else:
        precisions = 1 / covariances
    start = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    return mixture_options(kind, len(means), **{**start, **overrides})
