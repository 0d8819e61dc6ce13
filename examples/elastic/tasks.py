"""The master's books: which tasks wait, and who has the others until when."""

from collections import deque
from collections.abc import Sequence


class TaskQueue:
    """A task may be handed out many times. The first result that is accepted finishes it."""

    def __init__(self, tasks: Sequence[int], timeout: float) -> None:
        self.unfinished = set(tasks)
        self.requeued = 0
        self._timeout = timeout
        self._waiting = deque(tasks)
        self._leases: dict[int, tuple[int, float]] = {}  # For each task that is out, its worker and its deadline.

    def lease(self, worker: int, most: int, now: float) -> list[int]:
        for task, (holder, deadline) in list(self._leases.items()):
            if now > deadline:
                self.put_back(holder, [task])
        tasks: list[int] = []
        while self._waiting and len(tasks) < most:
            # A late result may have finished a task that was waiting for its second worker.
            if (task := self._waiting.popleft()) in self.unfinished:
                self._leases[task] = worker, now + self._timeout
                tasks.append(task)
        return tasks

    def put_back(self, worker: int, tasks: Sequence[int]) -> None:
        """Re-queues those of the tasks that are still this worker's."""
        for task in tasks:
            if task in self._leases and self._leases[task][0] == worker:
                del self._leases[task]
                self._waiting.appendleft(task)
                self.requeued += 1

    def finish(self, tasks: Sequence[int]) -> None:
        for task in tasks:
            self.unfinished.remove(task)
            self._leases.pop(task, None)
