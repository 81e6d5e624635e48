"""Time seeded, untuned cases beside scikit-learn, SciPy or NumPy, and list the worst first."""

import argparse
import sys
import warnings

from tqdm import tqdm

from benchmarks.environment import restart_fairly
from benchmarks.report.page import write_blocks
from benchmarks.sweep import summary
from benchmarks.sweep.cases import Draw
from benchmarks.sweep.drawing import draws
from benchmarks.sweep.measure import measure, profile

WORST, BEST = 10, 5  # cases on the page


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=200)
    add("--limit", type=float, default=0.4, help="most estimated seconds for a peer's call")
    add("--budget", type=float, default=0.1, help="seconds of timing for each side of a case")
    add("--profile", action="store_true", help="run fastmix's side of --only under cProfile")
    either("--only", type=Draw.parse, nargs="+", metavar="ID", help="these cases, drawn or edited")
    either("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    if args.profile and not args.only:
        parser.error("--profile needs --only")
    restart_fairly()
    warnings.simplefilter("ignore")  # fixed iteration counts do not converge

    cases = args.only or list(draws(args.seed, args.cases, args.limit))
    results = [measure(case, args.budget) for case in tqdm(cases, leave=False, disable=None)]
    ranked = sorted((r for r in results if not r.fault), key=lambda r: r.ratio)
    overview = [summary.faults(results)]
    if not args.only:
        conditions = summary.conditions(args.seed, args.cases, args.limit)
        overview = [conditions, summary.family_table(ranked), *overview]
    print(summary.case_table(ranked), *overview, sep="\n\n")
    if args.profile:
        for case in cases:
            profile(case)
    if args.write:
        worst, best = summary.case_table(ranked[:WORST]), summary.case_table(ranked[::-1][:BEST])
        parts = [*overview, "The worst cases:", worst, "The best cases:", best]
        write_blocks({"sweep": "\n\n".join(parts)})
    sys.exit(any(r.fault and not r.fault.startswith("the peer") for r in results))


if __name__ == "__main__":
    main()
