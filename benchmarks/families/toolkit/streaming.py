"""One pass of `partial_fit`, beside fastmix's batch fit. Both have the default settings."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.families.toolkit.scores import mean_log_likelihood
from benchmarks.table import FASTMIX, Case, Contender, Notes, Run, Target, Task

CHUNKS, HELD_OUT = 100, 20_000
AIM = 0.02  # for the gap, in log-likelihood per held-out row


def split(case: Case) -> list[np.ndarray]:
    """Training and held-out rows, which are already in random order."""
    return np.split(data.blobs(replace(case, n=case.n + HELD_OUT)), [case.n])


def unfitted(case: Case) -> Any:
    from fastmix import GaussianMixture

    return GaussianMixture(case.k, covariance_type=case.kind, random_state=0)


def stream(case: Case) -> Run:
    chunks, batch_model = np.array_split(split(case)[0], CHUNKS), unfitted(case).fit(split(case)[0])

    def run() -> tuple[Any, Any]:
        model = unfitted(case)
        for chunk in chunks:
            model.partial_fit(chunk)
        return model, batch_model

    return run


def batch(case: Case) -> Run:
    X, model = split(case)[0], unfitted(case)
    return lambda: (model.fit(X), model)


def check(case: Case, models: tuple[Any, Any]) -> Notes | None:
    own, batch_score = (mean_log_likelihood(model, split(case)[1]) for model in models)
    assert own > -case.d * (1 + np.log(2 * np.pi)) / 2 - np.log(case.k) - 0.1  # the truth's least
    return None if models[0] is models[1] else {"held-out gap": round(batch_score - own, 4)}


TASKS = [
    Task(
        "partial_fit",
        f"`partial_fit` over {CHUNKS} chunks, beside fastmix's `fit` (aim: a gap under {AIM})",
        [Case(500_000, 8, 8, "full", targets=(Target("plain-fit"),))],
        [
            Contender(FASTMIX, stream, role="subject"),
            Contender("plain-fit", batch, role="baseline", compiles=True),
        ],
        check,
        both_dtypes=False,
    )
]
