"""Default fits on the real tables, beside scikit-learn, written into the performance page."""

import argparse
import warnings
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
    "`GaussianMixture(3)`": (fastmix.GaussianMixture, mixture.GaussianMixture),
    "`KMeans(3)`": (fastmix.KMeans, cluster.KMeans),
}


def best_times(estimators: tuple[type, type], X: np.ndarray) -> np.ndarray:
    """Each side's best round. The rounds alternate, so that a slow spell hits both."""
    fits = [partial(estimator(3, random_state=0).fit, X) for estimator in estimators]
    return np.min([[elapsed(fit) for fit in fits] for _ in range(ROUNDS)], axis=0)


def compare(name: str, tables: list[np.ndarray], n_threads: int | None) -> dict[str, str]:
    with threadpool_limits(n_threads):
        ours, theirs = np.transpose([best_times(RIVALS[name], X) for X in tables])
    return {
        "case": name,
        "threads": str(n_threads or "default"),
        "median ms": f"{rounded(np.median(ours) * 1e3)} / {rounded(np.median(theirs) * 1e3)}",
        "times faster, geometric mean": rounded(np.exp(np.log(theirs / ours).mean())),
        "tables where slower": f"{np.mean(ours > theirs):.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_fits", description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="time fewer tables, and write nothing")
    args = parser.parse_args()
    restart_fairly()
    warnings.simplefilter("ignore")
    tables = list(real_tables(args.every))
    table = markdown(
        [compare(name, tables, n_threads) for name in RIVALS for n_threads in (1, None)]
    )
    print(table)
    if args.every == 1:
        write_blocks({"real": table})


if __name__ == "__main__":
    main()
