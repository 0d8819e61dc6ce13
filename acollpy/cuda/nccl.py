"""The `nccl` algorithm, through CuPy's binding."""

import ctypes
from typing import Any

from acollpy.catalog.device import NCCL_OPS, NCCL_TYPES, as_real
from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job, Unavailable
from acollpy.cuda.team import Team

_BYTE = NCCL_TYPES["uint8"]


def _connect(team: Team) -> Any:
    """NCCL takes the device of the current context."""
    from cupy.cuda import nccl

    name = communicator = reason = None
    try:
        name = nccl.get_unique_id() if team.rank == 0 else None
    except nccl.NcclError as error:
        reason = str(error)
    if name := team.link.share(name)[0]:
        try:
            communicator = nccl.NcclCommunicator(team.size, name, team.rank)
            # CuPy would destroy it as Python ends, which waits for ranks that may be gone.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(communicator))
        except nccl.NcclError as error:
            reason = str(error)
    if reason := team.link.objection(reason):
        raise Unavailable(f"NCCL can't connect the ranks: {reason}")
    return communicator


def run(team: Team, gpu: Gpu, job: Job) -> None:
    team.link.agree(job)
    communicator = team.resource("nccl", _connect)
    if job.collective == "bcast":
        buffer = job.source if job.inputs else job.target
        communicator.broadcast(buffer, buffer, job.block, _BYTE, job.root, job.stream)
    elif job.collective == "allgather":
        communicator.allGather(job.source, job.target, job.block, _BYTE, job.stream)
    elif job.collective != "alltoall":
        _reduce(communicator, team.rank, job)
    elif job.source != job.target:
        _alltoall(communicator, job)
    else:
        with gpu.temporary(job.block * job.inputs, job.stream) as copy:
            driver.copy(copy, job.source, job.block * job.inputs, job.stream)
            _alltoall(communicator, job._replace(source=copy))


def _reduce(communicator: Any, rank: int, job: Job) -> None:
    name, operation = as_real(job.element, job.op)
    bits = int("".join(filter(str.isdigit, name)))
    how = (8 * job.block // bits, NCCL_TYPES[name], NCCL_OPS[operation], job.stream)
    if job.collective == "allreduce":
        communicator.allReduce(job.source, job.target, *how)
        return
    # In place, NCCL leaves the result in this rank's own block, and MPI in the first.
    result = job.source + rank * job.block if job.source == job.target else job.target
    communicator.reduceScatter(job.source, result, *how)
    driver.copy(job.target, result, job.block, job.stream)


def _alltoall(communicator: Any, job: Job) -> None:
    from cupy.cuda import nccl

    nccl.groupStart()
    try:
        for peer in range(job.inputs):
            communicator.send(job.source + peer * job.block, job.block, _BYTE, peer, job.stream)
            communicator.recv(job.target + peer * job.block, job.block, _BYTE, peer, job.stream)
    finally:
        nccl.groupEnd()
