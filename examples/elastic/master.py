"""Rank 0 of ps and swamp: it hands out tasks, decides which results count, and waits for no one worker."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mpi4py import MPI

from .job import Job, Step
from .messages import MASTER, Mailbox
from .servers import Client, Leader, Request
from .tasks import TaskQueue


@dataclass
class Order:
    tasks: list[int]
    version: int


@dataclass
class Report:
    worker: int
    order: Order
    steps: list[Step] = field(default_factory=list)
    pushed: bool = True  # A gradient in ps, a model in swamp.
    score: float = 0.0  # In swamp, of the worker's model.
    traffic: Counter[str] = field(default_factory=Counter)


class Master:
    def __init__(self, job: Job, servers: MPI.Intracomm) -> None:
        self._job, self._mailbox, self._leader = job, Mailbox(job.comm), Leader(job, servers)
        self._workers = range(servers.size, job.comm.size)

    def run(self, accept: Callable[[Leader, Report], bool], tasks_per_order: int = 1) -> None:
        """`accept` commits a report's push if it wants it, or returns False to have its tasks done again."""
        job, record = self._job, self._job.record
        queue = TaskQueue([task for epoch in job.epochs for task in epoch], job.options.task_timeout)
        idle = deque(self._workers)
        while queue.unfinished:
            while idle and (tasks := queue.lease(idle[0], tasks_per_order, job.clock())):
                self._mailbox.send(Order(tasks, job.state.version), idle.popleft())
            if report := self._receive():
                idle.append(report.worker)
                record.steps += report.steps
                record.events.update(report.traffic)
                tasks = [task for task in report.order.tasks if task in queue.unfinished]
                if not tasks:
                    record.events["late reports ignored"] += 1
                elif accept(self._leader, report):
                    queue.finish(tasks)
                    job.count(tasks, self._leader.gather)
                else:
                    queue.put_back(report.worker, tasks)

        self._leader.gather()
        record.workers, record.events["tasks re-queued"] = len(self._workers), queue.requeued
        record.absent = self._dismiss(busy=set(self._workers) - set(idle))

    def _receive(self) -> Report | None:
        """Meanwhile the master is a server like the others."""
        message: Request | Report | None = self._mailbox.receive()
        if not isinstance(message, Request):
            return message
        self._mailbox.send(self._leader.answer(message), message.worker)
        return None

    def _dismiss(self, busy: set[int]) -> list[int]:
        """Gives the busy workers a last chance to report, and returns those that miss it."""
        deadline = self._job.clock() + max(self._job.options.task_timeout, 1)
        while busy and self._job.clock() < deadline:
            if report := self._receive():
                busy.remove(report.worker)
        if not busy:
            self._leader.command("stop")
            for worker in self._workers:
                self._mailbox.send(None, worker)
            self._mailbox.flush()
        return sorted(busy)


def work(client: Client, carry_out: Callable[[Order], Report]) -> None:
    """A worker's side: one report for each order, until it is dismissed."""
    while order := client.mailbox.wait_for(MASTER):
        client.version = order.version
        report = carry_out(order)
        report.traffic, client.traffic = client.traffic, Counter()
        client.mailbox.send(report, MASTER)
    client.mailbox.flush()
