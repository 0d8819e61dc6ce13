"""How cffi builds the extension. It needs a C compiler and NumPy's headers, and nothing of MPI."""

from pathlib import Path

import numpy
from cffi import FFI

# setuptools runs this from the project's root, and wants paths relative to it.
FOLDER = Path("cext")

FLAGS = [
    "-std=gnu11",
    "-O3",
    "-fwrapv",
    "-ffp-contract=off",  # A fused multiply-add would make the bits depend on the CPU.
    "-fopenmp-simd",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
]

ffibuilder = FFI()
declarations = (FOLDER / "api.h").read_text().splitlines()
ffibuilder.cdef("\n".join(line for line in declarations if not line.startswith("#")))
ffibuilder.set_source(
    "acollpy._engine",
    '#include "api.h"',
    sources=sorted(map(str, FOLDER.rglob("*.c"))),
    depends=sorted(str(path) for path in FOLDER.rglob("*") if path.suffix in (".h", ".inc")),
    include_dirs=[str(FOLDER), numpy.get_include()],
    define_macros=[("_GNU_SOURCE", "1"), ("NDEBUG", "1"), ("Py_LIMITED_API", "0x030B0000")],
    libraries=["dl", "pthread"],
    extra_compile_args=FLAGS,
    py_limited_api=True,
)
