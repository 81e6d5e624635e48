"""The command line: what it prints, what it refuses and how it stops."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

import fastmix
from fastmix._cli import run
from fastmix._cli.exercises import EXERCISES
from fastmix._engine.target import VECTOR_BITS
from tests.support import ROOT, start_python

SMALL = ["--rows", "2e3", "--features", "4", "--components", "3"]


@pytest.fixture(autouse=True)
def _quick_measurements(monkeypatch):
    monkeypatch.setattr("fastmix._cli.measure._PRODUCT_SIDE", 128)
    monkeypatch.setattr("fastmix._cli.measure._MAX_CALLS", 1)


def test_demo(tmp_path, capsys):
    assert run(["demo", "--rows", "5,000", "--output", str(tmp_path / "new")]) == 0
    printed = capsys.readouterr().out
    assert int(re.search(r"\((\d+) of 15\)", printed)[1]) >= 14
    ours, theirs = (
        float(re.search(rf"{name} +[\d.]+ +\d+ +(-[\d.]+)", printed)[1])
        for name in ("fastmix", "scikit-learn")
    )
    assert theirs - 1e-3 < ours < theirs + 1
    for name in ("clusters.png", "iris.png"):
        assert imread(tmp_path / "new" / name).std() > 0.05


def test_disabling_the_jit_is_an_error_that_names_the_setting(tmp_path):
    process = start_python("-m", "fastmix", "demo", "--output", tmp_path, NUMBA_DISABLE_JIT=1)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert re.fullmatch(r"fastmix: error: .* NUMBA_DISABLE_JIT .*\n", errors)


def test_demo_without_matplotlib_says_how_to_get_the_pictures(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "fastmix.plot", raising=False)
    monkeypatch.delattr(fastmix, "plot", raising=False)
    assert run(["demo", "--rows", "2000", "--output", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "pip install matplotlib" in printed
    assert "scikit-learn" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("workload", ["mixture", "kmeans", "knn", "distances"])
def test_profile_gives_both_libraries_the_same_work(workload, capsys):
    assert run(["profile", workload, *SMALL, "--threads", "1", "--compare", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    ours, theirs = report["libraries"]["fastmix"], report["libraries"]["scikit-learn"]
    assert ours["answer"] == pytest.approx(theirs["answer"], rel=1e-8)
    assert [p["name"] for p in ours["phases"]] == [p["name"] for p in theirs["phases"]]
    assert (report["settings"]["rows"], report["machine"]["threads"]) == (2000, 1)


def test_profile_counts_work_and_memory(capsys):
    run(["profile", "distances", *SMALL, "--queries", "500", "--dtype", "float32", "--json"])
    report = json.loads(capsys.readouterr().out)
    (phase,) = report["libraries"]["fastmix"]["phases"]
    assert phase["rows_per_second"] * phase["seconds"] == pytest.approx(2000)
    assert phase["gflops"] * phase["seconds"] == pytest.approx(2 * 2000 * 500 * 4 / 1e9)
    assert phase["share_of_peak"] == phase["gflops"] / report["machine"]["peak_gflops"]
    assert phase["peak_bytes"] == pytest.approx(2000 * 500 * 4, rel=0.2)


def test_profile_reports_on_a_mapped_file(tmp_path, capsys):
    path = tmp_path / "rows.npy"
    assert run(["profile", "mixture", *SMALL, "--path", str(path), "--compare"]) == 0
    printed = capsys.readouterr().out
    for words in ("in a file", "Compiling or loading", "EM x 10", "GFLOP/s", "peak memory"):
        assert words in printed
    assert np.load(path).shape == (2000, 4)


def test_warmup_reports_the_folder_that_it_fills(capsys, monkeypatch):
    monkeypatch.setattr("fastmix._cli.warmup.EXERCISES", {"distances": EXERCISES["distances"]})
    assert run(["warmup"]) == 0
    printed = capsys.readouterr().out
    assert f"{VECTOR_BITS} bits" in printed
    assert re.search("Threading layer: (omp|tbb|workqueue)", printed)
    assert list(Path(re.search("Cache folder: +(.+)", printed)[1]).rglob("*fill_distances*.nbc"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "required"),
        (["dance"], 2, "invalid choice"),
        (["demo", "--rows", "5"], 2, "at least 2,000"),
        (["demo", "--output", __file__], 1, "test_cli.py"),
        (["profile", "knn", "--rows", "1.5"], 2, "whole number"),
        (["profile", "knn", "--rows", "nan"], 2, "whole number"),
        (["profile", "kmeans", "--rows", "5"], 2, "--components (32) is more than --rows (5)"),
        (["profile", "kmeans", "--queries", "5"], 2, "unrecognized"),
        (["profile", "kmeans", "--path", __file__], 2, "must be a new file"),
        (["profile", "mixture", "--rows", "1e15"], 1, "GiB"),
        (["profile", "distances", "--rows", "1e7", "--queries", "1e7"], 1, "GiB"),
    ],
)
def test_errors_take_one_line(arguments, status, words, capsys):
    assert run(arguments) == status
    printed, error = capsys.readouterr()
    assert not printed
    assert re.fullmatch("fastmix: error: .+\n", error)
    assert words in error


@pytest.mark.parametrize(
    ("command", "words"), [("", "warmup"), ("profile", "knn"), ("profile knn", "--neighbors")]
)
def test_help(command, words, capsys):
    with pytest.raises(SystemExit, match="0"):
        run([*command.split(), "--help"])
    assert words in capsys.readouterr().out


def test_the_commands_load_without_matplotlib():
    check = "import sys, fastmix.__main__; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_it_says_when_it_compiles_and_ctrl_c_stops_it_quietly(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-m", "fastmix", "demo", "--output", str(tmp_path)]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        assert any("Compiling" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""
    assert process.returncode == -signal.SIGINT
