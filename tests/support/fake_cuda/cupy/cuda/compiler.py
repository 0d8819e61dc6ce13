"""Compiles acoll's kernels for the host, with a trap on any access that a GPU would find misaligned."""

import fcntl
import functools
import hashlib
import os
import re
import subprocess
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

from cupy.cuda import runtime

HERE = Path(__file__).parents[2]
FLAGS = ["-shared", "-fPIC", "-O1", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
modules = []


def _compile(source, options):
    modules.append(source)
    if os.environ.get("FAKE_NVRTC_FAILS"):
        raise RuntimeError("NVRTC_ERROR_COMPILATION")
    primitives = (resources.files("acollpy.cuda.kernels") / "primitives.cuh").read_text()
    waits = str("__syncthreads" in source).lower()
    source = source.replace(primitives, (HERE / "primitives.hpp").read_text())
    for name, kind in re.findall(r"__launch_bounds__\(THREADS\) (\w+)\(const (\w+) ", source):
        source += f'extern "C" {{ Entry {name}_entry = {{run_grid<{kind}, {name}, {waits}>, sizeof({kind})}}; }}\n'
    path = Path(os.environ["FAKE_CUDA_FOLDER"], hashlib.sha256(source.encode()).hexdigest())
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            command = ["g++", *options, *FLAGS, f"-I{HERE.parents[2] / 'cext'}", "-xc++", "-", "-o", path]
            subprocess.run(command, input=source, text=True, check=True)
    return bytes(path)


class RawModule:
    def __init__(self, *, code, options):
        self._load = functools.cache(lambda: runtime.fetch("cuModuleLoadData", _compile(code, options)))

    def compile(self):
        self._load()

    def get_function(self, name):
        function = runtime.fetch("cuModuleGetFunction", self._load(), name.encode())
        return SimpleNamespace(kernel=SimpleNamespace(ptr=function))
