"""The registry of algorithms, and those of them that are schedules."""

# Importing an algorithm's module enters it in the registry.
from acollpy.catalog import (  # noqa: F401
    binomial,
    bruck,
    device,
    linear,
    native,
    node_aware,
    ordered,
    pairwise,
    parallel_split,
    rabenseifner,
    recursive_doubling,
    ring,
)
from acollpy.catalog.parameters import Parameter, integer, one_of
from acollpy.catalog.registry import Algorithm, declare, generation, has_registered, lookup, names
from acollpy.catalog.spec import Spec, candidates, parse

__all__ = [
    "Algorithm",
    "Parameter",
    "Spec",
    "candidates",
    "declare",
    "generation",
    "has_registered",
    "integer",
    "lookup",
    "names",
    "one_of",
    "parse",
]
