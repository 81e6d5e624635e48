"""Memory maps, Dask and threads at full size, written into the scaling page. Needs 4 GB of disk."""

import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks.environment import restart_fairly
from benchmarks.report.page import markdown, write_blocks
from benchmarks.report.results import ROOT
from benchmarks.timing import elapsed
from fastmix import GaussianMixture, KMeans, NearestNeighbors
from fastmix.datasets import SyntheticMixture, make_mixture

PAGE = ROOT / "docs" / "scaling.md"
K, PARTITION_ROWS = 16, 1_000_000


def data(n: int, d: int, **options: Any) -> SyntheticMixture:
    return make_mixture(n, d, K, overlap=0.2, random_state=0, **options)


def from_truth(truth: SyntheticMixture, n_iter: int, **options: Any) -> GaussianMixture:
    start = {
        "weights_init": truth.weights,
        "means_init": truth.means,
        "precisions_init": np.linalg.inv(truth.covariances),
    }
    return GaussianMixture(K, tol=0, max_iter=n_iter, **start, **options)


def best(run: Callable[[], Any], rounds: int = 3) -> float:
    return min(elapsed(run) for _ in range(rounds))


def per_iteration(truth: SyntheticMixture, X: Any, extra: int, **options: Any) -> float:
    short, long = (
        best(lambda n=n: from_truth(truth, n, **options).fit(X), 2) for n in (1, 1 + extra)
    )
    return (long - short) / extra


def peak_megabytes(run: Callable[[], Any]) -> float:
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def memory_map_row(n: int, folder: str) -> dict[str, str]:
    truth = data(n, 8, dtype=np.float32, path=Path(folder, f"{n}.npy"))
    X, mixture = truth.X, GaussianMixture(K, max_iter=2, random_state=0)
    kmeans = KMeans(K, max_iter=2, random_state=0)
    for model in (mixture, kmeans):
        model.fit(X[:1_000_000])  # compiling allocates too
    kmeans_peak = peak_megabytes(lambda: kmeans.fit(X))
    return {
        "case": f"{n:,} x 8",
        "ns per row and EM iteration": f"{per_iteration(truth, X, 2) / n * 1e9:.1f}",
        "MB, mixture fit with its start": f"{peak_megabytes(lambda: mixture.fit(X)):.0f}",
        "MB, k-means fit less `labels_`": f"{kmeans_peak - 4 * n / 1e6:.0f}",
    }


def dask_row() -> dict[str, str]:
    truth = data(4 * PARTITION_ROWS, 16)
    local = per_iteration(truth, truth.X, 3, n_jobs=2)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        parts = client.scatter(np.split(truth.X, 4), hash=False)
        shape = PARTITION_ROWS, 16
        X = dask.array.concatenate(
            [dask.array.from_delayed(part, shape, float) for part in parts]
        ).persist()
        wait(X)
        remote = per_iteration(truth, X, 3)
    return {
        "case": f"4 partitions of {PARTITION_ROWS:,} x 16",
        "ms per iteration, in memory": f"{local * 1e3:.0f}",
        "ms, two workers": f"{remote * 1e3:.0f}",
        "share of in-memory speed (target 75%)": f"{local / remote:.0%}",
    }


def gain_from_two_threads(job: Callable[[int], Any]) -> float:
    """The rounds alternate, so that a slow spell hits both."""
    rounds = [[elapsed(partial(job, n_jobs)) for n_jobs in (1, 2)] for _ in range(6)]
    one, two = np.min(rounds, axis=0)
    return one / two


def thread_rows() -> list[dict[str, str]]:
    truth = data(400_000, 32)
    X = truth.X
    jobs: dict[str, Callable[[int], Any]] = {
        "3 EM iterations, 400,000 x 32": lambda n: from_truth(truth, 3, n_jobs=n).fit(X),
        "20 k-means iterations, 400,000 x 32, k=256": lambda n: KMeans(
            256, init=X[:256], max_iter=20, tol=0, n_jobs=n
        ).fit(X),
        "neighbours, 400,000 x 32, 5,000 queries": lambda n: (
            NearestNeighbors(n_jobs=n).fit(X).kneighbors(X[:5000])
        ),
        "neighbours, 400,000 x 4, 400,000 queries": lambda n: (
            NearestNeighbors(n_jobs=n).fit(X[:, :4]).kneighbors(X[:, 4:8])
        ),
    }
    gains = {name: gain_from_two_threads(job) for name, job in jobs.items()}
    return [
        {"case": name, "two threads over one (target 1.8x)": f"{gain:.2f}x"}
        for name, gain in gains.items()
    ]


def main() -> None:
    restart_fairly()
    warnings.simplefilter("ignore")  # fits are cut short on purpose
    with tempfile.TemporaryDirectory() as folder:
        maps = [memory_map_row(n, folder) for n in (10_000_000, 100_000_000)]
    tables = {"maps": maps, "dask": [dask_row()], "threads": thread_rows()}
    write_blocks({name: markdown(rows) for name, rows in tables.items()}, PAGE)


if __name__ == "__main__":
    main()
