"""Collectives work for as long as MPI does, and a rank that ends early leaves the others running."""

import re

import pytest
from launch import mpiexec, python, vendor

pytestmark = pytest.mark.portable

# Rank 1 comes late to each call, so a rank that said goodbye too soon would be missed.
PROLOGUE = """
import array, atexit, os, sys, time

class Ending:
    def __init__(self, label):
        self.label, self.kept = label, (os.write, os._exit, time.sleep, array.array)

    def __call__(self, *_):
        (write, leave, sleep, array), comm = self.kept, self.comm
        try:
            sleep(0.6 * comm.rank)
            total, swapped = array("d", [1]), array("d", [comm.rank] * 2)
            comm.Allreduce(None, total)
            comm.Alltoall(None, swapped)
            comm.Ibarrier().Wait()
            assert [*total, *swapped, comm.allreduce(1), comm.bcast({"a": 1})] == [2, 0, 1, 2, {"a": 1}]
            write(1, f"<{self.label}>".encode())
        except BaseException as error:
            write(2, f"{self.label}: {error!r}".encode())
            leave(1)

class Destructor(Ending):
    __del__ = Ending.__call__

handler = Ending("handler")
"""

ENDINGS = {
    "an exit handler from before the import": """
atexit.register(handler)
from mpi4py import MPI
handler.comm = MPI.COMM_WORLD
""",
    "a destructor": """
from mpi4py import MPI
last = Destructor("destructor")
last.comm = MPI.COMM_WORLD.Dup()
""",
    "a destructor on one rank, with a schedule to build": """
os.environ["ACOLL_ALGORITHM"] = "alltoall=bruck"
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
last = Destructor("destructor")
last.comm = MPI.COMM_WORLD.Dup()
if last.comm.rank:
    del last
""",
    "a destructor in a module that outlives acoll's": """
import ctypes
ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules[__name__]))
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
_last = Destructor("destructor")
_last.comm = MPI.COMM_WORLD.Dup()
""",
    "a destructor after all modules are gone": """
sys.excepthook = lambda *_: None
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
last = Destructor("destructor")
last.comm = MPI.COMM_WORLD
""",
    "a callback of MPI.Finalize": """
from mpi4py import MPI
handler.comm = MPI.COMM_WORLD
MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=handler), None)
if MPI.COMM_WORLD.rank:
    MPI.COMM_SELF.Barrier()
MPI.Finalize()
""",
    "a callback of MPI.Finalize after a late MPI.Init": """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
MPI.Init()
handler.comm = MPI.COMM_WORLD
MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=handler), None)
MPI.COMM_WORLD.Barrier()
MPI.Finalize()
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_collectives_work_in(ending):
    output = mpiexec(2, "-m", "acoll", "run", "-c", PROLOGUE + ENDINGS[ending]).stdout
    assert output in ("<handler>" * 2, "<destructor>" * 2)


@pytest.mark.parametrize(("flags", "code", "status"), [([], 1, 1), ([], "why", 1), (["--profile"], 3, 3)])
def test_the_others_finish_their_work_after_one_ranks_failing_exit(tmp_path, flags, code, status):
    source = f"""if True:
        import pathlib, sys, time
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank:
            sys.exit({code!r})
        time.sleep(1.5)
        pathlib.Path("saved").touch()
    """
    done = mpiexec(2, *flags, "-c", source, under_acoll=True, cwd=tmp_path, check=False)
    assert (done.returncode, (tmp_path / "saved").exists()) == (status, True), done.stdout
    assert ("acoll profile of 2 ranks" in done.stdout) == bool(flags)


@pytest.mark.parametrize("earlier_calls", [0, 1])
@pytest.mark.parametrize("call", ["Allreduce(None, array.array('d', [1]))", "allgather(1)"])
def test_a_rank_that_waits_for_one_that_exits_gets_an_error(tmp_path, call, earlier_calls):
    source = f"""
        import array, pathlib, sys
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        for _ in range({earlier_calls}):
            comm.Barrier()
        if comm.rank:
            sys.exit(3)
        try:
            comm.{call}
        except Exception as error:
            pathlib.Path("caught").write_text(f"{{type(error).__name__}}: {{error}}")
    """
    done = python(2, source, under_acoll=True, cwd=tmp_path, check=False, timeout=20)
    assert done.returncode == 3, done.stdout
    caught = (tmp_path / "caught").read_text()
    assert caught.startswith("PeerLostError") and "rank 1 has exited" in caught


def test_a_nonblocking_call_that_is_never_matched_lets_the_job_end_well():
    source = """
        import time
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Barrier()
        if comm.rank:
            request = comm.Ibcast(stop := bytearray(1))
            for _ in range(10):
                assert not request.Test() and not MPI.Request.Testall([request])
                time.sleep(0.05)
    """
    assert python(2, source, under_acoll=True).stdout == ""


@pytest.mark.parametrize(("comm", "earlier_calls"), [("COMM_WORLD", 0), ("COMM_WORLD", 1), ("COMM_WORLD.Dup()", 0)])
def test_ranks_that_order_blocking_and_nonblocking_calls_differently_are_told_so(comm, earlier_calls):
    source = f"""
        from mpi4py import MPI
        comm = MPI.{comm}
        for _ in range({earlier_calls}):
            comm.Barrier()
        if comm.rank:
            request = comm.Ibarrier()
        comm.Allreduce(None, [bytearray(8), "d"])
        if not comm.rank:
            request = comm.Ibarrier()
        request.Wait()
    """
    done = python(2, source, under_acoll=True, check=False, timeout=20)
    assert done.returncode and re.search("MismatchError: .*same order", done.stdout), done.stdout


def test_threads_may_make_first_calls_on_twin_communicators_in_any_order():
    """Rank 0's first communicator and rank 1's second have the same handle, and different calls behind them."""
    source = """
        import time
        from concurrent.futures import ThreadPoolExecutor
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        shift = None if world.rank else MPI.COMM_SELF.Dup()
        twins = [world.Dup(), world.Dup()]
        twins[0].Ibarrier().Wait()

        def meet(index):
            time.sleep(0.6 * (index != world.rank))
            return twins[index].allreduce(index + 1)

        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(meet, (0, 1))) == [2, 4]
    """
    assert python(2, source, under_acoll=True).stdout == ""


def test_a_job_ends_well_on_a_provider_that_cannot_cancel_a_receive():
    mca = {"pml": "cm", "mtl": "ofi", "btl": "self", "mtl_ofi_av": "table", "opal_common_ofi_provider_include": "lnx"}
    env = {f"OMPI_MCA_{name}": value for name, value in mca.items()} | {
        "FI_LNX_PROV_LINKS": "shm",
        "FI_SHM_USE_XPMEM": 0,
    }
    source = "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"
    if vendor() != "Open MPI":
        pytest.skip("the settings are Open MPI's")
    if (done := python(2, source, env=env, under_acoll=True, check=False)).returncode:
        assert python(2, source, env=env, check=False).returncode, done.stdout
        pytest.skip("this libfabric has no LNX provider")
