"""A case of the sweep: its id, and the inputs that follow from the id alone."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from benchmarks.naive.gaussian import Mixture


def frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X, columns=[f"x{i}" for i in range(X.shape[1])], copy=True)


LAYOUTS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "frame": frame}
TEXTURES = ("separated", "overlapping", "heavy", "duplicates")
_ID = re.compile(r"([\w.]+)-(\d+)x(\d+)(?:-k(\d+))?(?:-q(\d+))?(?:-(\w+))?-(float\d+)-(\w+)-(\w+)")


@dataclass(frozen=True)
class Draw:
    operation: str
    n: int
    d: int
    k: int  # components, clusters or neighbours
    queries: int
    kind: str  # the covariance type or the metric
    dtype: str
    layout: str
    texture: str

    @property
    def id(self) -> str:
        sizes = f"{self.n}x{self.d}", self.k and f"k{self.k}", self.queries and f"q{self.queries}"
        parts = self.operation, *sizes, self.kind, self.dtype, self.layout, self.texture
        return "-".join(filter(None, parts))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ID.fullmatch(text)):
            raise ValueError(f"{text!r} is not a case id")
        operation, *sizes, kind, dtype, layout, texture = match.groups("")
        return cls(operation, *(int(size or 0) for size in sizes), kind, dtype, layout, texture)


class Inputs:
    """Both sides get these same objects. `widen` gives the case's values as float64."""

    def __init__(self, case: Draw, widen: bool = False) -> None:
        self.case, self.dtype = case, "float64" if widen else case.dtype
        rng, total = np.random.default_rng([case.n, case.d, case.k]), case.n + case.queries
        count, d = case.k or 8, case.d
        distinct = max(2 * count, total // 20) if case.texture == "duplicates" else total
        spread = 3 if case.texture == "overlapping" else 10 * count ** (1 / d)
        self.centres = self.cast(rng.normal(size=(count, d)) * spread / d**0.5)
        rows = rng.standard_normal((distinct, d), case.dtype)
        if case.texture == "heavy":  # Student's t with 3 degrees of freedom
            rows /= np.sqrt(rng.chisquare(3, (distinct, 1)) / 3)
        rows += self.centres[rng.permutation(distinct) % count]
        self.start = self.cast(rows[:count])  # distinct rows, from random clusters
        if distinct < total:  # every row at least once, and a few very often
            copies = (distinct * rng.random(total - distinct) ** 3).astype(int)
            rows = rows[rng.permutation(np.r_[:distinct, copies])]
        self.rows, self.query_rows = np.split(self.cast(rows), [case.n])
        self.X, self.Q = map(LAYOUTS[case.layout], (self.rows, self.query_rows))

    def cast(self, values: Any) -> np.ndarray:
        return np.asarray(values, self.case.dtype).astype(self.dtype, copy=False)

    @cached_property
    def _spread(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Covariances, precisions and the precisions' factors: near 1, but not trivial."""
        rng, k, d, kind = np.random.default_rng(0), self.case.k, self.case.d, self.case.kind
        if kind in ("diag", "spherical"):
            factors = rng.uniform(0.8, 1.2, (k, d) if kind == "diag" else k)
            return factors**-2, factors**2, factors
        factor = np.eye(d) + np.triu(rng.uniform(-0.3, 0.3, (d, d))) / d**0.5
        scales = rng.uniform(0.8, 1.2, (k, 1, 1)) if kind == "full" else 1
        precision = factor @ factor.T
        covariance = np.linalg.inv(precision)
        return (covariance + covariance.T) / 2 / scales**2, precision * scales**2, factor * scales

    @cached_property
    def mixture(self) -> Mixture:
        weights = np.full(self.case.k, 1 / self.case.k, self.dtype)
        return Mixture(weights, self.centres, self._spread[0].astype(self.dtype))

    @property
    def precisions(self) -> np.ndarray:
        return self._spread[1].astype(self.dtype)

    @property
    def precisions_cholesky(self) -> np.ndarray:
        return self._spread[2].astype(self.dtype)
