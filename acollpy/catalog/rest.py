"""The built-in algorithms but those of `native`. Most jobs need none, so the registry loads them on demand."""

# Importing an algorithm's module enters it in the registry.
from acollpy.catalog import (  # noqa: F401
    binomial,
    bruck,
    device,
    linear,
    ordered,
    pairwise,
    parallel_split,
    rabenseifner,
    recursive_doubling,
    ring,
)
from acollpy.catalog.registry import declare, names
from acollpy.model.collectives import REDUCTIONS

# Every reduction needs a way across nodes for the calls that the library would get wrong.
declare(
    [collective for collective in REDUCTIONS if "ordered" not in names(collective)],
    "ordered",
    summary="Fold in rank order, by point-to-point messages.",
    cost="each block is sent once",
    ordered=True,
)
