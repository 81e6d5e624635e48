"""The headline cases with every library held to AVX2, as on most laptops."""

from dataclasses import replace

from numpy._core._multiarray_umath import __cpu_dispatch__

from benchmarks.environment import fair_variables
from benchmarks.families import FAMILIES
from benchmarks.families.neighbors import WITHOUT_INTEGER_DOT
from benchmarks.report import page
from benchmarks.report.ratios import ratios
from benchmarks.report.results import ROOT, Results, measure
from benchmarks.table import FASTEST_PEER, FASTMIX, Case, Target, Task

FOLDER = ROOT / ".benchmarks" / "avx2"
TASKS = {family: t for family, tasks in FAMILIES.items() for t in tasks if t.charted}
HELD_TO_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": " ".join(
        name for name in __cpu_dispatch__ if name.startswith(("AVX512", "X86_V4"))
    ),
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def judged(task: Task, case: Case) -> Case:
    """The lead must hold. Only wide neighbour searches have a stated target."""
    is_wide_search = task.name == "kneighbors" and case.d >= 32
    return replace(
        case, targets=(Target(FASTEST_PEER, WITHOUT_INTEGER_DOT if is_wide_search else 1),)
    )


def row(results: Results, task: Task, case: Case) -> dict[str, str]:
    seconds = {name: found.seconds for name, found in results.of(task, case).items()}
    peer = min(
        (c.name for c in task.contenders if c.role == "peer" and c.name in seconds), key=seconds.get
    )
    return {
        "case": f"{task.name}: {case.label}",
        "dtype": case.dtype,
        FASTMIX: page.rounded(seconds[FASTMIX] * 1e3),
        "peer": peer,
        "peer's time": page.rounded(seconds[peer] * 1e3),
        "ratio": page.ratio_cell(ratios(results, task, judged(task, case))[FASTEST_PEER]),
    }


def main() -> None:
    selection = " or ".join(f"[{task.name}-" for task in TASKS.values())
    roles = ("subject", "peer")
    for name in {c.name: None for t in TASKS.values() for c in t.contenders if c.role in roles}:
        measure(name, list(TASKS), 0, FOLDER, fair_variables() | HELD_TO_AVX2, selection)
    results = Results(FOLDER)
    large = [(t, case) for t in TASKS.values() for case in t.variants(full=True) if case.n > 2000]
    page.write_blocks({"avx2": page.markdown([row(results, *entry) for entry in large])})


if __name__ == "__main__":
    main()
