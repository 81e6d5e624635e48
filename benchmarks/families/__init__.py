"""The one table of cases and contenders, which feeds `pytest benchmarks` and the report.

To add a family, write a module with a `TASKS` list and name it here.
"""

from benchmarks.families import em, kernels, kmeans, neighbors, pairwise, predict, toolkit
from benchmarks.table import Task

FAMILIES: dict[str, list[Task]] = {
    "em": em.TASKS,
    "predict": predict.TASKS,
    "kernels": kernels.TASKS,
    "neighbors": neighbors.TASKS,
    "pairwise": pairwise.TASKS,
    "kmeans": kmeans.TASKS,
    "toolkit": toolkit.TASKS,
}
