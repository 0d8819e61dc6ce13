"""`acoll run` starts a program as `python` does."""

import os
import re
import sys
import textwrap

import pytest
from launch import mpiexec, run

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
        (["python", "-u"], {}, "name the program"),
        (["-u", "x.py"], {}, "acoll run python -u"),
        (["--profile=no/such/file", "-c", "pass"], {}, "can't write the file .*no/such/file"),
        (["-c", "pass"], {"ACOLL_DISABLE": "maybe"}, "ACOLL_DISABLE is 'maybe'"),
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
    assert len(re.findall(r"Allreduce +1 MiB +direct +2 +1.526 MiB", done.stdout)) == 1


def test_arrays_are_shared_when_acoll_is_what_imports_numpy():
    source = "from acoll import zeros; import numpy; print(numpy._core.multiarray.get_handler_name(numpy.ones(10**5)))"
    assert run([sys.executable, *ACOLL, "--shared-arrays", "-c", source]).stdout == "acoll_shared_large\n"


@pytest.mark.portable
@pytest.mark.parametrize("profile", [[], ["--profile"]], ids=["plain", "profile"])
@pytest.mark.parametrize(
    ("through", "failure", "status"), [([], "raise KeyError('mine')", 1), (["-m", "mpi4py"], "raise SystemExit(3)", 3)]
)
def test_an_exception_aborts_the_job_and_through_mpi4py_so_does_a_failing_exit(profile, through, failure, status):
    source = f"from mpi4py import MPI\nif MPI.COMM_WORLD.rank: {failure}\nMPI.COMM_WORLD.recv()"
    done = mpiexec(2, *ACOLL, *profile, *through, "-c", source, check=False)
    assert done.returncode == status or (done.returncode and "MPI_Abort" in done.stdout), done.stdout


def test_a_program_that_does_without_numpy_never_loads_it_or_the_costly_modules():
    source = """
        import sys
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        comm.Bcast(bytearray(3))
        assert comm.allreduce(1) == 2 and comm.bcast({"a": 1}) == {"a": 1}
        costly = {"numpy", "argparse", "cffi", "dataclasses", "inspect", "acollpy.schedule"}
        assert not costly & sys.modules.keys(), costly & sys.modules.keys()
        if comm.rank == 0:
            import numpy
        assert comm.bcast(None if comm.rank else numpy.arange(3)).tolist() == [0, 1, 2]
    """
    mpiexec(2, *ACOLL, "-c", textwrap.dedent(source))


@pytest.mark.parametrize("program", [["array.py"], ["-m", "array"]])
def test_modules_named_like_standard_ones_stay_the_programs_own(tmp_path, program):
    for name in ("json.py", "platform/__init__.py", "dataclasses.py"):
        script(tmp_path, "MINE = True", name)
    source = """
        import json
        from mpi4py import MPI
        MPI.COMM_WORLD.Bcast(bytearray(3))
        import acoll, platform
        acoll.bcast(MPI.COMM_WORLD, bytearray(3), algorithm="node_aware")
        assert json.MINE and platform.MINE and acoll.stats()
        print("once")
    """
    script(tmp_path, source, "array.py")
    assert mpiexec(2, *ACOLL, *program, cwd=tmp_path).stdout.split() == ["once"] * 2


PATCHED = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print("patched" if type(MPI.Comm.Bcast) is not type(MPI.Comm.Get_name) else "plain")
"""
FLAGS = f"import sys; print(sys.argv, sys.path[0], sys.flags, sys.warnoptions, sys._xoptions){PATCHED}"


@pytest.mark.parametrize(
    "words",
    [
        ["python", "flags.py", "-c", "x"],
        ["python3", "-OO", "-W", "error", "-Xutf8", "--", "flags.py"],
        [sys.executable, "-bPc", FLAGS, "-m"],
        ["python", "-Wignore", "-mflags", "a"],
        ["tool", "-h"],
        ["found", "x"],
        ["spaced", "x"],
    ],
)
def test_a_python_command_runs_as_it_does_alone(tmp_path, words):
    script(tmp_path, FLAGS, "flags.py")
    (tmp_path / "python").mkdir()
    headers = {
        "tool": f"#!{sys.executable} -O",
        "found": "#!/usr/bin/env python3",
        "spaced": f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''",
    }
    for name, header in headers.items():
        script(tmp_path, f"{header}\n{FLAGS}", f"bin/{name}").chmod(0o755)
    env = {"PATH": os.pathsep.join([str(tmp_path / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])}
    theirs, ours = (run([*how, *words], cwd=tmp_path, env=env) for how in (["env"], [sys.executable, *ACOLL]))
    assert theirs.stdout.endswith("plain\n") and ours.stdout == theirs.stdout.replace("plain\n", "patched\n")


def test_a_job_that_tolerates_faults_is_left_to_the_library():
    assert run([sys.executable, *ACOLL, "-c", PATCHED], env={"OMPI_MCA_mpi_ft_enable": 1}).stdout == "plain\n"


def test_with_acoll_disable_neither_the_launcher_nor_install_does_anything():
    source = f"import sys; print('acollpy' in sys.modules, sys.flags.optimize){PATCHED}import acoll; acoll.install()"
    done = run([sys.executable, "-O", *ACOLL, "--profile", "-c", source + PATCHED], env={"ACOLL_DISABLE": 1})
    assert done.stdout.split() == ["False", "1", "plain", "plain"]


def test_under_pytest_a_failure_on_one_rank_leaves_the_others_their_reports(tmp_path):
    source = """
        from dropin.probes import goes_through_acoll
        from mpi4py import MPI
        def test_on_rank_zero(): assert MPI.COMM_WORLD.rank == 0
        def test_served(): assert goes_through_acoll(MPI.COMM_WORLD)
    """
    done = mpiexec(2, *ACOLL, "pytest", "--color=no", script(tmp_path, source, "test_it.py"), cwd=tmp_path, check=False)
    assert done.returncode == 1 and "2 passed" in done.stdout and "1 failed, 1 passed" in done.stdout, done.stdout
