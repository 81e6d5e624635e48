"""What the commands print."""

import functools
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from fastmix._engine import about
from fastmix._engine.target import VECTOR_BITS
from fastmix._engine.threads import thread_count

say = functools.partial(print, flush=True)  # a pipe or a build log would otherwise show nothing


def announce_compiling() -> AbstractContextManager[Any]:
    notice = "  Compiling kernels for this CPU. Later runs load them from the cache ..."
    return about.on_first_compile(lambda: say(notice, file=sys.stderr))


def machine(n_jobs: int | None = None) -> dict[str, Any]:
    return {
        "cpu": about.cpu_name(),
        "vector_bits": VECTOR_BITS,
        "threading_layer": about.threading_layer(),
        "threads": thread_count(n_jobs),
    }


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Names on the left, and figures aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        say("  " + "   ".join(cells).rstrip())


def speed_against(ours: float, theirs: float) -> str:
    """Compare two times, whichever way they fall."""
    return f"{theirs / ours:.1f}x faster" if ours <= theirs else f"{ours / theirs:.1f}x slower"
