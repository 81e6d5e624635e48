"""Seeded CSR inputs with clusters in them. The latest is cached, so do not write to it."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from benchmarks.table import Case

WORDS, LEVELS = 100, 50  # in a document, and of a categorical column


def _counts(columns: np.ndarray, d: int) -> csr_array:
    """How often each row of `columns` names each column."""
    starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    X = csr_array(
        (np.ones(columns.size), columns.ravel().astype(np.int32), starts), (len(columns), d)
    )
    X.sum_duplicates()
    return X


def _zipf(rng: np.random.Generator, case: Case, width: int, levels: int) -> np.ndarray:
    """Zipf's law. For a fifth of the entries, the row's cluster has its own favourites."""
    ranks = ((levels + 1) ** rng.random((case.n, width))).astype(int) - 1
    shifts = rng.integers(case.k, size=(case.n, 1)) * (levels // case.k)
    return (ranks + shifts * (rng.random(ranks.shape) < 0.2)) % levels


def _tf_idf(rng: np.random.Generator, case: Case) -> csr_array:
    from sklearn.feature_extraction.text import TfidfTransformer

    return csr_array(
        TfidfTransformer().fit_transform(_counts(_zipf(rng, case, WORDS, case.d), case.d))
    )


def _one_hot(rng: np.random.Generator, case: Case) -> csr_array:
    offsets = np.arange(0, case.d, LEVELS)
    return _counts(_zipf(rng, case, len(offsets), LEVELS) + offsets, case.d)


@lru_cache(1)
def rows(case: Case) -> csr_array:
    make = {"TF-IDF": _tf_idf, "one-hot": _one_hot}[case.kind]
    return make(np.random.default_rng(0), case).astype(case.dtype)


def start(case: Case) -> np.ndarray:
    """Random blends of rows. Single rows tie on many distances, which rounding would decide."""
    blends = np.random.default_rng(1).dirichlet(np.full(1_000, 0.02), case.k)
    return np.ascontiguousarray(blends @ rows(case)[:1_000], case.dtype)
