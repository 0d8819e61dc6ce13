"""A killed rank is named. MPI's launchers end the job before that shows, so these ranks are started without one."""

import multiprocessing
import os
import signal
import sys
import time

from launch import PATIENCE, run

import acoll


def join(rank, pipe):
    import mpi4py.MPI  # noqa: F401

    from acollpy.runtime.standalone import standalone

    def allgather(item):
        pipe.send(item)
        return [item, pipe.recv()][:: -1 if rank else 1]

    contexts = [standalone(rank, 2, name, allgather) for name in ("unreaped", "reaped")]
    for context in contexts:
        acoll.barrier(context)
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return contexts


def main():
    ours, theirs = multiprocessing.Pipe()
    peer = multiprocessing.get_context("fork").Process(target=join, args=(1, theirs))
    peer.start()
    for context in join(0, ours):
        started = time.monotonic()
        try:
            acoll.barrier(context)
        except acoll.PeerLostError as error:
            print(error, time.monotonic() - started < 2 * PATIENCE)
        peer.join()


def test_a_killed_rank_is_named_before_and_after_it_is_reaped():
    done = run([sys.executable, "-c", "from faults.test_killed_peer import main; main()"])
    assert done.stdout.count("the process of rank 1 has died. True") == 2, done.stdout
