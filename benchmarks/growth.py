"""Time and memory at ten times the usual size, written into the scaling page."""

import signal
import warnings
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.environment import restart_fairly
from benchmarks.report.page import markdown, rounded, write_blocks
from benchmarks.scaling import PAGE, best, data, from_truth, peak_megabytes
from benchmarks.table import Run
from fastmix import GaussianMixture, KMeans, KNeighborsClassifier, NearestNeighbors, kernels
from fastmix.datasets import SyntheticMixture


class Job(NamedTuple):
    name: str
    n: int
    d: int
    run: Callable[[SyntheticMixture], Any]


def nearest(n_queries: Callable[[int], int], truth: SyntheticMixture) -> Any:
    queries = truth.X[: n_queries(len(truth.X))] + 0.1
    return NearestNeighbors(n_neighbors=10).fit(truth.X).kneighbors(queries)


def classify(truth: SyntheticMixture) -> np.ndarray:
    return KNeighborsClassifier().fit(truth.X, truth.labels).predict(truth.X[::5] + 0.1)


JOBS = [
    Job("3 EM iterations", 200_000, 16, lambda t: from_truth(t, 3).fit(t.X)),
    Job("default mixture fit", 200_000, 8, lambda t: GaussianMixture(16, random_state=0).fit(t.X)),
    Job("`responsibilities`", 200_000, 16, lambda t: kernels.responsibilities(t.X, *t[2:])),
    Job(
        "k-means, k=64, seeding and 20 iterations",
        200_000,
        32,
        lambda t: KMeans(64, max_iter=20, tol=0, random_state=0).fit(t.X),
    ),
    Job("neighbours of a fifth as many queries", 1_000_000, 3, partial(nearest, lambda n: n // 5)),
    Job("classifying a fifth as many queries", 200_000, 4, classify),
    Job("neighbours of 5,000 queries", 100_000, 128, partial(nearest, lambda n: 5000)),
    Job(
        "distances to 4,000 rows",
        4000,
        32,
        lambda t: kernels.pairwise_distances(t.X, t.X[:4000] + 1),
    ),
]


def longest_wait(run: Run) -> float:
    """The most seconds for which a signal, such as Ctrl-C, could not be handled."""
    moments = [perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: moments.append(perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    run()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff([*moments, perf_counter()]).max()


def row(job: Job) -> dict[str, str]:
    usual, large = (partial(job.run, data(n, job.d)) for n in (job.n, 10 * job.n))
    seconds, megabytes = ([how(run) for run in (usual, large)] for how in (best, peak_megabytes))
    return {
        "case": f"{job.name}, {job.n:,} x {job.d}",
        "ms": rounded(seconds[0] * 1e3),
        "MB": rounded(megabytes[0]),
        "time at 10x": f"{seconds[1] / seconds[0]:.1f}x",
        "memory at 10x": f"{megabytes[1] / megabytes[0]:.1f}x",
        "longest wait for Ctrl-C at 10x, s": f"{longest_wait(large):.2f}",
    }


def main() -> None:
    restart_fairly()
    warnings.simplefilter("ignore")  # fits are cut short on purpose
    write_blocks({"growth": markdown([row(job) for job in JOBS])}, PAGE)


if __name__ == "__main__":
    main()
