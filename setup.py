"""Builds the C libraries and the extension. Where they can't run, the package hands every call to the MPI library."""

import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext


class ParallelBuild(build_ext):
    """Compiles several files at once. setuptools' own `--parallel` does that only for separate extensions."""

    def get_ext_filename(self, fullname: str) -> str:
        """A library is no module of Python's, so its name has no tag."""
        if fullname.rpartition(".")[2].startswith("lib"):
            return fullname.replace(".", "/") + ".so"
        return cast(str, super().get_ext_filename(fullname))  # type: ignore[no-untyped-call]

    def build_extensions(self) -> None:
        in_turn = self.compiler.compile

        def at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
                return list(pool.map(lambda source: in_turn([source], **options)[0], sources))

        self.compiler.compile = at_once
        self.compiler.add_library_dir(os.path.dirname(self.get_ext_fullpath("acollpy.libacoll")))
        self.parallel = False  # The others link to libacoll.
        super().build_extensions()


def library(name: str, folders: tuple[str, ...], *link_flags: str) -> Extension:
    shared = runpy.run_path("cext/build_ffi.py")
    return Extension(
        f"acollpy.{name}",
        sorted(str(path) for folder in folders for path in Path("cext", folder).glob("*.c")),
        depends=shared["HEADERS"],
        include_dirs=["cext", str(shared["GENERATED"])],
        libraries=["dl", "m", "pthread"],
        extra_compile_args=[*shared["FLAGS"], "-fno-semantic-interposition"],
        extra_link_args=[f"-Wl,-soname,{name}.so,-Bsymbolic,--version-script=cext/libacoll.map", *link_flags],
    )


class ForThisSystem(Distribution):
    """Tags a wheel that has no engine, so that pip's cache doesn't give it to a Python that could have one."""

    def has_ext_modules(self) -> bool:
        return True


if runpy.run_path("acollpy/base/support.py")["MISSING"]:
    setup(distclass=ForThisSystem)
else:
    engine = runpy.run_path("cext/layers.py")["ENGINE"]
    setup(
        ext_modules=[
            library("libacoll", engine),
            library("libacoll_profile", ("profile",), "-Wl,-rpath,$ORIGIN", "-lacoll"),
        ],
        cffi_modules=["cext/build_ffi.py:ffibuilder"],
        cmdclass={"build_ext": ParallelBuild},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
