"""One of the engine's collectives on tensors, with the copies that they may need before and after it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from mpi4py import MPI
from torch import Tensor

from acollpy.model.collectives import TABLE
from acollpy.model.errors import MismatchError
from acollpy.runtime.context import Context
from acollpy.runtime.engine import calls
from acollpy.torch_backend import tensors

# A tensor, None, a list of tensors end to end, or `...` if the collective has no argument for that side.
Side = Any

_REDUCTIONS = frozenset(row.name for row in TABLE if row.reduces)


class Step(NamedTuple):
    """Without a `source` it works in place. The counts are bytes, and `rest` follows the buffers in the call."""

    collective: str
    source: Side = ...
    target: Side = ...
    rest: tuple[Any, ...] = ()
    factor: float | Tensor | None = None
    source_counts: list[int] | None = None
    target_counts: list[int] | None = None

    def checked(self) -> Iterator[Tensor]:
        """Its tensors. It refuses those that it can't take."""
        for side in (self.source, self.target):
            for tensor in side if isinstance(side, list) else [side] if isinstance(side, Tensor) else []:
                tensors.check(tensor)
                yield tensor

    def is_direct(self) -> bool:
        """Whether the engine can work on the tensors' own memory, on the host."""
        sides = [side for side in (self.source, self.target) if side is not None and side is not ...]
        if self.factor is not None or not all(map(tensors.is_direct, sides)):
            return False
        return len(sides) < 2 or not tensors.overlap(*sides)

    def arguments(self, source: Side, target: Side) -> list[Any]:
        arguments, typed = [], self.collective in _REDUCTIONS
        for side, counts in ((source, self.source_counts), (target, self.target_counts)):
            if side is not ...:
                buffer = None if side is None else tensors.buffer_of(side, typed)
                arguments.append([buffer, counts, MPI.BYTE] if counts else buffer)
        return [*arguments, *self.rest]

    def run(self, context: Context) -> None:
        source, target = self.source, self.target
        if isinstance(target, list):
            sizes = [tensor.nbytes for tensor in target]
            landing = torch.empty(sum(sizes), dtype=torch.uint8, device=target[0].device)
        else:
            landing = tensors.plain(target) if isinstance(target, Tensor) else target
        if isinstance(source, list):
            flatten = tensors.plain if self.collective in _REDUCTIONS else tensors.as_bytes
            source = torch.cat([flatten(tensor).view(-1) for tensor in source])
        elif isinstance(source, Tensor):
            source = tensors.plain(source)
        if self.factor is not None:
            source = (landing if source is None else source).mul(self.factor).to(next(self.checked()).dtype)
        elif isinstance(source, Tensor) and isinstance(landing, Tensor) and tensors.overlap(source, landing):
            source = source.clone()  # NCCL lets the two overlap, and programs count on it.
        getattr(calls, self.collective)(context, *self.arguments(source, landing))
        if isinstance(target, list):
            for tensor, part in zip(target, torch.split(landing, sizes), strict=True):
                tensors.fill(tensor, part)
        elif isinstance(target, Tensor) and not tensors.is_plain(target):
            tensors.fill(target, tensors.as_bytes(landing))


class SparseSum(NamedTuple):
    """Every rank gets all entries, and adds them in rank order."""

    tensor: Tensor
    ranks: int

    def checked(self) -> Iterator[Tensor]:
        tensors.check(self.tensor, torch.sparse_coo)
        yield self.tensor

    def run(self, context: Context) -> None:
        mine = self.tensor.detach().coalesce()
        shapes = torch.empty(self.ranks, 2 + mine.dim(), dtype=torch.int64, device="cpu")
        shape = shapes.new_tensor([len(mine.values()), mine.sparse_dim(), *mine.shape])
        Step("allgather", shape, shapes).run(context)
        if (shapes[:, 1:] != shape[1:]).any():
            raise MismatchError(f"all_reduce: the ranks' sparse dimensions and shapes differ: {shapes[:, 1:].tolist()}")
        counts, gathered = shapes[:, 0].tolist(), []
        for part in (mine.indices().t(), mine.values()):
            gathered.append(whole := part.new_empty(sum(counts), *part.shape[1:]))
            sizes = [block.nbytes for block in torch.split(whole, counts)]
            Step("allgatherv", part, whole, target_counts=sizes).run(context)
        total = torch.sparse_coo_tensor(gathered[0].t(), gathered[1], mine.shape, check_invariants=False)
        with torch.no_grad():
            self.tensor.copy_(total.coalesce())
