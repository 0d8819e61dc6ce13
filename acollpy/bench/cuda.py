"""Benchmark buffers on a GPU, and the baseline for them: mpi4py on pinned copies."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.bench.buffers import HostBuffers
from acollpy.bench.workload import Workload
from acollpy.cuda import driver
from acollpy.model.collectives import Flow
from acollpy.model.reference import Array


class CudaBuffers(HostBuffers):
    """CuPy arrays. Making it is collective: a node's ranks take the GPUs that they see in turn."""

    memory = "cuda"

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        reason = driver.missing()
        try:
            import cupy
        except ImportError:
            reason = reason or "CuPy is missing: pip install 'acollpy[cuda12]', or [cuda13]"
        if reason := next(filter(None, comm.allgather(reason)), None):
            raise ValueError(f"can't use -d cuda: {reason}")
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        cupy.cuda.runtime.setDevice(node.Get_rank() % cupy.cuda.runtime.getDeviceCount())
        node.Free()
        self._cupy = cupy
        self.finish: Callable[[], None] = cupy.cuda.get_current_stream().synchronize

    def create(self, count: int, dtype: np.dtype[Any]) -> Any:
        return self._cupy.empty(count, dtype)

    def fill(self, buffer: Any, values: Array | int) -> None:
        if isinstance(values, int):
            buffer.fill(values)
        else:
            buffer.set(values)
        self.finish()

    def holds(self, buffer: Any, values: Array) -> bool:
        return np.array_equal(buffer.get(), values)

    def warm_up(self, comm: MPI.Intracomm) -> None:
        acoll.bcast(comm, self.create(1, np.dtype(np.uint8)))

    def to_the_end(self, function: Callable[..., None]) -> Callable[..., None]:
        finish = self.finish

        def call(*arguments: object, **keywords: object) -> None:
            function(*arguments, **keywords)
            finish()

        return call

    def library(self, work: Workload) -> Callable[..., None]:
        method, allocate = super().library(work), self._cupy.cuda.alloc_pinned_memory
        pinned = [np.frombuffer(allocate(max(array.nbytes, 1)), array.dtype, len(array)) for array in work.arrays]
        arguments, (given, result) = work.arguments_on(pinned), work.layout.views(pinned)
        unchanged = work.layout.in_place and work.collective.flow is Flow.FROM_ROOT and work.comm.rank == 0

        def call(*_arguments: object) -> None:
            if len(given):
                cast(Any, work.input).get(out=given)
            method(*arguments)
            if len(result) and not unchanged:
                cast(Any, work.output).set(result)
            self.finish()

        return call


def buffers_for(comm: MPI.Intracomm, memory: str, shared: bool) -> HostBuffers:
    """Collective."""
    if memory == "cuda" and shared:
        raise ValueError("--shared is for host memory: leave out -d cuda")
    return CudaBuffers(comm) if memory == "cuda" else HostBuffers(shared)
