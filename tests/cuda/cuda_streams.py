"""Runs `packet` and `two_shot` on one GPU, with ranks as streams of one process: cuda_streams.py RANKS

With an algorithm in place of RANKS, one of two ranks stays away.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import cuda_kit
import numpy as np
import pytest

import acoll
from acollpy.catalog.device import PACKET_BYTES
from acollpy.cuda import driver, flagged, gpu
from acollpy.cuda.job import Job
from acollpy.model import elements
from acollpy.model.collectives import BY_NAME

cupy = cuda_kit.cupy_on(0)
FLOAT32 = elements.element_of("float32")


class Ranks:
    def __init__(self, algorithm, size):
        self.algorithm, self.streams = algorithm, [cupy.cuda.Stream(non_blocking=True) for _ in range(size)]
        self.spaces = [flagged.Workspace(gpu.current(), algorithm, k, size, s.ptr) for k, s in enumerate(self.streams)]
        for space in self.spaces:
            space.peers = [other.address for other in self.spaces]

    def launch(self, rank, collective, source, target, patience=120):
        where = (source.data.ptr, 1, target.data.ptr, 1, self.streams[rank].ptr)
        job = Job(BY_NAME[collective], self.algorithm, source.nbytes, FLOAT32, 0, 0, *where)
        self.spaces[rank].launch(job, patience)

    def finish(self):
        with ThreadPoolExecutor(len(self.streams)) as threads:  # The stand-in's streams start when they are awaited.
            list(threads.map(cupy.cuda.Stream.synchronize, self.streams))

    def check(self, collective, counts):
        """All calls are in flight at once, so that ranks get ahead of each other."""
        size, generator = len(self.streams), np.random.default_rng(0)
        inputs = [generator.normal(size=(size, count)).astype(np.float32) for count in counts]
        wanted = [rows.ravel() if collective == "allgather" else sum(rows[1:], rows[0]) for rows in inputs]
        sources = [cupy.asarray(rows) for rows in inputs]
        targets = [cupy.asarray(np.zeros((size, len(row)), np.float32)) for row in wanted]
        cupy.cuda.get_current_stream().synchronize()
        for source, target in zip(sources, targets, strict=True):
            for rank in range(size):
                self.launch(rank, collective, source[rank], target[rank])
        self.finish()
        for target, row in zip(targets, wanted, strict=True):
            assert (target.get() == row).all(), (self.algorithm, collective, len(row))

    def check_graphs(self):
        size, graphs = len(self.streams), []
        x = cupy.asarray(np.ones((size, 2001), np.float32))
        cupy.cuda.get_current_stream().synchronize()
        for rank, stream in enumerate(self.streams):
            stream.begin_capture()
            self.launch(rank, "allreduce", x[rank], x[rank])
            graphs.append(stream.end_capture())
        for _ in range(3):
            for graph, stream in zip(graphs, self.streams, strict=True):
                graph.launch(stream)
        self.finish()
        assert (x.get() == size**3).all()


def all_ranks_arrive(size):
    small = [1, 5000, 3, 1024, 1025, 7]
    packet, two_shot = Ranks("packet", size), Ranks("two_shot", size)
    packet.check("allreduce", [*small, PACKET_BYTES // 4, 2])
    packet.check("allgather", small)
    packet.check_graphs()
    two_shot.check("allreduce", [*small, (size << 18) + 4099, 2])
    two_shot.check_graphs()


def a_rank_is_absent(algorithm):
    ranks, x = Ranks(algorithm, 2), cupy.asarray(np.ones(8, np.float32))
    ranks.launch(0, "allreduce", x, x, patience=0.05)
    with pytest.raises(acoll.CollectiveTimeout, match="gave up on rank 1"):
        driver.finish(ranks.streams[0].ptr)


if __name__ == "__main__":
    all_ranks_arrive(int(sys.argv[1])) if sys.argv[1].isdigit() else a_rank_is_absent(sys.argv[1])
    print("passed", flush=True)
