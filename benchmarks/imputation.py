"""The imputer beside scikit-learn's, written into the quality and performance pages."""

import warnings
from functools import partial

import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.beside_mclust import FEWEST_COLUMNS, MOST_ROWS
from benchmarks.environment import restart_fairly
from benchmarks.real_fits import best_times, summary
from benchmarks.real_tables import real_tables
from benchmarks.report.page import PAGE, markdown, write_blocks
from benchmarks.timing import elapsed
from fastmix import GaussianMixtureImputer

REMOVED, SEED = 0.2, 16
PEERS = (KNNImputer, IterativeImputer, SimpleImputer)


def with_gaps(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(SEED).random(X.shape) < REMOVED, np.nan, X)


def errors(X: np.ndarray) -> list[float]:
    """The RMSE over the removed cells: ours, then each peer's."""
    gappy, imputers = (
        with_gaps(X),
        (GaussianMixtureImputer(random_state=0), *(peer() for peer in PEERS)),
    )
    return [
        np.sqrt(np.mean((each.fit_transform(gappy) - X)[np.isnan(gappy)] ** 2)) for each in imputers
    ]


def quality(case: str, tables: list[np.ndarray]) -> dict[str, str]:
    ours, *theirs = np.transpose([errors(X) for X in tables])
    return {"case": f"{len(tables)} {case}"} | {
        peer.__name__: f"{np.mean(ours <= other):.0%}, {np.exp(np.log(ours / other).mean()):.2f}"
        for peer, other in zip(PEERS, theirs, strict=True)
    }


def speed(peer: type, case: str, tables: list[np.ndarray]) -> dict[str, str]:
    imputers = GaussianMixtureImputer(random_state=0), peer()
    with threadpool_limits(1):
        times = [
            best_times(*(partial(elapsed, partial(each.fit_transform, X)) for each in imputers))
            for X in map(with_gaps, tables)
        ]
    return summary(f"{len(tables)} {case}", "1", peer.__name__, times)


def main() -> None:
    restart_fairly()
    warnings.simplefilter("ignore")
    tables = [scale(X) for X in real_tables() if X.shape[1] >= FEWEST_COLUMNS]
    small, large = (
        [X for X in tables if (len(X) <= MOST_ROWS) == is_small] for is_small in (True, False)
    )
    few, many = f"tables of up to {MOST_ROWS:,} rows", "larger tables"
    halves = {f"unseen {few}": small[1::2], f"tuning {few}": small[::2], many: large}
    print(table := markdown([quality(*half) for half in halves.items()]))
    write_blocks({"imputer": table}, PAGE.with_name("quality.md"))
    rows = [
        speed(IterativeImputer, few, small),
        speed(IterativeImputer, many, large),
        speed(KNNImputer, few, small),
    ]
    print(table := markdown(rows))
    write_blocks({"imputer": table})


if __name__ == "__main__":
    main()
