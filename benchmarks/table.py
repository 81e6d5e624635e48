"""What the benchmark table is made of. The table itself is `benchmarks.families.FAMILIES`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

DTYPES = ("float64", "float32")
QUICK_ROWS = 20_000

Run = Callable[[], Any]  # the timed call, which returns the contender's answer
Notes = dict[str, float]  # figures to report beside a time, such as an iteration count
UNFINISHED = "unfinished"  # a note that counts the work left when a time limit stopped a contender


@dataclass(frozen=True)
class Target:
    """fastmix should be `ratio` times as fast as `rival`.

    The rival is a contender's name, `FASTEST_PEER`, or `LIMIT` for the slowest limit contender.
    `ratio` is one number, one for each of `DTYPES`, or None to report without judging.
    """

    rival: str
    ratio: float | tuple[float, float] | None = None
    excuses: bool = False  # meeting this target is an alternative to meeting the others

    def floor(self, dtype: str) -> float | None:
        return self.ratio[DTYPES.index(dtype)] if isinstance(self.ratio, tuple) else self.ratio


FASTMIX, SKLEARN, FASTEST_PEER, LIMIT = "fastmix", "scikit-learn", "fastest peer", "limit"
NEAR_LIMIT = Target(LIMIT, 1 / 1.25, excuses=True)


@dataclass(frozen=True)
class Case:
    """One problem: `n` rows of `d` features, with `k` components, clusters or neighbours."""

    n: int
    d: int
    k: int = 0
    kind: str = ""  # the covariance type or the kind of data
    queries: int = 0
    targets: tuple[Target, ...] = field(default=(), compare=False)
    dtype: str = DTYPES[0]
    n_iter: int = 1

    @property
    def label(self) -> str:
        queries = f"{self.queries:,} {'query' if self.queries == 1 else 'queries'}"
        parts = [f"{self.n:,} x {self.d:,}", self.k and f"k={self.k}", self.queries and queries]
        return ", ".join(filter(None, [*parts, self.kind]))


Rule = Callable[[Case], str | None]  # why a contender sits a case out, or None if it takes part


def float32_only(case: Case) -> str | None:
    return None if case.dtype == "float32" else "computes in float32 only"


def small_only(case: Case) -> str | None:
    return None if case.n <= 2_000 else "Python loops run on the small cases only"


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Case], Run]  # untimed set-up. It does the importing, so no peer is required
    rules: Sequence[Rule] = ()
    role: Literal["subject", "peer", "baseline", "limit"] = "peer"
    optional: str | None = None  # a module that may not be installed
    compiles: bool = False  # on its first call, as the subject always may

    def reason_to_skip(self, case: Case) -> str | None:
        return next(filter(None, (rule(case) for rule in self.rules)), None)


@dataclass(frozen=True)
class Task:
    """One operation: its cases, who runs them, and how an answer is checked."""

    name: str
    title: str
    cases: Sequence[Case]
    contenders: Sequence[Contender]
    check: Callable[[Case, Any], Notes | None]  # raises if wrong, and never calls fastmix
    per_iteration: bool = False  # the answers then have an `n_iter` attribute
    flops: Callable[[Case], float | None] = lambda case: None
    charted: bool = False
    both_dtypes: bool = True  # or they alternate, in a full run too

    def variants(self, full: bool) -> Iterator[Case]:
        """Every case in both dtypes or, for a quick run, shrunk and in alternating dtypes."""
        for i, case in enumerate(self.cases):
            if not full:
                case = replace(case, n=min(case.n, QUICK_ROWS), queries=min(case.queries, 1_000))
            dtypes = DTYPES if full and self.both_dtypes else [DTYPES[i % 2]]
            yield from (replace(case, dtype=dtype) for dtype in dtypes)

    def group(self, case: Case) -> str:
        return f"{self.name}: {case.label}, {case.dtype}"
