"""The ranks' side of test_torch_backend.py: `torch_job.py FOLDER SCENARIO...`, under either launcher."""

import copy
import itertools
import os
import re
import runpy
import sys
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import acoll

DTYPES = (torch.float32, torch.bfloat16, torch.int64, torch.uint8)


def data(rank, *shape, dtype=torch.float32):
    return ((torch.arange(torch.Size(shape).numel()) * 3 + rank) % 5).reshape(shape).to(dtype)


def same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def collectives(group=None, device="cpu", dtypes=DTYPES):
    me, n = dist.get_rank(group), dist.get_world_size(group)
    root = dist.get_process_group_ranks(group or dist.group.WORLD)[-1]
    for dtype, rows, is_async in itertools.product(dtypes, (0, 1, 5000), (False, True)):

        def run(function, *arguments, is_async=is_async, **keywords):
            work = function(*arguments, group=group, async_op=is_async, **keywords)
            assert (work.wait() and work.is_completed()) if is_async else work is None

        whole = [data(rank, n * rows, 2, dtype=dtype).to(device) for rank in range(n)]
        blocks, total = [list(tensor.tensor_split(n)) for tensor in whole], sum(whole)
        mine, column = whole[me], [theirs[me] for theirs in blocks]
        run(dist.all_reduce, out := mine.t().contiguous().t())
        same(out, total)
        run(dist.reduce, out := mine.clone(), root)
        same(out, total if me == n - 1 else mine)
        run(dist.broadcast, out := mine.t().contiguous().t(), root)
        same(out, whole[-1])
        run(dist.all_gather, out := [torch.empty_like(mine) for _ in whole], mine)
        same(out, whole)
        run(dist.all_gather_into_tensor, out := torch.cat(whole) * 0, mine)
        same(out, torch.cat(whole))
        run(dist.all_gather_into_tensor, out := mine.clone(), out.tensor_split(n)[me])
        same(out, torch.cat([blocks[rank][rank] for rank in range(n)]))
        run(dist.reduce_scatter, out := column[0] * 0, blocks[me])
        same(out, sum(column))
        run(dist.reduce_scatter_tensor, out := (both := mine.clone()).tensor_split(n)[me], both)
        same(out, sum(column))
        run(dist.all_to_all_single, out := mine * 0, mine)
        same(out, torch.cat(column))
        run(dist.all_to_all, out := [block * 0 for block in column], blocks[me])
        same(out, column)
        run(dist.gather, mine, out := [mine * 0 for _ in whole] if me == n - 1 else None, root)
        same(out, whole if me == n - 1 else None)
        run(dist.scatter, out := column[0] * 0, blocks[me] if me == n - 1 else None, root)
        same(out, column[-1])
        run(dist.barrier)


def uneven_sizes_and_ops():
    me, n, op = dist.get_rank(), dist.get_world_size(), dist.ReduceOp
    parts = [data(rank, rank, 2) for rank in range(n)]
    dist.all_to_all_single(out := torch.cat(parts) * 0, parts[me].repeat(n, 1), list(range(n)), [me] * n)
    same(out, torch.cat(parts))
    dist.all_gather(out := [part * 0 for part in parts], parts[me])
    same(out, parts)
    dist.all_to_all_single(out := torch.empty(2 * n), torch.full([2 * n], 1.0 * me), *[[2] * n] * 2 * (me == 1))
    same(out, torch.arange(1.0 * n).repeat_interleave(2))
    dist.gather(parts[me], out := [part * 0 for part in parts] if me == 0 else None)
    same(out, parts if me == 0 else None)
    dist.scatter(out := parts[me] * 0, parts if me == 0 else None)
    same(out, parts[me])
    dist.reduce_scatter(out := parts[me] * 0, parts)
    same(out, parts[me] * n)
    rows = torch.stack([data(rank, 7) for rank in range(n)])
    for reduction, inputs, right in [
        (op.AVG, rows, rows.sum(0) / n),
        (dist._make_nccl_premul_sum(0.25 * me), rows, sum(0.25 * rank * rows[rank] for rank in range(n))),
        (dist._make_nccl_premul_sum(torch.tensor([0.5])), rows.bfloat16(), rows.bfloat16().sum(0) / 2),
        (op.PRODUCT, rows, rows.prod(0)),
        (op.MIN, rows, rows.amin(0)),
        (op.MAX, rows.half(), rows.half().amax(0)),
        (op.BOR, 2 ** torch.arange(n), torch.tensor(2**n - 1)),
        (op.SUM, rows > 3, (rows > 3).any(0)),
        (op.MIN, rows > 0, (rows > 0).all(0)),
        (op.SUM, rows * 1j, rows.sum(0) * 1j),
    ]:
        dist.all_reduce(out := inputs[me].clone(), reduction)
        same(out, right)
        dist.reduce(out := inputs[me].clone(), 0, reduction)
        same(out, right if me == 0 else inputs[me])
    dist.all_gather_object(objects := [None] * n, "x" * me)
    assert objects == ["x" * rank for rank in range(n)]


