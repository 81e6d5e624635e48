"""`fastmix profile`."""

import json
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from fastmix._cli.arguments import Parser, UsageError, add_command, add_count, count
from fastmix._cli.measure import matrix_product_gflops, time_once
from fastmix._cli.output import announce_compiling, machine, say, say_table, speed_against
from fastmix._cli.workloads import WORKLOADS, Outcome, our_library, scikit_learn
from fastmix._data.checks import check_output_size
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import COVARIANCE_TYPES
from fastmix.datasets import make_mixture

DESCRIPTION = (
    "Measure speed and memory on synthetic data. It reports compile time, time by phase, rows "
    "per second, GFLOP/s against this machine's matrix-product peak, and peak memory. "
    "For example: fastmix profile mixture --rows 1e6 --features 16 --compare"
)

_COUNTS = {
    "rows": "rows of data, as 1000000 or 1e6",
    "features": "columns of data",
    "components": "clusters in the data, and in a fitted model",
    "iterations": "iterations to time",
    "queries": "query rows, drawn besides --rows",
    "neighbors": "neighbours of each query",
}
_SHARED_DEFAULTS = {"features": 16}


def add_arguments(parser: Parser) -> None:
    commands = parser.add_subparsers(title="workloads", required=True)
    for name, workload in WORKLOADS.items():
        command = add_command(commands, name, workload.description)
        command.set_defaults(workload=name)
        _add_options(command, _SHARED_DEFAULTS | workload.defaults)


def _add_options(parser: Parser, defaults: dict[str, Any]) -> None:
    for name, meaning in _COUNTS.items():
        if name in defaults:
            add_count(parser, f"--{name}", defaults[name], meaning)
    if "covariance_type" in defaults:
        parser.add_argument(
            "--covariance-type",
            choices=COVARIANCE_TYPES,
            default=defaults["covariance_type"],
            help="of the data and the model (default: %(default)s)",
        )
    parser.add_argument(
        "--dtype",
        choices=["float64", "float32"],
        default="float64",
        help="of the data (default: %(default)s)",
    )
    parser.add_argument(
        "--threads", type=count, metavar="N", help="for every library (default: all usable cores)"
    )
    parser.add_argument(
        "--path",
        type=Path,
        metavar="FILE",
        help="write the data to this new .npy file and map it, for sizes beyond memory",
    )
    parser.add_argument("--compare", action="store_true", help="run scikit-learn on the same data")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: Namespace) -> None:
    _check(options)
    report = _measure(options)
    if options.json:
        say(json.dumps(report, indent=2))
    else:
        _say_report(report)


def _n_rows_drawn(options: Namespace) -> int:
    return options.rows + getattr(options, "queries", 0)


def _check(options: Namespace) -> None:
    for name in ("components", "neighbors"):
        if getattr(options, name, 0) > options.rows:
            raise UsageError(
                f"--{name} ({getattr(options, name):,}) is more than --rows ({options.rows:,})."
            )
    if options.path and options.path.exists():
        raise UsageError(f"--path must be a new file, but {options.path} exists.")
    itemsize = np.dtype(options.dtype).itemsize
    data = 0 if options.path else _n_rows_drawn(options) * (options.features * itemsize + 8)
    check_output_size(
        data + WORKLOADS[options.workload].n_bytes(options, itemsize),
        f"{options.workload} on {options.rows:,} x {options.features:,} rows"
        + " with --compare" * options.compare,
    )


def _make_rows(options: Namespace) -> Array:
    return make_mixture(
        _n_rows_drawn(options),
        options.features,
        options.components,
        covariance_type=getattr(options, "covariance_type", "diag"),
        dtype=options.dtype,
        random_state=0,
        path=options.path,
        n_jobs=options.threads,
    ).X


def _measure(options: Namespace) -> dict[str, Any]:
    workload, facts = WORKLOADS[options.workload], machine(options.threads)
    libraries = {"fastmix": our_library} | (
        {"scikit-learn": scikit_learn} if options.compare else {}
    )
    X, data_seconds, _ = time_once(lambda: _make_rows(options))
    with threadpool_limits(facts["threads"]), announce_compiling(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fits are cut short on purpose
        outcomes = {
            name: workload.run(library(facts["threads"]), X, options)
            for name, library in libraries.items()
        }
        # Last, because BLAS threads go on spinning and would slow whatever came next.
        peak = matrix_product_gflops(options.dtype)
    settings = (*_SHARED_DEFAULTS, *workload.defaults, "dtype")
    return {
        "workload": options.workload,
        "settings": {name: value for name, value in vars(options).items() if name in settings},
        "machine": facts | {"peak_gflops": peak},
        "data": {"bytes": X.nbytes, "seconds": data_seconds, "mapped": options.path is not None},
        "libraries": {name: _summarise(outcome, peak) for name, outcome in outcomes.items()},
    }


def _summarise(outcome: Outcome, peak_gflops: float) -> dict[str, Any]:
    phases = []
    for phase in outcome.phases:
        gflops = phase.flops and phase.flops / phase.seconds / 1e9
        phases.append(
            {
                "name": phase.name,
                "seconds": phase.seconds,
                "rows_per_second": phase.n_rows / phase.seconds,
                "gflops": gflops,
                "share_of_peak": gflops and gflops / peak_gflops,
                "peak_bytes": phase.peak_bytes,
            }
        )
    return {
        "compile_seconds": sum(phase.compile_seconds for phase in outcome.phases),
        "peak_bytes": max(phase.peak_bytes for phase in outcome.phases),
        "answer": float(outcome.answer),
        "phases": phases,
    }


def _megabytes(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB"


def _phase_row(phase: dict[str, Any]) -> list[str]:
    is_counted = phase["gflops"] is not None
    return [
        phase["name"],
        f"{phase['seconds']:.4f}",
        f"{phase['rows_per_second']:,.0f}",
        f"{phase['gflops']:,.1f}" if is_counted else "-",
        f"{phase['share_of_peak']:.0%}" if is_counted else "-",
        _megabytes(phase["peak_bytes"]),
    ]


def _say_report(report: dict[str, Any]) -> None:
    facts, data, ours = report["machine"], report["data"], report["libraries"]["fastmix"]
    settings = " ".join(f"{name}={value}" for name, value in report["settings"].items())
    say(f"{report['workload']}: {settings}")
    say(f"CPU: {facts['cpu']}, {facts['vector_bits']}-bit vectors, threads: {facts['threads']}")
    say(f"Matrix-product peak: {facts['peak_gflops']:,.0f} GFLOP/s")
    place = "in a file" if data["mapped"] else "in memory"
    say(f"Data: {_megabytes(data['bytes'])} {place}, made in {data['seconds']:.2f} s")
    say(f"Compiling or loading kernels: {ours['compile_seconds']:.2f} s, not counted below")
    for name, result in report["libraries"].items():
        say(f"\n{name}: {WORKLOADS[report['workload']].answer} {result['answer']:.7g}")
        header = ["phase", "seconds", "rows/s", "GFLOP/s", "of peak", "peak memory"]
        rows = [header, *map(_phase_row, result["phases"])]
        if result is not ours:
            header.append("fastmix is")
            for row, own, theirs in zip(rows[1:], ours["phases"], result["phases"], strict=True):
                row.append(speed_against(own["seconds"], theirs["seconds"]))
        say_table(rows)
    say("\nGFLOP/s counts the textbook algorithm's work, so skipping work can pass the peak.")
    say("Peak memory is what a phase allocates through Python and NumPy, beyond the data.")
