"""The `direct` algorithm: the lowest rank on each GPU launches one kernel, for a slice of all ranks' buffers.

The ranks finish their streams, exchange handles, and meet again when the kernels have ended. No kernel waits, so ranks
can share a GPU. A rank whose memory can't be exported lends scratch memory instead, and then all work in rounds.
"""

import struct

from acollpy.cuda import driver, ipc, kernels
from acollpy.cuda.driver import CudaError
from acollpy.cuda.gpu import SCRATCH_BYTES, Gpu
from acollpy.cuda.job import Job, piece_of
from acollpy.cuda.team import Team
from acollpy.model.collectives import REDUCTIONS

# Whether a rank lends scratch memory, the generation of its exports, its pitch, and loans for input and output.
_NOTE = struct.Struct("?QQ" + 2 * "QQ64s")
_HALF = SCRATCH_BYTES // 2
# Slices start at multiples of this, which keeps accesses aligned and leaves small calls to one GPU.
_GRAIN = 4096

Lent = tuple[int, list[ipc.Loan]]


def run(team: Team, gpu: Gpu, job: Job) -> None:
    if team.launchers == [team.rank]:  # Nobody else looks at this rank's memory.
        _rounds(team, gpu, job, (0, [ipc.NOTHING] * 2), 0)
    elif lent := _lend(gpu, job):
        _rounds(team, gpu, job, lent, 0)
    else:
        with gpu.temporary(SCRATCH_BYTES, job.stream) as scratch:
            lent = _lend(gpu, job._replace(source=scratch, target=scratch + _HALF, pointers=(None, None)))
            if lent is None:
                raise CudaError("the driver exports no IPC handle, not even for acoll's scratch memory")
            _rounds(team, gpu, job, lent, scratch)


def _lend(gpu: Gpu, job: Job) -> Lent | None:
    source, target = job.pointers
    places = (
        (job.source, source or driver.pointer(job.source)) if job.inputs else None,
        (job.target, target or driver.pointer(job.target)) if job.outputs else None,
    )
    return ipc.caches(gpu)[0].lend(places)


def _rounds(team: Team, gpu: Gpu, job: Job, lent: Lent, scratch: int) -> None:
    link, piece = team.link, piece_of(job.collective, team.size, _HALF)

    def make_ready(start: int) -> None:
        for k in range(job.inputs if scratch else 0):
            length = min(piece, job.block - start)
            driver.copy(scratch + k * piece, job.source + k * job.block + start, length, job.stream)
        driver.finish(job.stream)

    make_ready(0)
    generation, (source, target) = lent
    headers = link.agree(job, _NOTE.pack(bool(scratch), generation, piece if scratch else job.block, *source, *target))
    step = piece if any(headers[note] for note in link.notes) else job.block
    for start in range(0, job.block, step):
        length = min(step, job.block - start)
        if start:
            make_ready(start)
            link.barrier()
        if team.rank in team.launchers:
            _take_slice(team, gpu, job, headers, scratch, start, length)
        link.barrier()
        for k in range(job.outputs if scratch else 0):
            driver.copy(job.target + k * job.block + start, scratch + _HALF + k * piece, length, job.stream)


def _take_slice(team: Team, gpu: Gpu, job: Job, headers: bytearray, scratch: int, start: int, length: int) -> None:
    share = -(-length // (len(team.launchers) * _GRAIN)) * _GRAIN
    first = share * team.launchers.index(team.rank)
    nbytes = min(share, length - first)
    if nbytes <= 0:
        return
    element, op = kernels.reduction(job.element, job.op) if job.collective in REDUCTIONS else (kernels.BYTES, 0)
    function = kernels.function(gpu, "direct.cu", job.collective, element)
    grid = kernels.blocks_for(-(-nbytes // 16)), team.size if job.collective in ("alltoall", "allgather") else 1
    imports, places = ipc.caches(gpu)[1], [0] * (3 * kernels.DIRECT_RANKS)
    with imports.lock:
        for rank, note in enumerate(team.link.notes):
            indirect, generation, pitch, *loans = _NOTE.unpack_from(headers, note)
            if rank == team.rank:
                source, target = (scratch, scratch + _HALF) if scratch else (job.source, job.target)
            else:
                source = imports.address(team.members[rank], generation, *loans[:3]) if loans[0] else 0
                target = imports.address(team.members[rank], generation, *loans[3:]) if loans[3] else 0
            skipped = first if indirect else start + first
            places[3 * rank : 3 * rank + 3] = source + skipped, target + skipped, pitch
        parameter = kernels.DIRECT.pack(nbytes, team.size, op, job.root, *places)
        driver.launch(function, grid, kernels.THREADS, job.stream, parameter)
        driver.finish(job.stream)
