"""Answers the engine where it can't choose by itself, and turns a schedule into what it runs."""

import functools
import zlib
from typing import Any

from acollpy import catalog
from acollpy.catalog import Spec
from acollpy.model.collectives import BY_NAME, COLLECTIVES
from acollpy.model.enums import METHODS
from acollpy.model.topology import Topology
from acollpy.runtime import context, failures
from acollpy.runtime.engine import ffi, lib
from acollpy.runtime.selection import Question


def answer(address: int, question_at: int, name: str | None, answer_at: int) -> bool:
    """See choice_asker in cext/engine/choice.h. It fills in the `struct answer`, and says whether that has a choice."""
    asked, given = ffi.cast("struct question *", question_at), ffi.cast("struct answer *", answer_at)
    question = Question(COLLECTIVES[asked.collective], asked.nbytes, asked.element, asked.op, asked.root)
    own, algorithm = context.at(address), ffi.string(asked.algorithm).decode() if asked.algorithm else None
    selection, rooted = own.selection, BY_NAME[question.collective].rooted
    if name is not None:
        spec = selection.usable(name, question)
    else:
        forced = selection.forced(question, algorithm)
        spec = forced.spec if forced else None
        if selection.selector and not (forced and forced.source != "selector"):
            given.low = given.high = question.nbytes
    by_root = rooted and spec is not None and spec.algorithm.build is not None
    # A user's schedule that was passed over may accept another root.
    given.by_root |= by_root or (rooted and catalog.has_registered(question.collective))
    if spec:
        key = (spec, own.topology, own.rank, question.root if by_root else 0)
        given.choice = (own.memory.get(key) or own.memory.setdefault(key, _prepare(*key)))[0]
    return spec is not None


@functools.lru_cache(256)
def _prepare(spec: Spec, topology: Topology, rank: int, root: int) -> tuple[Any, ...]:
    """A `struct choice`, and the memory that it points to."""
    row, choice = BY_NAME[spec.algorithm.collective], ffi.new("struct choice *")
    choice.counter = lib.counter_for(row.number, str(spec).encode())
    choice.fingerprint, choice.method = zlib.crc32(str(spec).encode()), lib.METHOD_SHM
    memory: tuple[Any, ...] = ()
    if topology.size > 1 and spec.algorithm.build is None:
        choice.method = METHODS.index(catalog.NATIVE_METHODS.get(spec.name, "linear"))
        choice.avoids_cma = spec.parameters.get("cma") == "no"
    elif topology.size > 1:
        from acollpy.schedule import ScheduleError

        program = spec.program(topology, rank, root)
        memory = steps, runs = ffi.from_buffer("int[]", program.steps), ffi.from_buffer("int[]", program.runs)
        counts = (len(steps) // 4, len(runs) // 4, program.slices, program.scratch, program.width)
        choice.method, choice.program = lib.METHOD_SCHEDULE, (steps, runs, *counts)
        choice.fingerprint, choice.compare_once = program.fingerprint, not spec.algorithm.builtin
        if not lib.program_valid(ffi.addressof(choice.program), row.number, rank, topology.size):
            raise ScheduleError(f"{row.name} {str(spec)!r}: the schedule of rank {rank} is out of bounds")
    failures.algorithm_names[choice.fingerprint] = str(spec)
    return choice, *memory
