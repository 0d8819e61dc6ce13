"""The process group: checks each call, and makes it now or on the group's thread."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch import Tensor

from acollpy.model.errors import Error
from acollpy.runtime.context import Context
from acollpy.torch_backend import NAME, tensors
from acollpy.torch_backend.mail import Mail
from acollpy.torch_backend.requests import ThreadRequest
from acollpy.torch_backend.work import Work
from acollpy.torch_backend.worker import Worker


class Group(dist.ProcessGroup):
    """`mpi_ranks` are the members' ranks in COMM_WORLD, and empty if no MPI launcher started them."""

    def __init__(self, context: Context, mail: Mail, mpi_ranks: list[int]) -> None:
        super().__init__(context.rank, context.size)  # type: ignore[call-arg]
        self._context, self._mail, self.mpi_ranks = context, mail, mpi_ranks
        self._worker = Worker(f"acoll on {context.bootstrap.name}")
        self._threaded = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._name, self._description, self._closed = "", "", False
        self._done = Work(None, [])

    # torch keeps names in the backends of a group, and this one has none.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._worker.drain()
        self._worker.close()
        self._mail.close()
        self._context.leave()
        if (comm := self._context.bootstrap.comm) and not MPI.Is_finalized():
            comm.Free()
        del self._context  # Models outlive their groups, and shouldn't hold on to a segment.

    def abort(self) -> None:
        """Peers that wait for this rank raise."""
        self._live().leave()

    def _live(self) -> Context:
        if self._closed:
            raise Error("this process group has been destroyed")
        return self._context

    def _start(self, options: Any, inputs: Sequence[Tensor], outputs: list[Tensor], job: Callable[[], None]) -> Work:
        everything = [*inputs, *outputs]
        for tensor in everything:
            tensors.check(tensor)
        if not (self._threaded and getattr(options, "asyncOp", True)):
            self._worker.drain()
            job()
            return Work(None, outputs)
        context, on_gpu = self._context, [tensor for tensor in everything if tensor.is_cuda]
        future = self._worker.submit(_aside(job, on_gpu[0].device) if on_gpu else job)
        return Work(ThreadRequest(f"a call on {context.bootstrap.name}", future, absent=context.absent), outputs)

    def _each(self, options: Any, function: Callable[..., None], outputs: Any, inputs: Any, *rest: Any) -> Work:
        """Call `function(context, output, input, *rest)` for each pair. Either of a pair may be a list."""
        context, pairs = self._live(), list(zip(outputs, inputs, strict=True))
        for pair in pairs:
            for side in pair:
                if isinstance(side, list) and len(side) != context.size and (side or function not in _ROOTED):
                    raise ValueError(f"the list has {len(side)} tensors, and the group has {context.size} ranks")

        def job() -> None:
            for pair in pairs:
                function(context, *pair, *rest)

        return self._start(options, _flatten(inputs), _flatten(outputs), job)

    def allreduce(self, data: Any, opts: Any = None) -> Work:  # type: ignore[override]
        context, data = self._live(), _listed(data)
        if len(data) == 1 and not getattr(opts, "asyncOp", True):  # The commonest call, without the closures.
            tensors.check(data[0])
            self._worker.drain()
            tensors.allreduce(context, data[0], tensors.op_for(opts.reduceOp, data[0]))
            return self._done
        ops = [tensors.op_for(_op(opts), tensor) for tensor in data]

        def job() -> None:
            for tensor, op in zip(data, ops, strict=True):
                tensors.allreduce(context, tensor, op)

        return self._start(opts, (), data, job)

    allreduce_coalesced = allreduce  # type: ignore[assignment]

    def reduce(self, data: Any, opts: Any = None, op: Any = None) -> Work:  # type: ignore[override]
        context, tensor = self._live(), _single(data)
        operation, root = tensors.op_for(_op(op or opts), tensor), _root(opts)
        return self._start(opts, (), [tensor], lambda: tensors.reduce(context, tensor, operation, root))

    def broadcast(self, data: Any, opts: Any = None) -> Work:  # type: ignore[override]
        context, tensor, root = self._live(), _single(data), _root(opts)
        return self._start(opts, (), [tensor], lambda: tensors.broadcast(context, tensor, root))

    def barrier(self, opts: Any = None) -> Work:
        context = self._live()
        return self._start(opts, (), [], lambda: tensors.barrier(context))

    def allgather(self, outputs: Any, data: Any, opts: Any = None) -> Work:
        if isinstance(data, Tensor):
            outputs, data = [outputs], [data]
        return self._each(opts, tensors.allgather_list, outputs, data)

    def all_gather_single_coalesced(self, outputs: list[Tensor], data: list[Tensor], opts: Any = None) -> Work:
        return self._each(opts, tensors.allgather, outputs, data)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def reduce_scatter(self, outputs: Any, data: Any, opts: Any = None) -> Work:  # type: ignore[override]
        if isinstance(outputs, Tensor):
            outputs, data = [outputs], [data]
        return self._each(opts, tensors.reduce_scatter_list, outputs, data, tensors.op_for(_op(opts), outputs[0]))

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], data: list[Tensor], opts: Any = None) -> Work:
        return self._each(opts, tensors.reduce_scatter, outputs, data, tensors.op_for(_op(opts), outputs[0]))

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        size, rows = self._live().size, (list(map(int, output_rows)), list(map(int, input_rows)))
        for side, whole, split in zip(("output", "input"), (output, tensor), rows, strict=True):
            if split and (len(split) != size or sum(split) != len(whole) or min(split) < 0):
                raise ValueError(f"{side}_split_sizes {split} don't cut {len(whole)} rows into {size} blocks")
            if not split and len(whole) % size:
                raise ValueError(f"the {side} has {len(whole)} rows, which don't divide into {size} equal blocks")
        return self._each(opts, tensors.alltoall, [output], [tensor], *rows)

    def alltoall(self, outputs: list[Tensor], data: list[Tensor], opts: Any = None) -> Work:
        return self._each(opts, tensors.alltoall_list, [list(outputs)], [list(data)])

    def gather(self, outputs: Any, data: Any, opts: Any = None) -> Work:  # type: ignore[override]
        if isinstance(data, Tensor):
            outputs, data = [outputs], [data]
        return self._each(opts, tensors.gather, outputs or [[]], data, self._peer(_root(opts)))

    def scatter(self, outputs: Any, data: Any, opts: Any = None) -> Work:  # type: ignore[override]
        if isinstance(outputs, Tensor):
            outputs, data = [outputs], [data]
        return self._each(opts, tensors.scatter, outputs, data or [[]], self._peer(_root(opts)))

    # Their names in torch 2.11.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    def _peer(self, rank: int) -> int:
        if not 0 <= rank < self._live().size:
            raise ValueError(f"there is no rank {rank}; the group's ranks are 0 to {self._context.size - 1}")
        return rank

    def send(self, data: list[Tensor], to: int, tag: int = 0) -> Work:
        tensor = self._message(data, tag)
        request = self._mail.send(tensors.as_bytes(tensor).cpu().numpy(), self._peer(to), tag)
        return Work(request, [tensor], self._context.status.rules.timeout or None)

    def recv(self, data: list[Tensor], source: int | None, tag: int = 0) -> Work:
        tensor, sender = self._message(data, tag), []
        direct = tensor.is_cpu and tensors.is_plain(tensor)
        landing = tensors.as_bytes(tensor) if direct else torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
        if tensor.is_cuda:  # Earlier work may still use the tensor when another thread fills it.
            torch.cuda.current_stream(tensor.device).synchronize()

        def arrived(rank: int) -> None:
            sender.append(rank)
            if not direct:
                tensors.fill(tensor, landing)

        request = self._mail.receive(landing.numpy(), None if source is None else self._peer(source), tag, arrived)
        work = Work(request, [tensor], self._context.status.rules.timeout or None)
        work.sender = sender
        return work

    def recv_anysource(self, data: list[Tensor], tag: int = 0) -> Work:
        return self.recv(data, None, tag)

    def _message(self, data: list[Tensor], tag: int) -> Tensor:
        self._live()
        if tag < 0:
            raise ValueError(f"tag is {tag}; it can't be negative")
        tensors.check(tensor := _single(data))
        return tensor

    def allgather_coalesced(self, *_arguments: object) -> NoReturn:
        _unsupported("all_gather_coalesced", "all_gather for each tensor")

    def monitored_barrier(self, *_arguments: object, **_keywords: object) -> NoReturn:
        _unsupported("monitored_barrier", "barrier with ACOLL_TIMEOUT, which names the ranks that are missing")

    def split_group(self, *_arguments: object, **_keywords: object) -> NoReturn:
        _unsupported("split_group", "dist.new_group")

    def _start_coalescing(self, _device: torch.device) -> None:
        """Calls start one by one."""

    def _end_coalescing(self, _device: torch.device) -> Work:
        return self._start(None, (), [], lambda: None)


_ROOTED = (tensors.gather, tensors.scatter)


def _unsupported(what: str, alternative: str) -> NoReturn:
    raise NotImplementedError(f"the backend 'acoll' has no {what}; use {alternative}")


def _aside(job: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """The job, after the current stream's work so far and on a stream of its own. It ends with its work complete."""
    stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    ready = torch.cuda.current_stream(device).record_event()

    def run() -> None:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            stream.wait_event(ready)
            job()
            stream.synchronize()

    return run


# A group's own methods also take a bare tensor, and an op or a root in place of the options.


def _listed(data: Any) -> list[Tensor]:
    return [data] if isinstance(data, Tensor) else list(data)


def _single(data: Any) -> Tensor:
    if len(listed := _listed(data)) != 1:
        _unsupported("calls with several tensors per rank", "one process for each device")
    return listed[0]


def _flatten(items: Sequence[Any]) -> list[Tensor]:
    return [tensor for item in items for tensor in _listed(item)]


def _op(opts: Any) -> Any:
    op = getattr(opts, "reduceOp", opts)
    return dist.ReduceOp.SUM if op is None or isinstance(op, int) else op


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts) or 0)
