"""dist.all_reduce and a DDP step, by acoll and by gloo in one run: mpiexec -n 2 python torch_allreduce.py"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import acoll

SIZES = (4, 1 << 10, 1 << 16, 1 << 20, 1 << 24)
ROUNDS, ROUND_SECONDS = 7, 0.1


def slowest_mean(action: Callable[[], object], repeats: int) -> float:
    dist.barrier()
    started = time.perf_counter()
    for _ in range(repeats):
        action()
    seconds = torch.tensor((time.perf_counter() - started) / repeats, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def race(title: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    """The two take turns, so that both meet the same noise."""
    repeats = [max(2, int(ROUND_SECONDS / slowest_mean(action, 5))) for action in (ours, theirs)]
    rounds = [(slowest_mean(ours, repeats[0]), slowest_mean(theirs, repeats[1])) for _ in range(ROUNDS)]
    by_acoll, by_gloo = (statistics.median(times) for times in zip(*rounds, strict=True))
    if dist.get_rank() == 0:
        print(f"{title:<44}{by_acoll * 1e6:12.1f}{by_gloo * 1e6:12.1f}{by_gloo / by_acoll:8.2f}", flush=True)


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
        race(f"all_reduce, {size} B", partial(dist.all_reduce, tensor), partial(dist.all_reduce, tensor, group=gloo))
    for build in (perceptron, transformer):
        count = sum(parameter.numel() for parameter in build()[0].parameters())
        race(f"DDP step, {build.__name__}, {count} parameters", stepper(build, None), stepper(build, gloo))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
