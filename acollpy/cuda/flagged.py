"""The `packet` and `two_shot` algorithms, whose kernels wait for each other on flags. The hosts don't wait for them."""

import functools

from acollpy.cuda import driver, kernels, order
from acollpy.cuda.driver import CONSTANTS, CudaError
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job, Unavailable
from acollpy.cuda.kernels import BLOCKS, HEADER_BYTES, THREADS, TILE
from acollpy.cuda.team import Team
from acollpy.model.errors import CollectiveTimeout
from acollpy.runtime import failures

# Seconds for which a kernel spins when ACOLL_TIMEOUT is unset.
PATIENCE = 600.0


class Workspace:
    """One rank's inboxes and flags for one algorithm. Fill in `peers`, with every rank's address, before a launch."""

    def __init__(self, gpu: Gpu, algorithm: str, rank: int, size: int, stream: int) -> None:
        self._gpu, self._algorithm, self._rank, self._size = gpu, algorithm, rank, size
        slots = 2 * size * BLOCKS * (2 * THREADS if algorithm == "packet" else TILE)
        self.address = driver.fetch("cuMemAlloc_v2", HEADER_BYTES + 16 * slots)
        driver.call("cuMemsetD8Async", self.address, 0, HEADER_BYTES + 16 * slots, stream)
        driver.finish(stream)
        self.peers: list[int] = []
        self._fault_address = driver.fetch("cuMemHostAlloc", 4, CONSTANTS["CU_MEMHOSTALLOC_DEVICEMAP"])
        self._fault = driver.ffi.cast("int *", self._fault_address)
        self._fault[0] = 0
        self._patience = PATIENCE
        driver.causes.append(self.check)

    def launch(self, job: Job, patience: float) -> None:
        """Two kernels must not run at once."""
        element, op = kernels.types_for(job)
        function = kernels.function(self._gpu, "flagged.cu", f"{self._algorithm}_{job.row.name}", element)
        vectors = -(-job.block // 16)
        if self._algorithm == "packet":
            tile, blocks = 0, -(-vectors // THREADS)
        else:
            tile = min(-(-vectors // (self._size * BLOCKS * THREADS)) * THREADS, TILE)
            blocks = min(-(-vectors // (self._size * tile)), BLOCKS)
        peers = self.peers + [0] * (kernels.FLAGGED_RANKS - self._size)
        waiting = (self._fault_address, int(min(patience, 1e9) * 1e9))
        parameter = kernels.FLAGGED.pack(
            job.source, job.target, job.block, *waiting, self._rank, self._size, op, tile, *peers
        )
        driver.launch(function, (blocks, 1), THREADS, job.stream, parameter)
        self._patience = patience

    def check(self) -> None:
        if peer := self._fault[0]:
            raise CollectiveTimeout(
                f"an earlier {self._algorithm} kernel {failures.timed_out([peer - 1], self._patience)}. "
                "It has ended with an error, so this process can't use its GPU any more."
            )


def _connect(team: Team, gpu: Gpu, job: Job) -> Workspace:
    workspace, handle, reason = None, b"", None
    try:
        workspace = Workspace(gpu, job.algorithm, team.rank, team.size, job.stream)
        handle = driver.export(workspace.address)[1]
    except CudaError as error:
        reason = str(error)
    handles = team.link.share(handle)
    if workspace and all(handles):
        try:
            workspace.peers = [
                workspace.address if rank == team.rank else driver.open_handle(theirs)
                for rank, theirs in enumerate(handles)
            ]
        except CudaError as error:
            reason = str(error)
    if (reason := team.link.objection(reason)) or workspace is None:
        raise Unavailable(f"its workspace can't be set up: {reason}")
    return workspace


def run(team: Team, gpu: Gpu, job: Job) -> None:
    with order.turn(gpu, team.link, job):
        team.compile("flagged.cu", job)
        workspace = team.resource(job.algorithm, functools.partial(_connect, gpu=gpu, job=job))
        workspace.check()
        workspace.launch(job, team.link.timeout or PATIENCE)
