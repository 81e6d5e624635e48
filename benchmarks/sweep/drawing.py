"""Seeded draws, within limits of time and memory."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from benchmarks.sweep.cases import LAYOUTS, TEXTURES, Draw
from benchmarks.sweep.operations import OPERATIONS, PAIRWISE
from benchmarks.table import DTYPES

ROWS, FEATURES, K = (50, 2_000_000), (1, 1_000), (1, 1_000)
MOST_CELLS = 20_000_000  # in an input or a result
# The operations take turns. Pairwise distances are a family alone, so they get three.
TURNS = [name for name, op in OPERATIONS.items() for _ in range(3 if op.family is PAIRWISE else 1)]


def is_affordable(case: Draw, limit: float) -> bool:
    cells = max(
        (case.n + case.queries) * case.d,
        (case.queries or case.n) * (case.k or case.n),
        case.k * case.d**2 * (case.kind == "full"),
    )
    cost = OPERATIONS[case.operation].cost(case)
    return 2 * case.k <= case.n and cells <= MOST_CELLS and cost <= limit


def draw(name: str, rng: np.random.Generator, limit: float) -> Draw:
    """Only the sizes are redrawn, so that costly covariance types keep their share."""

    def size(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    family = OPERATIONS[name].family
    traits = [str(rng.choice(list(among))) for among in (family.kinds, DTYPES, LAYOUTS, TEXTURES)]
    for _ in range(100_000):
        k, queries = size(*K) * family.has_k, size(*ROWS) * family.has_queries
        case = Draw(name, size(*ROWS), size(*FEATURES), k, queries, *traits)
        if is_affordable(case, limit):
            return case
    raise ValueError(f"No case of {name} fits in {limit} s")


def draws(seed: int, count: int, limit: float) -> Iterator[Draw]:
    for index, name in zip(range(count), itertools.cycle(TURNS)):
        yield draw(name, np.random.default_rng([seed, index]), limit)
