"""A bar chart of the speed-up over the fastest peer, for the charted tasks."""

from dataclasses import replace
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.families import FAMILIES
from benchmarks.report.page import rounded
from benchmarks.report.ratios import Ratio, ratios
from benchmarks.report.results import Results
from benchmarks.table import DTYPES, FASTEST_PEER, Task

COLOURS = ("#0072B2", "#E69F00")  # Okabe-Ito blue and orange, which differ in lightness too
BAR = 0.38
Bars = dict[str, dict[str, Ratio]]  # by case label, then by dtype


def bars_of(results: Results, task: Task) -> Bars:
    bars: Bars = {}
    for case in task.cases:
        for dtype in DTYPES:
            ratio = ratios(results, task, replace(case, dtype=dtype)).get(FASTEST_PEER)
            if ratio and ratio.floor:
                bars.setdefault(case.label, {})[dtype] = ratio
    return bars


def draw_panel(axes: Axes, title: str, bars: Bars) -> None:
    for position, by_dtype in enumerate(bars.values()):
        for dtype, (value, floor, missed, _) in by_dtype.items():
            slot = DTYPES.index(dtype)
            y = position + (slot - 0.5) * BAR
            axes.barh(y, value, BAR, color=COLOURS[slot], label=dtype)
            axes.vlines(floor, y - BAR / 2, y + BAR / 2, color="black", label="target")
            text = f" {rounded(value)}x" + " (miss)" * missed
            axes.text(max(value, floor), y, text, va="center", fontsize=8)
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.margins(x=0.14)
    axes.set_title(title.replace("`", ""), loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, path: Path) -> bool:
    """Write the chart, unless there is nothing to show."""
    charted = (task for tasks in FAMILIES.values() for task in tasks if task.charted)
    panels = {task.title: bars for task in charted if (bars := bars_of(results, task))}
    if not panels:
        return False
    heights = [len(bars) for bars in panels.values()]
    # A fixed salt and no date, so that the same results give the same file.
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "fastmix"}):
        size = 8, 0.34 * sum(heights) + 0.6 * len(panels) + 0.5
        figure = Figure(size, layout="constrained")
        column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, bars) in zip(column, panels.items(), strict=True):
            draw_panel(axes, title, bars)
        column[-1].set_xlabel("times faster than the fastest peer (each panel has its own scale)")
        handles, labels = column[0].get_legend_handles_labels()
        legend = dict(sorted(zip(labels, handles, strict=True), key=lambda pair: pair[0]))
        figure.legend(legend.values(), legend, loc="outside upper right", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None})
    return True
