"""The `acoll` command. Each subcommand but `run` is a module here with `add_arguments(parser)` and `run(options)`."""

from __future__ import annotations

import importlib
import os
import sys

import acollpy

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from collections.abc import Sequence

COMMANDS = ("run", "info", "verify", "bench", "tune", "table", "osu", "report")


def _parser(wanted: str | None) -> argparse.ArgumentParser:
    import argparse

    parser = argparse.ArgumentParser(prog="acoll", description="Fast collectives for mpi4py.")
    parser.add_argument("--version", action="version", version=f"acoll {acollpy.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        if name != "run":
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _speaks() -> bool:
    """Under a launcher all ranks refuse alike, and one message is enough."""
    mpi = sys.modules.get("mpi4py.MPI")
    return not (mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_rank())


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = words = list(sys.argv[1:] if arguments is None else arguments) or [""]
    try:
        if name == "run":
            from acollpy.cli import run

            return run.main(rest)
        options = _parser(name).parse_args(words if name else [])
        return int(options.run(options))
    except BrokenPipeError:
        # Python flushes stdout once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except SystemExit:  # Naming acollpy.Error would import its module.
        raise
    except (ValueError, OSError, acollpy.Error) as error:
        if _speaks() or not isinstance(error, ValueError):
            print(f"acoll {name}: {error}", file=sys.stderr, flush=True)
        return 2
