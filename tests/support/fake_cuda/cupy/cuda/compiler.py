"""Compiles acoll's kernels for the host, with a trap on any access that a GPU would find misaligned."""

import fcntl
import hashlib
import os
import re
import subprocess
from importlib import resources
from pathlib import Path

HERE = Path(__file__).parents[2]
FLAGS = ["-shared", "-fPIC", "-O1", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]


def compile_using_nvrtc(source, options=()):
    primitives = (resources.files("acollpy.cuda.kernels") / "primitives.cuh").read_text()
    waits = str("__syncthreads" in source).lower()
    source = source.replace(primitives, (HERE / "primitives.hpp").read_text())
    for name, kind in re.findall(r"__launch_bounds__\(THREADS\) (\w+)\(const (\w+) ", source):
        source += f'extern "C" {{ Entry {name}_entry = {{run_grid<{kind}, {name}, {waits}>, sizeof({kind})}}; }}\n'
    path = Path(os.environ["FAKE_CUDA_FOLDER"], hashlib.sha256(source.encode()).hexdigest())
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            command = ["g++", *options, *FLAGS, f"-I{HERE.parents[1] / 'cext'}", "-xc++", "-", "-o", path]
            subprocess.run(command, input=source, text=True, check=True)
    return bytes(path), None