def order_and_futures():
    n, value = dist.get_world_size(), torch.ones(1, requires_grad=True)
    for step in range(6):
        work = dist.all_reduce(value, async_op=step % 3 != 1)
    chained = work.get_future().then(lambda done: dist.all_reduce(done.value()[0], async_op=True).get_future().wait())
    assert chained.wait()[0].item() == n**7
    if dist.get_rank() == 0:
        work = dist.barrier(async_op=True)
        with pytest.raises(acoll.CollectiveTimeout):
            work.wait(timedelta(milliseconds=10))
    dist.broadcast(value, 0, dist.new_group())
    work.wait() if dist.get_rank() == 0 else dist.barrier()


def a_future_does_not_wait_for_later_calls():
    me, n, beside = dist.get_rank(), dist.get_world_size(), dist.new_group()
    if me == 0:
        works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(2)]
        future = works[0].get_future()
    dist.barrier(beside)
    if me:
        dist.all_reduce(torch.ones(1))
    else:
        assert future.wait()[0] == n
    dist.barrier(beside)
    dist.all_reduce(torch.ones(1)) if me else works[1].wait()


def a_plain_call_is_no_task():
    from acollpy.runtime.engine import calls

    with mock.patch.object(calls, "post_turn", side_effect=AssertionError):
        dist.all_reduce(out := torch.ones(3), async_op=True).wait()
    assert out[0] == dist.get_world_size()


def a_future_knows_its_gpus():
    from acollpy.torch_backend.work import Work

    with mock.patch("torch.futures.Future") as future:
        Work(None, [torch.ones(1), mock.Mock(is_cuda=True, device=torch.device("cuda:1"))]).get_future()
    future.assert_called_once_with(devices=[torch.device("cuda:1")])


def ranks_may_start_a_call_differently():
    """Blocking or not, with or without copies, with or without a timeout: also where the MPI library does the work."""
    me, n = dist.get_rank(), dist.get_world_size()
    for settings in ({"ACOLL_ALGORITHM": "allreduce=mpi"}, {"ACOLL_RANKS_PER_NODE": str(n - 1)}):
        with mock.patch.dict(os.environ, settings):
            group = dist.new_group()
        assert group._context.status.own_comm
        tensors, works = [torch.full([4], 1.0 + k)[:: 1 + (me + k) % 2][:2] for k in range(6)], []
        for k, tensor in enumerate(tensors):
            works.append(dist.all_reduce(tensor, group=group, async_op=(me + k) % 3 > 0))
        group.barrier(timeout=timedelta(minutes=5) if me else None).wait()
        assert all(work.is_completed() for work in works if work)
        same(tensors, [torch.full([2], n * (1.0 + k)) for k in range(6)])
        collectives(group, dtypes=DTYPES[:1])
        if me == 0:
            with pytest.raises(acoll.CollectiveTimeout, match=r"0.1 s \(the call's timeout\)"):
                group.barrier(timeout=timedelta(seconds=0.1)).wait()
        dist.barrier()


