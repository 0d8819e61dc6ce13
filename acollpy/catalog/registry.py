"""Every algorithm's name, parameters, restrictions and cost."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from acollpy.catalog.parameters import Parameter
from acollpy.catalog.spelling import suggest
from acollpy.model.collectives import COLLECTIVES, MEMORIES, REDUCTIONS
from acollpy.model.topology import Topology

Build = TypeVar("Build", bound=Callable[..., None])
# The sets of parameters that are worth timing on a topology.
Variants = Callable[[Topology], Iterable[Mapping[str, object]]]
# From a call's bytes, element and op: why an algorithm can't serve it, or None.
Limits = Callable[[int, int, int], str | None]


class Algorithm(NamedTuple):
    """One way to do one collective. It equals only itself, so nothing cached for it serves its replacement."""

    collective: str
    name: str
    summary: str
    cost: str
    parameters: Mapping[str, Parameter] = MappingProxyType({})
    memories: tuple[str, ...] = ("host",)
    build: Callable[..., object] | None = None  # None for an algorithm with no schedule.
    one_node: bool = False
    ordered: bool = False  # On every topology, sums are the left fold in rank order.
    builtin: bool = True
    width: Callable[..., int] | None = None  # Program.width from a topology and the parameters; built-in schedules.
    variants: Variants | None = None
    any_parameters: bool = False  # The builder takes **keywords.
    limits: Limits | None = None

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self)


_algorithms: dict[str, dict[str, dict[str, Algorithm]]] = {collective: {} for collective in COLLECTIVES}
_generation = 0


def generation() -> int:
    """A number that grows whenever the registry changes, for those who cache what they found in it."""
    return _generation


def enter(entry: Algorithm) -> None:
    """Add an algorithm. It replaces a user's of the same name, but never a built-in one."""
    global _generation
    by_name = _loaded(entry.collective) if entry.builtin else _of(entry.collective)
    by_memory = by_name.get(entry.name, {})
    for memory in entry.memories:
        _check_memory(memory)
        if memory in by_memory and by_memory[memory].builtin:
            raise ValueError(f"{entry.collective} already has a built-in algorithm {entry.name!r} for {memory} memory")
    by_name[entry.name] = by_memory | dict.fromkeys(entry.memories, entry)
    _generation += 1


def declare(
    collectives: str | Iterable[str],
    name: str,
    *,
    summary: str,
    cost: str,
    parameters: Mapping[str, Parameter] | None = None,
    memories: tuple[str, ...] = ("host",),
    one_node: bool = False,
    ordered: bool = False,
    variants: Variants | None = None,
    limits: Limits | None = None,
) -> None:
    """Enter a built-in algorithm that has no schedule. A name can be declared once for each kind of memory."""
    for collective in [collectives] if isinstance(collectives, str) else collectives:
        enter(
            Algorithm(
                collective,
                name,
                summary,
                cost,
                parameters or {},
                memories,
                one_node=one_node,
                ordered=ordered,
                variants=variants,
                limits=limits,
            )
        )


def algorithm(
    collective: str,
    name: str,
    *,
    cost: str,
    width: Callable[..., int],
    parameters: Mapping[str, Parameter] | None = None,
    ordered: bool = False,
    variants: Variants | None = None,
) -> Callable[[Build], Build]:
    """Enter the decorated builder as a built-in schedule. The first line of its docstring is the summary."""

    def decorate(build: Build) -> Build:
        enter(
            Algorithm(
                collective,
                name,
                summary_of(build),
                cost,
                parameters or {},
                build=build,
                ordered=ordered or collective not in REDUCTIONS,
                width=width,
                variants=variants,
            )
        )
        return build

    return decorate


def summary_of(build: Callable[..., object]) -> str:
    return (build.__doc__ or "").strip().partition("\n")[0]


def names(collective: str, memory: str | None = None) -> list[str]:
    """The collective's algorithms for one kind of memory or for any, in alphabetical order."""
    _check_memory(memory)
    return sorted(name for name, by_memory in _of(collective).items() if memory is None or memory in by_memory)


def has_registered(collective: str) -> bool:
    """Whether any of the collective's algorithms is a user's."""
    return any(not entry.builtin for by_memory in _loaded(collective).values() for entry in by_memory.values())


def find(collective: str, name: str, memory: str) -> Algorithm | None:
    return _loaded(collective).get(name, {}).get(memory) or _of(collective).get(name, {}).get(memory)


def lookup(collective: str, name: str, memory: str | None = "host") -> Algorithm:
    """Find an algorithm, or raise ValueError. With `memory=None` any will do, and the one for host memory is first."""
    _check_memory(memory)
    for kind in MEMORIES if memory is None else (memory,):
        if found := find(collective, name, kind):
            return found
    valid = names(collective, memory)
    if name in _of(collective):
        others = f"These are: {', '.join(valid)}." if valid else "None is."
        raise ValueError(f"{collective}'s algorithm {name!r} is not for {memory} memory. {others}")
    owners = [other for other in COLLECTIVES if name in _algorithms[other]]
    elsewhere = f", which is for {', '.join(owners)}" if owners else ""
    raise ValueError(f"{collective} has no algorithm {name!r}{elsewhere}. {suggest(name, valid)}")


def _of(collective: str) -> dict[str, dict[str, Algorithm]]:
    import acollpy.catalog.rest  # noqa: F401

    return _loaded(collective)


def _loaded(collective: str) -> dict[str, dict[str, Algorithm]]:
    if collective not in _algorithms:
        raise ValueError(f"there is no collective {collective!r}. {suggest(collective, COLLECTIVES)}")
    return _algorithms[collective]


def _check_memory(memory: str | None) -> None:
    if memory is not None and memory not in MEMORIES:
        raise ValueError(f"there is no kind of memory {memory!r}. {suggest(memory, MEMORIES)}")
