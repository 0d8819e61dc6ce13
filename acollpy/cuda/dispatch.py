"""Takes a call with device buffers from the engine's entry to an algorithm.

A call that has a device algorithm asks first whether all ranks bring device buffers. If some don't, or if staging is
all that there is, the rank makes the one host call that a rank with host buffers would make.
"""

import functools
from collections.abc import Callable

from acollpy import catalog
from acollpy.catalog.device import ON_DEVICE, SPINNING
from acollpy.cuda import direct, driver, flagged, library, mirror, nccl, packing, staged, streams
from acollpy.cuda.gpu import Gpu, keep_for_good
from acollpy.cuda.job import Job, Unavailable
from acollpy.cuda.prepared import Prepared, Views, cuda_views, is_in_place, prepare
from acollpy.cuda.streams import stream_of
from acollpy.cuda.team import Team, team_of
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import InPlace, Shape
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
_EMPTY = "its buffers are empty"


class _Streams:
    """Around a call's work on `stream`. The other buffer's stream comes before it, and goes on after it."""

    def __init__(self, gpu: Gpu, call: Arguments, found: Prepared) -> None:
        first, last = found.sides[0].view, found.sides[-1].view
        self._gpu, self.stream, self._other = gpu, stream_of(first), stream_of(last)
        # MPI's result is complete on return, and a program may go on in another stream than the one that was guessed.
        self.waits = call.as_mpi or found.packs or streams.is_aside() or first.guessed or last.guessed

    def __enter__(self) -> "_Streams":
        self._gpu.order(self._other, self.stream)
        self.capturing = driver.is_capturing(self.stream)
        return self

    def __exit__(self, kind: object, *_error: object) -> None:
        if kind is None:
            self._gpu.order(self.stream, self._other)
            if self.waits and not self.capturing:
                driver.finish(self.stream)


def between_groups(call: Arguments, library_call: Callable[[Arguments], None]) -> None:
    """Make a call that only the library can."""
    if any(views := cuda_views(call)):
        mirror.run(call, *views, library_call)
    else:
        library_call(call)


def run(context: Context, call: Arguments, views: Views, found: Prepared | None = None) -> None:
    """On a context that is set up. A nonblocking call has been read already."""
    rank, size, (sent, received) = context.rank, context.size, views
    if call.algorithm is not None:
        catalog.parse(call.collective, call.algorithm, None)
    host_call = functools.partial(calls.replay, context)
    try:
        found = found or prepare(call, sent, received, rank, size)
    except (TypeError, ValueError, BufferError):
        if not call.as_mpi:
            raise
        # mpi4py may take it, but it trusts counts, and would overrun a host copy. So acoll's own rules apply.
        mirror.run(call._replace(algorithm=STAGING, as_mpi=False), sent, received, host_call)
        return
    if (why := _on_device(context, call, found)) is not None:
        row, receive = call.row, found.receive
        writes = bool(receive and row.sources(rank, size, found.root))
        whole = row.regular and receive and not receive.items and receive.nbytes == receive.view.nbytes
        reads = (is_in_place(call) and row.has_input(rank, found.root)) or (writes and not whole)
        # The engine applies another op itself only if no algorithm is named, and ranks with host buffers name none.
        unnamed = found.op == lib.OP_OTHER and call.algorithm is None
        on_host = call if unnamed else call._replace(algorithm=_host_algorithm(context, call, why))
        mirror.run(on_host, sent, received, host_call, reads=reads, writes=writes)
        stats.count(row.name, "staged", "pinned", found.moved)


def _on_device(context: Context, call: Arguments, found: Prepared) -> str | None:
    """Make the call, or return why this rank has to go through the host."""
    if call.collective not in ON_DEVICE:
        return ""
    if found.on_host:
        return "one of its buffers is in host memory"
    if found.op == lib.OP_OTHER:
        return "only the MPI library can apply this op to this datatype"
    gpu = found.sides[0].view.gpu
    if found.sides[-1].view.gpu is not gpu and found.block:
        return "sbuf and rbuf are on different GPUs"
    if context.size == 1:
        return _alone(call, found, gpu)
    team = team_of(context)
    if not team.busy.acquire(blocking=False):
        raise Error("another thread is in a collective on this communicator; give each thread its own")
    try:
        return _together(team, call, found, gpu)
    finally:
        team.busy.release()


