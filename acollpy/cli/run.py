"""Run an unchanged mpi4py program, with its collectives going through acoll."""

import argparse
import os
import subprocess
import sys

from acollpy.dropin import launcher
from acollpy.runtime import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--profile] [--shared-arrays] (script.py | -m module | -c code) [args ...]"
    add = parser.add_argument
    add("--profile", action="store_true", help="at exit, print a table of all ranks' collectives to stderr")
    add("--shared-arrays", action="store_true", help="put large NumPy arrays in memory that other ranks can map")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    add("-c", dest="code", nargs=argparse.REMAINDER, help="a program as a string, and its arguments")
    add("script", nargs=argparse.REMAINDER, help="a script, folder or zip file to run, and its arguments")


def run(options: argparse.Namespace) -> int:
    # argparse ends an option's remainder at `--`, and gives the rest to `script`.
    if options.module is not None:
        program = ["-m", *options.module, *options.script]
    elif options.code is not None:
        program = ["-c", *options.code, *options.script]
    else:
        program = ["script", *options.script[options.script[:1] == ["--"] :]]
    if len(program) < 2:
        raise ValueError("name the program to run: script.py, -m module or -c code")
    settings.read()  # A mistake shows now, and not at the first collective.
    features = ",".join(name for name in ("profile", "shared_arrays") if getattr(options, name))
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    command = [sys.executable, *flags, launcher.__file__, features, *program]
    if os.name != "posix":
        return subprocess.call(command)
    # This interpreter has loaded NumPy, and many programs set OMP_NUM_THREADS and the like before they import it.
    os.execv(sys.executable, command)
