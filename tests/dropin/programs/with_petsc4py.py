"""Solves a Poisson problem with PETSc, whose communicators go to mpi4py and back."""

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc


def results():
    comm, size = MPI.COMM_WORLD.Dup(), 200
    matrix = PETSc.Mat().createAIJ(size, nnz=3, comm=comm)
    for row in range(*matrix.getOwnershipRange()):
        columns = [column for column in (row - 1, row, row + 1) if 0 <= column < size]
        matrix.setValues(row, columns, [2.0 if column == row else -1.0 for column in columns])
    matrix.assemble()
    solution, load = matrix.createVecs()
    load.set(1)
    solver = PETSc.KSP().create(MPI.COMM_WORLD)
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("none")
    solver.setTolerances(rtol=1e-10)
    solver.solve(load, solution)

    back = solution.comm.tompi4py()
    whole, total = np.empty(size), np.array([solution.array.sum()])
    back.Allgatherv(solution.array_r, [whole, back.allgather(solution.local_size)])
    back.Iallreduce(MPI.IN_PLACE, total).Wait()
    return {"solution": whole, "total": total, "iterations": solver.getIterationNumber()}
