"""Compiles the kernels of this folder, one element type at a time, when a call first needs them."""

import functools
import struct
from importlib import resources

from acollpy.catalog.device import PACKET_BYTES, as_real
from acollpy.cuda import driver
from acollpy.cuda.gpu import Gpu
from acollpy.model.elements import OPERATIONS

THREADS = 256
DIRECT_RANKS, FLAGGED_RANKS = 64, 16
BLOCKS = PACKET_BYTES // (16 * THREADS)  # The most in a launch that waits on flags.
TILE = 4 * THREADS  # Vectors.
HEADER_BYTES = 8192
AXES = 48  # An array with more axes that are longer than 1 would fit no memory.
# Kernels that only move data are the same for every element.
BYTES = "uint8"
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
def _module(_gpu: Gpu, file: str, element: str) -> int:
    from cupy.cuda import compiler

    # Not RawModule, which flushes subnormal floats to zero. CuPy compiles for the current context's device.
    image, _ = compiler.compile_using_nvrtc(source(file, element), ("--std=c++17",))
    return driver.fetch("cuModuleLoadData", image)


@functools.cache
def function(gpu: Gpu, file: str, name: str, element: str = BYTES) -> int:
    """`gpu` must be current, as for `missing`."""
    return driver.fetch("cuModuleGetFunction", _module(gpu, file, element), name.encode())


@functools.cache
def missing(gpu: Gpu) -> str | None:
    """Why the kernels can't be had, or None."""
    try:
        _module(gpu, "direct.cu", BYTES)
    except ModuleNotFoundError:
        return "it needs CuPy: pip install 'acollpy[cuda]'"
    except Exception as error:  # CuPy has many kinds, for a compiler that is missing or doesn't suit the driver.
        return f"CuPy can't compile its kernels: {str(error).strip()[:300]}"
    return None


@functools.cache
def reduction(element: int, op: int) -> tuple[str, int]:
    """The element for which to compile, and the op to pass."""
    name, operation = as_real(element, op)
    return name, OPERATIONS.index(operation)


def blocks_for(items: int) -> int:
    """For a kernel that loops over its items."""
    return min(-(-items // THREADS), _MOST_BLOCKS)
