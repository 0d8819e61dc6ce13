"""Programs on other people's libraries give the same results both ways. `make test-libraries` installs those."""

import importlib.util

import numpy as np
import pytest
from launch import TESTS, mpiexec, python

pytestmark = pytest.mark.slow
PROGRAMS = {path.stem.removeprefix("with_"): path for path in (TESTS / "dropin/programs").glob("with_*.py")}

DRIVER = """
import runpy, sys
import numpy as np
from mpi4py import MPI
found = runpy.run_path(sys.argv[1])["results"]()
np.savez(f"{sys.argv[2]}-{MPI.COMM_WORLD.rank}", **found)
if sys.argv[2].endswith("acoll"):
    import acoll
    assert any(record.transport not in ("local", "mpi") for record in acoll.stats()), acoll.stats()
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
        mpiexec(2, *how, "-c", DRIVER, PROGRAMS[library], tmp_path / name, timeout=200)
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
