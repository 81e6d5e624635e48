"""Progress bars for long calls."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

Advance = Callable[..., None]


def silent(steps: int = 1, **figures: float) -> None:
    """Report progress to nobody."""


@functools.cache
def _bar_class() -> Any:
    """A tqdm that creates no multiprocessing lock, which would fix the start method."""
    from tqdm.auto import tqdm  # slow to import, and picks the notebook widget where there is one
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar, and only serves miniters > 1

    Bar.set_lock(TqdmDefaultWriteLock.th_lock)  # the caller's own bars take this one too
    return Bar


_NO_BAR = contextlib.nullcontext(silent)


def progress(
    verbose: int, description: str, unit: str, total: int | None = None, interval: int = 1
) -> contextlib.AbstractContextManager[Advance]:
    """Gives `advance(steps, **figures)`. The figures shown are renewed every `interval` steps."""
    return _bar(description, unit, total, interval) if verbose else _NO_BAR


@contextlib.contextmanager
def _bar(description: str, unit: str, total: int | None, interval: int) -> Iterator[Advance]:
    with _bar_class()(desc=description, unit=f" {unit}", total=total, miniters=1) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            if figures and bar.n % interval == 0:
                bar.set_postfix(
                    {name: f"{value:.6g}" for name, value in figures.items()}, refresh=False
                )
            bar.update(steps)

        yield advance