def _host_algorithm(context: Context, call: Arguments, why: str) -> str:
    if context.size > 1:
        forced = call.algorithm or context.selection.by_variable.get(call.collective)
        spec = catalog.parse(call.collective, forced or "staged", None)
        if "host" not in spec.algorithm.memories:
            if spec.name != "staged" and why != _EMPTY:
                raise ValueError(f"{call.collective} can't run {spec.name!r} here: {why}")
            return STAGING
    return call.algorithm or STAGING


def _alone(call: Arguments, found: Prepared, gpu: Gpu) -> str | None:
    """With one rank a call is a copy, unless it has to pack, or to bring the operand of a logical op to 0 or 1."""
    if lib.OP_LAND <= found.op <= lib.OP_LXOR or found.packs:
        return ""
    if (send := found.send) and (receive := found.receive) and found.block:
        with gpu, _Streams(gpu, call, found) as on:
            driver.copy(receive.address, send.address, found.block, on.stream)
    stats.count(call.collective, "direct", "local", found.block)
    return None


def _together(team: Team, call: Arguments, found: Prepared, gpu: Gpu) -> str | None:
    link = team.link
    link.context.check()
    if not found.block:  # Empty arrays may not say where they are, and the engine's comparison is all that is left.
        return _EMPTY
    if team.gpu not in (None, gpu):
        if link.one_node:
            return "its buffers are on another GPU than those of the communicator's first call"
        raise ValueError("the buffers are on another GPU than in this communicator's first call; use a comm.Dup()")
    with gpu:
        if team.gpu is None or found.packs:
            why = "this call packs its buffers" if found.packs else "a first call sets the ranks up"
            mirror.refuse_capture(stream_of(found.sides[0].view), why)
        if link.one_node and not calls.all_on_device(link.context):
            return "some ranks have host buffers"
        try:
            if team.gpu is None:
                team.survey(gpu)
                team.gpu = gpu
            with _Streams(gpu, call, found) as on:
                refusal = _attempt(team, gpu, call, found, on)
        except BaseException as error:
            keep_for_good(found)  # A late peer may still read or write the buffers.
            team.give_up(error)
            raise
    if refusal:
        raise refusal
    team.warn_of_staging(call.as_mpi)
    return None


def _job(team: Team, call: Arguments, found: Prepared, name: str, on: _Streams) -> Job:
    """The addresses hold if nothing is packed."""
    row, block, send, receive = call.row, found.block, found.send, found.receive
    inputs = row.has_input(team.rank, found.root) * (team.size if row.input is Shape.BLOCKS else 1)
    outputs = bool(receive) * (team.size if row.output is Shape.BLOCKS else 1)
    source = send.address if send else 0
    if inputs and receive and not send:
        send, source = receive, receive.address + (team.rank * block if row.in_place is InPlace.OWN_BLOCK else 0)
    places = (source, inputs, receive.address if receive else 0, outputs, on.stream, on.waits)
    views = (send.view if send else None, receive.view if receive else None)
    return Job(row, name, block, found.element, found.op, found.root, *places, views)


def _attempt(team: Team, gpu: Gpu, call: Arguments, found: Prepared, on: _Streams) -> Exception | None:
    """Returns the error of a call that all ranks refuse, which leaves the communicator usable."""
    question = Question(call.collective, found.nbytes, found.element, found.op, found.root, "cuda")
    while True:
        try:
            name = team.choose(question, call.algorithm)
            job = _job(team, call, found, name, on)
            if on.capturing:
                _check_capture(team, name, name == "nccl" and nccl.needs_copy(job))
        except Exception as error:  # A selector may raise anything.
            # Peers expect a header from a rank that has announced device buffers.
            team.link.agree(_job(team, call, found, "refused", on))
            return error
        algorithm, transport = _ALGORITHMS[name]
        try:
            if found.packs:
                with packing.packed(found, job) as ready:
                    algorithm(team, gpu, ready)
            else:
                algorithm(team, gpu, job)
        except Unavailable as reason:
            team.rule_out({name: str(reason)})
            continue
        stats.count(question.collective, name, transport, found.nbytes)
        return None


def _check_capture(team: Team, name: str, copies: bool) -> None:
    if name not in SPINNING or copies:
        raise ValueError(f"a CUDA graph can't capture this call by {name!r}, which waits for the GPU")
    if not team.holds(name):
        raise ValueError(f"a CUDA graph can't capture the first call by {name!r}; make one before the capture")
