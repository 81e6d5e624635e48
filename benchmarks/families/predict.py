"""A fitted mixture's predictions, on all rows and on one."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.checks import assert_close, spot_rows
from benchmarks.families import em
from benchmarks.libraries import estimators
from benchmarks.naive import gaussian as naive
from benchmarks.table import SKLEARN, Case, Run, Target, Task

CASES = [
    *(replace(case, targets=(Target(SKLEARN, 10),)) for case in em.LARGE if case.d <= 64),
    Case(1, 2, 4, "full", targets=(Target(SKLEARN, 10),)),
    Case(1, 16, 16, "full", targets=(Target(SKLEARN, 10),)),
]


def training(case: Case) -> Case:
    return replace(case, n=5_000)


def prepare(method: str, estimator: type, case: Case) -> Run:
    model = em.configured(estimator, training(case)).fit(data.blobs(training(case)))
    return partial(getattr(model, method), data.blobs(case))


def check(method: str, case: Case, answer: np.ndarray) -> None:
    assert len(answer) == case.n
    rows = spot_rows(case.n)
    X, mixture = data.blobs(case)[rows], em.after_one_step(training(case))
    resp, log_likelihood = naive.responsibilities(X, *mixture, case.kind)
    if method == "predict":  # either side of a near tie is right
        assert_close(case, resp[np.arange(len(rows)), answer[rows]], resp.max(axis=1))
    else:
        assert_close(case, answer[rows], resp if method == "predict_proba" else log_likelihood)


TASKS = [
    Task(
        method,
        f"`GaussianMixture.{method}`",
        CASES,
        estimators("mixture.GaussianMixture", partial(prepare, method)),
        partial(check, method),
    )
    for method in ("predict", "predict_proba", "score_samples")
]
