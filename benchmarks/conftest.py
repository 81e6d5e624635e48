"""Turns the table into one pytest benchmark for each case and contender."""

import re
from typing import Any

import pytest

from benchmarks.environment import describe
from benchmarks.families import FAMILIES


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fastmix benchmarks").addoption
    add("--full", action="store_true", help="run every case at full size, in both dtypes")
    add("--family", action="append", choices=list(FAMILIES), help="only this family (repeatable)")
    add("--contender", action="append", help="only this contender (repeatable)")
    add("--budget", type=float, help="seconds of timing for each benchmark (0.1; full: 0.25)")


def slug(text: str) -> str:
    """A name that `-k` can select, such as em-500x2-k4-full-float64-naive."""
    return re.sub("[:,]? ", "-", text.replace(" x ", "x")).replace(",", "").replace("=", "")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    entries = [
        pytest.param(task, case, contender, id=slug(f"{task.group(case)}, {contender.name}"))
        for family in option.family or FAMILIES
        for task in FAMILIES[family]
        for case in task.variants(option.full)
        for contender in task.contenders
        if not option.contender or contender.name in option.contender
        if not contender.reason_to_skip(case)
    ]
    metafunc.parametrize(("task", "case", "contender"), entries)


@pytest.fixture
def budget(pytestconfig: pytest.Config) -> float:
    return pytestconfig.option.budget or (0.25 if pytestconfig.option.full else 0.1)


def pytest_benchmark_update_json(output_json: dict[str, Any]) -> None:
    output_json["environment"] = describe()
    for benchmark in output_json["benchmarks"]:
        benchmark["params"] = None  # table objects, which JSON cannot hold
