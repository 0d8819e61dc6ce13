"""The parameters that may follow an algorithm's name."""

import re
from collections.abc import Callable
from typing import NamedTuple

from acollpy.catalog.spelling import suggest


class Parameter(NamedTuple):
    """A default, and a check that turns text into a value or raises ValueError with what the text must be."""

    default: object
    check: Callable[[str], object]


def int_or_text(text: str) -> int | str:
    return int(text) if re.fullmatch(r"[+-]?[0-9]+", text) else text


def integer(default: int, minimum: int) -> Parameter:
    def check(text: str) -> int:
        value = int_or_text(text)
        if isinstance(value, str) or value < minimum:
            raise ValueError(f"must be an integer of at least {minimum}, not {text!r}.")
        return value

    return Parameter(default, check)


def one_of(default: str, *others: str) -> Parameter:
    choices = (default, *others)

    def check(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"can't be {text!r}. {suggest(text, choices)}")
        return text.lower()

    return Parameter(default, check)
