"""The environment variables that steer acoll."""

import math
import os
from functools import lru_cache
from typing import NamedTuple

from acollpy.model.collectives import COLLECTIVES

MECHANISMS = ("xpmem", "mapped", "cma")
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("", "0", "false", "no", "off"), False)


class Settings(NamedTuple):
    tuning: str | None = None
    algorithms: tuple[tuple[str, str], ...] = ()  # Names are checked on use: a user's may be registered later.
    single_copy: tuple[str, ...] = MECHANISMS
    reproducible: bool = False
    timeout: float | None = None
    ranks_per_node: int | None = None
    check: bool = False


def read() -> Settings:
    """This process's settings. An empty variable counts as unset, and a bad one raises ValueError."""
    names = ("TUNING", "ALGORITHM", "SINGLE_COPY", "REPRODUCIBLE", "TIMEOUT", "RANKS_PER_NODE", "CHECK")
    return _parse(*(os.environ.get(f"ACOLL_{name}", "").strip() for name in names))


@lru_cache(maxsize=8)
def _parse(
    tuning: str, algorithm: str, single_copy: str, reproducible: str, timeout: str, ranks_per_node: str, check: str
) -> Settings:
    return Settings(
        tuning or None,
        _algorithms(algorithm),
        _mechanisms(single_copy) if single_copy else MECHANISMS,
        switch("ACOLL_REPRODUCIBLE", reproducible),
        _timeout(timeout) if timeout else None,
        _ranks_per_node(ranks_per_node) if ranks_per_node else None,
        switch("ACOLL_CHECK", check),
    )


def switch(variable: str, text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(f"{variable} is {text!r}; it must be 1 or 0")
    return _SWITCH[text.lower()]


def _timeout(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(f"ACOLL_TIMEOUT is {text!r}; it must be a positive number of seconds, such as 30 or 0.5")
    return seconds


def _ranks_per_node(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise ValueError(f"ACOLL_RANKS_PER_NODE is {text!r}; it must be a positive whole number, such as 1 or 4")
    return int(text)


def _mechanisms(text: str) -> tuple[str, ...]:
    words = text.lower().replace(",", " ").split()
    if words == ["none"]:
        return ()
    if not words or not set(words) <= set(MECHANISMS):
        raise ValueError(f"ACOLL_SINGLE_COPY is {text!r}; it must be a list out of {','.join(MECHANISMS)}, or none")
    return tuple(name for name in MECHANISMS if name in words)


def _algorithms(text: str) -> tuple[tuple[str, str], ...]:
    forced: dict[str, str] = {}
    for entry in filter(None, map(str.strip, text.split(";"))):
        collective, _, algorithm = map(str.strip, entry.partition("="))
        collective = collective.lower()
        if not algorithm or ":" in collective:
            raise ValueError(
                f"ACOLL_ALGORITHM has {entry!r}; it must read like alltoall=bruck;allreduce=ring. "
                f"The collectives are {', '.join(COLLECTIVES)}"
            )
        if collective not in COLLECTIVES:
            from acollpy.base.text import nearest

            raise ValueError(
                f"ACOLL_ALGORITHM names {collective!r}, which is no collective. "
                f"Did you mean {nearest(collective, COLLECTIVES)!r}? The choices are {', '.join(COLLECTIVES)}"
            )
        if forced.setdefault(collective, algorithm) != algorithm:
            raise ValueError(f"ACOLL_ALGORITHM gives {collective} two algorithms; it must have one")
    return tuple(forced.items())
