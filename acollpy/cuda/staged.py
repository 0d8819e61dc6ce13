"""The `staged` algorithm for ranks that all have device buffers: chunk by chunk through the host's collective."""

from typing import Any

from acollpy.cuda import driver
from acollpy.cuda.gpu import PINNED_BYTES, Gpu
from acollpy.cuda.job import OPS, Job
from acollpy.cuda.team import Team
from acollpy.cuda.views import dtype_named
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import InPlace
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import STAGING


def run(team: Team, gpu: Gpu, job: Job) -> None:
    """While the host works on one chunk, the stream uploads the result of the last and downloads the next.

    A chunk's event follows the upload of the chunk two before it, so two inputs and two outputs are enough.
    """
    team.link.agree(job)
    piece = job.piece(team.size, PINNED_BYTES // 4)
    chunks = [(start, min(piece, job.block - start)) for start in range(0, job.block, piece)]
    with gpu.pinned.lend() as pinned, gpu.events.lend() as even, gpu.events.lend() as odd:
        inputs, outputs = pinned.reshape(2, 2, -1)
        events = (even, odd)

        def download(index: int) -> None:
            start, length = chunks[index]
            for k in range(job.inputs):
                into = inputs[index % 2].ctypes.data + k * length
                driver.copy(into, job.source + k * job.block + start, length, job.stream)
            driver.call("cuEventRecord", events[index % 2], job.stream)

        download(0)
        for index, (start, length) in enumerate(chunks):
            if index + 1 < len(chunks):
                download(index + 1)
            driver.call("cuEventSynchronize", events[index % 2])
            result = outputs[index % 2][: job.outputs * length]
            _host_call(team, job, inputs[index % 2][: job.inputs * length], result)
            for k in range(job.outputs):
                driver.copy(job.target + k * job.block + start, result.ctypes.data + k * length, length, job.stream)
        driver.finish(job.stream)


def _host_call(team: Team, job: Job, sbuf: Any, rbuf: Any) -> None:
    if job.row.reduces:
        sbuf, rbuf = (data.view(dtype_named(elements.ELEMENTS[job.element])) for data in (sbuf, rbuf))
    elif job.row.in_place is InPlace.ALWAYS:
        sbuf, rbuf = None, sbuf if job.inputs else rbuf
    calls.replay(team.link.context, Arguments(job.row.number, sbuf, rbuf, OPS[job.op], job.root, STAGING))
