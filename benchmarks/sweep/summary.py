"""The sweep's findings as Markdown. Lists of results are sorted with the worst ratio first."""

from statistics import geometric_mean

from joblib import cpu_count

from benchmarks.report.page import markdown, rounded
from benchmarks.sweep.drawing import MOST_CELLS
from benchmarks.sweep.measure import Result
from benchmarks.sweep.operations import OPERATIONS


def case_table(results: list[Result]) -> str:
    return markdown(
        [
            {
                "case": f"`{result.case.id}`",
                "ratio": f"{rounded(result.ratio)}x",
                "fastmix ms": rounded(result.ours * 1e3),
                "peer ms": rounded(result.theirs * 1e3),
                "peer": result.peer,
            }
            for result in results
        ]
    )


def family_table(results: list[Result]) -> str:
    rows = []
    for family in dict.fromkeys(op.family for op in OPERATIONS.values()):
        if own := [r for r in results if OPERATIONS[r.case.operation].family is family]:
            mean = geometric_mean(r.ratio for r in own)
            text = f"{rounded(mean)}x"
            rows.append(
                {
                    "family": family.name,
                    "cases": str(len(own)),
                    "most rows": f"{max(r.case.n for r in own):,}",
                    "slower than the peer": str(sum(r.ratio < 1 for r in own)),
                    "worst": f"{rounded(own[0].ratio)}x",
                    "geometric mean": text if mean >= family.target else f"**{text} miss**",
                    "target": f"{family.target:g}x",
                }
            )
    return markdown(rows)


def conditions(seed: int, count: int, limit: float) -> str:
    return (
        f"{count} cases from seed {seed}, on {cpu_count()} threads. Sizes were redrawn if the peer "
        f"would need over about {limit:g} s, an array would hold over {MOST_CELLS:,} numbers, or k "
        "exceeded half the rows. So the cases lean small, and none is large in every direction."
    )


def faults(results: list[Result]) -> str:
    lines = [f"- `{result.case.id}`: {result.fault}" for result in results if result.fault]
    if not lines:
        return "All answers agree."
    return "\n".join(["Left out of the figures:\n", *lines])
