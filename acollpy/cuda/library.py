"""The `mpi` algorithm: hands device pointers to a CUDA-aware library."""

import numpy as np
from mpi4py import MPI

from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job
from acollpy.cuda.operands import OPS
from acollpy.cuda.team import Team
from acollpy.model.collectives import REDUCTIONS
from acollpy.model.elements import ELEMENTS


def run(team: Team, _gpu: Gpu, job: Job) -> None:
    driver.finish(job.stream)  # MPI knows nothing of streams.
    team.link.agree(job)
    reduces, datatype = job.collective in REDUCTIONS, MPI.BYTE
    if reduces:  # Bool as bytes has the bitwise ops too.
        datatype = MPI.Datatype.fromcode(np.dtype(ELEMENTS[job.element].replace("bool", "uint8")).char)

    def described(address: int, blocks: int) -> list[object]:
        return [MPI.buffer.fromaddress(address, blocks * job.block), job.block // datatype.size, datatype]

    own = team.rank * job.block if job.collective == "allgather" else 0
    arguments: list[object]
    if job.collective == "bcast":
        arguments = [described(job.source if job.inputs else job.target, 1), job.root]
    elif job.source == job.target + own:
        arguments = [MPI.IN_PLACE, described(job.target, max(job.inputs, job.outputs))]
    else:
        arguments = [described(job.source, job.inputs), described(job.target, job.outputs)]
    method = getattr(team.link.context.bootstrap.comm, job.collective.capitalize())
    method(*arguments, *([OPS[job.op]] if reduces else []))
