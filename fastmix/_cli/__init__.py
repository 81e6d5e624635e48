"""The command line. Each command is a module with `DESCRIPTION`, `add_arguments` and `run`."""

import sys
from collections.abc import Sequence
from importlib.metadata import version

from fastmix._cli import demo, profile, warmup
from fastmix._cli.arguments import Parser, UsageError, add_command

_COMMANDS = {"demo": demo, "profile": profile, "warmup": warmup}


def _parser() -> Parser:
    parser = Parser(
        prog="fastmix",
        description="Fast Gaussian mixtures, k-means and exact nearest neighbours.",
        epilog="Start with 'fastmix demo'. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"fastmix {version('fastmix')}")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, module in _COMMANDS.items():
        command = add_command(commands, name, module.DESCRIPTION)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return the exit status."""
    try:
        options = _parser().parse_args(arguments)
        options.run(options)
    except (UsageError, ValueError, MemoryError, OSError, RuntimeError) as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"fastmix: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0
