"""Progress bars for long calls."""

import contextlib
from collections.abc import Callable, Iterator

Advance = Callable[..., None]


def silent(steps: int = 1, **figures: float) -> None:
    """Report progress to nobody."""


@contextlib.contextmanager
def progress(
    verbose: int, description: str, unit: str, total: int | None = None, interval: int = 1
) -> Iterator[Advance]:
    """Yield `advance(steps, **figures)`. The figures shown are renewed every `interval` steps."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm  # slow to import, and picks the notebook widget where there is one

    with tqdm(desc=description, unit=f" {unit}", total=total) as bar:

        def advance(steps: int = 1, **figures: float) -> None:
            if figures and bar.n % interval == 0:
                bar.set_postfix(
                    {name: f"{value:.6g}" for name, value in figures.items()}, refresh=False
                )
            bar.update(steps)

        yield advance
