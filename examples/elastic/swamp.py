"""Swamp optimisation: each worker trains a model of its own, and they meet now and then through the servers'."""

import math

import numpy as np
from mpi4py import MPI

from .job import Job
from .layout import Floats
from .master import Master, Order, Report, work
from .messages import MASTER
from .servers import Client, Commit, Leader


def score(job: Job, weights: Floats) -> float:
    """The right label's probability, as a geometric mean over the validation images. Accuracy would often tie."""
    loss, _ = job.model.evaluate(weights, job.data.validation)
    return math.exp(-loss)


class Merger:
    """Each push is averaged with the servers' model, both weighted by their scores. So old pushes fade."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.score = score(job, job.state.weights)

    def merge(self, leader: Leader, report: Report) -> bool:
        if report.pushed:
            share = report.score / (report.score + self.score)
            leader.command(Commit(report.worker, keep=1 - share, gain=share))
            self.score += share * (report.score - self.score)
            self.job.record.events["models pushed"] += 1
        return True


class Worker:
    def __init__(self, job: Job, client: Client) -> None:
        self.job, self.client = job, client
        self.velocity = np.zeros_like(client.weights)
        self.score = score(job, client.weights)
        self.rng = np.random.default_rng([job.options.seed, job.comm.rank])
        self.pulls = True

    def explore(self, order: Order) -> Report:
        job, options, client = self.job, self.job.options, self.client
        if self.pulls:
            client.pull()
        self.pulls = self.rng.random() < options.pull_probability
        report = Report(job.comm.rank, order)
        for task in order.tasks:
            step, gradient = job.step(client.weights, task, client.lookup)
            report.steps.append(step)
            # A running mean, so that a learning rate makes steps as long as it does in sync and ps.
            self.velocity += (1 - options.momentum) * (gradient - self.velocity)
            job.model.layout.descend(client.weights, gradient, options.lr, self.velocity)
        report.score = score(job, client.weights)
        # Better than last time, not than ever: one lucky score would stop the pushes, while pulls undo the progress.
        report.pushed, self.score = report.score > self.score, report.score
        if report.pushed:
            client.push(client.weights)
        return report


def train(job: Job, servers: MPI.Intracomm) -> None:
    if job.comm.rank == MASTER:
        Master(job, servers).run(Merger(job).merge, job.options.local_steps)
    else:
        client = Client(job, job.options.average)
        work(client, Worker(job, client).explore)
