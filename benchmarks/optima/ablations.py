"""Switch each heuristic of the default fit off in turn, and write what is lost into numerics.md.

Each is one edit to a temporary copy of the package, which is measured on the tuning half.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report.page import PAGE, markdown, write_blocks
from benchmarks.report.results import ROOT

SEARCH, STARTS = "_kernels/gaussian/search.py", "_kernels/gaussian/starts.py"
EFFORT, SHRINKAGE = "mixture/_effort.py", "_kernels/gaussian/shrinkage.py"
SPIKES = "_kernels/gaussian/spikes.py"
# The file, its text, and what takes the text's place.
EDITS = {
    "*Nothing*": (SEARCH, "", ""),
    "The start in invariant coordinates": (STARTS, "(metric == INVARIANT)", "False"),
    "The start scaled by separation": (STARTS, "(metric == SEPARATING)", "False"),
    "All moves": (SEARCH, "(n_failures < fit.patience)", "False"),
    "Splitting the widest first": (STARTS, "is_first & (rule.is_shared == 0)", "False"),
    "Seeding at the worst row": (STARTS, "(number == fit.patience - 1)", "False"),
    "Merges other than the cheapest": (STARTS, "_RETRY_FACTOR = 3.0", "_RETRY_FACTOR = 1.0"),
    "More patience on few, wide rows": (EFFORT, "max(wanted, count)", "count"),
    "Abandoning trials": ("_kernels/gaussian/iterate.py", "_HORIZON = 20", "_HORIZON = 1e30"),
    "Shrinkage": (SHRINKAGE, "return shares > 0", "return False"),
    "Keeping a needed component from spikes": (SEARCH, "_SPARE_LOSS = 0.2", "_SPARE_LOSS = 1e30"),
    "Stray rows as spikes": (SPIKES, "_MOST_STRAYS = 6.5", "_MOST_STRAYS = 0.0"),
    "Letting spikes win": (SEARCH, "_HANDICAP = 0.1", "_HANDICAP = 1e9"),
    "Popular values as spikes": (SPIKES, "_NARROW = 0.05", "_NARROW = 0.0"),
    "The strict second search": ("mixture/_automatic_start.py", "if is_sound and", "if False and"),
    "The whole rounding limit for trials": (
        "_kernels/gaussian/floor.py",
        "if gives_way & (",
        "if (",
    ),
    "Small clusters from all the rows": (
        "mixture/_small_clusters.py",
        "if n_worst else 0",
        "if False else 0",
    ),
}


def measured_without(name: str) -> dict[str, str]:
    path, text, replacement = EDITS[name]
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT / "fastmix", Path(folder, "fastmix"))
        source = (copy / path).read_text()
        assert not text or source.count(text) == 1, f"the edit for {name!r} is out of date"
        (copy / path).write_text(source.replace(text, replacement))
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.optima.summary"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(ROOT)])},
        )
    print(name, cells := json.loads(output), flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.optima.ablations", description=__doc__)
    parser.add_argument("names", nargs="*", help="measure only these, and write nothing")
    names = parser.parse_args().names
    rows = [{"case": name} | measured_without(name) for name in names or EDITS]
    if not names:
        write_blocks({"ablations": markdown(rows)}, PAGE.with_name("numerics.md"))


if __name__ == "__main__":
    main()
