"""What the commands' parsers share."""

import argparse
import math
from typing import Any, NoReturn


class UsageError(Exception):
    """The arguments make no sense, whatever the machine."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See '{self.prog} --help'.")


def add_command(commands: Any, name: str, description: str) -> Parser:
    """The description's first sentence goes into the list of commands."""
    summary = description.split(".")[0]
    return commands.add_parser(name, help=summary[0].lower() + summary[1:], description=description)


def count(text: str) -> int:
    """A positive integer, written as 1000000, 1_000_000, 1,000,000 or 1e6."""
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        value = math.nan
    if not (1 <= value <= 1e18 and value.is_integer()):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1e18, got {text!r}")
    return int(value)


def add_count(parser: Parser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(
        flag, type=count, default=default, metavar="N", help=f"{meaning} (default: {default:,})"
    )
