"""Every rank is a worker, and each step averages their gradients. All go at the pace of the slowest."""

from mpi4py import MPI

import acoll

from .job import Job


def train(job: Job) -> None:
    comm, state, steps = job.comm, job.state, []
    for tasks in job.epochs:
        # The chunks seldom divide evenly. Under `join`, a rank that has run out answers the others' allreduces,
        # isn't counted in their average, and gets their weights at the end.
        with acoll.join(comm, sync=[state.weights]):
            for first in range(0, len(tasks) - comm.rank, comm.size):
                step, gradient = job.step(state.weights, tasks[first + comm.rank])
                steps.append(step)
                acoll.allreduce(comm, MPI.IN_PLACE, gradient, op=acoll.AVG)
                job.model.layout.descend(state.weights, gradient, job.options.lr)
                if comm.rank == 0:  # It takes part in every step.
                    state.version += 1
                    job.count(tasks[first : first + comm.size])
    job.record.workers = comm.size
    job.record.steps = [step for theirs in comm.gather(steps) or [] for step in theirs]
