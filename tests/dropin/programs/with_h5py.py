"""Writes rows of uneven length to one HDF5 file in parallel, and reads them back on other ranks."""

import tempfile

import h5py
import numpy as np
from mpi4py import MPI


def results():
    comm = MPI.COMM_WORLD
    rows = np.random.default_rng(comm.rank).normal(size=(100 + 7 * comm.rank, 64))
    start, count = comm.exscan(len(rows)) or 0, comm.allreduce(len(rows))
    with tempfile.TemporaryDirectory() as own:
        path = f"{comm.bcast(own)}/rows.h5"
        with h5py.File(path, "w", driver="mpio", comm=comm) as file:
            data = file.create_dataset("rows", (count, 64), "f8")
            with data.collective:
                data[start : start + len(rows)] = rows
        with h5py.File(path, "r", driver="mpio", comm=comm.Split(0, -comm.rank)) as file:
            read = file["rows"][comm.rank :: comm.size]
        sums = read.sum(axis=0)
        comm.Allreduce(MPI.IN_PLACE, sums)
    return {"rows": np.concatenate(comm.allgather(read)), "sums": sums}
