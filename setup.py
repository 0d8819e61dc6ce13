"""Builds the extension, which needs 64-bit Linux. Elsewhere the package hands every call to the MPI library."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class ParallelBuild(build_ext):
    """Compiles several files at once. setuptools' own `--parallel` does that only for separate extensions."""

    def build_extension(self, ext: Extension) -> None:
        in_turn = self.compiler.compile

        def at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
                return list(pool.map(lambda source: in_turn([source], **options)[0], sources))

        self.compiler.compile = at_once
        super().build_extension(ext)


if sys.platform == "linux" and sys.maxsize > 2**32:
    setup(
        cffi_modules=["cext/build_ffi.py:ffibuilder"],
        cmdclass={"build_ext": ParallelBuild},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
else:
    setup()
