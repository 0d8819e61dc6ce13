"""The one table of collectives. The extension's build turns it into a C header, so it imports nothing of acoll's."""

import enum
from typing import NamedTuple


class Shape(enum.Enum):
    """What a buffer holds on a rank that uses it."""

    NONE = enum.auto()
    ONE = enum.auto()  # One block, or the vector.
    BLOCKS = enum.auto()  # An equal block for each rank.
    SLICES = enum.auto()  # A block for each rank, end to end, with the lengths in the argument `counts`.
    COUNTS = enum.auto()  # A count and a displacement for each rank.
    TYPES = enum.auto()  # A count, a displacement in bytes and a datatype for each rank.

    @property
    def per_rank(self) -> bool:
        return self not in (Shape.NONE, Shape.ONE)

    @property
    def uneven(self) -> bool:
        return self.per_rank and self is not Shape.BLOCKS


class Flow(enum.Enum):
    """Whose input reaches whose output."""

    ALL = enum.auto()
    TO_ROOT = enum.auto()  # Only the root has an output.
    FROM_ROOT = enum.auto()  # Only the root has an input.
    UP_TO_SELF = enum.auto()  # A rank hears from the lower ranks and from itself.
    BELOW_SELF = enum.auto()  # A rank hears from the lower ranks, so rank 0 has no output.
    NEIGHBORS = enum.auto()  # By the communicator's topology. There is a block for each neighbour, not for each rank.


class InPlace(enum.Enum):
    """Where the data is in a call in place. With a root, only the root can make one."""

    NEVER = enum.auto()  # There is no such call.
    START = enum.auto()  # sbuf is MPI.IN_PLACE, and the input is in rbuf, from its start.
    OWN_BLOCK = enum.auto()  # sbuf is MPI.IN_PLACE, and the input is this rank's block of rbuf.
    STAYS = enum.auto()  # rbuf is MPI.IN_PLACE, and this rank's block stays in sbuf.
    ALWAYS = enum.auto()  # There is one buffer.


class Size(enum.Enum):
    """The size that selects an algorithm, as the OSU benchmarks print it. It is equal on all ranks."""

    NONE = enum.auto()  # No rank knows the sizes of all the others, so it counts as 0.
    BLOCK = enum.auto()
    MEAN_BLOCK = enum.auto()
    INPUT = enum.auto()


class Collective(NamedTuple):
    name: str
    input: Shape
    output: Shape
    flow: Flow
    reduces: bool
    in_place: InPlace
    size: Size
    summary: str

    @property
    def number(self) -> int:
        return NAMES.index(self.name)

    @property
    def method(self) -> str:
        """The name of mpi4py's method."""
        return self.name.capitalize()

    @property
    def rooted(self) -> bool:
        return self.flow in (Flow.TO_ROOT, Flow.FROM_ROOT)

    @property
    def regular(self) -> bool:
        """Whether it has blocks, and all of one size."""
        return {self.input, self.output} <= {Shape.ONE, Shape.BLOCKS}

    @property
    def elementwise(self) -> bool:
        """Whether input and output are one vector each, so that a call can be cut anywhere."""
        return self.input is self.output is Shape.ONE

    @property
    def prefix(self) -> bool:
        return self.flow in (Flow.UP_TO_SELF, Flow.BELOW_SELF)

    @property
    def moves_data(self) -> bool:
        return self.input is not Shape.NONE

    @property
    def sized(self) -> bool:
        """Whether the size has a say in the choice of algorithm."""
        return self.size is not Size.NONE

    def blocks_in_size(self, ranks: int) -> int:
        """How many blocks the size of a call counts."""
        return ranks if self.size is Size.INPUT and self.input.per_rank else 1

    @property
    def parameters(self) -> tuple[str, ...]:
        """The positional ones, after the communicator."""
        buffers = ("buf",) if self.in_place is InPlace.ALWAYS else ("sbuf", "rbuf") * self.moves_data
        return buffers + ("counts",) * (self.input is Shape.SLICES) + ("op",) * self.reduces + ("root",) * self.rooted

    def sources(self, rank: int, size: int, root: int = 0) -> range:
        """The ranks whose input reaches the output of `rank`. It has no output if there are none."""
        return {
            Flow.ALL: range(size),
            Flow.TO_ROOT: range(size if rank == root else 0),
            Flow.FROM_ROOT: range(root, root + 1),
            Flow.UP_TO_SELF: range(rank + 1),
            Flow.BELOW_SELF: range(rank),
            Flow.NEIGHBORS: range(size),
        }[self.flow]

    def has_input(self, rank: int, root: int = 0) -> bool:
        return self.flow is not Flow.FROM_ROOT or rank == root


