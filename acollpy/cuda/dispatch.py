"""Takes a call with device buffers from the engine's entry to an algorithm.

A call that has a device algorithm asks first whether all ranks bring device buffers. If some don't, or if staging is
all that there is, the rank makes the one host call that a rank with host buffers would make.
"""

import functools
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from acollpy import catalog
from acollpy.catalog.device import ON_DEVICE
from acollpy.cuda import direct, driver, flagged, library, mirror, nccl, operands, packing, staged
from acollpy.cuda.driver import CudaError
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job, Unavailable, blocks
from acollpy.cuda.operands import Operands
from acollpy.cuda.streams import stream_of
from acollpy.cuda.team import Team, team_of
from acollpy.cuda.views import ForeignMemory, View, view_of
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import REDUCTIONS, ROOTED
from acollpy.model.errors import Error
from acollpy.runtime import stats
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, lib
from acollpy.runtime.selection import STAGING, Question

# Each algorithm, and its transport in the statistics.
_ALGORITHMS: dict[str, tuple[Callable[[Team, Gpu, Job], None], str]] = {
    "staged": (staged.run, "pinned"),
    "mpi": (library.run, "mpi"),
    "nccl": (nccl.run, "nccl"),
    "direct": (direct.run, "ipc"),
    "packet": (flagged.run, "ipc"),
    "two_shot": (flagged.run, "ipc"),
}
_CAPTURABLE = ("nccl", "packet", "two_shot")
_EMPTY = "its buffers are empty"
# A late peer may still read or write the buffers of a failed call.
_abandoned: list[Operands] = []


def run(comm: Any, call: Arguments) -> bool:
    """False, with nothing done, if a wrapped communicator is given memory that CUDA doesn't know."""
    try:
        sent, received = _views(call)
        if sent is None and received is None:
            raise ForeignMemory(f"a buffer of {call.collective} is neither in host memory nor in CUDA's")
        _run(comm, call, sent, received)
    except ForeignMemory:
        if call.strict:
            return False
        raise
    except CudaError:
        flagged.check()
        raise
    return True


def between_groups(call: Arguments, library_call: Callable[[Arguments], None]) -> None:
    """Make a call on an intercommunicator."""
    try:
        sent, received = _views(call)
    except ForeignMemory:
        sent = received = None
    if sent is None and received is None:
        library_call(call)
    else:
        mirror.run(call, sent, received, library_call)


def _views(call: Arguments) -> tuple[View | None, View | None]:
    received = view_of(call.rbuf, "buf" if call.collective == "bcast" else "rbuf")
    if call.sbuf is None or call.sbuf is MPI.IN_PLACE:
        return None, received
    return received if call.sbuf is call.rbuf else view_of(call.sbuf, "sbuf"), received


def _run(comm: Any, call: Arguments, sent: View | None, received: View | None) -> None:
    context: Context | None = calls.owner_of(comm)
    rank, size = (context.rank, context.size) if context else (0, 1)
    if call.algorithm is not None:
        catalog.parse(call.collective, call.algorithm, None)
    found = operands.read(call, sent, received, rank, size) if call.collective in ON_DEVICE else None
    if found is None or received is None:
        why = "one of its buffers is in host memory, or they don't match" if call.collective in ON_DEVICE else ""
    elif call.collective in REDUCTIONS and not _has_kernel(found):
        why = "only the MPI library can apply this op to this datatype"
    elif sent and sent.gpu is not received.gpu and found.block:
        why = "sbuf and rbuf are on different GPUs"
    elif context is None or size == 1:
        if _alone(call, found, received.gpu):
            return
        why = ""
    else:
        team = team_of(context)
        if not team.busy.acquire(blocking=False):
            raise Error("another thread is in a collective on this communicator; give each thread its own")
        try:
            why = _together(team, call, found, received.gpu)
        finally:
            team.busy.release()
        if not why:
            return
    _as_host(context, comm, call, sent, received, why)


def _has_kernel(found: Operands) -> bool:
    return found.op != lib.OP_OTHER and bool(lib.reduce_supports(found.element, found.op))


def _as_host(
    context: Context | None, comm: Any, call: Arguments, sent: View | None, received: View | None, why: str
) -> None:
    collective, rank = call.collective, context.rank if context else 0

    def host_call(copied: Arguments) -> None:
        algorithm = STAGING if call.algorithm is None else call.algorithm
        if context and context.size > 1:
            forced = call.algorithm or dict(context.selection.settings.algorithms).get(collective)
            spec = catalog.parse(collective, forced or "staged", None)
            if "host" not in spec.algorithm.memories:
                if spec.name != "staged" and why != _EMPTY:
                    raise ValueError(f"{collective} can't run {spec.name!r} here: {why}")
                algorithm = STAGING
        # A wrapped communicator trusts counts, and would overrun a host copy. Only for ops does its leniency matter.
        lenient = call.strict and collective in REDUCTIONS and _fit(call, sent, received, context)
        calls.replay(context.binding if context else comm, copied._replace(algorithm=algorithm, strict=lenient))

    written = collective not in ROOTED or (rank == call.root) == (collective == "reduce")
    whole = received is not None and received.strides is None and not isinstance(call.rbuf, list | tuple)
    fresh = collective == "bcast" or (collective in ON_DEVICE and not operands.is_in_place(call))
    overwritten = written and whole and fresh
    mirror.run(call, sent, received, host_call, written=written, overwritten=overwritten, memory_order=call.strict)
    stats.count(collective, "staged", "pinned", _nbytes(call, sent, received, context.size if context else 1))


