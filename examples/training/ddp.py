"""DistributedDataParallel over acoll: mpiexec -n 2 python ddp.py, or torchrun --nproc-per-node 2 ddp.py"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import acoll

acoll.init_torch()
rank = dist.get_rank()
torch.manual_seed(rank)
model = DistributedDataParallel(torch.nn.Linear(3, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches, truth = torch.randn(10 + rank, 32, 3), torch.tensor([[1.0], [-2.0], [3.0]])

for _epoch in range(5):
    with model.join():
        for x in batches:
            optimizer.zero_grad()
            (model(x) - x @ truth).square().mean().backward()
            optimizer.step()

if rank == 0:
    print("weights", [round(weight, 2) for weight in model.module.weight[0].tolist()])
dist.destroy_process_group()
