"""The little of CuPy that acoll and its tests use, on the stand-in driver."""

import functools
import weakref
from types import SimpleNamespace

import numpy as np

from cupy import cuda
from cupy.cuda import runtime
from cupy.cuda.compiler import RawModule  # noqa: F401

__version__ = "stand-in"


class _Pool:
    """It hands out no block twice."""

    def __init__(self):
        self.unused = []

    def free_all_blocks(self):
        while self.unused:
            runtime.free(self.unused.pop())


get_default_memory_pool = functools.cache(_Pool)


class PooledMemory:
    def __init__(self, nbytes):
        self.ptr, self.device_id, self.nbytes = runtime.malloc(nbytes + 1), runtime.getDevice(), nbytes
        self.__array_interface__ = {"data": (self.ptr, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}
        weakref.finalize(self, get_default_memory_pool().unused.append, self.ptr)


class ndarray:
    """NumPy works out the views, on an array at the device's address that it never reads."""

    def __init__(self, memory, layout, base=None):
        self._memory, self._layout, self.base = memory, layout, base
        self.data = SimpleNamespace(ptr=layout.ctypes.data, device_id=memory.device_id, mem=memory)
        self.shape, self.strides, self.dtype, self.nbytes = layout.shape, layout.strides, layout.dtype, layout.nbytes
        self.itemsize = layout.itemsize

    def _view(self, layout):
        return ndarray(self._memory, layout, self if self.base is None else self.base)

    def view(self, dtype):
        return self._view(self._layout.view(dtype))

    def __len__(self):
        return len(self._layout)

    def __getitem__(self, index):
        return self._view(self._layout[index])

    @property
    def T(self):
        return self._view(self._layout.T)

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
    memory = PooledMemory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(memory, np.ndarray(shape, dtype, np.asarray(memory)))


def asarray(values):
    array = empty(values.shape, values.dtype)
    array.set(values)
    return array
