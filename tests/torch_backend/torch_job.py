"""The ranks' side of test_torch_backend.py: `torch_job.py FOLDER SCENARIO...`, under either launcher."""

import copy
import datetime
import itertools
import sys
from pathlib import Path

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


def collectives(group=None, device="cpu"):
    me, n = dist.get_rank(group), dist.get_world_size(group)
    root = dist.get_process_group_ranks(group or dist.group.WORLD)[-1]
    for dtype, rows, is_async in itertools.product(DTYPES, (0, 1, 5000), (False, True)):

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
    dist.reduce_scatter(out := parts[me] * 0, parts)
    same(out, parts[me] * n)
    rows = torch.stack([data(rank, 7) for rank in range(n)])
    for reduction, inputs, right in [
        (op.AVG, rows, rows.sum(0) / n),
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
            work.wait(datetime.timedelta(milliseconds=10))
    dist.broadcast(value, 0, dist.new_group())
    work.wait() if dist.get_rank() == 0 else dist.barrier()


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
            collectives(group)
            dist.destroy_process_group(group)


def failures_are_named():
    with pytest.raises(NotImplementedError, match=r"sparse.*gloo"):
        dist.all_reduce(torch.eye(2).to_sparse())
    with pytest.raises(NotImplementedError, match=r"PREMUL_SUM.*ReduceOp\.SUM"):
        dist.all_reduce(torch.ones(1), dist._make_nccl_premul_sum(2.0))
    with pytest.raises(ValueError, match="the list has 9 tensors"):
        dist.all_gather([torch.ones(1)] * 9, torch.ones(1))
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1 + dist.get_rank()), group=group, async_op=True)
    with pytest.raises(acoll.MismatchError, match=r"allreduce\(\d+ bytes, float32"):
        work.wait()
    with pytest.raises(RuntimeError, match="MismatchError"):
        work.get_future().wait()
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if dist.get_rank() == 0:
        with pytest.raises(acoll.CollectiveTimeout, match="rank 1"):
            dist.barrier(group)
    dist.barrier()


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1)).double()


def loss(model, rank, step):
    x = torch.randn(4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(1000 * step + rank))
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


def ddp_and_fsdp_as_gloo():
    from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
    from torch.distributed.fsdp import fully_shard

    gloo = dist.new_group(backend="gloo")
    expected = train(DistributedDataParallel(network(), process_group=gloo), 6)
    torch.testing.assert_close(train(DistributedDataParallel(network(), bucket_cap_mb=1e-4), 6), expected)
    model = network()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    assert isinstance(mesh, DeviceMesh) and dist.get_backend(mesh.get_group()) == "acoll"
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


def on_a_gpu():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    collectives(device="cuda")


if __name__ == "__main__":
    acoll.init_torch()
    for name in sys.argv[2:]:
        globals()[name]()
        dist.barrier()
        if dist.get_rank() == 0:
            Path(sys.argv[1], name).touch()
    dist.destroy_process_group()
