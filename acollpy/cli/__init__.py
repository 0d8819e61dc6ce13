"""The `acoll` command. Each subcommand is a module here with `add_arguments(parser)` and `run(options)`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import acollpy

COMMANDS = ("run", "info", "verify", "bench", "tune", "table", "osu", "report")


def _parser(wanted: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="acoll", description="Fast collectives for mpi4py.")
    parser.add_argument("--version", action="version", version=f"acoll {acollpy.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _speaks() -> bool:
    """Under a launcher all ranks refuse alike, and one message is enough."""
    mpi = sys.modules.get("mpi4py.MPI")
    return not (mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_rank())


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser(arguments[0] if arguments else None).parse_args(arguments)
    try:
        return int(options.run(options))
    except BrokenPipeError:
        # Python flushes stdout once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, acollpy.Error) as error:
        if _speaks() or not isinstance(error, ValueError):
            print(f"acoll {options.command}: {error}", file=sys.stderr, flush=True)
        return 2
    except KeyboardInterrupt:
        return 130
