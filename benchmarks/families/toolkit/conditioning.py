"""`marginal`, `condition` and `impute` of a full-covariance mixture, beside plain NumPy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import vectorised
from benchmarks.checks import assert_close, spot_rows
from benchmarks.families import em
from benchmarks.families.toolkit.iterations import MISSING_SHARE, with_gaps
from benchmarks.naive.gaussian import Mixture
from benchmarks.table import FASTMIX, Case, Contender, Run, Target, Task


def marginal(mixture: Mixture, kept: np.ndarray) -> Mixture:
    weights, means, covariances = mixture
    return Mixture(weights, means[:, kept], covariances[:, kept][:, :, kept])


def regress(mixture: Mixture, known: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, ...]:
    """Given rows of the known columns: weights (n, k), the others' means (k, n, rest), spreads."""
    seen, rest = marginal(mixture, known), marginal(mixture, ~known)
    cross = mixture.covariances[:, known][:, :, ~known]
    slopes = np.linalg.solve(seen.covariances, cross)
    means = rest.means[:, None] + (X - seen.means[:, None]) @ slopes
    weights = vectorised.responsibilities(X, *seen, "full")[0]
    return weights, means, rest.covariances - cross.transpose(0, 2, 1) @ slopes


def condition(mixture: Mixture, known: np.ndarray, values: np.ndarray) -> Mixture:
    weights, means, covariances = regress(mixture, known, values[None])
    return Mixture(weights[0], means[:, 0], covariances)


def impute(mixture: Mixture, X: np.ndarray) -> np.ndarray:
    """One regression for each pattern of gaps."""
    filled, codes = X.copy(), np.isnan(X) @ 2 ** np.arange(X.shape[1])
    order = codes.argsort()
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if not (known := ~np.isnan(X[rows[0]])).all():
            weights, means, _ = regress(mixture, known, X[rows][:, known])
            filled[np.ix_(rows, ~known)] = np.einsum("nk,knd->nd", weights, means)
    return filled


def arguments(function: Callable[..., Any], case: Case) -> tuple[Any, ...]:
    half = np.arange(case.d) % 2 == 0
    rest = {marginal: [half], condition: [half, np.ones(half.sum())], impute: [with_gaps(case)]}
    return em.after_one_step(replace(case, n=5_000)), *rest[function]


def with_fastmix(function: Callable[..., Any], case: Case) -> Run:
    from fastmix import GaussianMixture

    mixture, *rest = arguments(function, case)
    return partial(getattr(GaussianMixture.from_parameters(*mixture), function.__name__), *rest)


def check(function: Callable[..., Any], case: Case, answer: Any) -> None:
    mixture, *rest = arguments(function, case)
    if function is impute:
        rows = spot_rows(case.n)
        assert_close(case, answer[rows], impute(mixture, rest[0][rows]))
        return
    if not isinstance(answer, Mixture):
        answer = answer.weights_, answer.means_, answer.covariances_
    em.assert_same_mixture(case, answer, function(mixture, *rest))


def task(function: Callable[..., Any], detail: str, *sizes: int) -> Task:
    return Task(
        function.__name__,
        f"`GaussianMixture.{function.__name__}`, {detail}",
        [Case(*sizes, "full", targets=(Target("numpy"),))],
        [
            Contender(FASTMIX, partial(with_fastmix, function), role="subject"),
            Contender(
                "numpy", lambda case: partial(function, *arguments(function, case)), role="baseline"
            ),
        ],
        partial(check, function),
        both_dtypes=False,
    )


HALF = "half the columns (NumPy gives bare arrays, not a fitted model)"
TASKS = [
    task(marginal, HALF, 1, 16, 16),
    task(condition, HALF, 1, 16, 16),
    task(impute, f"{MISSING_SHARE:.0%} of cells", 100_000, 10, 8),
]
