"""k-means with many clusters, beside scikit-learn's two algorithms and SuperKMeans."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sklearn.cluster
from superkmeans import SuperKMeans

from benchmarks.many.real_data import gpt2_embeddings, patches, token_embeddings
from benchmarks.real_fits import best_times
from benchmarks.table import Run
from benchmarks.timing import elapsed, settle
from fastmix import KMeans, kmeans_plusplus

N_ITER, ROUNDS = 20, 2
EMBEDDINGS = "32,000 x 256 embeddings, k=512"
CASES = {
    EMBEDDINGS: (token_embeddings, 512),
    "200,000 x 63 patches, k=1,024": (partial(patches, 200_000, 63, np.float32), 1024),
    "50,257 x 768 GPT-2 embeddings, k=1,000": (gpt2_embeddings, 1000),
}


def super_kmeans(X: np.ndarray, count: int) -> None:
    """It takes no start, so it has its own. It reads all the rows in every iteration."""
    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X), "hierarchical": False}
    SuperKMeans(count, X.shape[1], iters=N_ITER, early_termination=False, **every_row).train(X)


def settled(run: Run) -> float:
    settle()
    return elapsed(run)


def compared(case: str, ours: Run, peers: dict[str, Run]) -> dict[str, str]:
    ours()  # which compiles
    own, *theirs = best_times(
        *(partial(settled, run) for run in (ours, *peers.values())), rounds=ROUNDS
    )
    ratios = {f"vs {name}": f"{time / own:.1f}x" for name, time in zip(peers, theirs, strict=True)}
    return {"case": case, "seconds": f"{own:.2f}", **ratios}


def fits() -> Iterator[dict[str, str]]:
    for case, (load, count) in CASES.items():
        X = load()
        start = {"init": kmeans_plusplus(X, count, random_state=0)[0], "max_iter": N_ITER, "tol": 0}
        theirs = partial(sklearn.cluster.KMeans, count)
        peers = {
            name.title(): partial(theirs(algorithm=name, **start).fit, X)
            for name in ("lloyd", "elkan")
        }
        peers["SuperKMeans"] = partial(super_kmeans, X, count)
        yield compared(
            f"{case}, {N_ITER} iterations", partial(KMeans(count, **start).fit, X), peers
        )
        if case == EMBEDDINGS:
            peers = {
                name.title(): partial(theirs(algorithm=name, random_state=0).fit, X)
                for name in ("lloyd", "elkan")
            }
            yield compared(
                f"{case}, a default fit", partial(KMeans(count, random_state=0).fit, X), peers
            )
