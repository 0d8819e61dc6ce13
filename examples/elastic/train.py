"""The launcher: mpiexec -n 5 python examples/elastic/train.py {sync,ps,swamp} [options]"""

import json
import os
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, cast

# The ranks are the parallelism. The libraries read these as they load.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
sys.path.append(str(Path(__file__).resolve().parents[2]))

from mpi4py import MPI

import acoll
from examples.elastic import k8s, ps, swamp, sync
from examples.elastic.job import Job, Record
from examples.elastic.options import parse
from examples.elastic.servers import Server


def train(comm: MPI.Intracomm, options: Namespace) -> Record | None:
    """Rank 0 gets the record."""
    if options.way != "sync" and comm.size <= options.servers:
        least = options.servers + 1
        raise ValueError(f"{options.way} needs a rank for each server and each worker: use mpiexec -n {least} or more")
    comm, record = acoll.wrap(comm), None
    only_serves = 0 < comm.rank < options.servers
    team, servers = (cast(MPI.Intracomm, comm.Split(side)) for side in (only_serves, comm.rank < options.servers))
    if only_serves:
        Server(servers).run(comm)
    else:
        job = Job(comm, team, options)
        if options.way == "sync":
            sync.train(job)
        else:
            {"ps": ps, "swamp": swamp}[options.way].train(job, servers)
        record = job.conclude() if comm.rank == 0 else None
    if not (record and record.absent):  # Freeing may wait for the stalled ranks.
        team.Free()
        servers.Free()
    return record


def publish(record: Record, options: Namespace) -> None:
    print(f"{options.way}, workers: {record.workers}, time: {record.seconds:.2f} s")
    print(f"tasks done: {len(record.done)}, distinct: {len(set(record.done))}, from the checkpoint: {record.resumed}")
    for event, times in sorted(record.events.items()):
        print(f"{event}: {times}")
    reached = "never" if record.seconds_to_target is None else f"after {record.seconds_to_target:.2f} s"
    print(f"validation accuracy reached {options.target:.1%}: {reached}")
    print(f"test accuracy: {record.test_accuracy:.1%}", flush=True)
    for path in filter(None, [options.json, options.plot]):
        path.parent.mkdir(parents=True, exist_ok=True)
    if options.json:
        options.json.write_text(json.dumps(vars(record)))
    if options.plot:
        from examples.elastic import plots

        plots.losses([{options.way: record}], options.plot)


def end_job(message: str, status: int) -> NoReturn:
    """A rank that merely exits would wait in MPI_Finalize for the others, and they for it."""
    print(message, file=sys.stderr, flush=True)
    time.sleep(0.2)  # Lets mpiexec pass on the output.
    MPI.COMM_WORLD.Abort(status)


@contextmanager
def ending_job_on_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, ImportError) as error:
        end_job(f"error: {error}", 1)
    except Exception:
        end_job(traceback.format_exc(), 1)


def main() -> None:
    comm = acoll.wrap(MPI.COMM_WORLD)
    options = None
    try:
        options = parse() if comm.rank == 0 else None
    finally:  # Rank 0 alone prints help or a complaint, and then the others leave too.
        options = comm.bcast(options)
    if options is None:
        return
    if options.runner == "k8s":
        if comm.rank == 0:
            print(k8s.manifest(options))
        return
    with ending_job_on_error():
        if record := train(comm, options):
            publish(record, options)
            if record.absent:
                end_job(f"Training is complete. Ending the job without the stalled ranks {record.absent}.", 0)


if __name__ == "__main__":
    main()
