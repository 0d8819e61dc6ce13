"""The part of the CUDA driver API that acoll uses.

It is bound here so that `staged` needs nothing but the driver. Not every library of GPU arrays brings NVIDIA's
cuda-bindings: CuPy up to 14.2 doesn't. CuPy's own binding lacks buffer ids and address ranges.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cffi

from acollpy.model.errors import Error

# Device addresses and the driver's handles are all words.
DECLARATIONS = """
typedef struct { char bytes[64]; } ipc_handle;
int cuInit(unsigned);
int cuGetErrorName(int, const char **);
int cuDriverGetVersion(int *);
int cuDeviceGetCount(int *);
int cuDeviceGet(int *, int);
int cuDeviceGetName(char *, int, int);
int cuDeviceGetUuid_v2(char *, int);
int cuDevicePrimaryCtxRetain(uintptr_t *, int);
int cuCtxGetCurrent(uintptr_t *);
int cuCtxGetDevice(int *);
int cuCtxPushCurrent_v2(uintptr_t);
int cuCtxPopCurrent_v2(uintptr_t *);
int cuPointerGetAttributes(unsigned, int *, void **, uintptr_t);
int cuMemGetAddressRange_v2(uintptr_t *, size_t *, uintptr_t);
int cuMemAlloc_v2(uintptr_t *, size_t);
int cuMemFree_v2(uintptr_t);
int cuMemHostAlloc(uintptr_t *, size_t, unsigned);
int cuMemHostRegister_v2(uintptr_t, size_t, unsigned);
int cuMemcpyAsync(uintptr_t, uintptr_t, size_t, uintptr_t);
int cuMemsetD8Async(uintptr_t, unsigned char, size_t, uintptr_t);
int cuIpcGetMemHandle(ipc_handle *, uintptr_t);
int cuIpcOpenMemHandle_v2(uintptr_t *, ipc_handle, unsigned);
int cuIpcCloseMemHandle(uintptr_t);
int cuStreamCreate(uintptr_t *, unsigned);
int cuStreamSynchronize(uintptr_t);
int cuStreamIsCapturing(uintptr_t, int *);
int cuStreamWaitEvent(uintptr_t, uintptr_t, unsigned);
int cuEventCreate(uintptr_t *, unsigned);
int cuEventRecord(uintptr_t, uintptr_t);
int cuEventSynchronize(uintptr_t);
int cuEventQuery(uintptr_t);
int cuThreadExchangeStreamCaptureMode(int *);
int cuModuleLoadData(uintptr_t *, const char *);
int cuModuleGetFunction(uintptr_t *, uintptr_t, const char *);
int cuLaunchKernel(uintptr_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, uintptr_t,
                   void **, void **);
