"""The collectives and kinds of memory that acoll knows."""

# In the order of `enum collective` in cext/api.h.
COLLECTIVES = (
    "alltoall",
    "alltoallv",
    "alltoallw",
    "allgather",
    "allgatherv",
    "allreduce",
    "reduce_scatter_block",
    "reduce",
    "bcast",
    "barrier",
)
REDUCTIONS = ("allreduce", "reduce_scatter_block", "reduce")
ROOTED = ("reduce", "bcast")
MEMORIES = ("host", "cuda")