def messages():
    me, n = dist.get_rank(), dist.get_world_size()
    ahead, behind = (me + 1) % n, (me - 1) % n
    large, strided = torch.empty(500_000), torch.zeros(3, 4, dtype=torch.bfloat16).t()
    sends = [dist.isend(data(me, 500_000), ahead, tag=1), dist.isend(data(me, 4, 3).bfloat16(), ahead, tag=2)]
    assert dist.recv(strided, tag=2) == behind and dist.recv(large, behind, tag=1) == behind
    assert all(send.wait() for send in sends)
    same([large, strided], [data(behind, 500_000), data(behind, 4, 3).bfloat16()])
    batch = [dist.P2POp(dist.irecv, large, ahead), dist.P2POp(dist.isend, data(me, 500_000), behind)]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    same(large, data(ahead, 500_000))
    if me == 0:
        dist.send(torch.zeros(2), 1)
        dist.send_object_list(["hello"], 1)
    elif me == 1:
        with pytest.raises(acoll.MismatchError, match="rank 0 sent 8 bytes"):
            dist.recv(torch.zeros(3), 0)
        dist.recv_object_list(objects := [None], 0)
        assert objects == ["hello"]


def subgroups():
    me, last = dist.get_rank(), dist.get_world_size() - 1
    for members in ([0, last], [last]):
        group = dist.new_group(members)
        if me in members:
            assert dist.get_backend(group) == "acoll"
            collectives(group, dtypes=DTYPES[:2])
            dist.destroy_process_group(group)
    pair = dist.group.WORLD.split_group([0, last])
    assert (pair is not None) == (me in (0, last))
    if pair:
        assert pair.allreduce(torch.tensor([me + 1])).result()[0] == last + 2
        pair.shutdown()


def failures_are_named():
    with pytest.raises(NotImplementedError, match=r"sparse.*to_dense"):
        dist.broadcast(torch.eye(2).to_sparse(), 0)
    with pytest.raises(TypeError, match=r"PREMUL_SUM needs floating-point tensors"):
        dist.all_reduce(torch.arange(2), dist._make_nccl_premul_sum(2.0))
    with pytest.raises(ValueError, match="the list has 9 tensors"):
        dist.all_gather([torch.ones(1)] * 9, torch.ones(1))
    with pytest.raises(ValueError, match=r"can't share a group with 'nccl'.* the cuda tensors"):
        dist.new_group(backend="cpu:acoll,cuda:nccl")
    with pytest.raises(acoll.MismatchError, match=r"shapes differ"):
        dist.all_reduce(torch.ones(1 + dist.get_rank()).to_sparse())
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group, async_op=True)
    with pytest.raises(acoll.MismatchError) as caught:
        work.wait()
    sizes = re.findall(r"rank (\d) (?:is )?in allreduce\((\d+) bytes, float32", str(caught.value))
    assert len(set(sizes)) == 2 and all(int(nbytes) == 4 + 4 * int(rank) for rank, nbytes in sizes), caught.value
    with pytest.raises(RuntimeError, match="MismatchError"):
        work.get_future().wait()


def timeouts_are_named():
    short, long = timedelta(seconds=0.1), timedelta(minutes=5)
    absent = ", ".join(f"rank {rank}" for rank in range(1, dist.get_world_size()))

    def after_set_timeout(group):
        group.set_timeout(short)
        dist.barrier(group)

    for timeout, call, whose in [
        (short, dist.barrier, "group"),
        (None, after_set_timeout, "group"),
        (None, lambda group: dist.monitored_barrier(group, short), "call"),
        (long, lambda group: group.allreduce(torch.ones(1), timeout=short).get_future().wait(), "call"),
        *[(None, lambda group: dist.barrier(group, timeout=short), "call")] * (torch.__version__ >= "2.13"),
    ]:
        group = dist.new_group(timeout=timeout)
        if dist.get_rank() == 0:
            message = rf"{absent} after 0.1 s \(the {whose}'s timeout\)"
            with pytest.raises((acoll.CollectiveTimeout, RuntimeError), match=message):
                call(group)
        dist.barrier()
    group = dist.new_group(timeout=short)
    time.sleep(0.4 * (dist.get_rank() == 0))
    dist.monitored_barrier(group, long)
    if dist.get_rank() == 0:
        with pytest.raises(acoll.CollectiveTimeout, match=r"0.1 s \(the group's timeout\)"):
            dist.barrier(group)
    dist.barrier()


