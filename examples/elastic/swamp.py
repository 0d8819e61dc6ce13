"""Swamp optimisation: each worker trains a model of its own, and they meet now and then through the server's."""

import math

import numpy as np

from . import master, model
from .job import Job
from .master import Order, Report


def score(job: Job, weights: model.Floats) -> float:
    """The right label's probability, as a geometric mean over the validation images. Accuracy would often tie."""
    loss, _ = model.evaluate(weights, job.data.validation)
    return math.exp(-loss)


class Server:
    """Each push is averaged with the server's model, both weighted by their scores. So old pushes fade."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.score = score(job, job.state.weights)

    def merge(self, report: Report) -> bool:
        if report.push is not None:
            state, share = self.job.state, report.score / (report.score + self.score)
            state.weights += share * (report.push - state.weights)
            state.version += 1
            self.score += share * (report.score - self.score)
            self.job.record.events["models pushed"] += 1
        return True


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.weights = job.state.weights.copy()
        self.velocity = np.zeros_like(self.weights)
        self.score = score(job, self.weights)
        self.rng = np.random.default_rng([job.options.seed, job.comm.rank])

    def explore(self, order: Order) -> Report:
        job, options = self.job, self.job.options
        if order.weights is not None:
            self.weights[:] = (self.weights + order.weights) / 2 if options.average else order.weights
        report = Report(job.comm.rank, order.tasks, pull=self.rng.random() < options.pull_probability)
        for task in order.tasks:
            step, gradient = job.step(self.weights, task)
            report.steps.append(step)
            # A running mean, so that a learning rate makes steps as long as it does in sync and ps.
            self.velocity += (1 - options.momentum) * (gradient - self.velocity)
            self.weights -= options.lr * self.velocity
        report.score = score(job, self.weights)
        # Better than last time, not than ever: one lucky score would stop the pushes, while pulls undo the progress.
        if report.score > self.score:
            report.push = self.weights
        self.score = report.score
        return report


def train(job: Job) -> None:
    if job.comm.rank == master.MASTER:
        master.serve(job, Server(job).merge, job.options.local_steps)
    else:
        master.work(job.comm, Worker(job).explore)
