"""Runs a torch.nn.Module."""

from collections.abc import Callable, Iterable, Set
from typing import Any

import torch
from torch.nn import functional

from .layout import Floats, Tensors
from .mnist import SIDE, Batch
from .model import Gradients, Lookup, Network, Sparse


class Lookups(torch.overrides.TorchFunctionMode):
    """Announces the rows that each embedding is about to read, and makes its gradient sparse where torch can."""

    def __init__(self, tensors: dict[str, torch.Tensor], lookup: Lookup) -> None:
        self._names, self._lookup = {tensor: name for name, tensor in tensors.items()}, lookup

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (functional.embedding, functional.embedding_bag) and args[1] in self._names:
            self._lookup(self._names[args[1]], args[0].long().numpy())
            kwargs["sparse"] = not kwargs["scale_grad_by_freq"] and kwargs.get("mode") != "max"
        return func(*args, **kwargs)


class TorchNetwork(Network):
    BASE = torch.nn.Module
    INPUT = (1, SIDE, SIDE)

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module.float()

    @staticmethod
    def parts(module: torch.nn.Module) -> Iterable[object]:
        return (part for part in module.modules() if part is not module)

    @staticmethod
    def is_trainable(module: torch.nn.Module) -> bool:
        return any(parameter.requires_grad for parameter in module.parameters())

    def _named(self) -> dict[str, torch.Tensor]:
        named = *self._module.named_parameters(), *self._module.named_buffers()
        return {f"weights/{name}": tensor for name, tensor in named if tensor.is_floating_point()}

    def tensors(self) -> Tensors:
        return {name: tensor.detach().numpy() for name, tensor in self._named().items()}

    def statistics(self) -> Set[str]:
        return {name for name, tensor in self._named().items() if not isinstance(tensor, torch.nn.Parameter)}

    def assign(self, tensors: Tensors) -> None:
        for name, tensor in self._named().items():
            tensor.data = torch.from_numpy(tensors[name])  # No copy, so the module sees the rows that a lookup pulls.

    def _forward(self, batch: Batch, training: bool) -> tuple[torch.Tensor, torch.Tensor]:
        scores = self._module.train(training)(torch.tensor(batch.images).reshape(-1, *self.INPUT))
        return functional.cross_entropy(scores, torch.tensor(batch.labels).long()), scores

    def predict(self, batch: Batch) -> tuple[float, Floats]:
        with torch.no_grad():
            loss, scores = self._forward(batch, training=False)
        return loss.item(), scores.numpy()

    def differentiate(self, batch: Batch, lookup: Lookup) -> tuple[float, Gradients]:
        named = self._named()
        with Lookups(named, lookup):
            loss, _ = self._forward(batch, training=True)
        trained = {name: tensor for name, tensor in named.items() if tensor.requires_grad}
        found = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        return loss.item(), {name: _array(one) for name, one in zip(trained, found, strict=True) if one is not None}


def _array(gradient: torch.Tensor) -> Floats | Sparse:
    if not gradient.is_sparse:
        return gradient.numpy()
    gradient = gradient.coalesce()
    return Sparse(gradient.indices()[0].numpy(), gradient.values().numpy())
