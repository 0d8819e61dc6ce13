"""The algorithms for host memory that are C code, not schedules."""

from acollpy.catalog import ordered  # noqa: F401
from acollpy.catalog.parameters import one_of
from acollpy.catalog.registry import declare, names
from acollpy.model.collectives import COLLECTIVES, REDUCTIONS, TABLE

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
    [row.name for row in TABLE if row.moves_data and not row.prefix],
    "direct",
    summary="Straight from each peer's buffer.",
    cost="one copy of each byte",
    # With cma=no, buffers that only the kernel could copy go through the segment.
    parameters={"cma": one_of("yes", "no")},
    variants=lambda _: [{}, {"cma": "no"}],
    one_node=True,
    ordered=True,
)
# Every reduction needs a way across nodes for the calls that the library would get wrong.
declare(
    [collective for collective in REDUCTIONS if "ordered" not in names(collective)],
    "ordered",
    summary="Fold in rank order, by point-to-point messages.",
    cost="each block is sent once",
    ordered=True,
)
