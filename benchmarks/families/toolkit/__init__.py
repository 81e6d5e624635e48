"""The mixture features beyond a plain fit, each beside the nearest thing that others offer."""

from benchmarks.families.toolkit import conditioning, iterations, search

TASKS = [*search.TASKS, *iterations.TASKS, *conditioning.TASKS]
