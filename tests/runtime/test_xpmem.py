"""The XPMEM path, on a test double and also on the module where /dev/xpmem exists; and the bindings, on the real
library if XPMEM_PREFIX says where it is."""

import ctypes
import faulthandler
import functools
import itertools
import mmap
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from launch import PATIENCE, TESTS, UNDER_ASAN, mpiexec
from oracle import check, ran

import acoll

COUNT, LIBRARY = 1 << 17, "libxpmem.so.0"


def with_library(folder=None, **more):
    # The MPI library would find the double too.
    hidden = {"OMPI_MCA_smsc": "^xpmem", "UCX_TLS": "^xpmem", "MPIR_CVAR_CH4_XPMEM_ENABLE": 0}
    path = os.pathsep.join(map(str, filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")])))
    return {"LD_LIBRARY_PATH": path, **hidden, **more}


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xpmem")
    flags = ["-O1", "-Wall", "-Werror", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}"]
    source = TESTS / "support/doubles/xpmem.c"
    subprocess.run(["cc", *flags, "-o", folder / LIBRARY, source], check=True, timeout=60)
    return with_library(folder, ACOLL_SINGLE_COPY="xpmem")


@pytest.fixture(params=["double", "module"] if os.path.exists("/dev/xpmem") else ["double"])
def driver(request, double):
    prefix = os.environ.get("XPMEM_PREFIX")
    return double if request.param == "double" else with_library(prefix and f"{prefix}/lib", ACOLL_SINGLE_COPY="xpmem")


def job(ranks, scenes, env, folder="", **options):
    """Each scene is a function of a communicator and a folder."""
    names = [scene.__name__ for scene in (scenes if isinstance(scenes, list) else [scenes])]
    return mpiexec(ranks, "-m", "mpi4py", __file__, folder, *names, env=env, **options)


def counter(name):
    return ctypes.c_int.in_dll(ctypes.CDLL(LIBRARY), f"double_{name}").value


def allreduce(comm, send, receive):
    """Returns the transport."""
    return ran(lambda: acoll.allreduce(comm, send, receive, algorithm="direct"))[2]


def every_direct_collective(comm, _):
    collectives = ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "reduce", "bcast")
    for collective, count, in_place in itertools.product(collectives, (50, 70_001), (False, True)):
        options = {"algorithm": "direct", "in_place": in_place, "shared": count == 50}
        assert check(comm, collective, count, **options) == ("direct", "xpmem")


def the_cache_is_bounded(comm, _):
    wholes, result = [np.empty(5 << 20, "u1") for _ in range(24)], np.empty(3 * 300_000, "u1")
    for turn, whole in enumerate(wholes):
        whole[: 2 << 20] = turn + comm.rank
        assert ran(lambda: acoll.alltoallv(comm, whole[turn:][: len(result)], result))[2] == "xpmem"  # noqa: B023
        assert list(result[::300_000]) == [turn, turn + 1, turn + 2]
    assert counter("attached") <= 8 * (comm.size - 1) and counter("granted") == comm.size - 1

    acoll.alltoall(comm, whole[: 3 << 19], whole[3 << 19 : 6 << 19], algorithm="direct")
    before, other = counter("attaches"), comm.Dup()
    for start in range(0, 50_000, 5_001):  # Inside the attachment that is there, whatever the communicator.
        whole[start : start + len(result)] = start % 200 + comm.rank
        acoll.alltoall(other, whole[start : start + len(result)], result, algorithm="direct")
        assert list(result[::300_000] - start % 200) == [0, 1, 2]
    assert counter("attaches") == before


def attaching_fails_after_the_set_up(comm, _):
    acoll.barrier(comm)
    os.environ["XPMEM_DOUBLE_FAILS"] = "attach" if comm.rank == 1 else ""
    send, receive = np.empty(1 << 27)[1 << 26 :][: 2 * COUNT].reshape(2, -1)  # Far from what is attached.
    send[:] = comm.rank + 1
    assert allreduce(comm, send, receive) == ("cma" if comm.rank == 1 else "xpmem") and (receive == 6).all()
    os.environ["XPMEM_DOUBLE_FAILS"] = ""


def a_file_is_written_back_between_calls(comm, folder):
    path = folder / f"out{comm.rank}"
    result = np.memmap(path, float, "w+", shape=COUNT)
    for turn in (1, 2):
        allreduce(comm, np.full(COUNT, float(turn)), result)
        subprocess.run(["sync", path], check=True)
    result.flush()
    assert (result == 2 * comm.size).all()
    del result
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert (np.fromfile(file) == 2 * comm.size).all()


def another_process_rewrites_a_file(comm, folder):
    path, result = folder / f"in{comm.rank}", np.zeros(COUNT)
    for mode in ("r", "r+", "c"):
        np.ones(COUNT).tofile(path)
        np.full(COUNT, 2.0).tofile(f"{path}.new")
        send = np.memmap(path, float, mode)
        allreduce(comm, send, result)
        subprocess.run(["cp", f"{path}.new", path], check=True)
        allreduce(comm, send, result)
        assert (result == 2 * comm.size).all()


def a_file_takes_the_address_of_anonymous_memory(comm, folder):
    libc, result = ctypes.CDLL(None), np.zeros(COUNT)
    send = np.frombuffer(mmap.mmap(-1, 8 * COUNT, mmap.MAP_PRIVATE))
    send[:] = 1
    assert allreduce(comm, send, result) == "xpmem"
    with open(folder / f"half{comm.rank}", "w+b", buffering=0) as file:
        file.truncate(4 * COUNT)
        half, fixed = ctypes.c_void_p(send[COUNT // 2 :].ctypes.data), 0x10
        libc.mmap(half, ctypes.c_size_t(4 * COUNT), 3, mmap.MAP_SHARED | fixed, file.fileno(), ctypes.c_size_t(0))
        for turn in (2, 3):
            os.pwrite(file.fileno(), np.full(COUNT // 2, float(turn)), 0)
            allreduce(comm, send, result)
            assert np.array_equal(result, np.repeat([comm.size, turn * comm.size], COUNT // 2))


def the_kernel_has_no_query_for_mappings(comm, folder):
    """As before Linux 6.11. The list of mappings has to give the same answers."""
    for link in Path("/proc/self/fd").iterdir():
        if os.path.realpath(link) == f"/proc/{os.getpid()}/maps":
            os.dup2(os.open(os.devnull, os.O_RDONLY), int(link.name))
    a_file_takes_the_address_of_anonymous_memory(comm, folder)


FILES = [
    a_file_is_written_back_between_calls,
    another_process_rewrites_a_file,
    a_file_takes_the_address_of_anonymous_memory,
    the_kernel_has_no_query_for_mappings,
]


def test_anonymous_memory_goes_by_xpmem_and_files_go_through_the_segment(driver, tmp_path):
    job(3, [every_direct_collective, *FILES], driver, tmp_path)


def test_files_go_by_cma_and_so_does_what_cannot_be_attached(driver, double, tmp_path):
    counted = [the_cache_is_bounded, attaching_fails_after_the_set_up] if driver is double else []
    job(3, FILES + counted, driver | {"ACOLL_SINGLE_COPY": "xpmem,cma"}, tmp_path)


def the_segment_stands_in(comm, _):
    assert check(comm, "alltoall", 50_000, algorithm="direct") == ("direct", "segment")


@pytest.mark.parametrize(
    "function", ["attach", *(pytest.param(name, marks=pytest.mark.slow) for name in ("make", "get"))]
)
def test_all_ranks_fall_back_when_xpmem_fails_on_one(double, function):
    job(2, the_segment_stands_in, double | {"FAILS_ON_RANK_1": function})


def a_peer_exits_in_a_call(comm, folder):
    """Every way of touching a peer's memory gets a communicator, since the error breaks it."""
    send, receive, caught = np.ones(COUNT), np.ones(COUNT), []
    calls = [
        functools.partial(function, comm.Dup(), *buffers, algorithm="direct")
        for function, *buffers in (
            (acoll.allreduce, send, receive),
            (acoll.alltoall, send, receive),
            (acoll.alltoallv, send, receive),
            (acoll.bcast, receive),
        )
    ]
    for call in calls:
        assert ran(call)[2] == "xpmem"
    signal.signal(signal.SIGBUS, lambda *_: caught.append(True))
    peer = comm.allgather(os.getpid())[1]
    if comm.rank == 1:
        comm.recv(source=0)
        for call in calls:
            threading.Thread(target=call, daemon=True).start()
        time.sleep(0.3 * PATIENCE)
        os._exit(0)
    # The launcher would end the job, so it pauses until this process has ended.
    pause = subprocess.Popen(["sh", "-c", f"cat; kill -CONT {os.getppid()}"], stdin=subprocess.PIPE)
    os.kill(os.getppid(), signal.SIGSTOP)
    comm.send(pause.pid, 1)
    while Path(f"/proc/{peer}/cwd").exists():
        time.sleep(0.01)
    for call in calls:
        with pytest.raises(acoll.PeerLostError, match="rank 1"):
            call()
    assert not caught
    signal.raise_signal(signal.SIGBUS)
    (folder / "survived").write_text(str(caught))
    os._exit(0)


def test_a_peer_that_exits_in_a_call_is_an_error_and_no_signal(driver, tmp_path):
    done = job(2, a_peer_exits_in_a_call, driver, tmp_path, check=False)
    assert [path.read_text() for path in tmp_path.glob("survived")] == ["[True]"], done.stdout


def an_own_file_is_cut_short(comm, folder):
    receive = np.memmap(folder / f"short{comm.rank}", float, "w+", shape=COUNT)
    os.truncate(receive.filename, 8 * COUNT if comm.rank else 4 * COUNT)
    acoll.alltoall(comm, np.ones(COUNT), receive, algorithm="direct")


@pytest.mark.skipif(UNDER_ASAN, reason="ASan would report the signal")
def test_a_sigbus_of_the_programs_own_reaches_its_handler_in_mid_copy(driver, tmp_path):
    done = job(2, an_own_file_is_cut_short, driver, tmp_path, check=False)
    assert done.returncode and "Fatal Python error: Bus error" in done.stdout


def any_transport_is_right(comm, _):
    check(comm, "alltoall", 50_000, algorithm="direct")


@pytest.fixture
def real():
    if "XPMEM_PREFIX" not in os.environ:
        pytest.skip("XPMEM_PREFIX doesn't name an installation of libxpmem; see make test-xpmem")
    return Path(os.environ["XPMEM_PREFIX"])


def test_the_bindings_have_the_types_of_the_real_header(real):
    """The header's functions must fit the fields that the engine calls them by."""
    fields = re.search(r"struct xpmem_library {.*?};", (TESTS.parent / "cext/api.h").read_text(), re.DOTALL)[0]
    source = f"""
        #include <stddef.h>
        #include <xpmem.h>
        _Static_assert(sizeof(__s64) == 8 && sizeof(struct xpmem_addr) == 16, "");
        _Static_assert(offsetof(struct xpmem_addr, offset) == 8, "");
        _Static_assert(XPMEM_PERMIT_MODE == 1 && XPMEM_RDWR == 2 && XPMEM_MAXADDR_SIZE == (size_t)-1, "");
        {fields.replace("int64_t", "__s64")}
        struct xpmem_library all = {{xpmem_make, xpmem_remove, xpmem_get, xpmem_release, xpmem_attach, xpmem_detach}};
    """
    subprocess.run(
        ["cc", "-fsyntax-only", "-Werror", "-xc", f"-I{real}/include", "-"],
        input=source,
        text=True,
        check=True,
        timeout=60,
    )


def test_the_real_library_is_loaded_and_asked(real):
    report = " ".join(mpiexec(2, "-m", "acoll", "info", env=with_library(real / "lib")).stdout.split())
    assert ("xpmem works" if os.path.exists("/dev/xpmem") else "is installed, but /dev/xpmem doesn't work") in report
    job(2, any_transport_is_right, with_library(real / "lib"))


if __name__ == "__main__":
    from mpi4py import MPI

    faulthandler.enable()
    if MPI.COMM_WORLD.rank == 1:
        os.environ["XPMEM_DOUBLE_FAILS"] = os.environ.get("FAILS_ON_RANK_1", "")
    for name in sys.argv[2:]:
        globals()[name](MPI.COMM_WORLD.Dup(), Path(sys.argv[1]))
