"""Start MPI for a command that runs under a launcher, and keep its ranks together."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO, TypeVar, cast

import mpi4py

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

CROWDED = "there are more ranks than cores, so these times are mostly the scheduler's"


def world(thread_level: str | None) -> "MPI.Intracomm":
    if thread_level:
        mpi4py.rc(thread_level=thread_level)
    from mpi4py import MPI

    return MPI.COMM_WORLD


def on_rank_0(comm: "MPI.Intracomm", action: Callable[[], T]) -> T:
    """Give every rank the outcome, so that a refusal doesn't leave the others waiting."""
    outcome: object = None
    if comm.rank == 0:
        try:
            outcome = action()
        except (ValueError, OSError) as error:
            outcome = error
    outcome = comm.bcast(outcome)
    if isinstance(outcome, Exception):
        raise outcome
    return cast(T, outcome)


def say(comm: "MPI.Intracomm", text: str, file: TextIO | None = None) -> None:
    if comm.rank == 0:
        print(text, file=file, flush=True)


def status(comm: "MPI.Intracomm", code: int) -> int:
    """Rank 0's exit status, once it has printed all: a launcher may end the job as soon as one rank fails."""
    return int(comm.bcast(code))


def sleep_until_all_arrive(comm: "MPI.Intracomm") -> None:
    """A rank that spins in a barrier would disturb the ranks that are being timed."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.01)
