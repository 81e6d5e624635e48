"""The default fit's likelihood on the real tables, beside scikit-learn's fits."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory, Parallel, delayed
from sklearn.mixture import GaussianMixture as PeerMixture
from sklearn.model_selection import train_test_split

from benchmarks.real_tables import NAMES, continuous_part
from benchmarks.report.results import ROOT
from fastmix import GaussianMixture

TUNING, UNSEEN = NAMES[::2], NAMES[1::2]
SEEDS, STARTS, REG_COVAR = range(3), 10, 1e-6
CONVERGED = {"tol": 1e-6, "max_iter": 1000}
BELOW, FAR_BELOW = 0.01, 1.0  # per row

cached = Memory(ROOT / ".benchmarks", verbose=0).cache  # the rivals take a quarter of an hour
read = cached(continuous_part)


class Shares(NamedTuple):
    """Of the pairs of a table and a seed, where fastmix is below a rival that counts."""

    default: float
    best_of_ten: float
    held_out: float
    held_out_any: float  # collapsed rivals count too
    collapsed: float  # fastmix's own fits that warn of a collapse
    counted: float  # the tables where any of the ten counts


def has_collapsed(model: Any, X: np.ndarray) -> bool:
    """In some direction a component is no wider than twice its floor plus the values' rounding."""
    spacings = np.array([np.diff(np.unique(column)).min() for column in X.T])
    least = np.sqrt(spacings**2 / 12 + 2 * REG_COVAR)
    return bool(np.linalg.eigvalsh(model.covariances_ / np.outer(least, least)).min() < 1)


def split(X: np.ndarray, seed: int) -> list[np.ndarray]:
    return train_test_split(X, test_size=0.2, random_state=seed)


def rival(X: np.ndarray, scored: np.ndarray, k: int, seed: int, **options: Any) -> list[float]:
    """Its score, and the same or -inf if it has collapsed. Both are -inf if the fit fails."""
    try:
        model = PeerMixture(k, random_state=seed, **options).fit(X)
    except ValueError:
        return [-np.inf, -np.inf]
    score = model.score(scored)
    return [score, -np.inf if has_collapsed(model, X) else score]


@cached
def rivals(name: str, k: int) -> tuple[list[float], float, np.ndarray]:
    X = read(name)
    defaults = [rival(X, X, k, seed)[1] for seed in SEEDS]
    best = max(rival(X, X, k, seed, **CONVERGED)[1] for seed in range(STARTS))
    return defaults, best, np.array([rival(*split(X, seed), k, seed) for seed in SEEDS])


def judge(name: str, k: int) -> Shares:
    warnings.simplefilter("ignore")
    X, (defaults, best, held_out) = read(name), rivals(name, k)

    def fit(rows: np.ndarray, seed: int) -> GaussianMixture:
        return GaussianMixture(k, random_state=seed).fit(rows)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        models = [fit(X, seed) for seed in SEEDS]
    collapsed = sum(bool(re.search("collapsed|too few", str(each.message))) for each in caught)
    splits = {seed: split(X, seed) for seed in SEEDS}
    ours = np.array([model.score(X) for model in models]) + BELOW
    unseen = np.array([fit(rows, seed).score(rest) for seed, (rows, rest) in splits.items()])
    any_rival, sound_rival = (unseen[:, None] + FAR_BELOW < held_out).mean(axis=0)
    below = np.mean(ours < defaults), np.mean(ours < best)
    return Shares(*below, sound_rival, any_rival, collapsed / len(SEEDS), best > -np.inf)


def shares(names: list[str], k: int) -> Shares:
    return Shares(*np.mean(Parallel(-1)(delayed(judge)(name, k) for name in names), axis=0))
