"""The public Gaussian kernels beside bare NumPy on a grid of sizes, for the performance page."""

import itertools
import math
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import vectorised
from benchmarks.environment import restart_fairly
from benchmarks.real_fits import best_times
from benchmarks.report.page import markdown, rounded, write_blocks
from benchmarks.timing import SHORTEST_ROUND, elapsed
from fastmix import kernels
from fastmix.datasets import make_mixture

SHAPES = list(itertools.product((1, 30, 1000, 30_000), (1, 4, 16, 100), (1, 3, 20)))
TYPES = "full", "tied", "diag", "spherical"
NAMES = "log_density", "responsibilities", "weighted_moments"


def speed_ups(kind: str, shape: tuple[int, int, int]) -> list[float]:
    n_rows, n_features, count = shape
    drawn = make_mixture(n_rows, n_features, count, covariance_type=kind, random_state=0)
    resp, found = np.random.default_rng(0).random((n_rows, count)), []
    arguments = (
        (drawn.means, drawn.covariances),
        (drawn.weights, drawn.means, drawn.covariances),
        (resp,),
    )
    for name, rest in zip(NAMES, arguments, strict=True):
        calls = [
            partial(getattr(side, name), drawn.X, *rest, kind) for side in (kernels, vectorised)
        ]
        repeats = math.ceil(SHORTEST_ROUND / min(elapsed(call) for call in calls * 2))
        ours, theirs = best_times(*(partial(elapsed, call, repeats) for call in calls))
        found.append(theirs / ours)
    return found


def main() -> None:
    restart_fairly()
    cases = list(itertools.product(TYPES, SHAPES))
    with threadpool_limits(1):
        ratios = np.transpose([speed_ups(*case) for case in cases])
    rows = []
    for name, own in zip(NAMES, ratios, strict=True):
        kind, (n_rows, n_features, count) = cases[own.argmin()]
        rows.append(
            {
                "case": f"`{name}`",
                "times faster, geometric mean": rounded(np.exp(np.log(own).mean())),
                "cases where slower": f"{np.mean(own < 1):.0%}",
                "worst": f"{rounded(own.min())} at {n_rows:,} x {n_features}, k={count}, {kind}",
            }
        )
    print(table := markdown(rows))
    write_blocks({"sizes": table})


if __name__ == "__main__":
    main()
