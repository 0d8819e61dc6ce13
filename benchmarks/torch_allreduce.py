"""dist.all_reduce and a DDP step, by acoll and by gloo in one run: mpiexec -n 2 python torch_allreduce.py"""

import timeit
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from turns import race

import acoll

SIZES = (4, 1 << 10, 1 << 16, 1 << 20, 1 << 24)


def compare(title: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    by_gloo, by_acoll = race([timeit.Timer(theirs), timeit.Timer(ours)], turns=7, batch_seconds=0.1)
    if dist.get_rank() == 0:
        print(f"{title:<44}{by_acoll.microseconds:12.1f}{by_gloo.microseconds:12.1f}{by_acoll.ratio:8.2f}", flush=True)


def reduce_and_wait(tensor: torch.Tensor, group: dist.ProcessGroup | None) -> Callable[[], object]:
    return lambda: dist.all_reduce(tensor, group=group, async_op=True).wait()


def perceptron() -> tuple[nn.Module, torch.Tensor]:
    layers = (nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    return nn.Sequential(*layers), torch.randn(32, 784)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    layers = (nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 128, 10)), torch.randn(8, 32, 128)


def stepper(build: Callable[[], tuple[nn.Module, torch.Tensor]], group: dist.ProcessGroup | None) -> Callable[[], None]:
    network, inputs = build()
    model, labels = DistributedDataParallel(network, process_group=group), torch.randint(10, [len(inputs)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(inputs), labels))
        optimizer.step()

    return step


def main() -> None:
    torch.set_num_threads(1)
    acoll.init_torch()
    gloo, ranks = dist.new_group(backend="gloo"), dist.get_world_size()
    if dist.get_rank() == 0:
        print(f"{f'torch {torch.__version__}, {ranks} ranks':<44}{'acoll, µs':>12}{'gloo, µs':>12}{'ratio':>8}")
    for size in SIZES:
        tensor = torch.ones(size // 4)
        dist.all_reduce(tensor)
        assert (tensor == ranks).all()
        tensor.zero_()  # Repeated sums of anything else overflow.
        compare(f"all_reduce, {size} B", partial(dist.all_reduce, tensor), partial(dist.all_reduce, tensor, group=gloo))
        compare(f"all_reduce with async_op, {size} B", reduce_and_wait(tensor, None), reduce_and_wait(tensor, gloo))
    for build in (perceptron, transformer):
        count = sum(parameter.numel() for parameter in build()[0].parameters())
        compare(f"DDP step, {build.__name__}, {count} parameters", stepper(build, None), stepper(build, gloo))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
