"""Finds out where a device array's elements lie, and on which stream its library works."""

import ctypes
import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from acollpy.cuda import driver, gpu
from acollpy.cuda.driver import LEGACY_STREAM
from acollpy.model import elements

_DL_HOST, _DL_CUDA = (1, 3), (2, 13)
_DL_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DL_BOOL, _DL_READ_ONLY = 6, 1
BFLOAT16 = elements.element_of("bfloat16")


class ForeignMemory(TypeError):
    """An array claims to be on a device, but not in memory that CUDA knows."""


class View(NamedTuple):
    """`strides` are in bytes, and None for C order. The dtype of bfloat16 is two raw bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: np.dtype[Any]
    element: int
    nbytes: int
    writable: bool
    stream: int
    gpu: gpu.Gpu
    pointer: driver.Pointer
    owner: object

    def span(self) -> tuple[int, int]:
        """The lowest address, and the one after the highest."""
        if self.strides is None:
            return self.address, self.address + self.nbytes
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + low, self.address + high + self.dtype.itemsize

    @property
    def knows_stream(self) -> bool:
        """DLPack doesn't tell on which stream the array's library goes on."""
        return type(self.owner).__name__ != "PyCapsule"

    def is_fortran(self) -> bool:
        return self.strides is not None and _is_dense(self.shape[::-1], self.strides[::-1], self.dtype.itemsize)


def memory_of(buffer: object) -> Any:
    """The array in a list like [array, count, datatype], or a bare one."""
    return buffer[0] if isinstance(buffer, list | tuple) and buffer else buffer


def is_on_device(buffer: object) -> bool:
    """Whether a buffer, in any of mpi4py's forms, is outside host memory."""
    memory = memory_of(buffer)
    if memory is None or isinstance(memory, np.ndarray):
        return False
    if hasattr(memory, "__dlpack_device__"):
        return memory.__dlpack_device__()[0] not in _DL_HOST
    if _is_raw(memory):
        return driver.is_device_address(memory.address)
    return hasattr(memory, "__cuda_array_interface__")


def view_of(buffer: object, name: str = "the buffer") -> View | None:
    """None for a buffer in host memory."""
    memory = memory_of(buffer)
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if cupy and isinstance(memory, cupy.ndarray):
        data, dtype = memory.data, memory.dtype
        stream = cupy.cuda.get_current_stream(data.device_id).ptr
        return _view(name, memory, data.ptr, memory.shape, memory.strides, *_typed(dtype), True, stream, data.device_id)
    if torch and isinstance(memory, torch.Tensor) and memory.is_cuda and not torch.version.hip:
        return _from_torch(name, memory, torch)
    if not is_on_device(memory):
        return None
    if _is_raw(memory):
        uint8 = _typed(np.dtype(np.uint8))
        return _view(name, memory, memory.address, (len(memory),), None, *uint8, not memory.readonly, None, None)
    return _from_dlpack(name, memory) if hasattr(memory, "__dlpack_device__") else _from_interface(name, memory)


def _is_raw(memory: object) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and isinstance(memory, mpi.buffer)


def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...], step: int) -> bool:
    for length, stride in zip(shape[::-1], strides[::-1], strict=True):
        if length != 1 and stride != step:
            return False
        step *= length
    return True


@functools.lru_cache(maxsize=256)
def _typed(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    element = elements.element_of(dtype)
    return (np.dtype("V2") if element == BFLOAT16 else dtype), element


@functools.cache
def _named(name: str, itemsize: int) -> tuple[np.dtype[Any], int]:
    if name in elements.ELEMENTS[: elements.OTHER_ELEMENT] and name != "bfloat16":
        return _typed(np.dtype(name))
    return np.dtype(f"V{itemsize}"), BFLOAT16 if name == "bfloat16" else elements.OTHER_ELEMENT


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
    element: int,
    writable: bool,
    stream: int | None,
    ordinal: int | None,
) -> View:
    nbytes = math.prod(shape) * dtype.itemsize
    if strides is not None and (not nbytes or _is_dense(shape, strides, dtype.itemsize)):
        strides = None
    _require_driver(name)
    pointer = driver.pointer(address) if nbytes else driver.Pointer(0, 0, 0, 0, 0)
    if nbytes and not pointer.memory_type:
        raise ForeignMemory(f"{name} says that it is in GPU memory, but CUDA doesn't know the address {address:#x}")
    home = gpu.holding(pointer) if pointer.on_device else gpu.current() if ordinal is None else gpu.numbered(ordinal)
    stream = _ambient_stream(home.device) if stream is None else stream or LEGACY_STREAM
    return View(address, shape, strides, dtype, element, nbytes, writable, stream, home, pointer, owner)


def _from_torch(name: str, tensor: Any, torch: Any) -> View:
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{name} is a sparse or lazily conjugated tensor; use to_dense() or resolve_conj()")
    itemsize, ordinal = tensor.element_size(), tensor.get_device()
    strides = None if tensor.is_contiguous() else tuple(stride * itemsize for stride in tensor.stride())
    typed = _named(str(tensor.dtype).removeprefix("torch."), itemsize)
    stream = torch.cuda.current_stream(ordinal).cuda_stream
    return _view(name, tensor, tensor.data_ptr(), tuple(tensor.shape), strides, *typed, True, stream, ordinal)


def _from_interface(name: str, array: Any) -> View:
    interface = array.__cuda_array_interface__
    _require_driver(name)
    if interface.get("mask") is not None:
        raise TypeError(f"{name} is a masked array, which a collective can't take")
    (address, read_only), strides = interface["data"], interface.get("strides")
    # A type string can't name bfloat16, but the array's own dtype can.
    dtype = own if isinstance(own := getattr(array, "dtype", None), np.dtype) else np.dtype(interface["typestr"])
    layout = (address or 0, tuple(interface["shape"]), strides and tuple(strides))
    return _view(name, array, *layout, *_typed(dtype), not read_only, interface.get("stream"), None)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(name: str, array: Any) -> View:
    """The exporter orders its work before the stream that it is given. The capsule stays unconsumed, and so frees."""
    kind, ordinal = array.__dlpack_device__()
    if kind not in _DL_CUDA:
        raise ForeignMemory(f"{name} is on a device of DLPack type {int(kind)}; acoll takes host and CUDA memory")
    _require_driver(name)
    stream = _ambient_stream(ordinal)
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # An exporter from before versions.
        capsule = array.__dlpack__(stream=stream)
    label = _capsule_name(capsule)
    address = _capsule_pointer(capsule, label)
    managed = _VersionedTensor.from_address(address) if label == b"dltensor_versioned" else None
    tensor = managed.tensor if managed else _Tensor.from_address(address)
    if (managed and managed.version[0] != 1) or tensor.bits % 8:
        raise TypeError(f"{name} is a kind of DLPack tensor that acoll can't read")
    itemsize = tensor.bits // 8 * tensor.lanes
    number = "bool" if tensor.code == _DL_BOOL else f"{_DL_KINDS.get(tensor.code)}{tensor.bits}"
    strides = tuple(stride * itemsize for stride in tensor.strides[: tensor.ndim]) if tensor.strides else None
    layout = (tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), strides)
    writable = not (managed and managed.flags & _DL_READ_ONLY)
    return _view(
        name, capsule, *layout, *_named(number if tensor.lanes == 1 else "", itemsize), writable, stream, ordinal
    )
