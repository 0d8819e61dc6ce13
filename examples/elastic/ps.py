"""A parameter server: workers compute gradients at their own pace, and the server applies each as it arrives."""

from functools import partial

from . import master
from .job import Job
from .master import Order, Report


def apply(job: Job, report: Report) -> bool:
    assert report.push is not None
    state, options = job.state, job.options
    staleness = state.version - report.version + 1
    if options.max_staleness and staleness > options.max_staleness:
        job.record.events["gradients dropped"] += 1
        return False
    rate = options.lr if options.no_staleness_rule else options.lr / staleness
    state.weights -= rate * report.push
    state.version += 1
    return True


def compute(job: Job, order: Order) -> Report:
    assert order.weights is not None
    step, gradient = job.step(order.weights, order.tasks[0])
    return Report(job.comm.rank, order.tasks, [step], push=gradient, version=order.version)


def train(job: Job) -> None:
    if job.comm.rank == master.MASTER:
        master.serve(job, partial(apply, job))
    else:
        master.work(job.comm, partial(compute, job))
