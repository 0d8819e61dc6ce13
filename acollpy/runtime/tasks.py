"""Tasks: Python functions that take a turn among a communicator's nonblocking calls, on a thread of their own."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from acollpy.model.arguments import Arguments
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls, lib

_LINGER = 1.0  # Seconds.
_lock = threading.Lock()
# By the address of a communicator that has tasks or has just had one: its thread, and what that has to do.
_workers: dict[int, tuple[threading.Thread, "queue.SimpleQueue[Callable[[], None]]"]] = {}


class Completed:
    """A Request for a call that has been made."""

    def test(self) -> bool:
        return True

    def wait(self, timeout: float | None = None) -> None:
        pass


def have_threads() -> bool:
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE


def is_inside(context: Context) -> bool:
    """Whether this thread is in one of its tasks, from where calls run at once."""
    return _workers.get(context.engine_address, (None,))[0] is threading.current_thread()


def post(context: Context, call: Arguments | None, task: Callable[[], object], *, in_library: bool = False) -> Any:
    """Queue a function that may make blocking calls on the context. For a call of mpi4py's this gives an MPI.Request.

    `in_library` says that the library has the call already, and the task only waits for it.
    """
    if is_inside(context) or not have_threads():
        calls.drain(context)
        task()
        return MPI.Request() if call and call.as_mpi else Completed()
    _finish_before_mpi()
    with _lock:
        if (address := context.engine_address) not in _workers:
            jobs = queue.SimpleQueue[Callable[[], None]]()
            (thread := threading.Thread(target=_work, args=(address, jobs), name="acoll", daemon=True)).start()
            _workers[address] = thread, jobs
        turn, request = calls.post_turn(context, call, in_library)
        _workers[address][1].put(functools.partial(turn._take_turn, task))
    return request


def _work(address: int, jobs: "queue.SimpleQueue[Callable[[], None]]") -> None:
    while True:
        with contextlib.suppress(queue.Empty):
            while True:
                jobs.get(timeout=_LINGER)()
        with _lock:
            if jobs.empty():
                del _workers[address]
                return


@functools.cache
def _finish_before_mpi() -> None:
    """mpi4py holds the GIL through MPI.Finalize. This callback comes before the engine's, and releases it."""
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: lib.engine_finish_requests(10)), None)
