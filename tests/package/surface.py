"""Prints the installed acoll's public surface. Keep each release's as `RELEASE/surface.json` for test_releases.py."""

import contextlib
import inspect
import io
import json
import re

import acoll
from acollpy.cli import main

COMMANDS = ("run", "info", "verify", "bench", "tune", "table show", "table convert", "osu", "report")


def parameters(function):
    """Such as ["comm", "root=0", "*algorithm=None"], where a star marks one that is passed by keyword only."""
    marks = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.POSITIONAL_ONLY: "/"}
    listed = inspect.signature(function).parameters.values()
    return [marks.get(each.kind, "") + str(each.replace(annotation=each.empty)) for each in listed]


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as usage, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    spellings = " ".join(re.findall(r"^  (-.*?)(?:  |$)", usage.getvalue(), re.MULTILINE))
    return re.findall(r"(?<![\w-])--?[A-Za-z][\w-]*", spellings)


def surface():
    public = {name: getattr(acoll, name) for name in acoll.__all__}
    public |= {f"Halo.{name}": value for name, value in vars(acoll.Halo).items() if not name.startswith("_")}
    found = {f"flags {command}": flags(command) for command in COMMANDS}
    for name, value in public.items():
        if inspect.isclass(value) and issubclass(value, Exception):
            found[f"bases {name}"] = [base.__name__ for base in value.__mro__[1:-2]]
        else:
            found[f"parameters {name}"] = parameters(value) if callable(value) else []
        for memory in ("host", "cuda"):
            with contextlib.suppress(ValueError):
                found[f"algorithms {name} {memory}"] = acoll.algorithms(name, memory=memory)
    return found


if __name__ == "__main__":
    print("{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in surface().items()) + "\n}")
