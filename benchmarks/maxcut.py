"""The max-cut example's time per step, with acoll and with plain mpi4py: mpiexec -n 4 python benchmarks/maxcut.py

It uses 1, 2 and 4 of the job's ranks in turn, while the others sleep. Times are medians over batches that take turns.
The share of communication is the mean over the ranks, and includes packing rows and waiting for slower ranks.
"""

import os
import statistics
import sys
import time
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).resolve().parents[1]))

from mpi4py import MPI

from examples.maxcut import graphs
from examples.maxcut.network import Network
from examples.maxcut.train import train

BATCHES, STEPS = 5, 4


def batch(comm: MPI.Intracomm, network: Network) -> tuple[float, float]:
    comm.Barrier()
    network.link.seconds, started = 0.0, time.perf_counter()
    train(network, STEPS)
    seconds = time.perf_counter() - started
    return comm.allreduce(seconds, MPI.MAX) / STEPS, comm.allreduce(network.link.seconds / seconds) / comm.size


def compare(comm: MPI.Intracomm, graph: graphs.Graph) -> str:
    networks = [Network(comm, graph, plain=plain) for plain in (False, True)]
    batches = [[batch(comm, network) for network in networks] for _ in range(1 + BATCHES)][1:]
    medians = [map(statistics.median, zip(*each, strict=True)) for each in zip(*batches, strict=True)]
    return " | ".join(f"{1e3 * seconds:.2f} | {share:.0%}" for seconds, share in medians)


def main() -> None:
    world = MPI.COMM_WORLD
    if world.rank == 0:
        print("| vertices | ranks | acoll, ms | communication | mpi4py, ms | communication |\n" + "|--:" * 6 + "|")
    for vertices in (10_000, 30_000, 100_000):
        graph = graphs.power_law(vertices, seed=0)
        for ranks in (n for n in (1, 2, 4) if n <= world.size):
            comm = MPI.Intracomm(world.Split(world.rank < ranks))
            row = compare(comm, graph) if world.rank < ranks else ""
            if world.rank == 0:
                print(f"| {vertices} | {ranks} | {row} |", flush=True)
            finished = world.Ibarrier()
            while not finished.Test():
                time.sleep(0.02)
            comm.Free()


if __name__ == "__main__":
    main()
