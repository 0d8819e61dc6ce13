"""Run an unchanged MPI program, with its collectives going through acoll."""

from __future__ import annotations

import os
import sys

from acollpy import dropin
from acollpy.dropin import command
from acollpy.dropin.launcher import Launcher

HELP = f"""\
usage: acoll run [-h] [--profile[=FILE]] [--shared-arrays] PROGRAM [args ...]

{__doc__}

PROGRAM is one of:
  script.py             a script, folder or zip file
  -m module             a module
  -c code               a program as a string
  python [flags] ...    a command line of Python's
  COMMAND               an executable or a script, such as ./solver or pytest

options:
  -h, --help            show this help message and exit
  --profile[=FILE]      at exit, write a report of all ranks' time in MPI to stderr, or to FILE
  --shared-arrays       put large NumPy arrays in memory that other ranks can map

With ACOLL_DISABLE=1 the program runs as it would without acoll run.
"""
_REPORT = b"acoll profile of "
_OPTIONS = ("--help", "--profile", "--shared-arrays")


def main(words: list[str]) -> int:
    """This does without argparse, which takes longer to load than all the rest of the launch."""
    options, rest = _split(words)
    if "--help" in options:
        print(HELP, end="")
        return 0
    if options.get("--profile") == "":
        _refuse_spaced_file(rest)
    wanted = command.read(rest)
    disabled = dropin.is_disabled()
    if not disabled and any(name.startswith("ACOLL_") for name in os.environ):
        from acollpy.runtime import settings

        settings.read()  # A mistake shows now, and not at the first collective.
    if (profile := options.get("--profile")) and not disabled:
        profile = _writable(profile)
    if isinstance(wanted, str):
        from acollpy.dropin import executable

        executable.become(wanted, rest, serve=not disabled, profile=profile)
    if disabled:
        return _become(wanted, [])
    if not wanted.runs_here:
        return _become(wanted, ["-m", "acoll", "run", *words[: len(words) - len(rest)]])
    return Launcher(profile, "--shared-arrays" in options).run(wanted.program)


def _split(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options: dict[str, str] = {}
    for at, word in enumerate(words):
        if word == "--":
            return options, words[at + 1 :]
        if not word.startswith("-") or word[:2] in ("-", "-m", "-c"):
            return options, words[at:]
        name, equals, value = ("--help" if word == "-h" else word).partition("=")
        option = next((option for option in _OPTIONS if len(name) > 2 and option.startswith(name)), None)
        if not option:
            raise ValueError(f"{word} is no option of acoll run. Python's flags go in `acoll run python {word} ...`")
        if equals and not (option == "--profile" and value):
            raise ValueError(f"{word}: only --profile takes a value, the name of a file")
        options[option] = value
    return options, []


def _refuse_spaced_file(rest: list[str]) -> None:
    """A report's file is no script and no command, whether it is there from an earlier run or not."""
    if len(rest) < 2 or rest[0].startswith("-"):
        return
    import shutil

    name = rest[0]
    try:
        with open(name, "rb") as file:
            is_report = file.read(len(_REPORT)) in (b"", _REPORT)
    except OSError:
        is_report = not os.path.exists(name) and not name.endswith(".py") and not shutil.which(name)
    if is_report:
        raise ValueError(f"{name!r} is no program. To write the profile to that file, say --profile={name}")


def _writable(name: str) -> str:
    """The program may change the working directory, and a mistake should show before it has run for hours."""
    path = os.path.abspath(name)
    if os.path.isdir(path) or not os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK):
        raise ValueError(f"--profile can't write the file {path!r}")
    return path


def _become(wanted: command.Command, launcher: list[str]) -> int:
    import subprocess

    flags = wanted.flags
    if wanted.python == sys.executable and not flags:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        flags += ["-u"] * getattr(sys.stdout, "write_through", False)
    words = [wanted.python, *flags, *launcher, *wanted.program]
    if os.name != "posix":
        return subprocess.call(words)
    os.execv(wanted.python, words)
