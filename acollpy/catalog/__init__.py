"""The registry of algorithms, and those of them that are schedules."""

from acollpy.catalog.native import DIRECT, NATIVE_METHODS, NODE_AWARE
from acollpy.catalog.parameters import Parameter, integer, one_of
from acollpy.catalog.registry import Algorithm, declare, find, generation, has_registered, lookup, names
from acollpy.catalog.spec import Spec, candidates, parse

__all__ = [
    "DIRECT",
    "NATIVE_METHODS",
    "NODE_AWARE",
    "Algorithm",
    "Parameter",
    "Spec",
    "candidates",
    "declare",
    "find",
    "generation",
    "has_registered",
    "integer",
    "lookup",
    "names",
    "one_of",
    "parse",
]
