"""The `direct` algorithm: the lowest rank on each GPU launches one kernel, for a slice of all ranks' buffers.

The ranks finish their streams, exchange handles, and meet again when the kernels have ended. No kernel waits, so ranks
can share a GPU. A rank whose memory isn't exported lends scratch memory instead, and then all work in rounds.
"""

import struct

from acollpy.cuda import driver, ipc, kernels
from acollpy.cuda.gpu import SCRATCH_BYTES, Gpu
from acollpy.cuda.job import Job
from acollpy.cuda.team import Team

# Whether a rank lends scratch memory, the generation of its exports, its pitch, and loans for input and output.
_NOTE = struct.Struct("?QQ" + 2 * "QQ64s")
_HALF = SCRATCH_BYTES // 2
# Slices start at multiples of this, which keeps accesses aligned and leaves small calls to one GPU.
_GRAIN = 4096


def run(team: Team, gpu: Gpu, job: Job) -> None:
    sides = [(job.source, job.views[0])] * bool(job.inputs) + [(job.target, job.views[1])] * bool(job.outputs)
    loans = ipc.caches(gpu)[0].lend(sides, team.borrowers) if team.borrowers else [ipc.Loan(0, 0, b"")]
    if loans:
        _rounds(team, gpu, job, loans[0], loans[-1], 0)
    else:
        with gpu.temporary(SCRATCH_BYTES, job.stream) as scratch:
            _rounds(team, gpu, job, ipc.lasting(scratch), ipc.lasting(scratch + _HALF), scratch)


def _rounds(team: Team, gpu: Gpu, job: Job, source: ipc.Loan, target: ipc.Loan, scratch: int) -> None:
    link, piece, exports = team.link, job.piece(team.size, _HALF), ipc.caches(gpu)[0]

    def make_ready(start: int) -> None:
        for k in range(job.inputs if scratch else 0):
            length = min(piece, job.block - start)
            driver.copy(scratch + k * piece, job.source + k * job.block + start, length, job.stream)
        driver.finish(job.stream)

    make_ready(0)
    generation = exports.generation
    headers = link.agree(job, _NOTE.pack(bool(scratch), generation, piece if scratch else job.block, *source, *target))
    team.compile("direct.cu", job)
    step = piece if any(headers[link.notes.start :: link.notes.step]) else job.block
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
    exports.seen(generation, team.borrowers)


def _take_slice(team: Team, gpu: Gpu, job: Job, headers: bytearray, scratch: int, start: int, length: int) -> None:
    imports = ipc.caches(gpu)[1]
    # The headers have the call, the loans and their generations.
    key = bytes(headers), team.rank, team.members, job.source, job.target, scratch, start
    with imports.lock:
        if key not in imports.derived:
            imports.remember(key, _plan(team, gpu, job, headers, scratch, start, length))
        if launch := imports.derived[key]:
            function, grid, parameter = launch
            driver.launch(function, grid, kernels.THREADS, job.stream, parameter)
            driver.finish(job.stream)


def _plan(
    team: Team, gpu: Gpu, job: Job, headers: bytearray, scratch: int, start: int, length: int
) -> tuple[int, tuple[int, int], bytes] | None:
    """The kernel for this rank's slice, its grid and its parameter. None if the slice is empty."""
    share = -(-length // (len(team.launchers) * _GRAIN)) * _GRAIN
    first = share * team.launchers.index(team.rank)
    nbytes = min(share, length - first)
    imports, places = ipc.caches(gpu)[1], [0] * (3 * kernels.DIRECT_RANKS)
    for rank, (owner, note) in enumerate(zip(team.members, team.link.notes, strict=True)):
        indirect, generation, pitch, *loans = _NOTE.unpack_from(headers, note)
        imports.refresh(owner, generation)
        if rank == team.rank or nbytes <= 0:
            source, target = (scratch, scratch + _HALF) if scratch else (job.source, job.target)
        else:
            source, target = imports.address(owner, *loans[:3]), imports.address(owner, *loans[3:])
        skipped = first if indirect else start + first
        places[3 * rank : 3 * rank + 3] = source + skipped, target + skipped, pitch
    if nbytes <= 0:
        return None
    element, op = kernels.types_for(job)
    grid = kernels.blocks_for(-(-nbytes // 16)), max(job.outputs, 1)
    parameter = kernels.DIRECT.pack(nbytes, team.size, op, job.root, *places)
    return kernels.function(gpu, "direct.cu", job.row.name, element), grid, parameter