def interface_of(group):
    """What torch.distributed and a group's own methods give, as a list."""
    from torch.distributed import _functional_collectives as functional

    me, n, op, minute = group.rank(), group.size(), dist.ReduceOp, timedelta(minutes=1)
    mine, found = data(me, 2 * n), []

    def blocks(*shape):
        return [torch.zeros(*shape) for _ in range(n)]

    def note(work, out):
        assert work.wait()
        found.append(out)

    note(group.allreduce(out := mine.clone(), op.MAX, minute), out)
    note(group.allreduce([out := mine.clone()], op=op.MIN), out)
    note(group.broadcast(out := mine.clone(), root=1, timeout=minute), out)
    note(group.reduce(out := mine.clone(), 1, op.PRODUCT), out if me == 1 else None)
    note(group.allgather(out := blocks(2 * n), mine, timeout=minute), out)
    note(group.gather(out := blocks(2 * n) if me == 1 else [], mine, 1), out)
    note(group.scatter(out := torch.zeros(2), list(mine.split(2)) if me == 1 else [], 1), out)
    note(group.reduce_scatter(out := torch.zeros(2), list(mine.split(2)), op.MAX), out)
    note(group.alltoall_base(out := mine * 0, mine, [], [], minute), out)
    before = group._get_sequence_number_for_group()
    note(group.barrier(timeout=minute), group._get_sequence_number_for_group() - before)
    out = [[torch.zeros(2 * n), torch.zeros(1)] for _ in range(n)]
    note(group.allgather_coalesced(out, [mine, mine[1:2]], dist.distributed_c10d.AllgatherOptions()), out)
    with dist._coalescing_manager(group):
        dist.all_reduce(out := mine.clone(), group=group)
        dist.all_reduce(other := mine[:1].clone(), group=group)
    found += [out, other]
    for sparse in (data(me, 4, 3).to_sparse(), data(me, 4, 3).to_sparse(1), (torch.eye(2) * me).to_sparse()):
        found.append(dist.all_reduce(sparse, group=group, async_op=True).get_future().wait()[0].to_dense())
        found.append(sparse.to_dense())
    found += [
        functional.all_reduce(mine, "sum", group) + 0,
        functional.all_to_all_single(mine, None, None, group) + 0,
        functional.broadcast(mine, 1, group) + 0,
        *(tensor + 0 for tensor in functional.all_gather_into_tensor_coalesced([mine, mine[:1]], group)),
        *(tensor + 0 for tensor in functional.reduce_scatter_tensor_coalesced([mine], "sum", [0], group)),
    ]
    dist.scatter_object_list(objects := [None], list(range(n)), group=group)
    dist.gather_object(me, gathered := [None] * n if me == 0 else None, group=group)
    dist.monitored_barrier(group, minute, wait_all_ranks=True)
    found += [objects, gathered, torch.device("cpu") in group._device_types]
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Embedding(5, 2, sparse=True), process_group=group)
    model(torch.tensor([me, 4])).sum().backward()
    return [*found, model.module.weight.grad.to_dense()]


def interface_as_gloo():
    torch.testing.assert_close(interface_of(dist.new_group()), interface_of(dist.new_group(backend="gloo")))


def what_torchs_tools_ask():
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    me, n, folder = dist.get_rank(), dist.get_world_size(), Path(sys.argv[1], "checkpoint")
    model = fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (n,)))
    full = {"weight": data(0, 4, 4), "bias": data(1, 4)}
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, {} if me else dict(full), options=options)
    same(model.weight.full_tensor(), full["weight"])
    model.set_gradient_divide_factor(8.0)
    model(torch.ones(2, 4)).sum().backward()
    same(model.bias.grad.full_tensor(), torch.full([4], 2 * n / 8))
    checkpoint.async_save(full, checkpoint_id=folder).result()
    checkpoint.load(loaded := {name: tensor * 0 for name, tensor in full.items()}, checkpoint_id=folder)
    same(loaded, full)
    dist.all_reduce(count := torch.ones(1), group=dist.new_group(device_id=torch.device("cuda:0")))
    assert count == n


