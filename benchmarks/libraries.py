"""The libraries that have scikit-learn's interface, so that one adapter serves them all."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from benchmarks.table import FASTMIX, SKLEARN, Case, Contender, Run

SKLEARNEX = "scikit-learn-intelex"
PACKAGES = {FASTMIX: "fastmix", SKLEARN: "sklearn", SKLEARNEX: "sklearnex"}


def estimators(
    path: str, adapter: Callable[[type, Case], Run], names: tuple[str, ...] = (FASTMIX, SKLEARN)
) -> list[Contender]:
    """A contender for each library's class at `path`, such as "cluster.KMeans"."""
    module, attribute = path.split(".")

    def prepare(name: str, case: Case) -> Run:
        location = PACKAGES[name] if name == FASTMIX else f"{PACKAGES[name]}.{module}"
        return adapter(getattr(import_module(location), attribute), case)

    return [
        Contender(
            name,
            partial(prepare, name),
            role="subject" if name == FASTMIX else "peer",
            optional=PACKAGES[name] if name == SKLEARNEX else None,
        )
        for name in names
    ]
