"""For tests that already run on ranks: the `acoll` command without a launch of its own, and a common folder."""

import contextlib
import io
import tempfile
from pathlib import Path

from acollpy.cli import main


def command(comm, *arguments):
    """This rank's exit status, and what rank 0 printed. The other ranks must print nothing."""
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
        status = main(list(map(str, arguments)))
    assert comm.rank == 0 or not text.getvalue()
    return status, comm.bcast(text.getvalue())


@contextlib.contextmanager
def folder(comm):
    with tempfile.TemporaryDirectory() as own:
        yield Path(comm.bcast(own))
        comm.Barrier()
