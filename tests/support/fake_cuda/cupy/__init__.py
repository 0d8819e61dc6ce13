"""The little of CuPy that acoll and its tests use, on the stand-in driver."""

import numpy as np

from cupy import cuda
from cupy.cuda import runtime

__version__ = "stand-in"


class _Memory:
    def __init__(self, nbytes):
        self.ptr, self.device_id, self.nbytes = runtime.malloc(nbytes + 1), runtime.getDevice(), nbytes
        self.__array_interface__ = {"data": (self.ptr, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}


class _Pointer:
    def __init__(self, ptr, device_id):
        self.ptr, self.device_id = ptr, device_id


class ndarray:
    """NumPy works out the views, on an array at the device's address that it never reads. Memory is never freed."""

    def __init__(self, memory, layout):
        self._memory, self._layout = memory, layout
        self.data = _Pointer(layout.ctypes.data, memory.device_id)
        self.shape, self.strides, self.dtype, self.nbytes = layout.shape, layout.strides, layout.dtype, layout.nbytes

    def __len__(self):
        return len(self._layout)

    def __getitem__(self, index):
        return ndarray(self._memory, self._layout[index])

    @property
    def T(self):
        return ndarray(self._memory, self._layout.T)

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def _on_host(self):
        whole = np.empty(self._memory.nbytes, np.uint8)
        self._copy(whole.ctypes.data, self._memory.ptr)
        offset = self.data.ptr - self._memory.ptr if self.nbytes else 0
        return whole, np.ndarray(self.shape, self.dtype, whole, offset, self.strides)

    def _copy(self, target, source):
        stream = cuda.get_current_stream()
        runtime.memcpyAsync(target, source, self._memory.nbytes, runtime.memcpyDefault, stream.ptr)
        stream.synchronize()

    def get(self, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        out[...] = self._on_host()[1]
        return out

    def fill(self, values):
        whole, part = self._on_host()
        part[...] = values
        self._copy(self._memory.ptr, whole.ctypes.data)

    set = fill


def empty(shape, dtype=float):
    memory = _Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(memory, np.ndarray(shape, dtype, np.asarray(memory)))


def asarray(values):
    array = empty(values.shape, values.dtype)
    array.set(values)
    return array
