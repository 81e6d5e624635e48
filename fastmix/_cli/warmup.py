"""`fastmix warmup`."""

import functools
from argparse import Namespace

from fastmix._cli.arguments import Parser
from fastmix._cli.exercises import EXERCISES, perform
from fastmix._cli.measure import time_once
from fastmix._cli.output import machine, say
from fastmix._engine.about import cache_folder

DESCRIPTION = (
    "Compile every kernel into the cache. Run it when building a container image, on the kind of "
    "CPU that will run the image. It takes a minute or two, and prints the CPU, the vector width, "
    "the threading layer and the cache folder. Set NUMBA_CACHE_DIR to choose that folder."
)


def add_arguments(parser: Parser) -> None:
    """It has none."""


def run(options: Namespace) -> None:
    facts, folder = machine(), cache_folder()
    if folder is None:
        raise OSError("No cache folder is writable. Set NUMBA_CACHE_DIR to one that is.")
    say(f"CPU:             {facts['cpu']}")
    say(f"Vector width:    {facts['vector_bits']} bits")
    say(f"Threading layer: {facts['threading_layer']} (threads: {facts['threads']})")
    say(f"Cache folder:    {folder}\n")
    width, total = max(map(len, EXERCISES)), 0.0
    for number, name in enumerate(EXERCISES, 1):
        say(f"{number:2}/{len(EXERCISES)}  {name:{width}}", end="")
        seconds = time_once(functools.partial(perform, name)).compile_seconds
        say(f"{seconds:8.1f} s")
        total += seconds
    say(f"\nReady, after {total:.1f} s of compiling or loading.")
