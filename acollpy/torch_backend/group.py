"""The process group: checks each call, and spells it in the engine's collectives."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store

from acollpy.model.errors import Error
from acollpy.torch_backend import NAME, tensors
from acollpy.torch_backend.creation import connect
from acollpy.torch_backend.options import Options, has_timeout, read, reduction
from acollpy.torch_backend.queue import Queue
from acollpy.torch_backend.steps import SparseSum, Step
from acollpy.torch_backend.work import Work


class Group(dist.ProcessGroup):
    """Making one is collective. `mpi_ranks` are the members' ranks in COMM_WORLD, and empty if that isn't known."""

    # A group is its own backend. Without these abilities, torch's tools take their general paths.
    supports_splitting = supports_coalescing = supports_time_estimate = False

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        name: str,
        mpi_ranks: list[int],
        timeout: timedelta,
        devices: list[str],
    ) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._store, self._rank, self._size, self._devices = store, rank, size, devices
        self._name, self._description = name, ""
        self._context, self._mail, self.mpi_ranks, seconds = connect(store, rank, size, name, mpi_ranks, timeout)
        self._queue: Queue | None = Queue(self._context)
        self.options = Options()
        self.options._timeout = timeout  # type: ignore[attr-defined]
        if seconds:
            self._queue.timeouts.set(seconds)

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

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(kind) for kind in self._devices]

    def _get_backend(self, device: torch.device) -> Any:
        if (kind := torch.device(device).type) not in self._devices:
            raise RuntimeError(f"the group has no backend for {kind} tensors")
        return self

    def supports_tensor_alloc(self, _device: torch.device) -> bool:
        return False

    def set_timeout(self, timeout: timedelta) -> None:
        self._wait_for_pending_works()
        self._live().timeouts.set(max(timeout.total_seconds(), 0))
        self.options._timeout = timeout  # type: ignore[attr-defined]

    _set_default_timeout = set_timeout

    def _wait_for_pending_works(self) -> None:
        self._live().drain()

    def _set_sequence_number_for_group(self) -> None:
        """The engine numbers the calls, alike on all ranks."""

    def _get_sequence_number_for_group(self) -> int:
        self._wait_for_pending_works()
        return int(self._context.status.calls)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> "Group | None":
        ranks = sorted({self._peer(rank) for rank in ranks})
        if self._rank not in ranks:
            return None
        name = group_name or f"{self._name}:split:{ranks}"
        group = Group(
            PrefixStore(name, self._store),
            ranks.index(self._rank),
            len(ranks),
            name,
            self.mpi_ranks and [self.mpi_ranks[rank] for rank in ranks],
            timeout or self.options._timeout,  # type: ignore[attr-defined]
            [device.type for device in device_types or self._device_types],
        )
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def merge_remote_group(self, *_arguments: object, **_keywords: object) -> NoReturn:
        _unsupported("merge_remote_group", "a gloo group")

    def shutdown(self) -> None:
        if not (queue := self._queue):
            return
        queue.drain()
        self._queue = None
        self._mail.close()
        self._context.leave()
        if (comm := self._context.comm) and not MPI.Is_finalized():
            comm.Free()
        del self._context  # Models outlive their groups, and shouldn't hold on to a segment.

    def abort(self) -> None:
        """Peers that wait for this rank raise."""
        self._live()
        self._context.leave()

    def _live(self) -> Queue:
        if not self._queue:
            raise Error("this process group has been destroyed")
        return self._queue

    def _peer(self, rank: int) -> int:
        if not 0 <= rank < self._size:
            raise ValueError(f"there is no rank {rank}; the group's ranks are 0 to {self._size - 1}")
        return rank

    def _blocks(self, blocks: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        """A tensor for each rank, and their bytes."""
        if len(blocks) != self._size:
            raise ValueError(f"the list has {len(blocks)} tensors, and the group has {self._size} ranks")
        for block in blocks:
            tensors.check(block)
        return list(blocks), [block.nbytes for block in blocks]

    def allreduce(self, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        options, data = read(rest, keywords), _listed(data)
        if len(data) == 1 and tensors.is_direct(data[0]) and not has_timeout(options):
            op, factor = reduction(options, data[0])
            if factor is None:  # The commonest call, for which a Step would cost as much as the rest.
                arguments = None, tensors.buffer_of(data[0], typed=True), op
                return self._live().start_directly(options, data, "allreduce", arguments)
        return self._live().start(options, data, *[self._allreduce(options, tensor) for tensor in data])

    allreduce_coalesced = allreduce  # type: ignore[assignment]

    def _allreduce(self, options: Any, tensor: Tensor) -> Step | SparseSum:
        op, factor = reduction(options, tensor)
        if not tensor.is_sparse:
            return Step("allreduce", None, tensor, (op,), factor)
        if options.reduceOp != dist.ReduceOp.SUM:
            _unsupported("other op than SUM for sparse tensors", "to_dense()")
        return SparseSum(tensor, self._size)

    def reduce(self, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        options, tensor = read(rest, keywords), _single(data)
        (op, factor), root = reduction(options, tensor), self._peer(options.rootRank)
        source, target = (None, tensor) if root == self._rank else (tensor, None)
        return self._live().start(options, [tensor], Step("reduce", source, target, (op, root), factor))

    def broadcast(self, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        options, tensor = read(rest, keywords), _single(data)
        root = self._peer(options.rootRank)
        source, target = (tensor, ...) if root == self._rank else (..., tensor)
        return self._live().start(options, [tensor], Step("bcast", source, target, (root,)))

    def barrier(self, *rest: Any, **keywords: Any) -> Work:
        return self._live().start(read(rest, keywords), [], Step("barrier"))

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Every rank that has come names those that haven't, whatever `wait_all_ranks` says."""
        options = Options()
        options.asyncOp, options.timeout = False, timeout or self.options._timeout  # type: ignore[attr-defined]
        self._live().start(options, [], Step("barrier"), all_time_out=True)

    def allgather(self, outputs: Any, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        if isinstance(data, Tensor):
            outputs, data = [outputs], [data]
        steps = []
        for (blocks, sizes), tensor in zip(map(self._blocks, outputs), data, strict=True):
            even = len(set(sizes)) == 1
            steps.append(
                Step("allgather" if even else "allgatherv", tensor, blocks, target_counts=None if even else sizes)
            )
        return self._live().start(read(rest, keywords), _flatten(outputs), *steps)

    def allgather_coalesced(self, outputs: list[list[Tensor]], data: list[Tensor], opts: Any = None) -> Work:
        """Here `outputs` has a list for each rank."""
        return self.allgather(list(zip(*outputs, strict=True)), data, opts)

    def all_gather_single_coalesced(self, outputs: list[Tensor], data: list[Tensor], opts: Any = None) -> Work:
        steps = [
            Step("allgather", None if self._is_own_block(tensor, output) else tensor, output)
            for output, tensor in zip(outputs, data, strict=True)
        ]
        return self._live().start(read((opts,), {}), list(outputs), *steps)

    def _is_own_block(self, tensor: Tensor, whole: Tensor) -> bool:
        return (
            tensors.is_plain(tensor)
            and tensors.is_plain(whole)
            and tensor.nbytes * self._size == whole.nbytes
            and tensor.data_ptr() == whole.data_ptr() + self._rank * tensor.nbytes
        )

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def reduce_scatter(self, outputs: Any, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        if isinstance(outputs, Tensor):
            outputs, data = [outputs], [data]
        options, steps = read(rest, keywords), []
        for output, (blocks, sizes) in zip(outputs, map(self._blocks, data), strict=True):
            op, factor = reduction(options, output)
            if len(set(sizes)) == 1:
                steps.append(Step("reduce_scatter_block", blocks, output, (op,), factor))
            else:
                steps.append(Step("reduce_scatter", blocks, output, ([block.numel() for block in blocks], op), factor))
        return self._live().start(options, list(outputs), *steps)

    def reduce_scatter_single_coalesced(self, outputs: list[Tensor], data: list[Tensor], opts: Any = None) -> Work:
        options, steps = read((opts,), {}), []
        for output, tensor in zip(outputs, data, strict=True):
            op, factor = reduction(options, output)
            steps.append(Step("reduce_scatter_block", tensor, output, (op,), factor))
        return self._live().start(options, list(outputs), *steps)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def all_to_all_single(  # type: ignore[override]
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        *rest: Any,
        **keywords: Any,
    ) -> Work:
        """A rank without splits can't know that the others have none, so it is always an alltoallv."""
        sizes = self._cut("input", tensor, input_split_sizes), self._cut("output", output, output_split_sizes)
        return self._live().start(read(rest, keywords), [output], Step("alltoallv", tensor, output, (), None, *sizes))

    def _cut(self, side: str, whole: Tensor, split: list[int]) -> list[int]:
        """The bytes of each rank's block."""
        tensors.check(whole)
        size, rows, split = self._size, len(whole), list(map(int, split))
        if split and (len(split) != size or sum(split) != rows or min(split) < 0):
            raise ValueError(f"{side}_split_sizes {split} don't cut {rows} rows into {size} blocks")
        if not split and rows % size:
            raise ValueError(f"the {side} has {rows} rows, which don't divide into {size} equal blocks")
        row_bytes = whole.nbytes // (rows or 1)
        return [count * row_bytes for count in split or [rows // size] * size]

    def alltoall(self, outputs: list[Tensor], data: list[Tensor], *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        (sent, sent_sizes), (received, received_sizes) = self._blocks(data), self._blocks(outputs)
        step = Step("alltoallv", sent, received, (), None, sent_sizes, received_sizes)
        return self._live().start(read(rest, keywords), received, step)

    # Only the root knows whether the blocks are of one size, so these two take the v forms.

    def gather(self, outputs: Any, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        options = read(rest, keywords)
        root = self._peer(options.rootRank)
        blocks, sizes = self._blocks(_flatten(outputs)) if root == self._rank else (None, None)
        return self._live().start(
            options, blocks or [], Step("gatherv", _single(data), blocks, (root,), None, None, sizes)
        )

    def scatter(self, outputs: Any, data: Any, *rest: Any, **keywords: Any) -> Work:  # type: ignore[override]
        options, output = read(rest, keywords), _single(outputs)
        root = self._peer(options.rootRank)
        blocks, sizes = self._blocks(_flatten(data)) if root == self._rank else (None, None)
        return self._live().start(options, [output], Step("scatterv", blocks, output, (root,), None, sizes))

    # Their names in torch 2.11.
    _allgather_base = all_gather_single  # type: ignore[assignment]
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    _reduce_scatter_base = reduce_scatter_single  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    def _start_coalescing(self, _device: torch.device) -> None:
        """Calls start one by one."""

    def _end_coalescing(self, _device: torch.device) -> Work:
        return self._live().start(Options(), [])

    def send(self, data: list[Tensor], to: int, tag: int = 0) -> Work:
        tensor = self._message(data, tag)
        work = Work(self._mail.send(tensors.as_bytes(tensor).cpu().numpy(), self._peer(to), tag), [tensor])
        work.timeout = self._live().timeouts.seconds
        return work

    def recv(self, data: list[Tensor], source: int | None, tag: int = 0) -> Work:
        tensor, sender = self._message(data, tag), []
        direct = tensors.is_direct(tensor)
        landing = tensors.as_bytes(tensor) if direct else torch.empty(tensor.nbytes, dtype=torch.uint8, device="cpu")
        if tensor.is_cuda:  # Earlier work may still use the tensor when another thread fills it.
            torch.cuda.current_stream(tensor.device).synchronize()

        def arrived(rank: int) -> None:
            sender.append(rank)
            if not direct:
                tensors.fill(tensor, landing)

        request = self._mail.receive(landing.numpy(), None if source is None else self._peer(source), tag, arrived)
        work = Work(request, [tensor])
        work.sender, work.timeout = sender, self._live().timeouts.seconds
        return work

    def recv_anysource(self, data: list[Tensor], tag: int = 0) -> Work:
        return self.recv(data, None, tag)

    def _message(self, data: list[Tensor], tag: int) -> Tensor:
        self._live()
        if tag < 0:
            raise ValueError(f"tag is {tag}; it can't be negative")
        tensors.check(tensor := _single(data))
        return tensor


def _unsupported(what: str, alternative: str) -> NoReturn:
    raise NotImplementedError(f"the backend 'acoll' has no {what}; use {alternative}")


# A group's own methods also take a bare tensor in place of a list of one.


def _listed(data: Any) -> list[Tensor]:
    return [data] if isinstance(data, Tensor) else list(data)


def _single(data: Any) -> Tensor:
    if len(listed := _listed(data)) != 1:
        _unsupported("calls with several tensors per rank", "one process for each device")
    return listed[0]


def _flatten(items: Sequence[Any]) -> list[Tensor]:
    return [tensor for item in items for tensor in _listed(item)]
