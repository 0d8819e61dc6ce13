"""Registers a user's own algorithms."""

import inspect
import re
from collections.abc import Callable

from acollpy.catalog.parameters import Parameter, int_or_text
from acollpy.catalog.registry import Algorithm, enter, lookup, names, summary_of
from acollpy.catalog.spec import Spec
from acollpy.model.collectives import REDUCTIONS, ROOTED
from acollpy.model.topology import Topology
from acollpy.schedule import SCHEDULED

# Larger counts come first: with one or two ranks, ahead and behind are the same peer and a fault says little.
_TRIALS = (
    *(Topology.regular(ranks) for ranks in (4, 3, 5, 8, 2, 1)),
    Topology.regular(6, 2),
    Topology((0, 1, 0, 2, 1, 0, 0)),
)


def register(collective: str, name: str, build: Callable[..., object]) -> None:
    """Add `build(plan, **parameters)` under a name, or replace the user's algorithm of that name.

    It is verified now on a few small topologies, and again on each one that it is about to run on.
    """
    taken = names(collective)
    if collective not in SCHEDULED:
        raise ValueError(f"{collective} can't be written as a schedule; these can: {', '.join(SCHEDULED)}")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"an algorithm's name is a lower-case letter and then such letters, digits or _, not {name!r}")
    if name in taken and lookup(collective, name, None).builtin:
        raise ValueError(f"{name!r} is a built-in algorithm of {collective}; choose another name")
    parameters, any_parameters = _parameters_of(build)
    entry = Algorithm(
        collective,
        name,
        summary=(inspect.isfunction(build) and summary_of(build)) or "A registered schedule.",
        cost="as its verification reports",
        parameters=parameters,
        build=build,
        # Trials can't vouch for the order of a sum on other topologies; Spec.ordered_on can.
        ordered=collective not in REDUCTIONS,
        builtin=False,
        any_parameters=any_parameters,
    )
    for topology in _TRIALS:
        for root in range(topology.size if collective in ROOTED else 1):
            # A builder may decline a trial, but a wrong schedule raises here.
            Spec(entry).obstacle(topology, root)
    enter(entry)


def _parameters_of(build: Callable[..., object]) -> tuple[dict[str, Parameter], bool]:
    """The builder's keyword parameters, and whether it takes any others."""
    if not callable(build):
        raise TypeError(f"build must be a function that takes a plan, not {build!r}")
    signature = inspect.signature(build)
    try:
        bound = signature.bind(None).arguments
    except TypeError as error:
        raise TypeError(
            f"build must take a plan, and have a default for every other parameter so that it can be verified: {error}"
        ) from None
    rest = [parameter for parameter in signature.parameters.values() if parameter.name not in bound]
    named = {
        parameter.name: Parameter(parameter.default, int_or_text)
        for parameter in rest
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    return named, any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest)
