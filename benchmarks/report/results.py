"""Saved measurements: one pytest-benchmark JSON file for each family and contender."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest

from benchmarks.families import FAMILIES
from benchmarks.table import Case, Notes, Task

ROOT = Path(__file__).parents[2]


def measure(
    contender: str,
    families: list[str],
    budget: float,
    folder: Path,
    variables: dict[str, str],
    selection: str = "",
) -> bool:
    """Run one contender in its own process and replace its saved results. False if any failed."""
    families = [
        family
        for family in families
        if any(c.name == contender for task in FAMILIES[family] for c in task.contenders)
    ]
    if not families:
        return True
    print(f"Measuring {contender}: {', '.join(families)}", flush=True)
    with TemporaryDirectory() as scratch:
        output = Path(scratch, "run.json")
        command = [sys.executable, "-m", "pytest", "benchmarks", "--full", "-q", "--tb=short"]
        command += ["--benchmark-quiet", f"--benchmark-json={output}", f"--budget={budget}"]
        command += [f"--contender={contender}", *(f"--family={family}" for family in families)]
        command += ["-k", selection]
        status = subprocess.run(command, cwd=ROOT, env=variables).returncode
        # The file is empty if the contender is not installed or its process died.
        run = json.loads((output.exists() and output.read_text()) or '{"benchmarks": []}')
    folder.mkdir(parents=True, exist_ok=True)
    for family in families:
        names = {task.name for task in FAMILIES[family]}
        own = [entry for entry in run["benchmarks"] if entry["group"].split(":")[0] in names]
        (folder / f"{family}.{contender}.json").write_text(json.dumps(run | {"benchmarks": own}))
    return status == pytest.ExitCode.OK


class Measurement(NamedTuple):
    seconds: float
    notes: Notes


class Results:
    def __init__(self, folder: Path) -> None:
        runs = (json.loads(path.read_text()) for path in sorted(folder.glob("*.json")))
        self.runs = [run for run in runs if run["benchmarks"]]
        self._best = {
            (entry["group"], entry["name"]): Measurement(entry["stats"]["min"], entry["extra_info"])
            for run in self.runs
            for entry in run["benchmarks"]
        }

    def of(self, task: Task, case: Case) -> dict[str, Measurement]:
        """Each measured contender's best round on a case."""
        keys = {c.name: (task.group(case), c.name) for c in task.contenders}
        return {name: self._best[key] for name, key in keys.items() if key in self._best}
