"""What follows the tensors in a call of a process group."""

from datetime import timedelta
from typing import Any

import torch
from mpi4py import MPI
from torch import Tensor
from torch._C import _distributed_c10d
from torch.distributed import ReduceOp

from acollpy.model.arguments import Op
from acollpy.model.elements import AVG

_BY_NAME: dict[str, Op] = {
    "SUM": MPI.SUM,
    "AVG": AVG,
    "PRODUCT": MPI.PROD,
    "MIN": MPI.MIN,
    "MAX": MPI.MAX,
    "BAND": MPI.BAND,
    "BOR": MPI.BOR,
    "BXOR": MPI.BXOR,
}
# A ReduceOp's hash is its kind, and far cheaper to get than `op.op`.
_OPS, _BOOL_OPS = (
    {hash(ReduceOp(getattr(ReduceOp, name))): op for name, op in (_BY_NAME | changes).items()}
    for changes in ({}, {"SUM": MPI.LOR, "MAX": MPI.LOR, "PRODUCT": MPI.LAND, "MIN": MPI.LAND})
)
_SUM = ReduceOp(ReduceOp.SUM)
_CLASSES = {kind for kind in vars(_distributed_c10d).values() if isinstance(kind, type) and hasattr(kind, "timeout")}


class Options:
    """Stands in for torch's option classes, since a group's methods also take a root, an op and a timeout instead."""

    asyncOp, rootRank, reduceOp, timeout = True, 0, _SUM, timedelta()


def read(rest: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if len(rest) == 1 and type(rest[0]) in _CLASSES:
        return rest[0]
    options = Options()
    for value in (*rest, *keywords.values()):
        if type(value) in _CLASSES:
            return value
        if isinstance(value, timedelta):
            options.timeout = value
        elif isinstance(value, int):
            options.rootRank = value
        elif isinstance(value, ReduceOp):  # Also true of ReduceOp.SUM, which is of another class.
            options.reduceOp = value if type(value) is ReduceOp else ReduceOp(value)  # type: ignore[arg-type]
        elif value is not None:
            raise TypeError(f"expected torch's options, a root, a ReduceOp or a timedelta, not {value!r}")
    return options


def has_timeout(options: Any) -> bool:
    """torch's word for none is a negative one."""
    return bool(options.timeout > Options.timeout)


def reduction(options: Any, tensor: Tensor) -> tuple[Op, float | Tensor | None]:
    """The engine's op, and the factor for this rank's input if it has one."""
    op = options.reduceOp
    if (found := (_BOOL_OPS if tensor.dtype is torch.bool else _OPS).get(hash(op))) is not None:
        return found, None
    if op != ReduceOp.PREMUL_SUM:
        raise ValueError(f"ReduceOp.{op.op.name} is no reduction")
    if not (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(f"ReduceOp.PREMUL_SUM needs floating-point tensors, not {tensor.dtype}")
    factor = op.__getstate__()[1]  # torch 2.11 has no `op.factor`.
    return MPI.SUM, factor.detach().reshape(()) if isinstance(factor, Tensor) else factor
