"""Quality beside time for default mixture fits, written into the performance page."""

import argparse
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as PeerMixture
from sklearn.model_selection import train_test_split

from benchmarks.environment import restart_fairly
from benchmarks.quality_sets import DATASETS, Dataset
from benchmarks.report.page import markdown, rounded, write_blocks
from benchmarks.timing import settle
from fastmix import GaussianMixture

REG_COVAR, LARGE, HORIZON = 1e-6, 10_000, 100


class Fit(NamedTuple):
    model: Any
    seconds: float


def fits(estimator: type, X: np.ndarray, k: int, seeds: int, **options: Any) -> list[Fit]:
    settle()
    results = []
    for seed in [0, *range(seeds)] if estimator is GaussianMixture else range(seeds):
        start = time.perf_counter()
        model = estimator(k, random_state=seed, **options).fit(X)
        results.append(Fit(model, time.perf_counter() - start))
    return results[-seeds:]  # without the fit that loaded the compiled code


def is_collapsed(model: Any, n_rows: int) -> bool:
    """A component with few rows is narrower somewhere than twice the floor."""
    is_small = model.weights_ * n_rows < max(10, 2 * (model.means_.shape[1] + 1))
    overall = np.einsum("c,cij->ij", model.weights_, model.covariances_)
    n_flat = (np.linalg.eigvalsh(overall) < 2 * REG_COVAR).sum()
    return bool(
        (
            is_small & ((np.linalg.eigvalsh(model.covariances_) < 2 * REG_COVAR).sum(1) > n_flat)
        ).any()
    )


def median_likelihood(found: list[Fit], X: np.ndarray) -> tuple[float, int]:
    """Of the sound fits if there are any, and the number of collapsed ones."""
    sound = [fit for fit in found if not is_collapsed(fit.model, len(X))]
    return float(np.median([fit.model.score(X) * len(X) for fit in sound or found])), len(
        found
    ) - len(sound)


def left_to_gain(model: Any, X: np.ndarray) -> float:
    before = model.score(X)
    model.set_params(warm_start=True, tol=0, max_iter=HORIZON).fit(X)
    return (model.score(X) - before) * len(X)


def compare(name: str, data: Dataset, seeds: int) -> tuple[dict[str, str], dict[str, str], float]:
    """A row of each table, and the speed ratio."""
    labels = np.zeros(len(data.X)) if data.labels is None else data.labels
    X, held_out, _, truth = train_test_split(data.X, labels, test_size=0.2, random_state=0)
    theirs, ours = fits(PeerMixture, X, data.k, seeds), fits(GaussianMixture, X, data.k, seeds)
    same_floor = fits(GaussianMixture, X, data.k, seeds, reg_covar=REG_COVAR)
    (own, own_collapsed), (peer, peer_collapsed) = (
        median_likelihood(f, X) for f in (same_floor, theirs)
    )

    def both(measure: Any, style: Any) -> str:
        return " / ".join(
            style(np.median([measure(fit) for fit in side])) for side in (ours, theirs)
        )

    ratio = float(
        np.median([fit.seconds for fit in theirs]) / np.median([fit.seconds for fit in ours])
    )
    defaults = {
        "case": name,
        "held-out log-likelihood per row": both(
            lambda fit: fit.model.score(held_out), "{:.5g}".format
        ),
        "ARI": "-"
        if data.labels is None
        else both(
            lambda fit: adjusted_rand_score(truth, fit.model.predict(held_out)), "{:.2f}".format
        ),
        "iterations": both(lambda fit: fit.model.n_iter_, "{:.0f}".format),
        "ms": both(lambda fit: fit.seconds * 1e3, rounded),
        "times faster": rounded(ratio),
    }
    allowance = max(0.05, 1e-5 * len(X))
    optimum = {
        "case": f"{name}: {len(X):,} x {X.shape[1]}, k={data.k}",
        "our lead": f"{own - peer:,.2f}" if own - peer > -allowance else f"**{own - peer:,.2f}**",
        "collapsed": f"{own_collapsed} / {peer_collapsed}",
        "most left to gain": f"{max(left_to_gain(fit.model, X) for fit in ours):.3f}",
        "allowance": f"{allowance:.2f}",
    }
    return optimum, defaults, ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("names", nargs="*", help="print only these data sets, and write nothing")
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    restart_fairly()
    warnings.simplefilter("ignore")
    chosen = {name: DATASETS[name]() for name in args.names or DATASETS}
    optima, defaults, ratios = zip(
        *(compare(*item, args.seeds) for item in chosen.items()), strict=True
    )
    is_large, logs = np.array([len(data.X) >= LARGE for data in chosen.values()]), np.log(ratios)
    large, small = np.exp(logs[is_large].mean()), np.exp(logs[~is_large].mean())
    summary = (
        f"Geometric mean of the speed ratios: {large:.1f}x from {LARGE:,} rows up (target 6x), "
        f"and {small:.1f}x below (target 1x)."
    )
    blocks = {
        "optimum": markdown(list(optima)),
        "defaults": f"{markdown(list(defaults))}\n\n{summary}",
    }
    print(*blocks.values(), sep="\n\n")
    if not args.names:
        write_blocks(blocks)


if __name__ == "__main__":
    main()
