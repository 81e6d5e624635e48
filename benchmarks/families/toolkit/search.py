"""Model selection, against a scikit-learn loop that is run to the same likelihoods.

Each scikit-learn fit has its default start. It stops as soon as it is within `ALLOWANCE` of
fastmix's fit of that model, or once it has stalled below it. Then its BIC is computed.
"""

import math
from time import perf_counter
from typing import Any, NamedTuple

from benchmarks import data
from benchmarks.checks import assert_close
from benchmarks.families.toolkit.scores import mean_log_likelihood
from benchmarks.table import (
    FASTMIX,
    QUICK_ROWS,
    SKLEARN,
    UNFINISHED,
    Case,
    Contender,
    Notes,
    Run,
    Target,
    Task,
)

ALLOWANCE = 1e-5  # the log-likelihood per row that fastmix's stopping rule may leave
STALLED = ALLOWANCE / 100  # the gain of a step, if 100 more would not add the allowance
TIME_LIMIT, QUICK_TIME_LIMIT = 90, 5  # seconds, after which the ratio is a lower bound
TYPES = ("full", "tied", "diag", "spherical")  # all that scikit-learn has


class Choice(NamedTuple):
    model: Any
    bic: float
    notes: Notes


def fitted_search(case: Case) -> Any:
    from fastmix import GaussianMixtureSearch

    return GaussianMixtureSearch(covariance_types=TYPES, random_state=0).fit(data.blobs(case))


def search(case: Case) -> Run:
    def run() -> Choice:
        found = fitted_search(case)
        notes = {"iterations": int(found.results_["n_iter"].sum())}
        return Choice(found.best_estimator_, found.results_["bic"][found.best_index_], notes)

    data.blobs(case)  # cached from here on
    return run


def loop(case: Case) -> Run:
    from sklearn.mixture import GaussianMixture

    class Chaser(GaussianMixture):
        goal = deadline = math.inf

        # Stepping with warm starts instead would charge scikit-learn an extra E-step each time.
        def _compute_lower_bound(self, *arguments: Any) -> float:
            bound = super()._compute_lower_bound(*arguments)
            if bound >= self.goal or perf_counter() > self.deadline:
                self.tol = math.inf
            return bound

    X, ours = data.blobs(case), fitted_search(case).results_
    goals = ours["log_likelihood"] / case.n - ALLOWANCE
    grid = list(zip(ours["n_components"], ours["covariance_type"], goals, strict=True))

    def run() -> Choice:
        deadline = perf_counter() + (TIME_LIMIT if case.n > QUICK_ROWS else QUICK_TIME_LIMIT)
        bics = {}
        for k, kind, goal in grid:
            model = Chaser(k, covariance_type=kind, tol=STALLED, max_iter=10**6, random_state=0)
            model.goal, model.deadline = goal, deadline
            model.fit(X)
            if bics and perf_counter() > deadline:
                break
            bics[model] = model.bic(X)
        notes = {
            "iterations": sum(model.n_iter_ for model in bics),
            "stalled": sum(bool(model.lower_bound_ < model.goal) for model in bics),
            UNFINISHED: len(grid) - len(bics),
        }
        best = min(bics, key=bics.__getitem__)
        return Choice(best, bics[best], notes)

    return run


def check(case: Case, choice: Choice) -> Notes:
    penalty = choice.model._n_parameters() * math.log(case.n) / case.n
    expected = penalty - 2 * mean_log_likelihood(choice.model, data.blobs(case))
    assert_close(case, choice.bic / case.n, expected)
    return choice.notes | {"components chosen": len(choice.model.weights_)}


TASKS = [
    Task(
        "search",
        "`GaussianMixtureSearch` over 36 models, beside a loop run to the same likelihoods",
        [Case(50_000, 8, 5, targets=(Target(SKLEARN, 10),))],
        [Contender(FASTMIX, search, role="subject"), Contender(SKLEARN, loop)],
        check,
        both_dtypes=False,
    )
]
