"""What a wrapped communicator costs: mpiexec -n 2 python benchmarks/wrapper.py"""

import statistics
import timeit

import numpy as np
from mpi4py import MPI

import acoll

TURNS = 15


def microseconds(statements: list[str], calls: int, **names: object) -> list[float]:
    """The median time of each statement on the slowest rank. They take turns, so that all meet the same noise."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    turns = [[MPI.COMM_WORLD.allreduce(timer.timeit(calls), MPI.MAX) for timer in timers] for _ in range(TURNS)]
    return [statistics.median(times) / calls * 1e6 for times in zip(*turns, strict=True)]


def main() -> None:
    lines = [f"{'us a call':32}{'mpi4py':>10}{'acoll.f()':>10}{'wrapped':>10}"]
    for plain in (MPI.COMM_WORLD, MPI.COMM_SELF):
        names = {"acoll": acoll, "plain": plain, "wrapped": acoll.wrap(plain)}
        names |= {"x": np.ones(plain.size), "y": np.ones(plain.size)}
        short_lived = [
            "c = plain.Dup(); c.Allreduce(x, y); c.Free()",
            "c = plain.Dup(); acoll.allreduce(c, x, y); c.Free()",
            "c = wrapped.Dup(); c.Allreduce(x, y); c.Free()",
        ]
        for label, calls, statements in (
            ("Allreduce", 5000, ["plain.Allreduce(x, y)", "acoll.allreduce(plain, x, y)", "wrapped.Allreduce(x, y)"]),
            ("Alltoall", 5000, ["plain.Alltoall(x, y)", "acoll.alltoall(plain, x, y)", "wrapped.Alltoall(x, y)"]),
            ("Dup, Allreduce, Free", 30, short_lived),
        ):
            cells = "".join(f"{time:10.2f}" for time in microseconds(statements, calls, **names))
            lines.append(f"{f'{label}, size {plain.size}':32}{cells}")
    if MPI.COMM_WORLD.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
