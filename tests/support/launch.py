"""Starts MPI jobs for tests, each with a time limit.

`mpiexec` and `python` run one job. `@on_ranks` makes a test of a function that takes a communicator; the tests of a
module that want the same ranks and options share one job. All three take `hosts`, a number of hosts or the ranks on
each, and `under_acoll`, which starts the ranks with `acoll run`.
"""

import contextlib
import functools
import importlib.util
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

import hosts as several_hosts

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
# Slower builds, such as those with sanitizers, stretch every limit by this factor.
PATIENCE = float(os.environ.get("TEST_PATIENCE", "1"))
# Sweeps take every case, and not a sample.
THOROUGH = bool(os.environ.get("TEST_THOROUGH"))
UNDER_ASAN = "asan" in os.environ.get("LD_PRELOAD", "")
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
OVER_TCP = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_btl_tcp_if_include": "lo"}

# conda-forge's wrappers would ask for its own compilers.
_COMPILERS = {
    f"{library}_{kind}": name
    for library in ("OMPI", "MPICH")
    for kind, name in {"CC": "cc", "CXX": "c++", "FC": "gfortran"}.items()
}
_COMMON = _COMPILERS | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^ofi",  # Looking for a fabric takes a second of every job.
    "I_MPI_FABRICS": "shm",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XDG_CONFIG_HOME": str(TESTS / "no-such-folder"),  # Keeps out a table that the user has saved.
}


def sample(cases, one_in, seed):
    """A share of the cases, in order. It is the same on all ranks; jobs with other seeds take others."""
    cases = list(cases)
    taken = random.Random(seed).sample(range(len(cases)), len(cases) if THOROUGH else -(-len(cases) // one_in))
    return [cases[k] for k in sorted(taken)]


@functools.cache
def vendor():
    """One of Open MPI, MPICH and Intel MPI."""
    ask = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor()[0])"
    return subprocess.run([sys.executable, "-c", ask], capture_output=True, text=True, timeout=60).stdout.strip()


def environment(extra=None):
    env = {name: value for name, value in os.environ.items() if not name.startswith("ACOLL_")} | _COMMON
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), str(SUPPORT), env.get("PYTHONPATH")]))
    return env | {name: str(value) for name, value in (extra or {}).items()}


def launcher(ranks, hosts=None):
    """Skips the test where this machine can't have the hosts."""
    if hosts:
        import pytest

        if reason := several_hosts.obstacle():
            pytest.skip(reason)
        return [*several_hosts.launcher(MPIEXEC, vendor(), several_hosts.spread(ranks, hosts)), "-n", str(ranks)]
    flags = ["--oversubscribe", "--bind-to", "none"] if vendor() == "Open MPI" else []
    return [MPIEXEC, *flags, "-n", str(ranks)]


def run(command, env=None, timeout=60, cwd=None):
    """Returns the finished process, with stderr merged into its `stdout`. Running out of time fails the test."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = list(map(str, command))
    with subprocess.Popen(command, env=environment(env), cwd=cwd or TESTS, start_new_session=True, **pipes) as job:
        try:
            output = job.communicate(timeout=timeout * PATIENCE)[0]
        except BaseException as error:
            job.terminate()  # The launcher passes this on to its ranks.
            try:
                output = job.communicate(timeout=10)[0]
            except subprocess.TimeoutExpired as late:
                os.killpg(job.pid, signal.SIGKILL)
                output = late.output or b""
            if isinstance(error, subprocess.TimeoutExpired):
                raise AssertionError(f"no end after {timeout} s:\n{output.decode(errors='replace')}") from None
            raise
    return subprocess.CompletedProcess(command, job.returncode, output.decode(errors="replace"))


def mpiexec(ranks, *arguments, check=True, hosts=None, under_acoll=False, **options):
    """Run Python with these arguments on each rank."""
    acoll = ["-m", "acoll", "run"] if under_acoll else []
    done = run([*launcher(ranks, hosts), sys.executable, *acoll, *arguments], **options)
    assert not check or done.returncode == 0, done.stdout
    return done


def python(ranks, source, **options):
    return mpiexec(ranks, "-c", textwrap.dedent(source), **options)


# What became of each function in each kind of job: None, or the text of its failure.
_outcomes = {}


def on_ranks(*counts, env=None, timeout=120, hosts=None, under_acoll=False):
    """Each function gets its own duplicate of COMM_WORLD. `timeout` is its share of the job's limit.

    The slow tier takes counts above 4, but for the smallest, and a count of 1 beside two others.
    """
    import pytest

    options = {"env": env, "hosts": hosts, "under_acoll": under_acoll}

    def marks(ranks):
        spare = ranks > max(4, min(counts)) or (ranks == 1 and len(counts) > 2)
        return [pytest.mark.crowded] * (ranks > 2) + [pytest.mark.slow] * spare

    def decorate(function):
        @pytest.mark.parametrize("ranks", [pytest.param(n, marks=marks(n)) for n in counts])
        def test(request, ranks):
            if (test, ranks) not in _outcomes:
                _launch(_companions(request, test, ranks), ranks, request.path, options)
            if failure := _outcomes[test, ranks]:
                pytest.fail(failure, pytrace=False)

        test.__name__, test.__doc__ = function.__name__, function.__doc__
        test.on_rank, test.options, test.timeout = function, options, timeout
        return test

    return decorate


def _companions(request, test, ranks):
    """This test, and the selected ones after it that can share its job."""
    items = request.session.items[request.session.items.index(request.node) :]
    same_job = (item for item in items if item.path == request.path and hasattr(item.function, "on_rank"))
    return [
        item.function
        for item in same_job
        if (item.callspec.params["ranks"], item.function.options) == (ranks, test.options)
        and (item is request.node or not any(mark.name in ("skip", "skipif") for mark in item.iter_markers()))
    ]


def _launch(tests, ranks, path, options):
    with tempfile.TemporaryDirectory() as folder:
        names, timeout = [test.__name__ for test in tests], sum(test.timeout for test in tests)
        try:
            done = mpiexec(ranks, __file__, path, folder, *names, timeout=min(timeout, 600), check=False, **options)
            code, output = done.returncode, done.stdout
        except AssertionError as error:
            code, output = 1, str(error)
        passed = [test for test in tests if Path(folder, test.__name__).exists()]
    _outcomes.update({(test, ranks): None for test in passed})
    if code or passed != tests:
        # The tests after the one that failed get a new job.
        _outcomes[tests[min(len(passed), len(tests) - 1)], ranks] = output or "the job ended with no output"


def _serve(path, folder, *names):
    from mpi4py import MPI

    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        for name in names:
            comm = MPI.COMM_WORLD.Dup()
            getattr(module, name).on_rank(comm)
            MPI.COMM_WORLD.Barrier()
            comm.Free()
            if MPI.COMM_WORLD.rank == 0:
                Path(folder, name).touch()
    except BaseException:
        print(f"rank {MPI.COMM_WORLD.rank}: {traceback.format_exc()}", flush=True)
        time.sleep(0.3)  # Lets the launcher pass on the output.
        MPI.COMM_WORLD.Abort(1)


@contextlib.contextmanager
def duplicate(comm, **variables):
    """On a rank: a new communicator, to be set up under these environment variables."""
    before = os.environ.copy()
    os.environ.update({name: str(value) for name, value in variables.items()})
    new = comm.Dup()
    try:
        yield new
    finally:
        os.environ.clear()
        os.environ.update(before)
    new.Free()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