def _read(table: str) -> tuple[Collective, ...]:
    rows = (line.split(maxsplit=7) for line in table.strip().splitlines()[1:])
    return tuple(
        Collective(name, Shape[sent], Shape[received], Flow[flow], op == "op", InPlace[in_place], Size[size], summary)
        for name, sent, received, flow, op, in_place, size, summary in rows
    )


# A collective's number is its place here.
ROWS = _read("""
name                 input  output flow       op in_place  size       summary
alltoall             BLOCKS BLOCKS ALL        -  START     BLOCK      Send block k of sbuf to rank k.
alltoallv            COUNTS COUNTS ALL        -  START     NONE       An alltoall of blocks of any size.
alltoallw            TYPES  TYPES  ALL        -  START     NONE       An alltoall with a datatype for each block.
allgather            ONE    BLOCKS ALL        -  OWN_BLOCK BLOCK      Put rank k's sbuf in block k of every rbuf.
allgatherv           ONE    COUNTS ALL        -  OWN_BLOCK MEAN_BLOCK An allgather of blocks of any size.
allreduce            ONE    ONE    ALL        op START     INPUT      Combine every sbuf into every rbuf.
reduce_scatter_block BLOCKS ONE    ALL        op START     INPUT      Combine block k of every sbuf on rank k.
reduce               ONE    ONE    TO_ROOT    op START     INPUT      Combine every sbuf into the root's rbuf.
bcast                ONE    ONE    FROM_ROOT  -  ALWAYS    INPUT      Copy the root's buf to every other rank's.
barrier              NONE   NONE   ALL        -  NEVER     NONE       Wait until every rank has arrived.
gather               ONE    BLOCKS TO_ROOT    -  OWN_BLOCK BLOCK      Put rank k's sbuf in block k of the root's rbuf.
gatherv              ONE    COUNTS TO_ROOT    -  OWN_BLOCK NONE       A gather of blocks of any size.
scatter              BLOCKS ONE    FROM_ROOT  -  STAYS     BLOCK      Send block k of the root's sbuf to rank k.
scatterv             COUNTS ONE    FROM_ROOT  -  STAYS     NONE       A scatter of blocks of any size.
scan                 ONE    ONE    UP_TO_SELF op START     INPUT      Combine the sbuf of ranks 0 to k on rank k.
exscan               ONE    ONE    BELOW_SELF op START     INPUT      Combine the sbuf of the ranks below k on rank k.
reduce_scatter       SLICES ONE    ALL        op START     INPUT      A reduce_scatter_block of blocks of any size.
neighbor_allgather   ONE    BLOCKS NEIGHBORS  -  NEVER     NONE       Put neighbour k's sbuf in block k of rbuf.
neighbor_allgatherv  ONE    COUNTS NEIGHBORS  -  NEVER     NONE       A neighbor_allgather of blocks of any size.
neighbor_alltoall    BLOCKS BLOCKS NEIGHBORS  -  NEVER     NONE       Send block k of sbuf to neighbour k.
neighbor_alltoallv   COUNTS COUNTS NEIGHBORS  -  NEVER     NONE       A neighbor_alltoall of blocks of any size.
neighbor_alltoallw   TYPES  TYPES  NEIGHBORS  -  NEVER     NONE       A neighbor_alltoall with a datatype for each.
""")
BY_NAME = {row.name: row for row in ROWS}
NAMES = tuple(BY_NAME)
# Those among all ranks, which need no topology and have algorithms to choose from.
TABLE = tuple(row for row in ROWS if row.flow is not Flow.NEIGHBORS)
COLLECTIVES = tuple(row.name for row in TABLE)
REDUCTIONS = tuple(row.name for row in TABLE if row.reduces)
ROOTED = tuple(row.name for row in TABLE if row.rooted)
MEMORIES = ("host", "cuda")
