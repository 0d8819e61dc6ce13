"""Runs one test body on real GPUs, and on the stand-in driver of tests/support/fake_cuda where there are none."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FAKE = Path(__file__).parent / "fake_cuda"
IS_FAKE = "FAKE_CUDA_FOLDER" in os.environ


def toolkit(part):
    """The folder of one of NVIDIA's wheels for CUDA 12. Skips the test without it."""
    spec = importlib.util.find_spec("nvidia")
    for root in spec.submodule_search_locations if spec else ():
        if Path(root, part).is_dir():
            return Path(root, part)
    return pytest.skip(f"needs the wheel nvidia-{part.replace('_', '-')}-cu12")


@functools.cache
def _build_driver(folder):
    headers = toolkit("cuda_runtime/include")
    if not shutil.which("g++"):
        pytest.skip("the stand-in driver needs g++")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}"]
    subprocess.run(["g++", *flags, FAKE / "driver.cpp", "-o", folder / "libcuda.so.1", "-ldl"], check=True)


@pytest.fixture
def stand_in(tmp_path_factory, monkeypatch):
    """Jobs that the test starts find the stand-ins for libcuda and CuPy."""
    folder = tmp_path_factory.getbasetemp()
    _build_driver(folder)
    monkeypatch.setenv("FAKE_CUDA_FOLDER", str(folder))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(FAKE), prepend=os.pathsep)


@functools.cache
def real_gpus():
    ask = "import cupy; print(cupy.cuda.runtime.getDeviceCount())"
    done = subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True, timeout=300)
    return 0 if done.returncode else int(done.stdout.split()[-1])


# The rest runs on a rank.


def cupy_on(rank):
    """CuPy, with this rank's GPU current. TEST_GPUS says how many the ranks spread over."""
    import cupy

    cupy.cuda.runtime.setDevice(rank % int(os.environ.get("TEST_GPUS", "1")))
    return cupy


def copy(target, source, nbytes):
    """On the current stream."""
    import cupy

    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, cupy.cuda.get_current_stream().ptr)


def keep_busy():
    """Hold up the current stream. The stand-in's streams are always as late as they may be."""
    import cupy

    if not IS_FAKE:
        code = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 100000000;); }'
        cupy.RawKernel(code, "spin")((1,), (1,), ())


def used_bytes():
    import cupy

    runtime = cupy.cuda.runtime
    return runtime.library.fake_mapped_bytes() if IS_FAKE else runtime.memGetInfo()[1] - runtime.memGetInfo()[0]


class Foreign:
    """An array of no library, with nothing but `__cuda_array_interface__`. It takes any dtype."""

    def __init__(self, values, address=None):
        import cupy

        self._memory = None if address else cupy.empty(values.nbytes + 1, np.uint8)
        self.address, self.shape, self.dtype = address or self._memory.data.ptr, values.shape, values.dtype
        layout = {"shape": values.shape, "typestr": values.dtype.str, "data": (self.address, False), "version": 3}
        self.__cuda_array_interface__ = layout | {"stream": cupy.cuda.get_current_stream().ptr or 1}
        self.set(values)

    def set(self, values):
        self._transfer(self.address, (values := np.ascontiguousarray(values)).ctypes.data, values.nbytes)

    def get(self):
        values = np.empty(self.shape, self.dtype)
        self._transfer(values.ctypes.data, self.address, values.nbytes)
        return values

    def _transfer(self, target, source, nbytes):
        import cupy

        copy(target, source, nbytes)
        cupy.cuda.get_current_stream().synchronize()


class OnlyDlpack:
    """A CuPy array behind DLPack alone. NumPy writes the capsule, for an array at the device's address."""

    def __init__(self, array):
        self._array, self.get = array, array.get
        layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
        self._layout = type("Layout", (), {"__array_interface__": layout | {"data": (array.data.ptr, False)}})()

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream, **versions):
        assert stream >= 1
        return (np.asarray(self._layout) if IS_FAKE else self._array).__dlpack__(
            stream=None if IS_FAKE else stream, **versions
        )
