"""The three public Gaussian kernels, against vectorised NumPy and SciPy and plain loops."""

from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import data, vectorised
from benchmarks.checks import assert_close, spot_rows
from benchmarks.families import em
from benchmarks.naive import gaussian as naive
from benchmarks.table import FASTMIX, NEAR_LIMIT, Case, Contender, Run, Target, Task, small_only


@lru_cache(1)
def soft_labels(n: int, k: int, dtype: str) -> np.ndarray:
    resp = np.random.default_rng(1).random((n, k))
    return (resp / resp.sum(axis=1, keepdims=True)).astype(dtype, copy=False)


def arguments(kernel: str, case: Case) -> tuple[Any, ...]:
    if kernel == "weighted_moments":
        return data.blobs(case), soft_labels(case.n, case.k, case.dtype), case.kind
    mixture = [part.astype(case.dtype) for part in em.after_one_step(replace(case, n=5_000))]
    return data.blobs(case), *(mixture[1:] if kernel == "log_density" else mixture), case.kind


def prepare(module: str, kernel: str, case: Case) -> Run:
    return partial(getattr(import_module(module), kernel), *arguments(kernel, case))


def fill_output(case: Case) -> Run:
    return partial(np.ones, (case.n, case.k), case.dtype)


def check(kernel: str, case: Case, answer: Any) -> None:
    X, *rest = arguments(kernel, case)
    if kernel == "weighted_moments":
        resp = rest[0].astype(float, copy=False)
        expected = vectorised.weighted_moments(X.astype(float, copy=False), resp, case.kind)
    else:
        rows = spot_rows(case.n)
        expected = getattr(naive, kernel)(X[rows], *rest)
        if kernel == "log_density":
            answer, expected = [answer], [expected]
        answer = [part[rows] for part in answer]
    for actual, wanted in zip(answer, expected, strict=True):
        assert_close(case, actual, wanted, sums=kernel == "weighted_moments")


def task(kernel: str, large_output: bool) -> Task:
    def contender(name: str, module: str, **options: Any) -> Contender:
        return Contender(name, partial(prepare, module, kernel), **options)

    targets = (Target("numpy", 10), *[NEAR_LIMIT] * large_output)
    return Task(
        kernel,
        f"`kernels.{kernel}`",
        [
            *(replace(case, targets=targets) for case in em.LARGE if case.d <= 64),
            Case(2_000, 16, 8, "full", targets=(Target("numpy"), Target("naive"))),
        ],
        [
            contender(FASTMIX, "fastmix.kernels", role="subject"),
            contender("numpy", vectorised.__name__, role="baseline"),
            contender("naive", naive.__name__, role="baseline", rules=[small_only]),
            *[Contender("fill-output", fill_output, role="limit")] * large_output,
        ],
        partial(check, kernel),
    )


TASKS = [
    task("log_density", large_output=True),
    task("responsibilities", large_output=True),
    task("weighted_moments", large_output=False),
]
