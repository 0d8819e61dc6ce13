"""The shared model, partitioned over the first n ranks: row r of each tensor is on server r % n.

A row of a tensor that is no table is one number. A push is held back until the master commits it. So all servers apply
the same pushes in the same order, and a worker that stalls between two servers leaves no half a step in a checkpoint.
"""

from collections import Counter
from collections.abc import Set
from typing import Literal, NamedTuple

import numpy as np
from mpi4py import MPI

from .job import Job
from .layout import Floats, Ids, Layout, Tensors
from .messages import MASTER, Mailbox

Rows = dict[str, Ids | slice]
ALL = slice(None)


class Request(NamedTuple):
    worker: int
    version: int  # The server answers once it has come this far.
    rows: Rows  # As the server numbers them.
    push: Tensors | None  # None for a pull.


class Commit(NamedTuple):
    """Each row of the worker's push becomes `keep` times the server's plus `gain` times the worker's."""

    worker: int
    keep: float
    gain: float
    replace: Set[str] = frozenset()  # Tensors that become the worker's instead.


Command = Commit | Literal["gather", "stop"]


def _shares(layout: Layout, vector: Floats, servers: int) -> list[Tensors]:
    """For each server, views of its rows."""
    tensors = {name: one if name in layout.tables else one.ravel() for name, one in layout.tensors(vector).items()}
    return [{name: one[server::servers] for name, one in tensors.items()} for server in range(servers)]


class Server:
    def __init__(self, group: MPI.Intracomm, starts: list[tuple[int, Tensors]] | None = None) -> None:
        """`group` holds the servers. The master gives the version and the share that each starts with."""
        self._group, self._stopped = group, False
        self._version, self._share = group.scatter(starts)
        self._held: dict[int, tuple[Rows, Tensors]] = {}

    def answer(self, request: Request) -> Tensors:
        while self._version < request.version:
            self._obey(self._group.recv(source=MASTER))
        if request.push is None:
            return {name: self._share[name][rows] for name, rows in request.rows.items()}
        self._held[request.worker] = request.rows, request.push
        return {}

    def _obey(self, command: Command) -> None:
        if isinstance(command, Commit):
            rows, push = self._held.pop(command.worker)
            for name, new in push.items():
                if name not in command.replace:
                    new = command.keep * self._share[name][rows[name]] + command.gain * new
                self._share[name][rows[name]] = new
            self._version += 1
        elif command == "gather":
            self._gathered = self._group.gather(self._share)
        else:
            self._stopped = True

    def run(self, comm: MPI.Intracomm) -> None:
        """The loop of each server but the master."""
        mailbox = Mailbox(comm)
        while not self._stopped:
            if self._group.iprobe(MASTER):
                self._obey(self._group.recv(source=MASTER))
            elif request := mailbox.receive():
                mailbox.send(self.answer(request), request.worker)
        mailbox.flush()


class Leader(Server):
    """The master's own server, which commands the others."""

    def __init__(self, job: Job, group: MPI.Intracomm) -> None:
        self._state = job.state
        self._whole = _shares(job.model.layout, job.state.weights, group.size)
        copies = _shares(job.model.layout, job.state.weights.copy(), group.size)
        super().__init__(group, [(job.state.version, share) for share in copies])

    def command(self, command: Command) -> None:
        for server in range(1, self._group.size):
            self._group.send(command, server)
        self._obey(command)
        self._state.version = self._version

    def gather(self) -> None:
        """Brings the job's weights up to date."""
        self.command("gather")
        for views, share in zip(self._whole, self._gathered or [], strict=True):
            for name, view in views.items():
                view[...] = share[name]


class Client:
    """A worker's copy of the model. Of a table, it pulls and pushes only the rows looked up since its last `pull`."""

    def __init__(self, job: Job, average: bool = False) -> None:
        """With `average`, what is pulled is averaged with the worker's own, instead of replacing it."""
        self.weights = job.state.weights
        self.version = job.state.version  # Of the servers, when the master last spoke.
        self.traffic: Counter[str] = Counter()
        self.mailbox = Mailbox(job.comm)
        self._rank, self._layout, self._average = job.comm.rank, job.model.layout, average
        self._servers: int = job.options.servers
        self._dense: Rows = {name: ALL for name in self._layout.shapes if name not in self._layout.tables}
        self._used: dict[str, Ids] = {}

    def pull(self) -> None:
        self._used = {name: np.empty(0, np.int64) for name in self._layout.tables}
        self._exchange(self.weights, self._dense, pushing=False)

    def lookup(self, name: str, ids: Ids) -> None:
        if name in self._used and len(new := np.setdiff1d(ids, self._used[name])):
            self._used[name] = np.concatenate([self._used[name], new])
            self._exchange(self.weights, {name: new}, pushing=False)

    def push(self, vector: Floats) -> None:
        """Returns when every server holds its part, so that none has to wait for this worker at the commit."""
        self._exchange(vector, self._dense | self._used, pushing=True)

    def _exchange(self, vector: Floats, wanted: Rows, pushing: bool) -> None:
        count, asked = self._servers, []
        for server, share in enumerate(_shares(self._layout, vector, count)):
            rows = {
                k: ids if isinstance(ids, slice) else ids[ids % count == server] // count for k, ids in wanted.items()
            }
            push = {name: share[name][ids] for name, ids in rows.items()} if pushing else None
            self.mailbox.send(Request(self._rank, self.version, rows, push), server)
            asked.append((server, share, rows))
            if moved := sum(len(ids) for ids in rows.values() if not isinstance(ids, slice)):
                self.traffic["table rows pushed" if pushing else "table rows pulled"] += moved
        for server, share, rows in asked:
            for name, new in self.mailbox.wait_for(server).items():
                share[name][rows[name]] = (share[name][rows[name]] + new) / 2 if self._average else new
