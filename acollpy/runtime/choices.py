"""Turns a selected algorithm into what the engine runs."""

import zlib
from typing import Any

from acollpy import catalog
from acollpy.catalog import Spec
from acollpy.model.collectives import BY_NAME
from acollpy.runtime import failures, stats
from acollpy.runtime.context import Context
from acollpy.runtime.engine import ffi, lib
from acollpy.runtime.selection import FORCING, Question
from acollpy.runtime.settings import MECHANISMS

# By algorithm, root and whether it adapts, a `struct choice` and the memory that it points to.
Kept = dict[tuple[Spec, int, bool], tuple[Any, ...]]


def choose(context: Context, kept: Kept, question: Question, algorithm: str | None) -> tuple[int, int, int, bool]:
    """The address of a `struct choice`, the range of sizes for which it holds, and whether only for this root."""
    spec, source, low, high = context.selection.decide(question, algorithm)
    rooted = BY_NAME[question.collective].rooted
    by_root = rooted and spec.algorithm.build is not None
    unforced = source not in FORCING and context.selection.settings.single_copy == MECHANISMS
    key = (spec, question.root if by_root else 0, unforced and not spec.given)
    choice = (kept.get(key) or kept.setdefault(key, _prepare(context, *key)))[0]
    # A user's schedule that was passed over may accept another root.
    by_root |= rooted and catalog.has_registered(question.collective)
    return int(ffi.cast("intptr_t", choice)), low, high, by_root


def _prepare(context: Context, spec: Spec, root: int, adapts: bool) -> tuple[Any, ...]:
    collective, choice = spec.algorithm.collective, ffi.new("struct choice *")
    choice.counter = stats.counter(collective, str(spec))
    choice.fingerprint = zlib.crc32(str(spec).encode())
    choice.adapts = adapts
    memory: tuple[Any, ...] = ()
    if context.size > 1 and spec.algorithm.build is None:
        natives = {
            "mpi": lib.METHOD_LIBRARY,
            "shm": lib.METHOD_SHM,
            "direct": lib.METHOD_DIRECT,
            "ordered": lib.METHOD_LINEAR,
        }
        choice.method, choice.avoids_cma = natives[spec.name], spec.parameters.get("cma") == "no"
    elif context.size > 1:
        from acollpy.schedule import ScheduleError

        program = spec.program(context.topology, context.rank, root)
        memory = steps, runs = ffi.from_buffer("int[]", program.steps), ffi.from_buffer("int[]", program.runs)
        counts = (len(steps) // 4, len(runs) // 4, program.slices, program.scratch, program.width)
        choice.method, choice.program = lib.METHOD_SCHEDULE, (steps, runs, *counts)
        choice.fingerprint, choice.compare_once = program.fingerprint, not spec.algorithm.builtin
        if not lib.program_valid(ffi.addressof(choice.program), BY_NAME[collective].number, context.rank, context.size):
            raise ScheduleError(f"{collective} {str(spec)!r}: the schedule of rank {context.rank} is out of bounds")
    failures.algorithm_names[choice.fingerprint] = str(spec)
    return choice, *memory
