"""What a wrapped communicator costs: mpiexec -n 2 python benchmarks/wrapper.py"""

import timeit

import numpy as np
from mpi4py import MPI
from turns import race

import acoll


def main() -> None:
    lines = [f"{'us a call':32}{'mpi4py':>10}{'acoll.f()':>10}{'wrapped':>10}"]
    for plain in (MPI.COMM_WORLD, MPI.COMM_SELF):
        names: dict[str, object] = {"acoll": acoll, "plain": plain, "wrapped": acoll.wrap(plain)}
        names |= {"x": np.ones(plain.size), "y": np.ones(plain.size)}
        short_lived = [
            "c = plain.Dup(); c.Allreduce(x, y); c.Free()",
            "c = plain.Dup(); acoll.allreduce(c, x, y); c.Free()",
            "c = wrapped.Dup(); c.Allreduce(x, y); c.Free()",
        ]
        for label, statements in (
            ("Allreduce", ["plain.Allreduce(x, y)", "acoll.allreduce(plain, x, y)", "wrapped.Allreduce(x, y)"]),
            ("Alltoall", ["plain.Alltoall(x, y)", "acoll.alltoall(plain, x, y)", "wrapped.Alltoall(x, y)"]),
            ("Dup, Allreduce, Free", short_lived),
        ):
            results = race([timeit.Timer(statement, globals=names) for statement in statements], 15)
            cells = "".join(f"{result.microseconds:10.2f}" for result in results)
            lines.append(f"{f'{label}, size {plain.size}':32}{cells}")
    if MPI.COMM_WORLD.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
