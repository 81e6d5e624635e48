"""One case: check that the two sides agree, and time them."""

import cProfile
import pstats
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sweep.cases import Draw, Inputs
from benchmarks.sweep.operations import OPERATIONS, Operation
from benchmarks.timing import settle, time_calls

TOLERANCE = {"float64": 1e-5, "float32": 2e-3}
LABEL_TOLERANCE = 0.02  # the share of labels or counts that near ties may change


class Result(NamedTuple):
    case: Draw
    ours: float = 0  # seconds. Zero if either side raised
    theirs: float = 0
    peer: str = ""
    fault: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def sample(part: Any) -> np.ndarray:
    array = np.atleast_1d(part)
    return array[:: 1 + array.size // 100_000].copy()


def answer_and_time(
    op: Operation, library: Any, inputs: Inputs, budget: float
) -> tuple[list, float]:
    run = op.adapter(library, inputs)
    answer = [sample(part) for part in op.digest(inputs, run())]  # this call also compiles
    settle()
    return answer, min(time_calls(run, budget))


def disagreement(ours: list, theirs: list, tolerance: float) -> str:
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if a.shape != b.shape:
            return f"part {position} of the answer has the shape {a.shape}, not {b.shape}"
        if b.dtype.kind == "i":
            gap, limit = np.mean(a != b), LABEL_TOLERANCE
        else:  # the data's scale is 1, which bounds the error where the answer is near 0
            gap, limit = np.abs(a - b).mean() / (1 + np.abs(b).mean()), tolerance
        if not gap <= limit:
            return f"part {position} of the answer differs by {gap:.2g}"
    return ""


def measure(case: Draw, budget: float) -> Result:
    op, inputs, side = OPERATIONS[case.operation], Inputs(case), "fastmix"
    peers, tolerance = op.peers(case), op.tolerance or TOLERANCE[case.dtype]
    try:
        answer, ours = answer_and_time(op, op.ours, inputs, budget)
        side = "the peer"
        found = {name: answer_and_time(op, peer, inputs, budget) for name, peer in peers.items()}
        peer = min(found, key=lambda name: found[name][1])
        fault = disagreement(answer, found[peer][0], tolerance)
        if fault and case.dtype == "float32":  # the peer's own rounding may be to blame
            exact, _ = answer_and_time(op, peers[peer], Inputs(case, widen=True), 0)
            fault = disagreement(answer, exact, tolerance)
    except Exception as error:  # a finding, which must not end the sweep
        return Result(case, fault=f"{side} raised {type(error).__name__}: {error!s:.100}")
    return Result(case, ours, found[peer][1], peer, fault)


def profile(case: Draw, seconds: float = 1) -> None:
    op = OPERATIONS[case.operation]
    run = op.adapter(op.ours, Inputs(case))
    run()
    settle()
    end = perf_counter() + seconds
    with cProfile.Profile() as profiler:
        while perf_counter() < end:
            run()
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(40)
