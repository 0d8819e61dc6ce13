"""How cffi builds the extension, and what that shares with libacoll. Neither needs anything of MPI."""

import os
import runpy
import shlex
import subprocess
import sysconfig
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
    "-fno-plt",
    "-Wall",
    "-Wextra",
    "-D_GNU_SOURCE",
    "-DNDEBUG",
    "-includeexports.h",
]

# GCC on x86-64 clears and copies a structure by string instructions, whose start alone is a tenth of a short call.
UNROLLED = [f"-m{name}-strategy=vector_loop:512:noalign,libcall:-1:noalign" for name in ("memset", "memcpy")]
compiler = shlex.split(os.environ.get("CC", sysconfig.get_config_var("CC")))
if not subprocess.run([*compiler, *UNROLLED, "-Werror", "-E", "-xc", os.devnull], capture_output=True).returncode:
    FLAGS += UNROLLED

header = runpy.run_path(str(FOLDER / "header.py"))
header["write"](GENERATED)
ffibuilder = FFI()
declarations = (header["enums"]() + (FOLDER / "api.h").read_text()).splitlines()
ffibuilder.cdef("\n".join(line for line in declarations if not line.startswith("#")))
ffibuilder.cdef("""
    extern "Python" bool exchange_allgather(struct context *, const void *, void *, size_t);
    extern "Python" bool exchange_bcast(struct context *, char *, size_t, int);
""")
HEADERS = sorted(map(str, [*FOLDER.rglob("*.h"), *FOLDER.rglob("*.inc"), *GENERATED.glob("*.h")]))
ffibuilder.set_source(
    "acollpy._engine",
    '#include "api.h"',
    sources=sorted(map(str, FOLDER.glob("python/**/*.c"))),
    depends=HEADERS,
    include_dirs=[str(FOLDER), str(GENERATED), numpy.get_include()],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    libraries=["acoll", "m"],
    extra_compile_args=[*FLAGS, "-fvisibility=hidden"],
    extra_link_args=["-Wl,-rpath,$ORIGIN"],
    py_limited_api=True,
)
