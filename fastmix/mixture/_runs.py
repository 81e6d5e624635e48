"""Choosing among runs of EM from several starts."""

from collections.abc import Callable, Iterable, Iterator

from fastmix.mixture._diagnosis import find_collapsed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._loop import Run

_FALLBACKS = 2  # further starts to try when a run collapses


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
                is_sound = not (avoids_collapse and find_collapsed(problem, run.mixture).any())
                yield is_sound, run
                if is_sound:
                    break

    return max(judged_runs(), key=lambda judged: (judged[0], judged[1].bound))[1]
