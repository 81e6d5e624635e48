"""Check each contender's answer, then time it."""

from dataclasses import replace
from importlib.util import find_spec

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.table import Case, Contender, Run, Task
from benchmarks.timing import first_call, settle, time_calls, time_iterations


class ReplayClock:
    """Hands finished rounds to pytest-benchmark, which cannot time a difference of two calls."""

    now = 0.0

    def read(self) -> float:
        return self.now

    def replay(self, benchmark: BenchmarkFixture, rounds: list[float]) -> None:
        remaining = iter(rounds)

        def advance() -> None:
            self.now += next(remaining)

        benchmark.pedantic(advance, rounds=len(rounds))


CLOCK = ReplayClock()


@pytest.mark.benchmark(timer=CLOCK.read)
@pytest.mark.filterwarnings("ignore")  # peers warn that fixed iteration counts did not converge
def test_speed(
    benchmark: BenchmarkFixture, budget: float, task: Task, case: Case, contender: Contender
) -> None:
    if contender.optional and not find_spec(contender.optional):
        pytest.skip(f"{contender.name} is not installed")

    def lengthen(extra: int) -> Run:
        fit = contender.prepare(replace(case, n_iter=case.n_iter + extra))

        def whole_fit() -> None:
            assert fit().n_iter == case.n_iter + extra, "the fit stopped early"

        return whole_fit

    run = contender.prepare(case)
    answer, known = first_call(run, contender.compiles or contender.role == "subject")
    notes = None if contender.role == "limit" else task.check(case, answer)
    del answer
    settle()  # the check's BLAS threads

    benchmark.group, benchmark.name = task.group(case), contender.name
    benchmark.extra_info.update(notes or {})
    if benchmark.disabled:
        CLOCK.replay(benchmark, [0.0])
    elif task.per_iteration:
        CLOCK.replay(benchmark, time_iterations(run, lengthen, budget, known))
    else:
        CLOCK.replay(benchmark, time_calls(run, budget, known))
