"""The `mpi` algorithm: hands device pointers to a CUDA-aware library."""

import numpy as np
from mpi4py import MPI

from acollpy.cuda import driver, streams
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import OPS, Job
from acollpy.cuda.team import Team
from acollpy.fallback.methods import original
from acollpy.model.collectives import InPlace
from acollpy.model.elements import ELEMENTS


def run(team: Team, _gpu: Gpu, job: Job) -> None:
    driver.finish(job.stream)  # MPI knows nothing of streams.
    team.link.agree(job)
    own = team.rank * job.block if job.row.in_place is InPlace.OWN_BLOCK else 0
    datatype, in_place = MPI.BYTE, job.source == job.target + own
    if job.row.reduces:  # Bool as bytes has the bitwise ops too.
        datatype = MPI.Datatype.fromcode(np.dtype(ELEMENTS[job.element].replace("bool", "uint8")).char)

    def described(address: int, blocks: int) -> list[object]:
        return [MPI.buffer.fromaddress(address, blocks * job.block), job.block // datatype.size, datatype]

    values = {
        "buf": described(job.source or job.target, 1),
        "sbuf": MPI.IN_PLACE if in_place else described(job.source, job.inputs),
        "rbuf": described(job.target, max(job.inputs * in_place, job.outputs)),
        "op": OPS[job.op],
        "root": job.root,
    }
    status = team.link.context.status
    comm = MPI.Intracomm(MPI.Comm.fromhandle(status.own_comm if streams.is_aside() else status.comm))
    original(job.row.method)(comm, *(values[name] for name in job.row.parameters))
