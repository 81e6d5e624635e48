"""Measured speed-ups, judged against the table's targets."""

from typing import NamedTuple

from benchmarks.report.results import Results
from benchmarks.table import FASTEST_PEER, FASTMIX, LIMIT, UNFINISHED, Case, Target, Task


class Ratio(NamedTuple):
    value: float
    floor: float | None
    missed: bool
    is_lower_bound: bool


def speedup(results: Results, task: Task, case: Case, target: Target) -> float | None:
    seconds = {name: measured.seconds for name, measured in results.of(task, case).items()}
    role, pick = {FASTEST_PEER: ("peer", min), LIMIT: ("limit", max)}.get(target.rival, ("", min))
    rivals = [c.name for c in task.contenders if c.role == role or c.name == target.rival]
    rival = pick((seconds[name] for name in rivals if name in seconds), default=None)
    return rival / seconds[FASTMIX] if rival and FASTMIX in seconds else None


def ratios(results: Results, task: Task, case: Case) -> dict[str, Ratio]:
    """The ratio to each rival that the case names, where both sides were measured."""
    values = {t: value for t in case.targets if (value := speedup(results, task, case, t))}
    short = {t for t, value in values.items() if value < (t.floor(case.dtype) or 0)}
    excused = any(t.excuses and t not in short for t in values)
    stopped = {name for name, m in results.of(task, case).items() if m.notes.get(UNFINISHED)}
    return {
        t.rival: Ratio(
            value,
            t.floor(case.dtype),
            t in short and not (excused or t.excuses),
            t.rival in stopped,
        )
        for t, value in values.items()
    }
