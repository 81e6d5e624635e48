"""The default search beside R's `Mclust(X)`, written into the performance and quality pages."""

import argparse
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.environment import restart_fairly
from benchmarks.optima.labelled_sets import read
from benchmarks.real_fits import summary
from benchmarks.real_tables import real_tables
from benchmarks.report.page import PAGE, markdown, write_blocks
from benchmarks.timing import elapsed
from fastmix import GaussianMixtureSearch

FEWEST_COLUMNS, MOST_ROWS, THREADS = 3, 2000, (2, 1)
TIME_LIMIT, START_UP = 30, 2  # seconds
LABELLED = ("wine", "crabs", "penguins", "iris")


class Choice(NamedTuple):
    seconds: float
    n_components: int = 0
    family: str = ""
    bic: float = np.nan  # lower is better
    labels: tuple[int, ...] = ()

    def describe(self, classes: np.ndarray) -> str:
        ari = adjusted_rand_score(classes, self.labels)
        return f"{self.n_components} {self.family}, BIC {self.bic:,.1f}, ARI {ari:.2f}"


def mclust(rscript: str, X: np.ndarray) -> Choice:
    """R times itself, without reading the table. If it runs out of time, it has only the limit."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "table.csv"), X, delimiter=",")
        command = [rscript, Path(__file__).with_name("mclust.R"), path]
        try:
            output = subprocess.check_output(command, timeout=TIME_LIMIT + START_UP, text=True)
        except subprocess.TimeoutExpired:
            return Choice(TIME_LIMIT)
    seconds, size, family, bic, *labels = output.split()
    return Choice(float(seconds), int(size), family, float(bic), tuple(map(int, labels)))


def ours(X: np.ndarray, n_jobs: int | None = None) -> Choice:
    search = GaussianMixtureSearch(random_state=0, n_jobs=n_jobs)
    seconds = elapsed(partial(search.fit, X))
    bic = search.results_["bic"][search.best_index_]
    return Choice(seconds, *search.best_params_.values(), bic, tuple(search.predict(X)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.beside_mclust", description=__doc__)
    parser.add_argument("rscript", help="the path of an Rscript that has mclust")
    parser.add_argument("--every", type=int, default=1, help="use fewer tables, and write nothing")
    args = parser.parse_args()
    restart_fairly()
    warnings.simplefilter("ignore")
    peer = partial(mclust, args.rscript)
    chosen = [
        {
            "case": f"{name}, {len(set(y))} classes",
            "fastmix": ours(X).describe(y),
            "mclust": peer(X).describe(y),
        }
        for name, (X, y) in zip(LABELLED, map(read, LABELLED), strict=True)
    ]
    tables = [
        X for X in real_tables(args.every) if X.shape[1] >= FEWEST_COLUMNS and len(X) <= MOST_ROWS
    ]
    found = [(peer(X), *(ours(X, n_jobs) for n_jobs in THREADS)) for X in tables]
    speeds = [
        summary(
            f"{len(tables)} tables",
            f"{n_jobs} / 1",
            "mclust",
            [np.array([own[i].seconds, theirs.seconds]) for theirs, *own in found],
        )
        for i, n_jobs in enumerate(THREADS)
    ]
    gaps = np.array([own.bic - theirs.bic for theirs, own, _ in found if theirs.labels])
    bics = {
        "case": f"{len(gaps)} tables",
        "within 2 of mclust's BIC, or better": f"{np.mean(gaps <= 2):.0%}",
        "better by over 2": f"{np.mean(gaps < -2):.0%}",
        "median difference": f"{np.median(gaps):.0f}",
        "worst": f"{gaps.max():+.0f}",
    }
    texts = {"bic": markdown([bics]), "chosen": markdown(chosen)}
    print(markdown(speeds), *texts.values(), sep="\n\n")
    if args.every == 1:
        write_blocks({"mclust": markdown(speeds)})
        write_blocks(texts, PAGE.with_name("quality.md"))


if __name__ == "__main__":
    main()
