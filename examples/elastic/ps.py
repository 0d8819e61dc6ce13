"""Parameter servers: workers compute gradients at their own pace, and the servers apply each as it arrives."""

from functools import partial

from mpi4py import MPI

from .job import Job
from .master import Master, Order, Report, work
from .messages import MASTER
from .servers import Client, Commit, Leader


def apply(job: Job, leader: Leader, report: Report) -> bool:
    options = job.options
    staleness = job.state.version - report.order.version + 1
    if options.max_staleness and staleness > options.max_staleness:
        job.record.events["gradients dropped"] += 1
        return False
    rate = options.lr if options.no_staleness_rule else options.lr / staleness
    leader.command(Commit(report.worker, keep=1, gain=-rate, replace=job.model.layout.statistics))
    return True


def compute(job: Job, client: Client, order: Order) -> Report:
    client.pull()
    step, gradient = job.step(client.weights, order.tasks[0], client.lookup)
    client.push(gradient)
    return Report(job.comm.rank, order, [step])


def train(job: Job, servers: MPI.Intracomm) -> None:
    if job.comm.rank == MASTER:
        Master(job, servers).run(partial(apply, job))
    else:
        client = Client(job)
        work(client, partial(compute, job, client))
