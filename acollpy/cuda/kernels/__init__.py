"""Compiles the kernels of this folder, one element type at a time, when a call first needs them. CuPy caches them."""

import functools
import struct
from importlib import resources
from textwrap import shorten
from typing import Any

from acollpy.catalog.device import PACKET_BYTES, as_real
from acollpy.cuda.gpu import Gpu
from acollpy.cuda.job import Job
from acollpy.model.elements import OPERATIONS

THREADS = 256
DIRECT_RANKS, FLAGGED_RANKS = 64, 16
BLOCKS = PACKET_BYTES // (16 * THREADS)  # The most in a launch that waits on flags.
TILE = 4 * THREADS  # Vectors.
HEADER_BYTES = 8192
AXES = 48  # An array with more axes that are longer than 1 would fit no memory.
# Kernels that only move data are the same for every element.
BYTES = "uint8"
INSTALL = "pip install 'acollpy[cuda12]', or [cuda13] for CUDA 13"
_MOST_BLOCKS = 1 << 16
# The structs that the kernels of each file take.
DIRECT = struct.Struct(f"Qiii4x{3 * DIRECT_RANKS}Q")
FLAGGED = struct.Struct(f"QQQQQiiii{FLAGGED_RANKS}Q")
STRIDED = struct.Struct(f"QQQii{2 * AXES}q")


def source(file: str, element: str) -> str:
    """All the text that the compiler needs."""
    sizes = {"THREADS": THREADS, "BLOCKS": BLOCKS, "TILE": TILE, "HEADER_BYTES": HEADER_BYTES, "AXES": AXES}
    ranks = {"DIRECT_RANKS": DIRECT_RANKS, "FLAGGED_RANKS": FLAGGED_RANKS}
    macros = {"ELEMENT": element, **sizes, **ranks, **{f"OP_{name}": op for op, name in enumerate(OPERATIONS)}}
    files = [(resources.files(__name__) / name).read_text() for name in ("primitives.cuh", "vectors.cuh", file)]
    return "\n".join([*(f"#define {name} {value}" for name, value in macros.items()), *files])


@functools.cache
def _module(_gpu: Gpu, file: str, element: str) -> Any:
    import cupy

    return cupy.RawModule(code=source(file, element), options=("--std=c++17",))


@functools.cache
def function(gpu: Gpu, file: str, name: str, element: str = BYTES) -> int:
    """`gpu` must be current, as for `failure`: CuPy compiles for the current context's device."""
    return int(_module(gpu, file, element).get_function(name).kernel.ptr)


@functools.cache
def missing() -> str | None:
    """What compiling lacks, or None. It compiles nothing."""
    try:
        from cupy.cuda import nvrtc

        nvrtc.getVersion()
    except Exception as error:  # CuPy has many kinds, for a library that it can't load.
        return f"it needs CuPy and NVRTC ({shorten(str(error), 300)}): {INSTALL}"
    return None


@functools.cache
def failure(gpu: Gpu, file: str, element: str = BYTES) -> str | None:
    """Compile a file. Returns why that fails, or None."""
    try:
        return missing() or _module(gpu, file, element).compile()
    except Exception as error:
        return f"CuPy can't compile its kernels: {shorten(str(error), 300)}"


def types_for(job: Job) -> tuple[str, int]:
    """The element for which to compile, and the op to pass."""
    return _types(job.row.reduces, job.element, job.op)


@functools.cache
def _types(reduces: bool, element: int, op: int) -> tuple[str, int]:
    name, operation = as_real(element, op) if reduces else (BYTES, "SUM")
    return name, OPERATIONS.index(operation)


def blocks_for(items: int) -> int:
    """For a kernel that loops over its items."""
    return min(-(-items // THREADS), _MOST_BLOCKS)
