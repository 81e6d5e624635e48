"""Choosing among runs of EM from several starts, and finishing the best."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from fastmix.mixture._collapse import has_collapsed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._loop import Run
from fastmix.mixture._slopes import floor_that_keeps_slopes

_FALLBACKS = 2  # further starts to try when a run collapses
_LOWERINGS = 3


def best_run(
    problem: Problem,
    attempts: Iterable[list[Mixture]],
    run_from: Callable[[Mixture], Run],
    *,
    avoids_collapse: bool,
) -> Run:
    """Each attempt is a start, and then others in case the run from it collapses."""

    def judged_runs() -> Iterator[tuple[bool, Run]]:
        for starts in attempts:
            for run in map(run_from, starts[: 1 + _FALLBACKS]):
                is_sound = not (avoids_collapse and has_collapsed(problem, run.mixture))
                yield is_sound, run
                if is_sound:
                    break

    return max(judged_runs(), key=lambda judged: (judged[0], judged[1].bound))[1]


def keeping_slopes(
    problem: Problem, run: Run, run_from: Callable[..., Run], max_iter: int
) -> tuple[Problem, Run]:
    """Go on under a lower floor for as long as the floor bends a slope that the rows show."""
    for _ in range(_LOWERINGS if run.bounds else 0):
        if (floor := floor_that_keeps_slopes(problem, run.mixture)) is None:
            break
        problem = replace(problem, floor=floor)
        start = problem.build(run.mixture.moments, run.mixture.gaussians)
        more = run_from(problem, start, max_iter=max_iter - len(run.bounds))
        run = more._replace(bounds=run.bounds + more.bounds)
    return problem, run
