"""The algorithms for CUDA memory, and the calls that each can serve. Their code is in acollpy/cuda."""

import functools

from acollpy.catalog import registry
from acollpy.model.collectives import COLLECTIVES, REDUCTIONS
from acollpy.model.elements import ELEMENTS, OPERATIONS

# The collectives that have more than `staged`.
ON_DEVICE = ("alltoall", "allgather", "allreduce", "reduce_scatter_block", "bcast")
# Their kernels wait for the peers' kernels, and the hosts don't.
SPINNING = ("nccl", "packet", "two_shot")
PACKET_BYTES = 256 << 10
# ncclDataType_t and ncclRedOp_t.
NCCL_TYPES = {"int8": 0, "uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5}
NCCL_TYPES |= {"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
NCCL_OPS = {"SUM": 0, "PROD": 1, "MAX": 2, "MIN": 3, "AVG": 4}

_PARTS = {"complex64": "float32", "complex128": "float64"}


def as_real(element: int, op: int) -> tuple[str, str]:
    """The names of an element and an op that give the same bits, with no complex numbers or bool where possible."""
    name, operation = ELEMENTS[element], OPERATIONS[op]
    if name == "bool":
        return "uint8", operation.replace("B", "L")
    return (_PARTS.get(name, name) if operation in ("SUM", "AVG") else name), operation


def _no_kernel(_nbytes: int, element: int, op: int) -> str | None:
    lacking = as_real(element, op)[0] in ("longdouble", "clongdouble", "other", *_PARTS)
    return f"it has no kernel for {OPERATIONS[op]} of {ELEMENTS[element]}" if lacking else None


def _not_in_nccl(_nbytes: int, element: int, op: int) -> str | None:
    name, operation = as_real(element, op)
    return None if name in NCCL_TYPES and operation in NCCL_OPS else f"NCCL has no {operation} of {ELEMENTS[element]}"


def _not_in_mpi(nbytes: int, _element: int, op: int) -> str | None:
    if OPERATIONS[op] == "AVG":
        return "MPI has no AVG"
    return "not every MPI library takes 2 GiB at once" if nbytes >= 2**31 else None


def _beyond_packets(nbytes: int, element: int, op: int, *, reduces: bool) -> str | None:
    if nbytes > PACKET_BYTES:
        return f"it takes up to {PACKET_BYTES} bytes, not {nbytes}"
    return _no_kernel(nbytes, element, op) if reduces else None


_declare = functools.partial(registry.declare, memories=("cuda",))

_declare(
    COLLECTIVES,
    "staged",
    summary="Through pinned memory in overlapping chunks, and the algorithms for host memory.",
    cost="each byte crosses the bus twice",
    ordered=True,  # The host's algorithm is chosen under the same settings.
)
_declare(
    ON_DEVICE, "mpi", summary="A CUDA-aware MPI library's own collective.", cost="the library's", limits=_not_in_mpi
)
for _collective in ON_DEVICE:
    _reduces = _collective in REDUCTIONS
    _declare(
        _collective, "nccl", summary="NCCL's own collective.", cost="NCCL's", limits=_not_in_nccl if _reduces else None
    )
    _declare(
        _collective,
        "direct",
        summary="One kernel for each GPU, on all ranks' buffers through CUDA IPC.",
        cost="one read and one write of each byte",
        one_node=True,
        ordered=True,
        limits=_no_kernel if _reduces else None,
    )
    if _collective in ("allreduce", "allgather"):
        _declare(
            _collective,
            "packet",
            summary="Write data and flag to every peer in one store, with no barrier.",
            cost="2(n-1) times the bytes",
            one_node=True,
            ordered=True,
            limits=functools.partial(_beyond_packets, reduces=_reduces),
        )
_declare(
    "allreduce",
    "two_shot",
    summary="Reduce-scatter, then allgather, with flags on the device.",
    cost="2(n-1)/n vectors",
    one_node=True,
    ordered=True,
    limits=_no_kernel,
)
