"""Tells whether a communicator's methods are acoll's."""

import numpy as np

import acoll


def _own_calls():
    return sum(record.calls for record in acoll.stats() if record.algorithm != "mpi")


def goes_through_acoll(comm):
    before, total = _own_calls(), np.ones(3)
    comm.Allreduce(None, total)
    assert total.tolist() == [comm.size] * 3
    return _own_calls() == before + 1
