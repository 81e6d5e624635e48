"""One pass of `partial_fit` beside `fit`, written into the quality and performance pages."""

import argparse
import pickle
import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.environment import restart_fairly
from benchmarks.real_fits import best_times
from benchmarks.real_tables import real_tables
from benchmarks.report.page import PAGE, markdown, write_blocks
from benchmarks.timing import elapsed
from fastmix import GaussianMixture
from fastmix.datasets import make_mixture

MARGIN = 0.03  # in log-likelihood per held-out row
N_STREAMS, FIRST_SEED, HELD_OUT = 100, 1000, 20_000
KINDS = ("full", "tied", "diag", "spherical")
ORDERS = ("shuffled", "by cluster", "by a column")
FEWEST_REAL_ROWS, REAL_COMPONENTS, REAL_CHUNKS = 1000, 4, 20
LARGE, LARGE_CHUNKS = (500_000, 8, 8), 100


class Trial(NamedTuple):
    settings: dict
    rows: np.ndarray  # in the stream's order
    held_out: np.ndarray
    n_chunks: int


def ordered(order: str, X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Shuffled rows in one of the ORDERS."""
    keys = dict(zip(ORDERS, (0 * labels, labels, X[:, 0]), strict=True))[order]
    return X[keys.argsort(kind="stable")]


def streamed(X: np.ndarray, n_chunks: int, **settings: object) -> GaussianMixture:
    model = GaussianMixture(**settings, random_state=0)
    for chunk in np.array_split(X, n_chunks):
        model.partial_fit(chunk)
    return model


def drawn(seed: int) -> Trial:
    """A random stream, whose seed also decides its covariance type and its order."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n_rows, n_features, overlap = np.exp(rng.uniform(*np.log([(5e3, 1, 1e-3), (6e4, 21, 0.25)])))
    count = int(rng.integers(2, 9))
    X, labels = make_mixture(
        HELD_OUT + int(n_rows),
        int(n_features),
        count,
        overlap=overlap,
        covariance_type=kind,
        weights=rng.dirichlet(np.full(count, 2)),
        random_state=seed,
    )[:2]
    rows = ordered(ORDERS[seed % len(ORDERS)], X[HELD_OUT:], labels[HELD_OUT:])
    settings = {"n_components": count, "covariance_type": kind}
    return Trial(settings, rows, X[:HELD_OUT], int(rng.integers(10, 101)))


def real_trials(tables: list[np.ndarray], order: str) -> Iterator[Trial]:
    for X in tables:
        rng = np.random.default_rng(len(X))
        is_held_out = rng.random(len(X)) < 1 / 3
        rows = X[~is_held_out]
        if order != "as stored":
            rows = ordered(order, rng.permutation(rows), np.zeros(len(rows)))
        yield Trial({"n_components": REAL_COMPONENTS}, rows, X[is_held_out], REAL_CHUNKS)


def shortfalls(trial: Trial) -> np.ndarray:
    """How far the stream, and a fit from another seed, score below `fit`."""
    settings, X, held_out, n_chunks = trial
    batch, other = (GaussianMixture(**settings, random_state=seed).fit(X) for seed in (0, 1))
    models = streamed(X, n_chunks, **settings), other
    return batch.score(held_out) - np.array([model.score(held_out) for model in models])


def quality(case: str, trials: Iterator[Trial]) -> dict[str, str]:
    own, other = np.transpose([shortfalls(trial) for trial in trials])
    return {
        "case": f"{len(own)} {case}",
        f"within {MARGIN}": f"{np.mean(own <= MARGIN):.0%}",
        "median shortfall": f"{np.median(own):.4f}",
        "worst": f"{own.max():.2f}",
        f"another seed of `fit`: within {MARGIN}": f"{np.mean(other <= MARGIN):.0%}",
        "its worst": f"{other.max():.2f}",
    }


def speed(order: str) -> dict[str, str]:
    X, count = ordered(order, *make_mixture(*LARGE, random_state=0)[:2]), LARGE[2]
    one_pass = partial(streamed, X, LARGE_CHUNKS, n_components=count)
    fitted = one_pass()
    size = len(pickle.dumps(fitted))
    peers = (fitted.to_sklearn().set_params(warm_start=True, tol=0, max_iter=n) for n in (1, 3))
    runs = one_pass, *(partial(peer.fit, X) for peer in peers)
    ours, short, long = best_times(*(partial(elapsed, run) for run in runs), rounds=3)
    theirs = (long - short) / 2  # without the checks and the last E-step
    return {
        "case": order,
        "one pass, ms": f"{ours * 1e3:,.0f}",
        "one scikit-learn iteration, ms": f"{theirs * 1e3:,.0f}",
        "iterations that the pass costs": f"{ours / theirs:.1f}",
        "pickle, kB": f"{size / 1e3:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quality", "speed"])
    part = parser.parse_args().part
    restart_fairly()
    warnings.simplefilter("ignore")
    if part == "speed":
        print(table := markdown([speed(order) for order in ORDERS]))
        write_blocks({"streams": table})
        return
    tables = [X for X in real_tables() if len(X) >= FEWEST_REAL_ROWS]
    rows = [quality("drawn streams", map(drawn, range(FIRST_SEED, FIRST_SEED + N_STREAMS)))]
    rows += [
        quality(f"real tables, {order}", real_trials(tables, order))
        for order in ("shuffled", "as stored", "by a column")
    ]
    print(table := markdown(rows))
    write_blocks({"streams": table}, PAGE.with_name("quality.md"))


if __name__ == "__main__":
    main()
