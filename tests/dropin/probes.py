"""Tells whether a communicator's methods are acoll's, and reaches those of mpi4py."""

import functools

import numpy as np
from launch import on_ranks

import acoll

under_acoll = functools.partial(on_ranks, under_acoll=True)


class Plain:
    """The communicator with mpi4py's own methods, whose calls reach the library."""

    def __init__(self, comm):
        self._comm = comm

    def __getattr__(self, name):
        from acollpy.fallback.methods import original

        return functools.partial(original(name), self._comm)


def _own_calls():
    return sum(record.calls for record in acoll.stats() if record.algorithm != "mpi")


def goes_through_acoll(comm):
    before, total = _own_calls(), np.ones(3)
    comm.Allreduce(None, total)
    assert total.tolist() == [comm.size] * 3
    return _own_calls() == before + 1
