"""Values of command-line flags that the benchmark commands share."""

import argparse
import math
import os
from pathlib import Path

from acollpy.base.text import nearest, parse_size
from acollpy.model.collectives import COLLECTIVES, MEMORIES, NAMES

THREAD_LEVELS = ("single", "funneled", "serialized", "multiple")


def any_collective(text: str) -> str:
    name = text.lower().removeprefix("osu_")
    if name not in NAMES:
        raise argparse.ArgumentTypeError(f"no collective is called {text!r}. Did you mean {nearest(name, NAMES)}?")
    return name


def collective(text: str) -> str:
    """One among all ranks."""
    if (name := any_collective(text)) not in COLLECTIVES:
        raise argparse.ArgumentTypeError(f"this command has no {name}; `acoll bench {name} --compare` times it")
    return name


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def size_range(text: str) -> tuple[int, int]:
    """OSU's `[min:]max`, in which `min:` ends at 1 MiB."""
    low, _, high = text.rpartition(":")
    smallest = max(1, size(low)) if low else 1
    largest = size(high) if high else max(smallest, 1 << 20)
    if smallest > largest:
        raise argparse.ArgumentTypeError(f"{text!r} holds no size: write smallest:largest, such as 8:1M")
    return smallest, largest


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def seconds(text: str) -> float:
    value = float(text.removesuffix("s"))
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value


def add_result_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results for `acoll report`")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="save the results as a table")


def add_memory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-d", "--accelerator", type=str.lower, choices=MEMORIES, default="host", help="where the buffers are"
    )


def add_thread_level(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--thread-level",
        choices=THREAD_LEVELS,
        help="what to ask of MPI; mpi4py's default, multiple, slows some libraries",
    )


def require_writable(*paths: Path | None) -> None:
    """Refuse now what would otherwise fail after minutes of measuring."""
    for path in filter(None, paths):
        if path.is_dir():
            raise ValueError(f"{path} is a folder: name a file")
        if not path.parent.is_dir():
            raise ValueError(f"can't write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"can't write {path}: permission denied")
