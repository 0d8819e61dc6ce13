"""torch.distributed's collectives in terms of the engine's. Each function blocks, and takes a context first."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mpi4py import MPI
from torch import Tensor
from torch.distributed import ReduceOp

from acollpy.model.arguments import Buffer, Op
from acollpy.model.elements import AVG
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls

_OPS: dict[str, Op] = {
    "SUM": MPI.SUM,
    "AVG": AVG,
    "PRODUCT": MPI.PROD,
    "MIN": MPI.MIN,
    "MAX": MPI.MAX,
    "BAND": MPI.BAND,
    "BOR": MPI.BOR,
    "BXOR": MPI.BXOR,
}
_BOOL_OPS = _OPS | {"SUM": MPI.LOR, "MAX": MPI.LOR, "PRODUCT": MPI.LAND, "MIN": MPI.LAND}
_NAMES = {int(getattr(ReduceOp, name)): name for name in _OPS}
_IN_NUMPY = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
}


def op_for(op: Any, tensor: Tensor) -> Op:
    kind = getattr(op, "op", op)
    name = _NAMES.get(int(kind))
    if name is None:
        raise NotImplementedError(
            f"the backend 'acoll' has no ReduceOp.{kind.name}; multiply the tensor first, and use ReduceOp.SUM"
        )
    return (_BOOL_OPS if tensor.dtype is torch.bool else _OPS)[name]


def check(tensor: Tensor) -> None:
    if tensor.layout is not torch.strided:
        raise NotImplementedError(
            f"the backend 'acoll' takes no {tensor.layout} tensors; use to_dense(), or dist.new_group(backend='gloo')"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise NotImplementedError(f"the backend 'acoll' takes no tensors on {tensor.device}; move them to CPU or CUDA")


def _buffer(tensor: Tensor) -> Buffer:
    """A NumPy view costs a fraction of a DLPack export."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.numpy() if tensor.is_cpu and tensor.dtype in _IN_NUMPY else tensor


def is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def as_bytes(tensor: Tensor) -> Tensor:
    """A view if the tensor is plain, else a copy."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return flat.as_strided([flat.numel()], [1]).view(torch.uint8)


def fill(tensor: Tensor, data: Tensor) -> None:
    """From bytes. Inference mode allows that for parameters and inference tensors alike, in any thread."""
    if not tensor.numel():
        return
    if data.storage_offset() % tensor.element_size():
        data = data.clone()
    with torch.inference_mode():
        tensor.copy_(data.view(tensor.dtype).view(tensor.shape))


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes


def _input(tensor: Tensor, output: Tensor) -> Tensor:
    """NCCL lets the two overlap, and programs count on it."""
    tensor = tensor.detach().contiguous()
    return tensor.clone() if output.is_contiguous() and _overlap(tensor, output) else tensor


@contextlib.contextmanager
def _written(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor's bytes, to be overwritten."""
    if is_plain(tensor):
        yield as_bytes(tensor)
    else:
        data = torch.empty(tensor.nbytes, dtype=torch.uint8, device=tensor.device)
        yield data
        fill(tensor, data)


def _joined(tensors: Sequence[Tensor]) -> list[Any]:
    """The tensors' bytes, in mpi4py's v form."""
    return [_buffer(torch.cat([as_bytes(tensor) for tensor in tensors])), [tensor.nbytes for tensor in tensors]]


@contextlib.contextmanager
def _spread(tensors: Sequence[Tensor]) -> Iterator[list[Any]]:
    """Bytes in mpi4py's v form, which then go to the tensors."""
    counts = [tensor.nbytes for tensor in tensors]
    data = torch.empty(sum(counts), dtype=torch.uint8, device=tensors[0].device)
    yield [_buffer(data), counts]
    for tensor, part in zip(tensors, torch.split(data, counts), strict=True):
        fill(tensor, part)


def allreduce(context: Context, tensor: Tensor, op: Op) -> None:
    calls.allreduce(context.binding, None, _buffer(tensor), op)


def reduce(context: Context, tensor: Tensor, op: Op, root: int) -> None:
    buffer = _buffer(tensor)
    calls.reduce(context.binding, buffer, buffer, op, root)


def broadcast(context: Context, tensor: Tensor, root: int) -> None:
    if context.rank == root:
        calls.bcast(context.binding, _buffer(as_bytes(tensor)), root)
        return
    with _written(tensor) as data:
        calls.bcast(context.binding, _buffer(data), root)


def barrier(context: Context) -> None:
    calls.barrier(context.binding)


def allgather(context: Context, output: Tensor, tensor: Tensor) -> None:
    with _written(output) as data:
        in_place = tensor.is_contiguous() and tensor.data_ptr() == data.data_ptr() + context.rank * tensor.nbytes
        calls.allgather(context.binding, _buffer(as_bytes(tensor if in_place else _input(tensor, data))), _buffer(data))


def allgather_list(context: Context, outputs: list[Tensor], tensor: Tensor) -> None:
    with _spread(outputs) as (data, counts):
        if len(set(counts)) == 1:
            calls.allgather(context.binding, _buffer(as_bytes(tensor)), data)
        else:
            calls.allgatherv(context.binding, _buffer(as_bytes(tensor)), [data, counts])


def reduce_scatter(context: Context, output: Tensor, tensor: Tensor, op: Op) -> None:
    calls.reduce_scatter_block(context.binding, _buffer(_input(tensor, output)), _buffer(output), op)


def reduce_scatter_list(context: Context, output: Tensor, tensors: list[Tensor], op: Op) -> None:
    if len({tensor.numel() for tensor in tensors}) == 1:
        reduce_scatter(context, output, torch.cat([tensor.detach().reshape(-1) for tensor in tensors]), op)
        return
    for root, tensor in enumerate(tensors):
        calls.reduce(context.binding, _buffer(_input(tensor, output)), _buffer(output), op, root)


def alltoall(context: Context, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int]) -> None:
    with _written(output) as data:
        sent, received = _buffer(as_bytes(_input(tensor, data))), _buffer(data)
        if output_rows or input_rows:
            counts = _counts(context, tensor, input_rows), _counts(context, output, output_rows)
            calls.alltoallv(context.binding, [sent, counts[0]], [received, counts[1]])
        else:
            calls.alltoall(context.binding, sent, received)


def _counts(context: Context, tensor: Tensor, rows: list[int]) -> list[int]:
    row_bytes = tensor.nbytes // len(tensor) if len(tensor) else 0
    return [count * row_bytes for count in rows or [len(tensor) // context.size] * context.size]


def alltoall_list(context: Context, outputs: list[Tensor], tensors: list[Tensor]) -> None:
    with _spread(outputs) as received:
        calls.alltoallv(context.binding, _joined(tensors), received)


def gather(context: Context, outputs: list[Tensor], tensor: Tensor, root: int) -> None:
    alltoall_list(context, outputs or _only(context, tensor, None), _only(context, tensor, root))


def scatter(context: Context, output: Tensor, tensors: list[Tensor], root: int) -> None:
    alltoall_list(context, _only(context, output, root), tensors or _only(context, output, None))


def _only(context: Context, tensor: Tensor, rank: int | None) -> list[Tensor]:
    """The tensor for one rank, and empty ones for the others."""
    nothing = tensor.new_empty(0)
    return [tensor if other == rank else nothing for other in range(context.size)]
