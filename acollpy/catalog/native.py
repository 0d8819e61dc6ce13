"""The algorithms for host memory that are C code, not schedules."""

from acollpy.catalog.parameters import one_of
from acollpy.catalog.registry import declare
from acollpy.model.collectives import COLLECTIVES, TABLE

# The engine's method for each.
NATIVE_METHODS = {"mpi": "library", "shm": "shm", "direct": "direct", "node_aware": "node_aware"}
DIRECT = tuple(row.name for row in TABLE if row.moves_data and row.name != "scan")
# Its leaders must know the size of every block.
NODE_AWARE = tuple(row.name for row in TABLE if (row.sized or not row.moves_data) and not row.prefix)

declare(COLLECTIVES, "mpi", summary="The MPI library's own collective.", cost="the library's")
declare(
    COLLECTIVES,
    "shm",
    summary="Through the node's shared segment.",
    cost="two copies of each byte",
    one_node=True,
    ordered=True,
)
declare(
    DIRECT,
    "direct",
    summary="Straight from each peer's buffer.",
    cost="one copy of each byte",
    # With cma=no, buffers that only the kernel could copy go through the segment.
    parameters={"cma": one_of("yes", "no")},
    variants=lambda _: [{}, {"cma": "no"}],
    one_node=True,
    ordered=True,
)
declare(
    NODE_AWARE,
    "node_aware",
    summary="Through the segment within each node, and by few, large messages between nodes.",
    cost="lg m rounds between m nodes; 1 for alltoall",
)
