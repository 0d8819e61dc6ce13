"""Words for what the engine found wrong."""

import os
import sys
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

from acollpy import catalog
from acollpy.model.collectives import COLLECTIVES, TABLE
from acollpy.model.enums import ELEMENTS, OBJECT_OPERATIONS
from acollpy.model.errors import CollectiveTimeout, Error, MismatchError, PeerLostError
from acollpy.runtime.engine import lib

WARN_AFTER = 60.0
_LISTED_RANKS = 32

# By fingerprint, those that this process has run.
algorithm_names: dict[int, str] = {}


def left(rank: int) -> str:
    return f"rank {rank} has exited or freed the communicator without making this call. See its own output for why"


def gave_up(rank: int, code: int = 0) -> str:
    reasons = {
        lib.FAULT_TIMEOUT: "it waited for longer than ACOLL_TIMEOUT",
        lib.FAULT_INTERRUPTED: "it was interrupted",
        lib.FAULT_MEMORY: "it ran out of memory",
    }
    return f"rank {rank} gave up; {reasons.get(code, 'see its own error')}"


def again(error: BaseException, name: str) -> Error:
    """What later calls raise on a communicator that `error` has broken."""
    if isinstance(error, Error):
        return type(error)(f"this communicator failed earlier, in {error}")
    return Error(f"{name} can't be used again, since {type(error).__name__} interrupted its ranks' set-up")


def timed_out(absent: Sequence[int], seconds: float) -> str:
    return f"gave up on {_name(absent)} after {seconds:g} s (ACOLL_TIMEOUT)"


def waiting(absent: Sequence[int]) -> str:
    return f"still waiting for {_name(absent)} after {WARN_AFTER:g} s. Set ACOLL_TIMEOUT to make this an error"


def warn(message: str, strict: bool) -> None:
    """In a `strict` call, a filter that makes warnings errors doesn't end a job that mpi4py would let go on."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning:
        if not strict:
            raise
        print(f"acoll: {message}", file=sys.stderr, flush=True)


def _name(ranks: Sequence[int]) -> str:
    if not ranks:
        return "the other ranks"
    more = f" and {len(ranks) - _LISTED_RANKS} more" if len(ranks) > _LISTED_RANKS else ""
    return ", ".join(f"rank {rank}" for rank in ranks[:_LISTED_RANKS]) + more


def describe(call: Any) -> str:
    """A `struct signature`, as in "allreduce(20 bytes, float32, SUM)"."""
    if call.collective >= len(TABLE):
        return f"unknown {call.collective}()"
    row = TABLE[call.collective]
    facts = ["objects"] if call.objects else [f"{call.bytes} bytes"] if row.sized else []
    if row.reduces:
        facts += [_entry(ELEMENTS, call.element)] * (not call.objects) + [_entry(OBJECT_OPERATIONS, call.op)]
    if row.rooted:
        facts.append(f"root {call.root}")
    return f"{row.name}({', '.join(facts)})"


def _entry(names: Sequence[str], index: int) -> str:
    return names[index] if index < len(names) else f"unknown {index}"


def _algorithm(call: Any) -> str:
    names = catalog.names(COLLECTIVES[call.collective])
    by_fingerprint = {zlib.crc32(name.encode()): name for name in names} | algorithm_names
    return repr(by_fingerprint[call.algorithm]) if call.algorithm in by_fingerprint else "another algorithm"


def _mismatch(failure: Any) -> str:
    (rank, ours), (peer, theirs) = sorted(zip(failure.ranks, failure.calls, strict=True), key=lambda pair: pair[0])
    both = f"rank {rank} is in {describe(ours)}, rank {peer} in {describe(theirs)}"
    if failure.code:
        both = f"in an earlier call, {both.replace(' is ', ' was ')}"
    if ours.collective != theirs.collective:
        return f"{both}. Every rank must call the same collectives in the same order"
    if ours.objects != theirs.objects:
        return f"{both}. Every rank must call the method for objects, or else every rank the one for buffers"
    if ours.objects and describe(ours) != describe(theirs):
        return f"{both}. Every rank must pass the same op and root"
    if describe(ours) != describe(theirs):
        return f"{both}. Every rank must pass the same size, and where they apply the same dtype, op and root"
    if ours.root != theirs.root:
        return f"{both}, but with other counts. Every rank must pass the same counts"
    if ours.algorithm != theirs.algorithm:
        return (
            f"{both}, but by {_algorithm(ours)} and by {_algorithm(theirs)}. "
            "Every rank must force, select and register the same algorithms"
        )
    return f"{both}, but they disagreed on an earlier call, in which neither waited for the other"


def error_for(status: Any, where: str, absent: Sequence[int]) -> Error:
    """The exception for a `struct status` with a failure."""
    failure = status.failure
    fault, (rank, peer) = failure.fault, failure.ranks
    where = f"call {failure.call} on {where}"
    if fault == lib.FAULT_MISMATCH:
        return MismatchError(f"{where}: {_mismatch(failure)}.")
    where += f", {describe(status.call)}"
    if fault == lib.FAULT_PAIR:
        sent, expected = (call.bytes for call in failure.calls)
        return MismatchError(
            f"{where}: rank {rank} sends {sent} bytes to rank {peer}, which expects {expected} bytes. "
            "Each send count must equal its receiver's count."
        )
    if fault == lib.FAULT_TIMEOUT:
        return CollectiveTimeout(f"{where}: {timed_out(absent, status.rules.timeout)}.")
    if fault == lib.FAULT_LEFT:
        return PeerLostError(f"{where}: {left(peer)}.")
    if fault == lib.FAULT_DIED:
        return PeerLostError(f"{where}: the process of rank {peer} has died.")
    if fault == lib.FAULT_GAVE_UP:
        return PeerLostError(f"{where}: {gave_up(peer, failure.code)}.")
    return Error(f"{where}: {_other(fault, peer, failure.code)}.")


def _other(fault: int, peer: int, code: int) -> str:
    if fault == lib.FAULT_SYSTEM:
        return f"can't reach the buffer of rank {peer}: {os.strerror(code)}. ACOLL_SINGLE_COPY=none avoids such access"
    if fault == lib.FAULT_CORRUPT:
        return f"rank {peer} posted an offset or a size that is out of bounds"
    if fault == lib.FAULT_LIBRARY:
        from mpi4py import MPI

        return f"the MPI library failed: {MPI.Get_error_string(code)}"
    if fault == lib.FAULT_MEMORY:
        return "out of memory"
    return "the wait was interrupted, so this communicator can't be used again"
