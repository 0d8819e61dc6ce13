"""Random calls with no barriers between them, checked against NumPy: `mpiexec -n 4 python stress.py CALLS [SEED]`.

All ranks draw the same sequence of calls, each on one of several overlapping communicators, and make those of their
own. Delays, kinds of memory and point-to-point traffic come in between. Some calls are nonblocking, and each rank
finishes those when it likes. Some communicators live only for a few calls, of which the first sets them up.
"""

import functools
import os
import random
import sys
import time
from collections import Counter

import numpy as np
from faults.usage import usage
from mpi4py import MPI

import acoll
from acollpy.model.collectives import COLLECTIVES, TABLE
from acollpy.model.reference import Layout
from acollpy.runtime.engine import lib

# In elements of 4 bytes: beside the flag, in a slot, in an outbox, and in several steps.
SIZES, ODDS = (9, 600, 9000, 80_000), (50, 35, 13, 2)
SETTINGS = [{}, {"SINGLE_COPY": "none"}, {"RANKS_PER_NODE": "2"}, {"RANKS_PER_NODE": "1", "CHECK": "1"}, {}]
SPAN, POISON = 4096, -1
IN_FLIGHT = 4


class Fleeting:
    def __init__(self, world, ranks):
        self.ranks, self.size, self.algorithms = ranks, len(ranks), dict.fromkeys(COLLECTIVES, ())
        inside = world.rank in ranks
        self.comm = world.Split(0 if inside else MPI.UNDEFINED, ranks.index(world.rank) if inside else 0)


class Group(Fleeting):
    """A communicator whose 64-bit step counters and 32-bit channel counters are about to wrap."""

    def __init__(self, world, ranks, settings, first_step):
        super().__init__(world, ranks)
        inside = bool(self.comm)
        os.environ.update({f"ACOLL_{name}": value for name, value in settings.items()})
        lib.context_first_step = first_step
        names = {name: acoll.algorithms(name, self.comm) for name in COLLECTIVES} if inside else None
        self.algorithms = world.bcast(names, ranks[0])
        for name in settings:
            del os.environ[f"ACOLL_{name}"]


class Stress:
    def __init__(self, world, seed):
        self.world, self.common, self.own = world, random.Random(seed), random.Random(f"{seed} {world.rank}")
        room = max(SIZES) * world.size
        self.noise = np.random.default_rng(seed).integers(0, 2**31, room + SPAN * (world.size + 2), np.int32)
        self.memory = [make(room + 2, np.int32) for make in (np.empty, acoll.empty) for _ in range(2 * IN_FLIGHT)]
        for array in self.memory:
            array[:] = POISON
        self.in_flight = []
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

    def fleeting_calls(self, number):
        size = self.world.size
        group = Fleeting(self.world, self.common.sample(range(size), self.common.choice([2, size])))
        for _ in range(self.common.randint(1, 3)):
            self.one_call(number, group)
        if group.comm:
            group.comm.Free()

    def one_call(self, number, group):
        row, seed = self.common.choice(TABLE), self.common.getrandbits(32)
        algorithm = self.common.choice([None, None, *group.algorithms[row.name]])
        count = self.common.randrange(self.common.choices(SIZES, ODDS)[0])
        in_place = self.common.random() < 0.3
        # In spells, so that several are in flight at once and blocking calls have the engine to themselves too.
        name = "i" + row.name if self.common.random() < 0.6 and number // 50 % 3 == 0 else row.name
        if not group.comm:
            return
        if self.own.random() < 0.01:
            time.sleep(self.own.random() * 0.0005 if self.own.random() < 0.998 else 0.05)
        if not row.regular:
            count = np.random.default_rng(seed).integers(-count // 4, count + 1, (group.size, group.size)).clip(0)
            count = np.minimum(count, count.T) if in_place else count
        layout = Layout(row, group.comm.rank, group.size, count, seed // SPAN % group.size, in_place)
        call = functools.partial(getattr(acoll, name), group.comm, algorithm=algorithm)
        what = f"call {number}: {name} of {count} by {algorithm} on {group.ranks}, {in_place=}, root {layout.root}"
        steps = self.checked(call, layout, functools.partial(self.data, seed % SPAN), what)
        if next(steps, False):
            self.in_flight.append(steps)
        while self.in_flight and (len(self.in_flight) == IN_FLIGHT or self.own.random() < 0.2):
            self.finish_one()

    def finish_one(self):
        next(self.in_flight.pop(self.own.randrange(len(self.in_flight))), None)

    def checked(self, call, layout, data, what):
        """Makes the call. If it is nonblocking, this yields once before it waits."""
        taken = [self.memory.pop(self.own.randrange(len(self.memory))) for _ in layout.lengths]
        arrays = [whole[1 : 1 + length] for whole, length in zip(taken, layout.lengths, strict=True)]
        given, output = layout.views(arrays)
        given[:] = data(layout.rank, 0, len(given))
        try:
            root = {"root": layout.root} if layout.row.rooted else {}
            if (request := call(*layout.arguments(arrays, MPI.IN_PLACE, MPI.INT), **root)) is not None:
                yield True
                request.test() or request.wait()
            result = output.copy()
            # Overwritten at once, so that a peer that still reads them gets wrong bytes.
            for array in arrays:
                array[:] = POISON
            assert np.array_equal(result, np.concatenate([result[:0], *layout.expected(data)])), "wrong result"
            for whole, length in zip(taken, layout.lengths, strict=True):
                assert whole[0] == whole[1 + length] == POISON, "overrun"
        except Exception as error:
            error.add_note(what)
            raise
        self.memory += taken

    def run(self, calls):
        for number in range(calls):
            if self.common.random() < 0.02:
                self.traffic()
            if self.common.random() < 0.002:
                self.replace_a_group()
            if self.common.random() < 0.03:
                self.fleeting_calls(number)
            self.one_call(number, self.common.choices(self.groups, (5, 2, 2, 1, 2))[0])
        while self.in_flight:
            self.finish_one()
        MPI.Request.Waitall(self.sends)

    def close(self):
        for group in self.groups:
            if group.comm:
                group.comm.Free()
        # What is left of freed communicators goes at a later set-up, once their peers have let go too.
        for _ in range(2):
            self.world.Barrier()
            last = self.world.Dup()
            acoll.barrier(last)
            last.Free()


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
    levels[1].assert_level_with(levels[0], slack=16 << 20)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
