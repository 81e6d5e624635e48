"""An iteration of each constrained family over one of its storage type, on large data."""

import argparse
import warnings
from functools import partial

import numpy as np

from benchmarks.environment import restart_fairly
from benchmarks.real_fits import best_times
from benchmarks.report.page import markdown, write_blocks
from benchmarks.timing import elapsed
from fastmix import GaussianMixture
from fastmix.datasets import make_mixture

FAMILIES = {
    "spherical": ("EII",),
    "diag": ("EEI", "VEI", "EVI"),
    "full": ("VEE", "EVE", "VVE", "EEV", "VEV", "EVV"),
}
SHAPES = ((500_000, 4, 8), (200_000, 16, 8), (100_000, 64, 8), (50_000, 128, 4))
SHORT, LONG, ROUNDS = 2, 12, 9


def iteration_times(X: np.ndarray, k: int, names: tuple[str, ...]) -> np.ndarray:
    """A long fit less a short one, from the same start: the optimum of the first type."""
    start = GaussianMixture(k, covariance_type=names[0], random_state=0).fit(X)
    given = {
        f"{part}_init": getattr(start, f"{part}_") for part in ("weights", "means", "precisions")
    }
    models = (
        GaussianMixture(k, covariance_type=name, tol=0, max_iter=count, **given)
        for name in names
        for count in (SHORT, LONG)
    )
    times = best_times(
        *(partial(elapsed, partial(model.fit, X)) for model in models), rounds=ROUNDS
    )
    return (times[1::2] - times[::2]) / (LONG - SHORT)


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.family_costs", description=__doc__).parse_args()
    restart_fairly()
    warnings.simplefilter("ignore")
    rows = []
    for n, d, k in SHAPES:
        X, cells = make_mixture(n, d, k, random_state=0).X, {"case": f"{n:,} x {d}, k={k}"}
        for storage, names in FAMILIES.items():
            plain, *times = iteration_times(X, k, (storage, *names))
            cells |= {name: f"{time / plain:.2f}" for name, time in zip(names, times, strict=True)}
        rows.append(cells)
    print(table := markdown(rows))
    write_blocks({"family costs": table})


if __name__ == "__main__":
    main()