def _nbytes(call: Arguments, sent: View | None, received: View | None, size: int) -> int:
    """For the statistics: the call's size if it uses all of its device array."""
    view = sent if sent and not (call.collective.startswith("allgather") and received) else received
    cut = call.collective == "alltoall" or (call.collective.startswith("allgather") and view is received)
    return view.nbytes // (size if cut else 1) if view else 0


def _fit(call: Arguments, sent: View | None, received: View | None, context: Context | None) -> bool:
    """Whether a reduction's counts are within its device arrays."""
    cut = context.size if context and call.collective == "reduce_scatter_block" else 1
    return operands.fits(call.sbuf, sent, cut) and operands.fits(
        call.rbuf, received, cut if operands.is_in_place(call) else 1
    )


def _alone(call: Arguments, found: Operands, gpu: Gpu) -> bool:
    """With one rank a call is a copy, unless it has to pack, or to bring the operand of a logical op to 0 or 1."""
    send, receive = found.send, found.receive
    if lib.OP_LAND <= found.op <= lib.OP_LXOR or any(side and side.scattered for side in (send, receive)):
        return False
    if send and receive and send is not receive and found.block:
        stream, other = stream_of(receive.view), stream_of(send.view)
        with gpu:
            _join(gpu, other, stream)
            driver.copy(receive.address, send.address, found.block, stream)
            _part(gpu, found, stream, other)
    stats.count(call.collective, "direct", "local", found.block)
    return True


def _together(team: Team, call: Arguments, found: Operands, gpu: Gpu) -> str:
    """Run a device algorithm. Returns "", or else why this rank has to go through the host."""
    link = team.link
    link.context.check()
    if not found.block:  # Empty arrays may not say where they are, and the engine's comparison is all that is left.
        return _EMPTY
    if team.gpu not in (None, gpu):
        if link.one_node:
            return "its buffers are on another GPU than those of the communicator's first call"
        raise ValueError("the buffers are on another GPU than in this communicator's first call; use a comm.Dup()")
    first, second = found.receive or found.send, found.send or found.receive
    assert first and second
    stream, other = stream_of(first.view), stream_of(second.view)
    with gpu:
        capturing, packs = driver.is_capturing(stream), first.scattered or second.scattered
        if capturing and (team.gpu is None or packs):
            mirror.refuse_capture(stream, "this call packs its buffers" if packs else "a first call sets the ranks up")
        if link.one_node and not calls.all_on_device(link.context.binding):
            return "some ranks have host buffers"
        try:
            if team.gpu is None:
                team.survey(gpu)
                team.gpu = gpu
            _join(gpu, other, stream)
            refusal = _attempt(team, gpu, call, found, stream, capturing, packs)
            _part(gpu, found, stream, other)
        except BaseException:
            _abandoned.append(found)
            team.give_up()
            raise
    if refusal:
        raise refusal
    return ""


def _join(gpu: Gpu, other: int, stream: int) -> None:
    if other != stream:
        gpu.order(other, stream)


def _part(gpu: Gpu, found: Operands, stream: int, other: int) -> None:
    _join(gpu, stream, other)
    send, receive = found.send, found.receive
    unknown = (send and not send.view.knows_stream) or (receive and not receive.view.knows_stream)
    if unknown and not driver.is_capturing(stream):
        driver.finish(stream)


def _attempt(
    team: Team, gpu: Gpu, call: Arguments, found: Operands, stream: int, capturing: bool, packs: bool
) -> Exception | None:
    """Returns the error of a call that all ranks refuse, which leaves the communicator usable."""
    collective, (send, receive, block, element, op, root, offset) = call.collective, found
    inputs, outputs = blocks(collective, team.size, team.rank == root)
    nbytes = block * team.size if collective == "reduce_scatter_block" else block
    question = Question(collective, nbytes, element, op, root, "cuda")
    job = functools.partial(Job, collective)
    while True:
        try:
            name = team.choose(question, call.algorithm)
            if capturing:
                _check_capture(team, name, collective == "alltoall" and found.send is found.receive)
        except Exception as error:  # A selector may raise anything.
            # Peers expect a header from a rank that has announced device buffers.
            team.link.agree(job("refused", block, element, op, root, 0, 0, 0, 0, stream))
            return error
        algorithm, transport = _ALGORITHMS[name]
        try:
            if packs:
                with packing.packed(found, stream) as (source, target):
                    algorithm(team, gpu, job(name, block, element, op, root, source, inputs, target, outputs, stream))
            else:
                source, target = send.address + offset if send else 0, receive.address if receive else 0
                pointers = (send.view.pointer if send else None, receive.view.pointer if receive else None)
                algorithm(
                    team, gpu, job(name, block, element, op, root, source, inputs, target, outputs, stream, pointers)
                )
        except Unavailable as reason:
            team.rule_out(name, str(reason))
            continue
        stats.count(collective, name, transport, nbytes)
        return None


def _check_capture(team: Team, name: str, copies: bool) -> None:
    if name not in _CAPTURABLE or copies:
        raise ValueError(f"a CUDA graph can't capture this call by {name!r}, which waits for the GPU")
    if not team.holds(name):
        raise ValueError(f"a CUDA graph can't capture the first call by {name!r}; make one before the capture")
