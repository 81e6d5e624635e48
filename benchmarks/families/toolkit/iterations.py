"""One iteration of EM's variants: missing values, variational Bayes and fixed parameters."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, vectorised
from benchmarks.bayesian import warm_start
from benchmarks.families import em
from benchmarks.libraries import estimators
from benchmarks.naive.gaussian import Mixture
from benchmarks.table import FASTMIX, SKLEARN, Case, Contender, Run, Target, Task

MISSING_SHARE = 0.1


class Variant(NamedTuple):
    fit: em.Fit
    X: np.ndarray
    holds_means: bool

    @property
    def n_iter(self) -> int:
        return self.fit.n_iter


def with_gaps(case: Case) -> np.ndarray:
    X = data.blobs(case)
    return np.where(np.random.default_rng(1).random(X.shape) < MISSING_SHARE, np.nan, X)


def fit_variant(estimator: type, case: Case, **options: Any) -> Run:
    X = with_gaps(case) if "missing" in options else data.blobs(case)
    fit = em.fitting(em.configured(estimator, case, **options), X)
    return lambda: Variant(fit(), X, options.get("fixed") == "means")


def ours(**options: Any) -> Contender:
    return estimators("mixture.GaussianMixture", partial(fit_variant, **options), (FASTMIX,))[0]


def check_variant(case: Case, answer: Variant) -> None:
    """Under the start's unit covariances, a gap has its component's mean and a variance of 1."""
    start, gaps = data.mixture_start(replace(case, dtype="float64")).means, np.isnan(answer.X)
    filled = [np.where(gaps, mean, answer.X) for mean in start]
    resp = np.exp([-0.5 * ((X - mean) ** 2).sum(1) for X, mean in zip(filled, start, strict=True)])
    steps = []
    for X, share, held in zip(filled, resp / resp.sum(axis=0), start, strict=True):
        (mass,), (mean,), (covariance,) = vectorised.weighted_moments(X, share[:, None], "full")
        covariance += np.diag(share @ gaps / mass + em.REG_COVAR)
        if answer.holds_means:
            mean, covariance = held, covariance + np.outer(mean - held, mean - held)
        steps.append((mass / case.n, mean, covariance))
    em.assert_same_mixture(case, answer.fit, Mixture(*map(np.array, zip(*steps, strict=True))))


def fit_bayesian(estimator: type, case: Case) -> Run:
    model, start = estimator(**em.plain_settings(case)), data.mixture_start(case)
    state = warm_start(start, start.covariances, case.kind, case.n)  # unit, so their own factors
    fit = em.fitting(model, data.blobs(case))

    def run() -> em.Fit:
        vars(model).update(state)
        return fit()

    return run


def check_bayesian(case: Case, fit: em.Fit) -> None:
    from sklearn.mixture import BayesianGaussianMixture

    reference = fit_bayesian(BayesianGaussianMixture, replace(case, dtype="float64"))()
    em.assert_same_mixture(case, fit, reference)


TASKS = [
    Task(
        "missing",
        f"One EM iteration with {MISSING_SHARE:.0%} of cells missing, "
        "beside scikit-learn on the complete data",
        [Case(100_000, 10, 8, "full", targets=(Target(SKLEARN, 2),))],
        [
            ours(missing="marginalize"),
            *estimators("mixture.GaussianMixture", fit_variant, (SKLEARN,)),
        ],
        check_variant,
        per_iteration=True,
    ),
    Task(
        "bayesian",
        "One iteration of `BayesianGaussianMixture`",
        [
            replace(case, targets=tuple(t for t in case.targets if t.rival == SKLEARN))
            for case in [*em.LARGE, em.SMALL]
        ],
        estimators("mixture.BayesianGaussianMixture", fit_bayesian),
        check_bayesian,
        per_iteration=True,
        both_dtypes=False,
    ),
    Task(
        "fixed",
        'One EM iteration with `fixed="means"`, beside fastmix without it',
        [Case(100_000, 10, 8, "full", targets=(Target("plain-fit"),))],
        [ours(fixed="means"), replace(ours(), name="plain-fit", role="baseline", compiles=True)],
        check_variant,
        per_iteration=True,
        both_dtypes=False,
    ),
]
