"""The `nccl` algorithm, through CuPy's binding."""

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from acollpy.catalog.device import NCCL_OPS, NCCL_TYPES, as_real
from acollpy.cuda import driver, order
from acollpy.cuda.gpu import Gpu, keep_for_good
from acollpy.cuda.job import Job, Unavailable
from acollpy.cuda.team import Team
from acollpy.cuda.watchdog import Watchdog

_BYTE = NCCL_TYPES["uint8"]


def _connect(team: Team, gpu: Gpu) -> Watchdog:
    from cupy.cuda import nccl

    name = communicator = reason = None
    try:
        name = nccl.get_unique_id() if team.rank == 0 else None
    except nccl.NcclError as error:
        reason = str(error)
    if name := team.link.share(name)[0]:
        try:
            communicator = _interruptibly(team, gpu, lambda: nccl.NcclCommunicator(team.size, name, team.rank))
        except nccl.NcclError as error:
            reason = str(error)
    if reason := team.link.objection(reason):
        raise Unavailable(f"NCCL can't connect the ranks: {reason}")
    return Watchdog(gpu, communicator)


def _interruptibly(team: Team, gpu: Gpu, make: Callable[[], object]) -> object:
    """A communicator that is being made can't be aborted, so a thread makes it, and may be left behind."""
    made: Future[object] = Future()

    def run() -> None:
        try:
            with gpu:  # NCCL takes the device of the current context.
                keep_for_good(communicator := make())  # Destroying it would wait for ranks that may be gone.
            made.set_result(communicator)
        except Exception as error:
            made.set_exception(error)

    threading.Thread(target=run, name="acoll-nccl-set-up", daemon=True).start()
    pauses = team.link.pauses()
    while not made.done():
        if error := team.link.trouble("setting up NCCL", next(pauses), team.link.timeout):
            raise error
    return made.result()


def needs_copy(job: Job) -> bool:
    """Sends and receives can't share memory."""
    return job.source == job.target and job.inputs > 1 and job.outputs > 1


def run(team: Team, gpu: Gpu, job: Job) -> None:
    with order.turn(gpu, team.link, job), contextlib.ExitStack() as stack:
        watchdog = team.resource("nccl", functools.partial(_connect, gpu=gpu))
        if needs_copy(job):
            copy = stack.enter_context(gpu.temporary(job.block * job.inputs, job.stream))
            driver.copy(copy, job.source, job.block * job.inputs, job.stream)
            job = job._replace(source=copy, waits=True)
        if not driver.is_capturing(job.stream):
            stack.enter_context(watchdog.watching(team.link, job))
        _LAUNCHES[job.row.name](watchdog.communicator, team.rank, job)


def _reduction(job: Job) -> tuple[int, int, int, int]:
    name, operation = as_real(job.element, job.op)
    bits = int("".join(filter(str.isdigit, name)))
    return 8 * job.block // bits, NCCL_TYPES[name], NCCL_OPS[operation], job.stream


def _allreduce(communicator: Any, _rank: int, job: Job) -> None:
    communicator.allReduce(job.source, job.target, *_reduction(job))


def _reduce_scatter_block(communicator: Any, rank: int, job: Job) -> None:
    # In place, NCCL leaves the result in this rank's own block, and MPI in the first.
    result = job.source + rank * job.block if job.source == job.target else job.target
    communicator.reduceScatter(job.source, result, *_reduction(job))
    driver.copy(job.target, result, job.block, job.stream)


def _allgather(communicator: Any, _rank: int, job: Job) -> None:
    communicator.allGather(job.source, job.target, job.block, _BYTE, job.stream)


def _bcast(communicator: Any, _rank: int, job: Job) -> None:
    buffer = job.source or job.target
    communicator.broadcast(buffer, buffer, job.block, _BYTE, job.root, job.stream)


def _alltoall(communicator: Any, _rank: int, job: Job) -> None:
    from cupy.cuda import nccl

    nccl.groupStart()
    try:
        for peer in range(job.inputs):
            communicator.send(job.source + peer * job.block, job.block, _BYTE, peer, job.stream)
            communicator.recv(job.target + peer * job.block, job.block, _BYTE, peer, job.stream)
    finally:
        nccl.groupEnd()


_LAUNCHES: dict[str, Callable[[Any, int, Job], None]] = {
    launch.__name__[1:]: launch for launch in (_allreduce, _reduce_scatter_block, _allgather, _bcast, _alltoall)
}
