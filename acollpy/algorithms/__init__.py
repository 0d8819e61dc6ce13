"""The registry of algorithms, and those of them that are schedules."""

# Importing an algorithm's module enters it in the registry.
from acollpy.algorithms import (  # noqa: F401
    binomial,
    bruck,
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
from acollpy.algorithms.parameters import Parameter, integer, one_of
from acollpy.algorithms.registry import Algorithm, declare, generation, lookup, names
from acollpy.algorithms.spec import Spec, candidates, parse
from acollpy.algorithms.user import register

__all__ = [
    "Algorithm",
    "Parameter",
    "Spec",
    "candidates",
    "declare",
    "generation",
    "integer",
    "lookup",
    "names",
    "one_of",
    "parse",
    "register",
]
