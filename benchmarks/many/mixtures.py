"""Default mixture fits, beside scikit-learn's iterations and optionally another fastmix."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.many.real_data import patches, pixels, token_embeddings
from benchmarks.real_fits import best_times
from benchmarks.timing import elapsed, settle
from fastmix import GaussianMixture

SEEDS = range(3)
CASES = {
    "60,000 x 63 patches, k=32, full": (partial(patches, 60_000), 32, "full"),
    "100,000 x 39 patches, float32, k=256, diag": (
        partial(patches, 100_000, 39, np.float32),
        256,
        "diag",
    ),
    "32,000 x 256 embeddings, float32, k=64, diag": (token_embeddings, 64, "diag"),
    "273,280 x 3 pixels, k=16, full": (pixels, 16, "full"),
}


@contextmanager
def worker(root: Path) -> Iterator:
    """A function that fits with the fastmix under `root`, and gives seconds, passes and score."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(root)}, **pipes) as process:

        def fit(path: str, **settings: object) -> list[float]:
            print(json.dumps([path, settings]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield fit


def peer_iteration(X: np.ndarray, count: int, kind: str) -> float:
    """The seconds of one of scikit-learn's iterations, as the difference of two fits."""
    start = GaussianMixture(count, covariance_type=kind, init_params="kmeans", max_iter=2, tol=0)
    peer = start.fit(X).to_sklearn
    peers = (peer().set_params(warm_start=True, reg_covar=1e-2, max_iter=n) for n in (1, 3))
    short, long = best_times(*(partial(elapsed, partial(each.fit, X)) for each in peers), rounds=2)
    settle()
    return (long - short) / 2


def whole_fits(other: Path | None) -> Iterator[dict[str, str]]:
    """A row for each case. Beside the `other` fastmix, fits alternate and ratios are printed."""
    roots = [Path(__file__).parents[2], other or Path(__file__).parents[2]]
    with tempfile.TemporaryDirectory() as folder, worker(roots[0]) as ours, worker(roots[1]) as its:
        path, sides = f"{folder}/X.npy", [ours, its][: 2 if other else 1]
        for case, (load, count, kind) in CASES.items():
            np.save(path, X := load())
            fits = [partial(fit, path, n_components=count, covariance_type=kind) for fit in sides]
            for fit in fits:
                fit(max_iter=12, random_state=0)  # which compiles
            found = np.array([[fit(random_state=seed) for fit in fits] for seed in SEEDS])
            (seconds, passes, score), *others = found.mean(axis=0)
            for its_seconds, its_passes, its_score in others:
                print(
                    f"{case}: {its_seconds / seconds:.1f} times the speed of {other}, which takes "
                    f"{its_seconds:.2f} s and {its_passes:.0f} passes. Likelihood per row: "
                    f"{score - its_score:+.3f}, from {found[:, :, 2].T.round(3).tolist()}",
                    flush=True,
                )
            yield {
                "case": case,
                "seconds": f"{seconds:.2f}",
                "passes": f"{passes:.0f}",
                "in scikit-learn iterations": f"{seconds / peer_iteration(X, count, kind):.1f}",
            }


def growth() -> Iterator[dict[str, str]]:
    """The time of a pass against the number of components, with and without skipping."""
    X = patches(100_000, 39, np.float32)
    for count in (64, 256, 1024):
        model = GaussianMixture(count, covariance_type="diag", init_params="kmeans", random_state=0)
        fitted, row = model.set_params(max_iter=30).fit(X), {"case": f"k={count:,}"}
        for name, tol, n_passes in [("default", "auto", 100), ("plain EM", 0, 8)]:
            model = GaussianMixture.from_parameters(
                fitted.weights_, fitted.means_, fitted.covariances_, "diag"
            )
            model.set_params(tol=tol, warm_start=True)
            short, long = (
                elapsed(partial(deepcopy(model).set_params(max_iter=n).fit, X))
                for n in (2, 2 + n_passes)
            )
            row[f"{name}, ms a pass"] = f"{(long - short) / n_passes * 1e3:.1f}"
        yield row
