"""The `staged` algorithm for ranks that all have device buffers: chunk by chunk through the host's collective."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from acollpy.cuda import driver
from acollpy.cuda.gpu import PINNED_BYTES, Gpu
from acollpy.cuda.job import Job, piece_of
from acollpy.cuda.mirror import as_bfloat16
from acollpy.cuda.operands import OPS
from acollpy.cuda.team import Team
from acollpy.cuda.views import BFLOAT16
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.model.collectives import COLLECTIVES, REDUCTIONS
from acollpy.runtime.engine import calls
from acollpy.runtime.selection import STAGING


def run(team: Team, gpu: Gpu, job: Job) -> None:
    """While the host works on one chunk, the stream uploads the result of the last and downloads the next.

    A chunk's event follows the upload of the chunk two before it, so two inputs and two outputs are enough.
    """
    team.link.agree(job)
    piece = piece_of(job.collective, team.size, PINNED_BYTES // 4)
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
    if job.collective in REDUCTIONS:
        sbuf, rbuf = _typed(sbuf, job.element), _typed(rbuf, job.element)
    elif job.collective == "bcast":
        sbuf, rbuf = None, sbuf if job.inputs else rbuf
    call = Arguments(COLLECTIVES.index(job.collective), sbuf, rbuf, OPS[job.op], job.root, STAGING)
    calls.replay(team.link.context.binding, call)


def _typed(data: NDArray[np.uint8], element: int) -> Any:
    return as_bfloat16(data.view("V2")) if element == BFLOAT16 else data.view(elements.ELEMENTS[element])
