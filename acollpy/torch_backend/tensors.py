"""Tensors as the engine's buffers."""

import torch
from torch import Tensor

from acollpy.model.arguments import Buffer

_IN_NUMPY = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
}


def check(tensor: Tensor, layout: torch.layout = torch.strided) -> None:
    if tensor.layout is not layout:
        raise NotImplementedError(f"the backend 'acoll' takes no {tensor.layout} tensors here; use to_dense()")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise NotImplementedError(f"the backend 'acoll' takes no tensors on {tensor.device}; move them to CPU or CUDA")


def is_plain(tensor: Tensor) -> bool:
    """Whether its values lie end to end in its memory."""
    return tensor.layout is torch.strided and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def is_direct(item: object) -> bool:
    return isinstance(item, Tensor) and item.is_cpu and is_plain(item)


def plain(tensor: Tensor) -> Tensor:
    """A view if the tensor is plain, else a copy."""
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def as_bytes(tensor: Tensor) -> Tensor:
    return plain(tensor).as_strided([tensor.numel()], [1]).view(torch.uint8)


def buffer_of(tensor: Tensor, typed: bool) -> Buffer:
    """For a plain tensor. A NumPy view costs a fraction of a DLPack export."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not typed and tensor.dtype not in _IN_NUMPY:
        tensor = as_bytes(tensor)
    return tensor.numpy() if tensor.is_cpu and tensor.dtype in _IN_NUMPY else tensor


def overlap(a: Tensor, b: Tensor) -> bool:
    """For plain tensors."""
    return a.data_ptr() < b.data_ptr() + b.nbytes and b.data_ptr() < a.data_ptr() + a.nbytes


def fill(tensor: Tensor, data: Tensor) -> None:
    """From bytes. Inference mode allows that for parameters and inference tensors alike, in any thread."""
    if not tensor.numel():
        return
    if data.storage_offset() % tensor.element_size():
        data = data.clone()
    with torch.inference_mode():
        tensor.copy_(data.view(tensor.dtype).view(tensor.shape))