"""
# By their names in cuda.h.
CONSTANTS = {
    "CU_POINTER_ATTRIBUTE_CONTEXT": 1,
    "CU_POINTER_ATTRIBUTE_MEMORY_TYPE": 2,
    "CU_POINTER_ATTRIBUTE_BUFFER_ID": 7,
    "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": 9,
    "CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE": 10,
    "CU_MEMORYTYPE_DEVICE": 2,
    "CU_MEMHOSTALLOC_DEVICEMAP": 2,
    "CU_MEMHOSTREGISTER_PORTABLE": 1,
    "CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS": 1,
    "CU_STREAM_NON_BLOCKING": 1,
    "CU_EVENT_DISABLE_TIMING": 2,
    "CU_STREAM_CAPTURE_MODE_RELAXED": 2,
    "CUDA_ERROR_NOT_READY": 600,
}
LEGACY_STREAM = 1
_ATTRIBUTES = [value for name, value in CONSTANTS.items() if name.startswith("CU_POINTER_ATTRIBUTE")]

ffi = cffi.FFI()
# Each raises if a kernel of acoll's has failed on purpose. That is the cause of whatever error the driver then has.
causes: list[Callable[[], None]] = []


class CudaError(Error):
    """The driver is missing, or one of its calls failed."""


class Pointer(NamedTuple):
    """What the driver knows of an address, in the order of the attributes above. Unknown memory has type 0."""

    context: int
    memory_type: int
    buffer_id: int
    ordinal: int
    exportable: int

    @property
    def on_device(self) -> bool:
        return self.memory_type == CONSTANTS["CU_MEMORYTYPE_DEVICE"]


@functools.cache
def _library() -> Any:
    try:
        library = ffi.dlopen("libcuda.so.1")
    except OSError:
        return None
    ffi.cdef(DECLARATIONS, override=True)  # cffi parses under a lock of its own.
    return library


@functools.cache
def missing() -> str | None:
    """Why no GPU can be used, or None. This initialises the driver."""
    if _library() is None:
        return "there is no CUDA driver (libcuda.so.1)"
    try:
        call("cuInit", 0)
        return None if fetch("cuDeviceGetCount", kind="int") else "the CUDA driver finds no GPU"
    except CudaError as error:
        return f"the CUDA driver finds no GPU: {error}"


def call(function: str, *arguments: object) -> bool:
    """False if a query finds that something is not ready."""
    if (code := getattr(_library(), function)(*arguments)) and code != CONSTANTS["CUDA_ERROR_NOT_READY"]:
        for check in causes:
            check()
        name = ffi.new("const char **")
        unknown = _library().cuGetErrorName(code, name)
        raise CudaError(f"{function} failed with {code if unknown else os.fsdecode(ffi.string(name[0]))}")
    return not code


def fetch(function: str, *arguments: object, kind: str = "uintptr_t") -> int:
    """The result of a function that returns it through its first parameter."""
    result = ffi.new(kind + " *")
    call(function, result, *arguments)
    return int(result[0])


class _Query(threading.local):
    def __init__(self) -> None:
        # An attribute that is narrower than its word fills the low bytes, and the others stay 0.
        self.values = ffi.new("uint64_t[]", len(_ATTRIBUTES))
        places = ffi.new("void *[]", [self.values + k for k in range(len(_ATTRIBUTES))])
        self.status = ffi.new("int *")
        self.arguments = (len(_ATTRIBUTES), ffi.new("int[]", _ATTRIBUTES), places)


_query = _Query()


def pointer(address: int) -> Pointer:
    call("cuPointerGetAttributes", *_query.arguments, address)
    return Pointer._make(_query.values)


def is_device_address(address: int) -> bool:
    """Doesn't initialise the driver: a process that hasn't done so has no device memory."""
    try:
        return bool(address) and _library() is not None and pointer(address).on_device
    except CudaError:
        return False


def text(function: str, length: int, *arguments: object) -> bytes:
    """The bytes that a function writes to its first parameter."""
    result = ffi.new("char[]", length)
    call(function, result, *arguments)
    return bytes(ffi.buffer(result))


def copy(target: int, source: int, nbytes: int, stream: int) -> None:
    if nbytes and target != source:
        call("cuMemcpyAsync", target, source, nbytes, stream)


def finish(stream: int) -> None:
    call("cuStreamSynchronize", stream)


def is_capturing(stream: int) -> bool:
    call("cuStreamIsCapturing", stream, status := _query.status)
    return bool(status[0])


def export(address: int) -> tuple[int, bytes]:
    """The start of the allocation that holds an address, and its IPC handle."""
    base, handle = fetch("cuMemGetAddressRange_v2", ffi.new("size_t *"), address), ffi.new("ipc_handle *")
    call("cuIpcGetMemHandle", handle, base)
    return base, bytes(ffi.buffer(handle))


def open_handle(exported: bytes) -> int:
    handle = ffi.new("ipc_handle *")
    ffi.memmove(handle, exported, ffi.sizeof("ipc_handle"))
    return fetch("cuIpcOpenMemHandle_v2", handle[0], CONSTANTS["CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS"])


def launch(function: int, grid: tuple[int, int], threads: int, stream: int, parameter: bytes) -> None:
    """Start a kernel whose one parameter is a struct with these bytes."""
    memory = ffi.from_buffer(parameter)
    call("cuLaunchKernel", function, *grid, 1, threads, 1, 1, 0, stream, ffi.new("void *[1]", [memory]), ffi.NULL)
