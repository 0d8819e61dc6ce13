"""Random calls with no barriers between them, checked against NumPy: `mpiexec -n 4 python stress.py CALLS [SEED]`.

All ranks draw the same sequence of calls, each on one of several overlapping communicators, and make those of their
own. Delays, kinds of memory and point-to-point traffic come in between.
"""

import os
import random
import sys
import time
from collections import Counter

import numpy as np
from faults.usage import usage
from mpi4py import MPI

import acoll
from acollpy.model.collectives import COLLECTIVES
from acollpy.runtime import connect

# In elements of 4 bytes: beside the flag, in a slot, in an outbox, and in several steps.
SIZES, ODDS = (9, 600, 9000, 80_000), (50, 35, 13, 2)
SETTINGS = [{}, {"SINGLE_COPY": "none"}, {"RANKS_PER_NODE": "2"}, {"RANKS_PER_NODE": "1", "CHECK": "1"}, {}]
SPAN, POISON = 4096, -1


class Group:
    """A communicator whose 64-bit step counters and 32-bit channel counters are about to wrap."""

    def __init__(self, world, ranks, settings, first_step):
        self.ranks, self.size = ranks, len(ranks)
        inside = world.rank in ranks
        self.comm = world.Split(0 if inside else MPI.UNDEFINED, ranks.index(world.rank) if inside else 0)
        os.environ.update({f"ACOLL_{name}": value for name, value in settings.items()})
        connect.FIRST_STEP = first_step  # Unless it goes on with the segment of the one just freed.
        names = {name: acoll.algorithms(name, self.comm) for name in COLLECTIVES} if inside else None
        self.algorithms = world.bcast(names, ranks[0])
        for name in settings:
            del os.environ[f"ACOLL_{name}"]


