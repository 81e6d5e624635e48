"""Default fits on the real tables, beside their peers, written into the performance page."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import cluster, mixture
from threadpoolctl import threadpool_limits

import fastmix
from benchmarks.environment import restart_fairly
from benchmarks.real_tables import real_tables
from benchmarks.report.page import markdown, rounded, write_blocks
from benchmarks.timing import elapsed

ROUNDS = 3
RIVALS = {
    "GaussianMixture": (fastmix.GaussianMixture, mixture.GaussianMixture),
    "KMeans": (fastmix.KMeans, cluster.KMeans),
}
MANY_SHAPE, MANY_THREADS = (2000, 200, 2), 2

Timer = Callable[[], float]


def best_times(*timers: Timer, rounds: int = ROUNDS) -> np.ndarray:
    """Each side's best round. The rounds alternate, so that a slow spell hits both."""
    return np.min([[timer() for timer in timers] for _ in range(rounds)], axis=0)


def summary(case: str, threads: str, peer: str, times: list[np.ndarray]) -> dict[str, str]:
    ours, theirs = np.transpose(times)
    return {
        "case": case,
        "peer": peer,
        "threads": threads,
        "median ms": f"{rounded(np.median(ours) * 1e3)} / {rounded(np.median(theirs) * 1e3)}",
        "times faster, geometric mean": rounded(np.exp(np.log(theirs / ours).mean())),
        "tables where slower": f"{np.mean(ours > theirs):.0%}" if len(times) > 1 else "",
    }


def single_fits(
    name: str, k: int, tables: list[np.ndarray], n_threads: int | None
) -> dict[str, str]:
    def timers(X: np.ndarray) -> list[Timer]:
        return [partial(elapsed, partial(each(k, random_state=0).fit, X)) for each in RIVALS[name]]

    with threadpool_limits(n_threads):
        times = [best_times(*timers(X)) for X in tables]
    return summary(f"`{name}({k})`", str(n_threads or "default"), "scikit-learn", times)


def many_fits(name: str, tables: list[np.ndarray]) -> dict[str, str]:
    """The loop has one thread, on which scikit-learn is faster for small tables."""

    def loop() -> float:
        with threadpool_limits(1):
            return elapsed(
                lambda: [mixture.GaussianMixture(2, random_state=0).fit(X) for X in tables]
            )

    model = fastmix.GaussianMixture(2, random_state=0)
    together = partial(elapsed, partial(fastmix.fit_many, model, tables, n_jobs=MANY_THREADS))
    case = f"`fit_many`, k=2, {name}"
    return summary(case, f"{MANY_THREADS} / 1", "scikit-learn", [best_times(together, loop)])


def two_clusters() -> list[np.ndarray]:
    """Tables of two unit clusters, whose distance is from 2 to 6 deviations in each column."""
    rng, (n_tables, n_rows, _) = np.random.default_rng(0), MANY_SHAPE
    offsets = rng.uniform(2, 6, (n_tables, 1, 1)) * rng.integers(2, size=(n_tables, n_rows, 1))
    return list(rng.normal(size=MANY_SHAPE) + offsets)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_fits", description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="time fewer tables, and write nothing")
    args = parser.parse_args()
    restart_fairly()
    warnings.simplefilter("ignore")
    tables = list(real_tables(args.every))
    rows = [single_fits(name, 3, tables, n_threads) for name in RIVALS for n_threads in (1, None)]
    rows.insert(2, single_fits("GaussianMixture", 6, tables, 1))
    rows.append(many_fits("{:,} tables of {} x {}".format(*MANY_SHAPE), two_clusters()))
    rows.append(many_fits("the real tables", tables))
    print(table := markdown(rows))
    if args.every == 1:
        write_blocks({"real": table})


if __name__ == "__main__":
    main()
