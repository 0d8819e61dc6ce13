"""What the three ways share: the start, a worker's step, and the record that rank 0 keeps."""

import os
import signal
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

import acoll

from . import checkpoint, mnist, model_file
from .layout import Floats
from .model import Lookup, Model
from .perceptron import Perceptron

SNAPSHOTS, SNAPSHOT_BYTES = 100, 2**28  # The most that rank 0 keeps.


class Step(NamedTuple):
    seconds: float
    worker: int
    loss: float


@dataclass
class Record:
    workers: int = 0
    seconds: float = 0.0
    resumed: int = 0  # Tasks that the checkpoint already held.
    done: list[int] = field(default_factory=list)  # Every task that was counted, those of the checkpoint first.
    version: int = 0
    events: Counter[str] = field(default_factory=Counter)
    absent: list[int] = field(default_factory=list)  # Workers that were still stalled at the end.
    steps: list[Step] = field(default_factory=list)
    validation: list[tuple[float, float, float]] = field(default_factory=list)  # Seconds, loss, accuracy.
    seconds_to_target: float | None = None
    test_accuracy: float = 0.0


class Job:
    """Task `epoch * chunks + k` is one gradient on chunk k."""

    def __init__(self, comm: MPI.Intracomm, team: MPI.Intracomm, options: Namespace) -> None:
        """`team` is rank 0 and the workers. The other servers need neither the data nor the whole model."""
        self.comm, self.options = comm, options
        if comm.rank == 0:
            mnist.prepare(options.data)
        acoll.barrier(team)
        self.data = mnist.Dataset(options.data)
        sample = mnist.read(self.data.chunks[0])
        if options.model:  # All get rank 0's weights, but each has its own seed for dropout.
            self.model = model_file.load(options.model, (options.seed + comm.rank) % 2**32, sample)
        else:
            self.model = Model(Perceptron(options.seed), sample)
        self.state = checkpoint.State(self.model.initial, self.data.fingerprint)
        if comm.rank == 0 and options.checkpoint and options.checkpoint.exists():
            self.state = checkpoint.load(options.checkpoint, self.data.fingerprint, self.model.layout)
        self.state.done = team.bcast(self.state.done)
        acoll.bcast(team, self.state.weights)
        self.record = Record(resumed=len(self.state.done))

        rng, chunks, done = np.random.default_rng(options.seed), len(self.data.chunks), set(self.state.done)
        shuffled = [(epoch * chunks + rng.permutation(chunks)).tolist() for epoch in range(options.epochs)]
        self.epochs: list[list[int]] = [[task for task in epoch if task not in done] for epoch in shuffled]

        self._steps, self._saved = 0, len(done)
        self._snapshots: list[tuple[float, Floats]] = []
        snapshots = min(SNAPSHOTS, 1 + SNAPSHOT_BYTES // self.state.weights.nbytes)
        self._snapshot_every = max(1, sum(map(len, self.epochs)) // snapshots)
        self._unseen = 0
        acoll.barrier(team)
        self._start = time.perf_counter()

    def clock(self) -> float:
        return time.perf_counter() - self._start

    def step(self, weights: Floats, task: int, lookup: Lookup = lambda *_: None) -> tuple[Step, Floats]:
        """On a worker: the task's loss and gradient."""
        self._simulate_trouble()
        self._steps += 1
        batch = mnist.read(self.data.chunks[task % len(self.data.chunks)])
        batch = mnist.jitter(batch, np.random.default_rng([self.options.seed, task]))
        loss, gradient = self.model.gradient(weights, batch, lookup)
        return Step(self.clock(), self.comm.rank, loss), gradient

    def _simulate_trouble(self) -> None:
        seconds = self.options.step_ms / 1000
        if self.comm.rank == self.comm.size - 1:
            if self._steps == self.options.die_after:
                os.kill(os.getpid(), signal.SIGKILL)
            seconds += self.options.slow_ms / 1000 + (self.options.stall if self._steps == 0 else 0)
        if seconds:
            time.sleep(seconds)

    def count(self, tasks: list[int], gather: Callable[[], None] = lambda: None) -> None:
        """On rank 0, once the model has taken in these tasks. `gather` brings `state.weights` up to date."""
        self.state.done += tasks
        self.record.seconds = self.clock()
        self._unseen += len(tasks)
        if self._unseen >= self._snapshot_every:
            gather()
            self._snapshot()
        if self.options.checkpoint and len(self.state.done) - self._saved >= self.options.checkpoint_every:
            gather()
            self._save()

    def _snapshot(self) -> None:
        """Scoring waits until the end, so that it doesn't hold up the run that it measures."""
        self._snapshots.append((self.record.seconds, self.state.weights.copy()))
        self._unseen = 0

    def _save(self) -> None:
        if self.options.checkpoint:
            checkpoint.save(self.options.checkpoint, self.state, self.model.layout)
        self._saved = len(self.state.done)

    def conclude(self) -> Record:
        """On rank 0: saves the model, and scores it and its snapshots."""
        self._save()
        self._snapshot()
        record, model = self.record, self.model
        record.done, record.version = self.state.done, self.state.version
        record.validation = [(at, *model.evaluate(weights, self.data.validation)) for at, weights in self._snapshots]
        reached = (at for at, _, accuracy in record.validation if accuracy >= self.options.target)
        record.seconds_to_target = next(reached, None)
        _, record.test_accuracy = model.evaluate(self.state.weights, self.data.test)
        return record
