"""Benchmark buffers on a GPU, and the yardstick for them: mpi4py on pinned copies."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

import acoll
from acollpy.bench.buffers import Array, HostBuffers
from acollpy.cuda import driver
from acollpy.cuda.views import memory_of


class CudaBuffers(HostBuffers):
    """CuPy arrays. Making it is collective: a node's ranks take the GPUs that they see in turn."""

    memory = "cuda"

    def __init__(self, comm: MPI.Intracomm) -> None:
        super().__init__()
        reason = driver.missing()
        try:
            import cupy
        except ImportError:
            reason = reason or "CuPy is missing: pip install 'acollpy[cuda]'"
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

    def library(self, comm: MPI.Intracomm, collective: str, arguments: Sequence[Any]) -> Callable[..., None]:
        method = super().library(comm, collective, arguments)
        pairs, on_host = [], []
        for argument in arguments:
            array = memory_of(argument)
            if argument is not MPI.IN_PLACE:
                pinned = np.frombuffer(self._cupy.cuda.alloc_pinned_memory(array.nbytes), array.dtype, len(array))
                pairs.append((array, pinned))
                argument = [pinned, *argument[1:]] if isinstance(argument, list) else pinned
            on_host.append(argument)
        inputs = [] if collective == "bcast" and comm.rank else pairs[:1]
        outputs = [] if collective == ("reduce" if comm.rank else "bcast") else pairs[-1:]

        def call(*_arguments: object) -> None:
            for array, pinned in inputs:
                array.get(out=pinned)
            method(*on_host)
            for array, pinned in outputs:
                array.set(pinned)
            self.finish()

        return call


def buffers_for(comm: MPI.Intracomm, memory: str, shared: bool) -> HostBuffers:
    """Collective."""
    if memory == "cuda" and shared:
        raise ValueError("--shared is for host memory: leave out -d cuda")
    return CudaBuffers(comm) if memory == "cuda" else HostBuffers(shared)