def network(device="cpu"):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1)).double().to(device)


def loss(model, rank, step):
    x = torch.randn(4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(1000 * step + rank))
    x = x.to(next(model.parameters()).device)
    return (model(x) - x.sum(1, keepdim=True)).square().mean()


def descend(model, losses):
    for value in losses:
        value.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.05 * parameter.grad
        model.zero_grad()
    return [parameter.detach() for parameter in model.parameters()]


def train(model, steps):
    return descend(model, (loss(model, dist.get_rank(), step) for step in range(steps)))


def in_two_rounds(_state, bucket):
    """A hook of DDP whose callbacks compute and communicate, like PowerSGD's."""

    def again(done):
        total = dist.all_reduce(done.value()[0] * 3, async_op=True).get_future().wait()[0]
        return total / (3 * dist.get_world_size() ** 2)

    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(again)


def ddp_and_fsdp_as_gloo(device="cpu"):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    gloo = dist.new_group(backend="gloo")
    expected = [tensor.to(device) for tensor in train(DistributedDataParallel(network(), process_group=gloo), 6)]
    for hook in (None, in_two_rounds):
        model = DistributedDataParallel(network(device), bucket_cap_mb=1e-4)
        if hook:
            model.register_comm_hook(None, hook)
        torch.testing.assert_close(train(model, 6), expected)
    model, mesh = network(device), init_device_mesh(device, (dist.get_world_size(),))
    assert dist.get_backend(mesh.get_group()) == "acoll"
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    torch.testing.assert_close([shard.full_tensor() for shard in train(model, 6)], expected)


def joins_as_one_process():
    me, n, alone = dist.get_rank(), dist.get_world_size(), network()
    steps = list(range(9 + n)) * 5
    losses = (sum(loss(alone, rank, step) for rank in range(n) if step < 10 + rank) / n for step in steps)
    expected = descend(alone, losses)
    for unused in (False, True):
        model = DistributedDataParallel(network(), find_unused_parameters=unused)
        for _ in range(5):
            with model.join():
                result = train(model, 10 + me)
        torch.testing.assert_close(result, expected)
        dist.broadcast(first := copy.deepcopy(result[0]), 0)
        same(first, result[0])


def parameters_in_acoll_join():
    from mpi4py import MPI

    comm, parameter = MPI.COMM_WORLD, torch.nn.Parameter(torch.full([2], float(dist.get_rank())))
    with acoll.join(comm, sync=[parameter]):
        for step in range(comm.rank):
            acoll.iallreduce(comm, None, half := torch.full([3], comm.rank, dtype=torch.bfloat16), acoll.AVG).wait()
            assert half[0] == (step + comm.size) / 2
    assert parameter[0] == comm.size - 1


def starting_again():
    dist.destroy_process_group()
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "training" / "ddp.py"), run_name="__main__")
    acoll.init_torch()
    dist.all_reduce(count := torch.ones(1))
    assert count == dist.get_world_size()


def a_peer_exits():
    group = dist.new_group()
    if dist.get_rank() == 1:
        dist.send(torch.ones(1), 0)
        sys.exit()
    dist.recv(torch.ones(1), 1)
    for call in (lambda: dist.recv(torch.ones(1), 1), lambda: dist.barrier(group)):
        with pytest.raises(acoll.PeerLostError, match="rank 1"):
            call()
    print("the loss was reported", flush=True)
    sys.exit()


def collectives_on_a_gpu():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    collectives(device="cuda")


def ddp_and_fsdp_on_a_gpu():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    ddp_and_fsdp_as_gloo("cuda")


if __name__ == "__main__":
    acoll.init_torch()
    for name in sys.argv[2:]:
        globals()[name]()
        dist.barrier()
        if dist.get_rank() == 0:
            Path(sys.argv[1], name).touch()
    dist.destroy_process_group()
