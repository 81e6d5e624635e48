"""Measure every case at full size, then write the tables and the chart of the performance page."""

import argparse
import sys
from pathlib import Path

from benchmarks.environment import fair_variables
from benchmarks.families import FAMILIES
from benchmarks.report import chart, page
from benchmarks.report.results import ROOT, Results, measure


def main() -> None:
    contenders = {c.name: None for tasks in FAMILIES.values() for t in tasks for c in t.contenders}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    add, several = parser.add_argument, {"nargs": "+", "action": "extend"}
    add("--family", choices=list(FAMILIES), help="measure only these", **several)
    add("--contender", choices=list(contenders), help="measure only these", **several)
    add("--render-only", action="store_true", help="use the saved results without measuring")
    add("--budget", type=float, default=0, help="seconds of timing for each benchmark")
    add("--results", type=Path, default=ROOT / ".benchmarks" / "report", help="the JSON folder")
    add("--page", type=Path, default=page.PAGE, help="the page to update")
    args = parser.parse_args()

    failed = [
        contender
        for contender in ([] if args.render_only else args.contender or contenders)
        if not measure(
            contender, args.family or list(FAMILIES), args.budget, args.results, fair_variables()
        )
    ]
    results = Results(args.results)
    if not results.runs:
        sys.exit(f"No results in {args.results}")
    figure = args.page.with_name("speed.svg")
    page.update(args.page, results, figure if chart.draw(results, figure) else None)
    print(f"Wrote {args.page}")
    if failed:
        sys.exit(f"Some benchmarks failed and have no time: {', '.join(failed)}")


if __name__ == "__main__":
    main()
