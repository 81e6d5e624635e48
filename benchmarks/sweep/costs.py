"""Rough seconds that the peer needs on two cores. They only decide which cases are drawn."""

import math

from benchmarks.sweep.cases import Draw

NANO = 1e-9


def gaussian_pass(case: Draw) -> float:
    n, d, k = case.n, case.d, case.k
    seconds = NANO * n * (100 + 5 * d + k * (30 + 0.1 * d))
    if case.kind in ("full", "tied"):
        seconds += NANO * k * (20_000 + n * (15 + 3 * d + 0.03 * d * d))
    return seconds


def factorised_pass(case: Draw) -> float:
    matrices = {"full": case.k, "tied": 1}.get(case.kind, 0)
    return gaussian_pass(case) + NANO * matrices * (80_000 + 40 * case.d**2 + 0.05 * case.d**3)


def assignment(case: Draw) -> float:
    return NANO * case.n * (15 + 2 * case.d + case.k * (1 + 0.03 * case.d))


def transform(case: Draw) -> float:
    return assignment(case) + NANO * 6 * case.n * case.k


def seeding(case: Draw) -> float:
    trials = 2 + math.log(case.k)
    return NANO * case.k * (200_000 + case.n * (5 + 1.5 * case.d + 8 * trials))


def uses_tree(case: Draw) -> bool:
    return case.d <= 15 and case.k < case.n // 2  # scikit-learn's rule


def search(case: Draw) -> float:
    n, d, k = case.n, case.d, case.k
    results = case.queries * (500 + 40 * k * math.log2(2 * k) ** 0.5)
    if not uses_tree(case):
        return NANO * (results + 3 * d * (n + case.queries) + case.queries * n * (2 + 0.03 * d))
    visited = min(n, (30 + k) * 1.8**d)
    return NANO * (results + n * math.log2(n) * (25 + 8 * d) + case.queries * visited * (5 + d))


def pairwise(case: Draw) -> float:
    return NANO * (
        case.n * case.queries * (6 + 0.03 * case.d) + 5 * case.d * (case.n + case.queries)
    )
