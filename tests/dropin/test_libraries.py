"""Programs on other people's libraries give the same results both ways. `make test-libraries` installs those."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from dropin.building import ACOLL, job
from launch import TESTS, mpiexec, python, run

pytestmark = pytest.mark.slow
PROGRAMS = {path.stem.removeprefix("with_"): path for path in (TESTS / "dropin/programs").glob("with_*.py")}
# A collective that the library's compiled code makes at least this often, and the program's own lines don't.
COMPILED = {"petsc4py": ("allreduce", 200), "h5py": ("bcast", 2)}

DRIVER = """
import runpy, sys
import numpy as np
from mpi4py import MPI
found = runpy.run_path(sys.argv[1])["results"]()
np.savez(f"{sys.argv[2]}-{MPI.COMM_WORLD.rank}", **found)
if sys.argv[2].endswith("acoll"):
    import acoll
    assert any(record.transport not in ("local", "mpi") for record in acoll.stats()), acoll.stats()
    served = [r for r in acoll.stats() if r.collective == sys.argv[3] and r.algorithm not in ("mpi", "objects")]
    assert sum(record.calls for record in served) >= int(sys.argv[4]), acoll.stats()
"""


def need(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    if library == "h5py" and not importlib.import_module(library).get_config().mpi:
        pytest.skip("h5py is built without MPI")


@pytest.mark.parametrize("library", sorted(PROGRAMS))
def test_a_program_gives_the_same_results(library, tmp_path):
    need(library)
    for name, how in {"python": (), "acoll": ("-m", "acoll", "run")}.items():
        mpiexec(2, *how, "-c", DRIVER, PROGRAMS[library], tmp_path / name, *COMPILED.get(library, ("", 0)), timeout=200)
    for rank in range(2):
        with np.load(tmp_path / f"python-{rank}.npz") as theirs, np.load(tmp_path / f"acoll-{rank}.npz") as ours:
            assert list(theirs) == list(ours) != []
            for name in theirs:
                np.testing.assert_allclose(ours[name], theirs[name], 1e-10, 1e-12, err_msg=name, strict=True)


def test_petsc4py_takes_a_wrapped_communicator():
    need("petsc4py")
    source = """
        import acoll
        from mpi4py import MPI
        from petsc4py import PETSc
        vector = PETSc.Vec().createMPI(4, comm=acoll.wrap(MPI.COMM_WORLD).Dup())
        vector.set(1)
        assert vector.sum() == 4 and vector.local_size == 2
    """
    python(2, source)


MELT = """
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
thermo 10
run 100
"""


def test_lmp_gives_the_same_energies(tmp_path):
    if not (lmp := shutil.which("lmp", path=Path(sys.executable).parent)):
        pytest.skip("LAMMPS is not installed")
    (tmp_path / "melt").write_text(MELT)
    theirs, ours, profiled = (
        re.search(r"Step +Temp.*(?=Loop time)", job(2, *how, lmp, "-in", "melt", cwd=tmp_path).stdout, re.DOTALL)[0]
        for how in ((), ACOLL, (*ACOLL, "--profile=profile"))
    )
    assert ours == theirs == profiled and len(ours.splitlines()) == 12
    assert re.search("Allreduce.*shm", (tmp_path / "profile").read_text())


def test_ipyparallels_engines_can_install_acoll(tmp_path):
    need("ipyparallel")
    source = """if True:
        import ipyparallel as ipp
        with ipp.Cluster(engines="mpi", n=2) as client:
            client[:].execute("import acoll; acoll.install()", block=True)
            client[:].execute("from mpi4py import MPI; from dropin.probes import goes_through_acoll", block=True)
            assert client[:]["goes_through_acoll(MPI.COMM_WORLD)"] == [True, True]
    """
    done = run([sys.executable, "-c", source], env={"IPYTHONDIR": tmp_path}, timeout=200)
    assert done.returncode == 0, done.stdout
