"""Rank 0 of ps and swamp: it hands out tasks, passes results to the server's rule, and waits for no one worker.

A collective would wait for the slowest rank, so these are mpi4py's point-to-point messages.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mpi4py import MPI

from .job import Job, Step
from .model import Floats
from .tasks import TaskQueue

MASTER = 0
NAP = 20e-6  # MPI's own waits spin, which starves the ranks that have work when cores are few.


@dataclass
class Order:
    tasks: list[int]
    version: int
    weights: Floats | None  # The server's, if the worker pulls.


@dataclass
class Report:
    worker: int
    tasks: list[int] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    push: Floats | None = None  # A gradient in ps, a model in swamp.
    pull: bool = True
    version: int = 0  # In ps, of the model that the gradient belongs to.
    score: float = 0.0  # In swamp, of the pushed model.


class Mailbox:
    """Never blocks, not even on a worker that stops in the middle of a message."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._sending: list[MPI.Request] = []
        self._arriving: list[MPI.Request] = []

    def send(self, order: Order | None, worker: int) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending.append(self._comm.isend(order, worker))

    def receive(self) -> Report | None:
        while message := self._comm.improbe():
            self._arriving.append(message.irecv())
        for index, request in enumerate(self._arriving):
            if (outcome := request.test())[0]:
                del self._arriving[index]
                return outcome[1]
        time.sleep(NAP)
        return None

    def flush(self) -> None:
        MPI.Request.Waitall(self._sending)


def serve(job: Job, accept: Callable[[Report], bool], tasks_per_order: int = 1) -> None:
    """`accept` takes a report into `job.state`, or returns False to have its tasks done again."""
    state, record, mailbox = job.state, job.record, Mailbox(job.comm)
    workers = range(1, job.comm.size)
    queue = TaskQueue([task for epoch in job.epochs for task in epoch], job.options.task_timeout)
    idle = deque(Report(worker) for worker in workers)  # The last report of each worker that has no order.

    while queue.unfinished:
        while idle and (tasks := queue.lease(idle[0].worker, tasks_per_order, job.clock())):
            last = idle.popleft()
            mailbox.send(Order(tasks, state.version, state.weights if last.pull else None), last.worker)
        if report := mailbox.receive():
            idle.append(report)
            record.steps += report.steps
            tasks = [task for task in report.tasks if task in queue.unfinished]
            if not tasks:
                record.events["late reports ignored"] += 1
            elif accept(report):
                queue.finish(tasks)
                job.count(tasks)
            else:
                queue.put_back(report.worker, tasks)

    record.workers, record.events["tasks re-queued"] = len(workers), queue.requeued
    record.absent = _dismiss(job, mailbox, busy=set(workers) - {last.worker for last in idle})


def _dismiss(job: Job, mailbox: Mailbox, busy: set[int]) -> list[int]:
    """Gives the busy workers a last chance to report, and returns those that miss it."""
    deadline = job.clock() + max(job.options.task_timeout, 1)
    while busy and job.clock() < deadline:
        if report := mailbox.receive():
            busy.remove(report.worker)
    if not busy:
        for worker in range(1, job.comm.size):
            mailbox.send(None, worker)
        mailbox.flush()
    return sorted(busy)


def work(comm: MPI.Intracomm, carry_out: Callable[[Order], Report]) -> None:
    """A worker's side: one report for each order, until it is dismissed."""
    sending = MPI.Request()
    while True:
        while not comm.iprobe(MASTER):
            time.sleep(NAP)
        sending.Wait()
        if (order := comm.recv(source=MASTER)) is None:
            return
        sending = comm.isend(carry_out(order), MASTER)
