"""How cffi builds the extension. It needs a C compiler and NumPy's headers, and nothing of MPI."""

import runpy
from pathlib import Path

import numpy
from cffi import FFI

# setuptools runs this from the project's root, and wants paths relative to it.
FOLDER, GENERATED = Path("cext"), Path("build/generated")

FLAGS = [
    "-std=gnu11",
    "-O3",
    "-fwrapv",
    "-ffp-contract=off",  # A fused multiply-add would make the bits depend on the CPU.
    "-fopenmp-simd",
    "-fvisibility=hidden",
    "-fno-plt",
    "-Wall",
    "-Wextra",
]

header = runpy.run_path(str(FOLDER / "header.py"))
header["write"](GENERATED)
ffibuilder = FFI()
declarations = (header["enums"]() + (FOLDER / "api.h").read_text()).splitlines()
ffibuilder.cdef("\n".join(line for line in declarations if not line.startswith("#")))
ffibuilder.set_source(
    "acollpy._engine",
    '#include "api.h"',
    sources=sorted(map(str, FOLDER.rglob("*.c"))),
    depends=sorted(map(str, [*FOLDER.rglob("*.h"), *FOLDER.rglob("*.inc"), GENERATED / "model.h"])),
    include_dirs=[str(FOLDER), str(GENERATED), numpy.get_include()],
    define_macros=[("_GNU_SOURCE", "1"), ("NDEBUG", "1"), ("Py_LIMITED_API", "0x030B0000")],
    libraries=["dl", "m", "pthread"],
    extra_compile_args=FLAGS,
    py_limited_api=True,
)
