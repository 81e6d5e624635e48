"""The generated parts of the performance page. Text outside the markers is left alone."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks.families import FAMILIES
from benchmarks.families.em import PEAK, PEAK_SHARE
from benchmarks.report.ratios import Ratio, ratios
from benchmarks.report.results import ROOT, Measurement, Results
from benchmarks.table import FASTMIX, LIMIT, Case, Task

PAGE = ROOT / "docs" / "performance.md"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def time_cell(measured: Measurement) -> str:
    notes = ", ".join(f"{value:.5g} {name}" for name, value in measured.notes.items())
    return rounded(measured.seconds * 1e3) + (f" ({notes})" if notes else "")


def ratio_cell(ratio: Ratio) -> str:
    text = f"{rounded(ratio.value)}x" + (f" ({ratio.floor:g}x)" if ratio.floor else "")
    text = "at least " * ratio.is_lower_bound + text
    return f"**{text} miss**" if ratio.missed else text


def flop_rate(results: Results, task: Task, case: Case, contender: str) -> float | None:
    flops, measured = task.flops(case), results.of(task, case).get(contender)
    return flops / measured.seconds if flops and measured else None


def rate_cells(results: Results, task: Task, case: Case) -> dict[str, str]:
    peak = flop_rate(results, PEAK, replace(PEAK.cases[0], dtype=case.dtype), "numpy")
    if peak and task is PEAK:
        return {"GFLOP/s": rounded(peak / 1e9)}
    if peak and (rate := flop_rate(results, task, case, FASTMIX)):
        return {f"share of peak (aim {PEAK_SHARE:.0%})": f"{rate / peak:.0%}"}
    return {}


def row(results: Results, task: Task, case: Case) -> dict[str, str]:
    cells = {"case": case.label, "dtype": case.dtype}
    measured = results.of(task, case)
    for contender in task.contenders:
        absent = "-" if contender.reason_to_skip(case) else "not measured"
        found = measured.get(contender.name)
        cells[contender.name] = time_cell(found) if found else absent
    for rival, ratio in ratios(results, task, case).items():
        cells[f"vs {rival}"] = ratio_cell(ratio)
    return cells | rate_cells(results, task, case)


def markdown(rows: list[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for cells in rows for column in cells))
    rule = ["---" if column in ("case", "dtype", "family", "peer") else "--:" for column in columns]
    lines = [columns, rule, *([cells.get(column, "") for column in columns] for cells in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def distinct(items: Iterable[str], separator: str = ", ") -> str:
    return separator.join(dict.fromkeys(items))


def section(results: Results, task: Task) -> str:
    cases = list(task.variants(full=True))
    parts = [f"### {task.title}", markdown([row(results, task, case) for case in cases])]
    if limits := distinct(c.name for c in task.contenders if c.role == "limit"):
        parts.append(
            f"The {LIMIT} is the slowest of: {limits}. A case that reaches either target passes."
        )
    skips = ((c.name, c.reason_to_skip(case)) for c in task.contenders for case in cases)
    if reasons := distinct((f"{name} ({reason})" for name, reason in skips if reason), "; "):
        parts.append(f"Left out: {reasons}.")
    return "\n\n".join(parts)


def conditions(results: Results) -> str:
    """Every distinct value is listed, so results saved under different conditions show."""
    machines = [run["machine_info"] for run in results.runs]
    settings = [run["environment"] for run in results.runs]
    versions = (f"{name} {number}" for s in settings for name, number in s["versions"].items())
    facts = {
        "CPU": distinct(cpu_name(machine["cpu"]) for machine in machines),
        "Threads for every contender": distinct(str(s["threads"]) for s in settings),
        "BLAS": distinct((blas for s in settings for blas in s["blas"]), "; "),
        "Python": distinct(f"{m['python_version']} on {m['system']}" for m in machines),
        "Versions": distinct(versions),
        "Times": "milliseconds, the best round",
        "Ratios": "the rival's time over fastmix's, with the target in brackets",
    }
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def cpu_name(cpu: dict) -> str:
    # Virtual machines often give only a brand, so add what identifies the core.
    details = [f"{key} {cpu[key]}" for key in ("family", "model") if key in cpu]
    details += [flag for flag in ("avx2", "avx512f", "asimd") if flag in cpu.get("flags", ())]
    return f"{cpu.get('brand_raw', 'unknown')} ({', '.join(details)})"


def with_block(text: str, name: str, body: str) -> str:
    """`text` with the named block replaced, or appended if its markers are not there yet."""
    begin, end = f"<!-- begin generated: {name} -->", f"<!-- end generated: {name} -->"
    block = f"{begin}\n\n{body}\n\n{end}"
    text, found = re.subn(f"{begin}.*?{end}", lambda _: block, text, flags=re.DOTALL)
    return text if found else f"{text}\n{block}\n"


def write_blocks(blocks: dict[str, str], page: Path = PAGE) -> None:
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    for name, body in blocks.items():
        text = with_block(text, name, body)
    page.write_text(text, encoding="utf-8")


def update(page: Path, results: Results, figure: Path | None) -> None:
    blocks = {"conditions": conditions(results)}
    if figure:
        blocks["chart"] = f"![Speed-up over the fastest peer, with targets]({figure.name})"
    for family, tasks in FAMILIES.items():
        # A family with no saved results keeps the figures that the page already has.
        if any(results.of(task, case) for task in tasks for case in task.variants(full=True)):
            blocks[family] = "\n\n".join(section(results, task) for task in tasks)
    write_blocks(blocks, page)
