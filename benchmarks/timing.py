"""Timing within a budget of seconds. Each function returns one time for each round."""

import math
import sys
from collections.abc import Callable
from time import perf_counter, process_time, sleep
from typing import Any

from benchmarks.table import Run

SHORTEST_ROUND = 1e-3  # quicker calls are repeated within a round, to drown the timer's cost
SLOW = 1.0  # seconds, beside which cold caches hardly count


def settle() -> None:
    """Wait, for up to half a second, until every library's idle threads have stopped spinning."""
    for _ in range(25):
        busy = process_time()
        sleep(0.02)
        if process_time() - busy < 0.001:
            return


def elapsed(run: Run, calls: int = 1) -> float:
    start = perf_counter()
    for _ in range(calls):
        run()
    return (perf_counter() - start) / calls


def first_call(run: Run, compiles: bool) -> tuple[Any, float | None]:
    """The answer and, if the call was slow and a warm one would be no quicker, its time."""
    modules, start = len(sys.modules), perf_counter()
    answer = run()
    seconds = perf_counter() - start
    least = SLOW if len(sys.modules) == modules else 10 * SLOW  # it may have imported lazily
    return answer, seconds if seconds > least and not compiles else None


def time_calls(run: Run, budget: float, known: float | None = None) -> list[float]:
    """Seconds per call of a warmed-up `run`. Up to three budgets go to getting three rounds.

    `known` is the time from `first_call`, which is the only round unless the budget allows more.
    """
    if known and known > 3 * budget:
        return [known]
    start = perf_counter()
    rounds = [elapsed(run)]
    while perf_counter() - start < budget * (3 if len(rounds) < 3 else 1):
        rounds.append(elapsed(run, math.ceil(SHORTEST_ROUND / min(rounds))))
    return rounds


def time_iterations(
    short: Run, lengthen: Callable[[int], Run], budget: float, known: float | None = None
) -> list[float]:
    """Seconds per iteration: a long fit less the warmed-up short one, so that set-up cancels.

    `lengthen(extra)` prepares the same fit with that many more iterations.
    """
    shorts = time_calls(short, budget / 8, known)
    # Noise grows with the short fit, so the difference must be nearly as long, or for fits that
    # take seconds a third as long.
    enough = max(budget / 4, min(0.8 * min(shorts), 1.0), min(shorts) / 3)
    extra = math.ceil(enough / min(shorts) * 1.5)
    while (first := elapsed(long := lengthen(extra))) - min(shorts) < enough:
        gap = max(first - min(shorts), enough / 8)
        extra = math.ceil(extra * 1.3 * enough / gap)
    longs = [first]
    while sum(longs) < budget:  # interleaved, so that a slow spell hits both
        shorts.append(elapsed(short))
        longs.append(elapsed(long))
    if min(longs) - min(shorts) < enough / 2:  # a stall made the first long fit look long enough
        return time_iterations(short, lengthen, 2 * budget)
    return [(seconds - min(shorts)) / extra for seconds in longs]