class Stress:
    def __init__(self, world, seed):
        self.world, self.common, self.own = world, random.Random(seed), random.Random(f"{seed} {world.rank}")
        room = max(SIZES) * world.size
        self.noise = np.random.default_rng(seed).integers(0, 2**31, room + SPAN * (world.size + 2), np.int32)
        self.memory = [[make(room + 2, np.int32) for make in (np.empty, acoll.empty)] for _ in range(2)]
        for array in (*self.memory[0], *self.memory[1]):
            array[:] = POISON
        self.groups = [self.new_group(k) for k in range(len(SETTINGS))]
        self.sends = []

    def new_group(self, k):
        size = self.world.size
        ranks = self.common.sample(range(size), self.common.randint(2, size) if k else size)
        first_step = self.common.choice([2**64, 2**63, 2**32, 2**31]) - self.common.randrange(1, 300)
        return Group(self.world, ranks, SETTINGS[k], first_step)

    def replace_a_group(self):
        k = self.common.randrange(len(SETTINGS))
        if self.groups[k].comm:
            self.groups[k].comm.Free()
        self.groups[k] = self.new_group(k)

    def data(self, salt, rank, start, count):
        return self.noise[salt + 997 * rank + start :][:count]

    def traffic(self):
        """The sender goes on with its message pending, and the receiver can't until it has arrived."""
        source, target = self.common.sample(range(self.world.size), 2)
        message = self.data(self.common.randrange(SPAN), 0, 0, self.common.choice([1, 3000, 70_000]))
        if self.world.rank == source:
            self.sends = [request for request in self.sends if not request.Test()]
            self.sends.append(self.world.Isend(message, target))
        elif self.world.rank == target:
            received = np.empty_like(message)
            self.world.Recv(received, source)
            assert np.array_equal(received, message)

    def one_call(self, number):
        group = self.common.choices(self.groups, (5, 2, 2, 1, 2))[0]
        collective, seed = self.common.choice(COLLECTIVES), self.common.getrandbits(32)
        algorithm = self.common.choice([None, None, *group.algorithms[collective]])
        count = self.common.randrange(self.common.choices(SIZES, ODDS)[0])
        in_place = self.common.random() < 0.3
        if not group.comm:
            return
        if self.own.random() < 0.01:
            time.sleep(self.own.random() * 0.0005 if self.own.random() < 0.998 else 0.05)
        try:
            self.check(group.comm, collective, algorithm, count, in_place, seed)
        except BaseException as error:
            error.add_note(f"call {number}: {collective} of {count} by {algorithm} on {group.ranks}, {in_place=}")
            raise

    def expectation(self, comm, collective, count, seed):
        """This rank's input and output, and the counts of each where a v form needs them."""
        rank, ranks, salt, root = comm.rank, range(comm.size), seed % SPAN, seed // SPAN % comm.size
        if collective in ("alltoallv", "alltoallw", "allgatherv"):
            counts = np.random.default_rng(seed).integers(-count // 4, count + 1, (comm.size, comm.size)).clip(0)
            if collective == "allgatherv":
                parts = [self.data(salt, k, 0, counts[0, k]) for k in ranks]
                return parts[rank], np.concatenate(parts), None, counts[0]
            parts = [self.data(salt, k, counts[k, :rank].sum(), counts[k, rank]) for k in ranks]
            return self.data(salt, rank, 0, counts[rank].sum()), np.concatenate(parts), counts[rank], counts[:, rank]
        cut = collective in ("alltoall", "reduce_scatter_block")
        given = self.data(salt, rank, 0, count * (comm.size if cut else 1))
        parts = [self.data(salt, k, rank * count * cut, count) for k in ranks]
        if collective in ("alltoall", "allgather", "bcast"):
            return given, parts[root] if collective == "bcast" else np.concatenate(parts), None, None
        return given, np.add.reduce(parts, dtype=np.int32), None, None

    def check(self, comm, collective, algorithm, count, in_place, seed):
        function, root = getattr(acoll, collective), seed // SPAN % comm.size
        if collective == "barrier":
            return function(comm, algorithm=algorithm)
        given, wanted, *counts = self.expectation(comm, collective, count, seed)
        receives = collective != "reduce" or comm.rank == root
        in_place = collective == "bcast" or (in_place and receives and counts[1] is None)
        inputs, outputs = (self.own.choice(pair)[1:] for pair in self.memory)
        length = max(len(wanted), len(given) * in_place)
        buffers = [inputs[: len(given)], outputs[:length]]
        start = comm.rank * count if collective == "allgather" else 0
        (outputs[start:] if in_place else inputs)[: len(given)] = given
        for k, side in enumerate(counts):
            if side is not None:
                typed = [4 * (side.cumsum() - side), [MPI.INT] * comm.size] if collective == "alltoallw" else []
                buffers[k] = [buffers[k], side, *typed]
        if in_place:
            buffers[:1] = [] if collective == "bcast" else [MPI.IN_PLACE]
        function(comm, *buffers, algorithm=algorithm, **({"root": root} if collective in ("bcast", "reduce") else {}))

        # Overwritten at once, so that a peer that still reads them gets wrong bytes.
        inputs[: len(given)] = POISON
        result = outputs[: len(wanted)].copy()
        outputs[:length] = POISON
        assert not receives or np.array_equal(result, wanted), "wrong result"
        assert outputs[length] == outputs.base[0] == POISON, "overrun"

    def run(self, calls):
        for number in range(calls):
            if self.common.random() < 0.02:
                self.traffic()
            if self.common.random() < 0.002:
                self.replace_a_group()
            self.one_call(number)
        MPI.Request.Waitall(self.sends)

    def close(self):
        for group in self.groups:
            if group.comm:
                group.comm.Free()


def main(calls, seed=0):
    """The first fifth of the calls brings the library's and Python's caches to their sizes."""
    world, levels = MPI.COMM_WORLD, []
    for turn, share in enumerate([calls // 5, calls - calls // 5]):
        stress = Stress(world, 2 * seed + turn)
        stress.run(share)
        stress.close()
        del stress
        levels.append(usage())
    transports = Counter()
    for record in acoll.stats():
        transports[record.transport] += record.calls
    if world.rank == 0:
        resident = " to ".join(f"{level.resident >> 20} MiB" for level in levels)
        print(f"{calls} calls on {world.size} ranks, no wrong byte, {resident}; rank 0: {dict(transports)}")
    levels[1].assert_level_with(levels[0], slack=32 << 20)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
