"""Finds out where a device array's elements lie, and on which stream its library works."""

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from acollpy.cuda import driver, gpu
from acollpy.cuda.driver import LEGACY_STREAM
from acollpy.model import elements
from acollpy.model.arguments import Arguments
from acollpy.runtime.engine import calls

_DL_HOST, _DL_CUDA = (1, 3), (2, 13)


class ForeignMemory(TypeError):
    """An array claims to be on a device, but not in memory that CUDA knows."""


class View(NamedTuple):
    """`strides` are in bytes, and None for C order. `stream` is `guessed` if the array doesn't tell its own."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any]
    nbytes: int
    writable: bool
    stream: int
    guessed: bool
    gpu: gpu.Gpu
    pointer: driver.Pointer
    owner: Any

    @property
    def layout(self) -> tuple[object, ...]:
        """All that `over` shows."""
        return self[:6]

    def span(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        if self.strides is None:
            return self.address, self.address + self.nbytes
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + low, self.address + high + self.dtype.itemsize

    def over(self, memory: Any = None) -> NDArray[Any]:
        """An array of this layout in memory that stands for the span, or else at the device's address."""
        low, high = self.span()
        if memory is None:
            memory = MPI.buffer.fromaddress(low, high - low) if self.nbytes else bytearray()
        array = np.ndarray(self.shape, self.dtype, memory, self.address - low, self.strides)
        array.flags.writeable = self.writable
        return array

    def roots(self) -> tuple[object, object] | None:
        """The array that this may be a view of, and an object that keeps its memory allocated, if there is one."""
        owner, cupy, torch = self.owner, sys.modules.get("cupy"), sys.modules.get("torch")
        if cupy and isinstance(owner, cupy.ndarray) and type(owner.data.mem).__name__ in ("PooledMemory", "Memory"):
            return owner if owner.base is None else owner.base, owner.data.mem
        if torch and isinstance(owner, torch.Tensor):
            return owner if owner._base is None else owner._base, owner.untyped_storage()
        return None


def with_arrays(call: Arguments, sent: object, received: object) -> Arguments:
    """The call with other memory in its buffers, but for those for which None is given."""
    sbuf, rbuf = (
        buffer if array is None else [array, *buffer[1:]] if isinstance(buffer, list | tuple) else array
        for buffer, array in ((call.sbuf, sent), (call.rbuf, received))
    )
    return call._replace(sbuf=rbuf if call.sbuf is call.rbuf else sbuf, rbuf=rbuf)


def view_of(buffer: Any, name: str = "the buffer") -> View | None:
    """None for a buffer in host memory."""
    memory = buffer[0] if isinstance(buffer, list | tuple) and buffer else buffer
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and isinstance(memory, cupy.ndarray):
        data = memory.data
        stream = cupy.cuda.get_current_stream(data.device_id).ptr
        return _view(name, memory, data.ptr, memory.shape, memory.strides, memory.dtype, True, stream, data.device_id)
    if torch and isinstance(memory, torch.Tensor) and memory.is_cuda and not torch.version.hip:
        return _from_torch(name, memory, torch)
    if isinstance(memory, MPI.buffer) and driver.is_device_address(address := memory.address):
        return _view(name, memory, address, (len(memory),), None, np.dtype("u1"), not memory.readonly, None, None)
    if isinstance(memory, np.ndarray | MPI.buffer):
        return None
    if hasattr(memory, "__dlpack_device__"):
        return None if memory.__dlpack_device__()[0] in _DL_HOST else _from_dlpack(name, memory)
    return _from_interface(name, memory) if hasattr(memory, "__cuda_array_interface__") else None


@functools.lru_cache(1024)
def _measure(shape: tuple[int, ...], strides: tuple[int, ...] | None, step: int) -> tuple[int, tuple[int, ...] | None]:
    """The bytes of an array with elements of `step` bytes, and its strides unless it is in C order."""
    nbytes = math.prod(shape) * step
    for length, stride in zip(shape[::-1], strides[::-1], strict=True) if strides and nbytes else ():
        if length != 1 and stride != step:
            return nbytes, strides
        step *= length
    return nbytes, None


@functools.cache
def dtype_named(name: str, itemsize: int = 0) -> np.dtype[Any]:
    if name == "bfloat16":  # The engine knows this form, which needs no ml_dtypes.
        return np.dtype([(name, "V2")])
    return np.dtype(name if name in elements.ELEMENTS[: elements.OTHER_ELEMENT] else f"V{itemsize}")


def _ambient_stream(ordinal: int) -> int:
    """For an array that names no stream: CuPy's current one, if the program uses CuPy."""
    cupy = sys.modules.get("cupy")
    return int((cupy and cupy.cuda.get_current_stream(ordinal).ptr) or LEGACY_STREAM)


def _require_driver(name: str) -> None:
    if reason := driver.missing():
        raise ForeignMemory(f"{name} says that it is in GPU memory, but {reason}")


def _view(
    name: str,
    owner: object,
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any],
    writable: bool,
    stream: int | None,
    ordinal: int | None,
) -> View:
    nbytes, strides = _measure(shape, strides, dtype.itemsize)
    _require_driver(name)
    pointer = driver.pointer(address) if nbytes else driver.Pointer(0, 0, 0, 0, 0)
    if nbytes and not pointer.memory_type:
        raise ForeignMemory(f"{name} says that it is in GPU memory, but CUDA doesn't know the address {address:#x}")
    home = gpu.holding(pointer) if pointer.on_device else gpu.current() if ordinal is None else gpu.numbered(ordinal)
    guessed, stream = stream is None, _ambient_stream(home.device) if stream is None else stream or LEGACY_STREAM
    return View(address, shape, strides, dtype, nbytes, writable, stream, guessed, home, pointer, owner)


def _from_torch(name: str, tensor: Any, torch: Any) -> View:
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{name} is a sparse or lazily conjugated tensor; use to_dense() or resolve_conj()")
    itemsize, ordinal = tensor.element_size(), tensor.get_device()
    strides = None if tensor.is_contiguous() else tuple(stride * itemsize for stride in tensor.stride())
    dtype = dtype_named(str(tensor.dtype).removeprefix("torch."), itemsize)
    stream = torch.cuda.current_stream(ordinal).cuda_stream
    return _view(name, tensor, tensor.data_ptr(), tuple(tensor.shape), strides, dtype, True, stream, ordinal)


def _from_interface(name: str, array: Any) -> View:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array, which a collective can't take")
    (address, read_only), strides = interface["data"], interface.get("strides")
    # A type string can't name bfloat16, but the array's own dtype can.
    dtype = own if isinstance(own := getattr(array, "dtype", None), np.dtype) else np.dtype(interface["typestr"])
    layout = (address or 0, tuple(interface["shape"]), tuple(strides) if strides else None)
    return _view(name, array, *layout, dtype, not read_only, interface.get("stream"), None)


def _from_dlpack(name: str, array: Any) -> View:
    """The exporter orders its work before the stream that it is given. Where it goes on, it doesn't say."""
    kind, ordinal = array.__dlpack_device__()
    if kind not in _DL_CUDA:
        raise ForeignMemory(f"{name} is on a device of DLPack type {int(kind)}; acoll takes host and CUDA memory")
    _require_driver(name)
    stream = _ambient_stream(ordinal)
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # An exporter from before versions.
        capsule = array.__dlpack__(stream=stream)
    shown = calls.from_dlpack(capsule, name)  # It can't be printed, so no traceback may hold it.
    layout = (shown.ctypes.data, shown.shape, shown.strides, shown.dtype, shown.flags.writeable)
    del shown
    return _view(name, capsule, *layout, None, ordinal)
