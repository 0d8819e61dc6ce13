"""`acoll run` and `acoll.install`."""

import re
import sys
import textwrap

import pytest
from launch import mpiexec, python, run

ACOLL = ("-m", "acoll", "run")

SELF_PORTRAIT = """
import atexit, pickle, sys
class Thing: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Thing())))))
print(sys.argv, sys.path[0], __name__, globals().get("__file__"), __spec__ and __spec__.name, sorted(globals()))
print("numpy" in sys.modules, "mpi4py" in sys.modules, sys.flags.optimize)
sys.exit(7)
"""


def script(folder, source, name="program.py"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("program", [["my app/é.py"], ["my app"], ["-m", "portrait"], ["-c", SELF_PORTRAIT]])
def test_a_program_sees_what_it_sees_under_python(tmp_path, program):
    for name in ("my app/é.py", "my app/__main__.py", "portrait.py"):
        script(tmp_path, SELF_PORTRAIT, name)
    arguments = [*program, "--profile", "-h", "two words", "--", "-m", "", "--sh"]
    theirs, ours = (run([sys.executable, "-O", *how, *arguments], cwd=tmp_path) for how in ((), ACOLL))
    assert theirs.returncode == 7
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)


@pytest.mark.parametrize("source", ["def f(): raise OSError('mine')\nf()", "1 +", "import sys; sys.exit('why')"])
def test_a_failure_reads_as_under_python(tmp_path, source):
    theirs, ours = (run([sys.executable, *how, script(tmp_path, source)]) for how in ((), ACOLL))
    assert (ours.returncode, ours.stdout) == (1, theirs.stdout)


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        ([], {}, "name the program"),
        (["missing.py"], {}, "can't open file .*missing.py"),
        (["-c", "pass"], {"ACOLL_TIMEOUT": "soon"}, "ACOLL_TIMEOUT is 'soon'"),
    ],
)
def test_a_mistake_in_the_command_is_named(arguments, env, message):
    done = run([sys.executable, *ACOLL, *arguments], env=env)
    assert done.returncode == 2 and re.search(message, done.stdout) and "Traceback" not in done.stdout


@pytest.mark.portable
def test_settings_of_mpi4py_take_effect_and_libraries_are_reached(tmp_path):
    script(tmp_path, "from mpi4py.MPI import COMM_WORLD\ndef total(x): COMM_WORLD.Allreduce(None, x)", "library.py")
    source = """
        import numpy as np
        x = np.ones(100_000)
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        assert not MPI.Is_initialized()
        assert MPI.Init_thread(MPI.THREAD_FUNNELED) == MPI.THREAD_FUNNELED
        import acoll, library
        library.total(x)
        assert (x == 2).all() and [(r.calls, r.transport) for r in acoll.stats()] == [(1, "mapped")]
        MPI.Finalize()
    """
    done = mpiexec(2, *ACOLL, "--profile", "--shared-arrays", script(tmp_path, source))
    assert len(re.findall(r"Allreduce +1 MiB +direct:cma=no +2 +1.526 MiB", done.stdout)) == 1


def test_arrays_are_shared_when_acoll_is_what_imports_numpy():
    source = "import acoll, numpy; print(numpy._core.multiarray.get_handler_name(numpy.ones(10**5)))"
    assert run([sys.executable, *ACOLL, "--shared-arrays", "-c", source]).stdout == "acoll_shared_large\n"


@pytest.mark.portable
@pytest.mark.parametrize(
    ("flags", "failure", "status"), [((), "raise KeyError('mine')", 1), (["--profile"], "raise SystemExit(3)", 3)]
)
def test_one_ranks_failure_ends_the_job(flags, failure, status):
    source = f"from mpi4py import MPI\nif MPI.COMM_WORLD.rank: {failure}\nMPI.COMM_WORLD.recv()"
    done = mpiexec(2, *ACOLL, *flags, "-c", source, check=False)
    assert done.returncode == status or (done.returncode and "MPI_Abort" in done.stdout), done.stdout


def test_a_rank_that_leaves_early_is_missed_under_the_profiler_too():
    source = "from mpi4py import MPI\nfor _ in range(1 + MPI.COMM_WORLD.rank): MPI.COMM_WORLD.Barrier()"
    done = mpiexec(2, *ACOLL, "--profile", "-c", source, check=False)
    assert done.returncode and "PeerLostError" in done.stdout


def test_the_profile_sums_over_ranks_and_names_the_late_one(tmp_path):
    source = """
        import time
        import numpy as np
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        backwards = world.Split(0, -world.rank)
        for _ in range(4):
            time.sleep(0.25 * (world.rank == 2))
            backwards.Allreduce(None, np.ones(100))
        backwards.Free()
        world.Allreduce(None, [np.zeros(2, "i"), MPI.TWOINT], MPI.MAXLOC)
        world.Scan(None, np.ones(1))
        world.bcast("text")
        MPI.COMM_SELF.Barrier()
    """
    table = mpiexec(3, *ACOLL, "--profile", script(tmp_path, source)).stdout
    assert table.count("acoll profile of 3 ranks") == 1
    elapsed, waited = map(float, re.search(r"Allreduce +1 KiB +shm +12 +9.375 KiB +(\S+) +(\S+)", table).groups())
    assert elapsed >= waited > 250
    assert re.search(r"Allreduce +8 B +mpi +3 +24 B .* only the library has this op", table)
    assert re.search(r"Scan +- +mpi +3 .* acoll doesn't have this collective", table)
    assert re.search(r"bcast +- +mpi +3 .* pickled objects", table)
    assert "Barrier" not in table and "waited most for rank 2:" in table


def test_install_replaces_the_world_once_and_keeps_it_picklable():
    source = """
        import copy, pickle
        import acoll
        from mpi4py import MPI
        plain = MPI.COMM_WORLD
        acoll.install()
        world = MPI.COMM_WORLD
        acoll.install()
        assert MPI.COMM_WORLD is world == plain and world.name == "MPI_COMM_WORLD"
        assert copy.deepcopy(world) is world and b"acoll" not in pickle.dumps(world)
        for comm in (plain, world, MPI.Intracomm(world), acoll.wrap(plain), MPI.COMM_SELF):
            assert pickle.loads(pickle.dumps(comm)) == comm
        world.Barrier()
        assert [(record.collective, record.calls) for record in acoll.stats()] == [("barrier", 1)]
    """
    python(2, source)
