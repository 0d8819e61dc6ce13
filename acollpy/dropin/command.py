"""Reads what follows the options of `acoll run`: a Python program or command line, or any other command."""

from __future__ import annotations

import os
import sys

NO_PROGRAM = "name the program to run: script.py, -m module, -c code, or a command"


class Command:
    """`program` is as Python takes it after its flags, with -m and -c as words of their own."""

    def __init__(self, program: list[str], python: str = sys.executable, flags: list[str] | None = None) -> None:
        if len(program) < (2 if program[:1] in (["-m"], ["-c"]) else 1):
            raise ValueError(NO_PROGRAM)
        self.program, self.python, self.flags = program, python, flags or []

    @property
    def runs_here(self) -> bool:
        """Whether this interpreter will do. Virtual environments share an executable, and differ by its folder."""
        mine, wanted = (
            (os.path.realpath(path), os.path.realpath(os.path.dirname(path))) for path in (sys.executable, self.python)
        )
        return mine == wanted and not self.flags


def read(words: list[str]) -> Command | str:
    """For a program that isn't Python's, this is its path."""
    first = words[0] if words else ""
    if first[:2] in ("-m", "-c") and first[2:]:
        return Command([first[:2], first[2:], *words[1:]])
    if first.startswith("-") or not first:
        return Command(words)
    is_program = os.path.exists(os.path.join(first, "__main__.py") if os.path.isdir(first) else first)
    if _is_python(first) and (os.sep in first or not is_program) and (python := _on_path(first)):
        return _after_python(python, words[1:])
    path = _on_path(os.path.join(os.curdir, first) if is_program else first)
    if not path or (is_program and first.endswith((".py", ".pyc", ".pyz"))):
        return Command(words)
    if (interpreter := _interpreter_of(path)) is None:
        return path
    return (
        Command(words)
        if is_program or not interpreter
        else _after_python(interpreter[0], [*interpreter[1:], path, *words[1:]])
    )


def _is_python(path: str) -> bool:
    name = os.path.basename(path).removesuffix(".exe")
    return name.removesuffix("t").rstrip("0123456789.") == "python"


def _on_path(name: str) -> str | None:
    # shutil.which would cost as much as the rest of the launch, with the modules that it imports.
    paths = (os.path.join(folder, name) for folder in ([""] if os.sep in name else os.get_exec_path()))
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _after_python(python: str, words: list[str]) -> Command:
    flags: list[str] = []
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if word.startswith("--"):
            flags += [word, rest.pop(0)] if word == "--check-hash-based-pycs" and rest else [word]
            continue
        # Letters may be joined, and the first that takes a value has the rest of the word, or else the next word.
        at = next((at for at, letter in enumerate(word) if letter in "cmWX"), len(word))
        flags += [word[:at]] if at > 1 else []
        if letter := word[at : at + 1]:
            value = [word[at + 1 :]] if word[at + 1 :] else [rest.pop(0)] if rest else []
            if letter in "cm":
                return Command([f"-{letter}", *value, *rest], python, flags)
            flags += [f"-{letter}", *value]
    return Command(rest[rest[:1] == ["--"] :], python, flags)


def _interpreter_of(path: str) -> list[str] | None:
    """The Python that the script's first line names, and its flags. Empty without such a line; None for a program."""
    if not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as script:
        first, second = (os.fsdecode(script.readline(4096)) for _ in range(2))
    words = first[2:].split() if first.startswith("#!") else []
    if words and second.startswith("'''exec' "):  # How installers write a path that is long or has spaces.
        import shlex

        words = shlex.split(second)[1:-2]
        # uv's relocatable scripts compute the folder, which is their own.
        words[0] = os.path.join(os.path.dirname(path), os.path.basename(words[0])) if "$" in words[0] else words[0]
    elif words and os.path.basename(words[0]) == "env":
        words = words[1 + (words[1:2] == ["-S"]) :]
    if not (words and _is_python(words[0]) and (python := _on_path(words[0]))):
        return None if first.startswith(("#!", "\x7fELF")) else []
    return [python, *words[1:]]
