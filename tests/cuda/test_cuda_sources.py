"""What can be checked against NVIDIA's own compiler and headers, and in a process, with no GPU."""

import ctypes
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda_kit import toolkit
from launch import python

from acollpy.cuda import driver, kernels
from acollpy.model import elements

NUMBERS = elements.ELEMENTS[1 : elements.ELEMENTS.index("longdouble")]
FILES = {
    "direct.cu": ("Direct", kernels.DIRECT, NUMBERS),
    "flagged.cu": ("Flagged", kernels.FLAGGED, NUMBERS),
    "strided.cu": ("Strided", kernels.STRIDED, [kernels.BYTES]),
}


def compile_for(nvrtc, architecture, source):
    """The compiler's log, and the PTX."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"acoll.cu", 0, None, None) == 0
    by_cupy = [b"-ftz=true", b"--device-as-default-execution-space", f"-arch={architecture}".encode()]
    options = [b"--std=c++17", b"-Xptxas=-v", *by_cupy]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    assert not failed, log.value.decode()
    assert nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size)) == 0 and size.value
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetPTX(program, ptx := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode(), ptx.value.decode()


@pytest.mark.parametrize(
    ("architecture", "only"),
    [
        pytest.param("sm_90", ("uint8", "int64", "float16", "bfloat16", "float32"), id="sm_90, a type of each kind"),
        *(pytest.param(name, NUMBERS, id=name, marks=pytest.mark.slow) for name in ("sm_80", "sm_90")),
    ],
)
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_with_a_small_stack_and_keeps_subnormals(file, architecture, only):
    folder, (struct, packed, types) = toolkit("cuda_nvrtc/lib"), FILES[file]
    ctypes.CDLL(next(folder.glob("libnvrtc-builtins.so.*")))
    nvrtc = ctypes.CDLL(folder / "libnvrtc.so.12")
    fits = f'static_assert(sizeof({struct}) == {packed.size}, "");'
    sources = [kernels.source(file, name) + fits for name in types if name in only]
    with ThreadPoolExecutor(2) as threads:
        for log, ptx in threads.map(lambda source: compile_for(nvrtc, architecture, source), sources):
            # A large frame would be a copy of the parameters for each thread.
            assert "warning" not in log and not re.search(r"\d{3,} bytes stack frame", log), log
            assert ".entry" in ptx and not re.findall(r"\S*\.ftz\S*", ptx)


def test_the_binding_agrees_with_cuda_h():
    lines = ["#include <cuda.h>", "#include <stdint.h>", "#include <type_traits>"]
    lines += [
        "#define TEXT(name) #name",
        "#define EXPANDED(name) TEXT(name)",
        f"namespace ours {{ {driver.DECLARATIONS} }}",
        "template <class T> using Target = std::remove_cv_t<std::remove_pointer_t<T>>;",
        "template <class A, class B> constexpr bool alike() {",
        "    if constexpr (std::is_pointer_v<A> && !std::is_same_v<Target<A>, char>)",
        "        return sizeof(Target<A>) == sizeof(Target<B>);",
        "    return sizeof(A) == sizeof(B) && std::is_class_v<A> == std::is_class_v<B>; }",
        "template <class... A, class... B> constexpr bool same(int (*)(A...), CUresult (*)(B...)) {",
        "    return (alike<A, B>() && ...); }",
    ]
    for name in re.findall(r"int (cu\w+)\(", driver.DECLARATIONS):
        lines.append(f"static_assert(same(ours::{name}, ::{name}));")
        # A name that the header maps to another is an old version of the function.
        lines.append(f'static_assert(sizeof EXPANDED({name}) == sizeof "{name}");')
    lines += [f"static_assert({name} == {value});" for name, value in driver.CONSTANTS.items()]
    command = ["g++", "-std=c++17", "-fsyntax-only", f"-I{toolkit('cuda_runtime/include')}", "-xc++", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_without_a_driver_the_host_is_untouched_and_device_buffers_are_refused():
    python(
        2,
        """
        import sys
        import numpy as np, pytest
        from mpi4py import MPI
        import acoll

        comm, x = MPI.COMM_WORLD, np.ones(4)
        acoll.allreduce(comm, x, x)
        assert not [name for name in sys.modules if name.startswith(("cupy", "torch", "acollpy.cuda"))]
        assert acoll.algorithms("allreduce", memory="cuda") == ["direct", "mpi", "nccl", "packet", "staged", "two_shot"]
        assert acoll.algorithms("allreduce", comm, memory="cuda") == ["staged"]
        assert acoll.explain(comm, "alltoall", 1024, memory="cuda").algorithm == "staged"
        claims = type("Claims", (), {"__cuda_array_interface__": x.__array_interface__})()
        with pytest.raises(TypeError, match="rbuf says that it is in GPU memory, but .* driver"):
            acoll.allreduce(comm, None, claims)
        acoll.wrap(comm).Allreduce(MPI.IN_PLACE, claims)
        acoll.wrap(comm).Iallreduce(MPI.IN_PLACE, claims).Wait()
        acoll.allreduce(comm, None, [MPI.buffer(x), MPI.DOUBLE])
        assert (x == 16).all()
        """,
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
