"""For torchrun: rank 1 fails at a later point in each attempt, and the last attempt runs to its end."""

import os
import time
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

import acoll
from acollpy.torch_backend.meeting import Meeting

POINTS = ("before joining", "while joining", "before a subgroup", "after messages", "never")
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])


def may_fail(point):
    if rank == 1 and point == POINTS[attempt]:
        time.sleep(1)  # Rank 0 leaves its keys meanwhile.
        os._exit(1)


def allgather(*arguments, real=Meeting.allgather):
    items = real(*arguments)
    may_fail("while joining")
    return items


time.sleep(0.5 * (rank == attempt % 2))  # Each rank is the first to meet the old keys in some attempt.
may_fail("before joining")
with mock.patch.object(Meeting, "allgather", allgather):
    acoll.init_torch(timedelta(seconds=30))
may_fail("before a subgroup")
group, total = dist.new_group(), torch.tensor([attempt])
dist.all_reduce(total, group=group)
dist.recv(total, 1, group) if rank == 0 else dist.send(total + 1, 0, group)
may_fail("after messages")
dist.barrier()
if rank == 0:
    print(f"attempt {attempt} got {total.item()}", flush=True)
dist.destroy_process_group()
