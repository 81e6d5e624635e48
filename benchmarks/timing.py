"""Timing within a budget of seconds. Each function returns one time for each round."""

import math
from collections.abc import Callable
from time import perf_counter, process_time, sleep

from benchmarks.table import Run

SHORTEST_ROUND = 1e-3  # quicker calls are repeated within a round, to drown the timer's cost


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


def time_calls(run: Run, budget: float) -> list[float]:
    """Seconds per call of a warmed-up `run`. Up to three budgets go to getting three rounds."""
    start = perf_counter()
    rounds = [elapsed(run)]
    while perf_counter() - start < budget * (3 if len(rounds) < 3 else 1):
        rounds.append(elapsed(run, math.ceil(SHORTEST_ROUND / min(rounds))))
    return rounds


def time_iterations(short: Run, lengthen: Callable[[int], Run], budget: float) -> list[float]:
    """Seconds per iteration: a long fit less the warmed-up short one, so that set-up cancels.

    `lengthen(extra)` prepares the same fit with that many more iterations.
    """
    shorts = time_calls(short, budget / 8)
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
