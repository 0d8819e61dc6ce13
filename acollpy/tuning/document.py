"""A table's JSON, as values that can say what is wrong with them and on which line."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

from acollpy.base.text import nearest, parse_size

T = TypeVar("T")

MAX_DEPTH = 64


class Flaw(Exception):
    """A mistake on some line. The reader that knows the file's name turns it into a TableError."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def quote(text: str) -> str:
    """Text from a file, made short and safe to print."""
    return repr(text if len(text) <= 60 else text[:60] + "...")


def known(word: str, valid: Collection[str], what: str, line: int) -> str:
    """The one of `valid` that `word` is, in any letter case."""
    name = word.strip().lower()
    if name not in valid:
        raise Flaw(line, f"unknown {what} {quote(word)}; the nearest valid one is {nearest(name, valid)!r}")
    return name


class Node(NamedTuple):
    """A JSON value, with what to call it in a message. Lists and objects hold further nodes."""

    value: "dict[str, Node] | list[Node] | str | float | None"
    line: int
    name: str

    def mismatch(self, expected: str) -> Flaw:
        if isinstance(self.value, dict | list):
            found = "an object" if isinstance(self.value, dict) else "a list"
        else:
            found = quote(self.value) if isinstance(self.value, str) else json.dumps(self.value)
        return Flaw(self.line, f"{self.name} must be {expected}, not {found}")

    def members(self) -> "dict[str, Node]":
        """An object's members, by their keys in lower case."""
        if not isinstance(self.value, dict):
            raise self.mismatch("an object")
        members: dict[str, Node] = {}
        for key, node in self.value.items():
            if members.setdefault(key.strip().lower(), node) is not node:
                raise Flaw(node.line, f"the key {quote(key)} appears twice")
        return members

    def fields(self, required: tuple[str, ...], optional: tuple[str, ...]) -> "dict[str, Node]":
        """The members of an object that may have only these keys. An optional null counts as absent."""
        members = self.members()
        for key, node in members.items():
            known(key, required + optional, "key", node.line)
        for key in required:
            if key not in members:
                raise Flaw(self.line, f"{self.name} lacks the key {key!r}")
        return {key: node for key, node in members.items() if node.value is not None or key in required}

    def entries(self) -> "list[Node]":
        if not isinstance(self.value, list):
            raise self.mismatch("a list")
        return self.value

    def string(self) -> str:
        if not isinstance(self.value, str):
            raise self.mismatch("a string")
        return self.value

    def choice(self, valid: Collection[str], what: str) -> str:
        return known(self.string(), valid, what, self.line)

    def is_infinite(self) -> bool:
        return isinstance(self.value, str) and self.value.strip().lower() == "inf"

    def integer(self, least: int, most: int) -> int:
        """A whole number, also when it is written as 8.0 or "8"."""
        value = self.value
        if isinstance(value, str) and re.fullmatch("[0-9]{1,40}", value.strip()):
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
            raise self.mismatch("a whole number")
        if not least <= value <= most:
            raise self.mismatch(f"at least {least}" if value < least else f"at most {most}")
        return int(value)

    def size(self, most: int) -> int:
        """A number of bytes, also when it is written as "4K"."""
        if not isinstance(self.value, str):
            return self.integer(0, most)
        try:
            return self._replace(value=parse_size(self.value)).integer(0, most)
        except ValueError as error:
            raise Flaw(self.line, f"{self.name}: {error}") from None

    def plain(self) -> Any:
        """The value as `json.loads` gives it."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


def read(text: str, interpret: Callable[[Node], T]) -> T:
    """What `interpret` makes of the text's value.

    Every job reads tables at its start, so valid JSON costs only `json`, which gives no lines. A text with comments
    or with a mistake is read a second time.
    """
    with suppress(ValueError, RecursionError, Flaw):
        return interpret(_node(json.loads(text, object_pairs_hook=tuple), repeat(0)))
    from acollpy.tuning import lenient

    value, lines = lenient.loads(text)
    return interpret(_node(value, lines))


def _node(value: Any, lines: Iterator[int], name: str = "the table", depth: int = 0) -> Node:
    """An object comes as a tuple of pairs. `lines` has the line of each key and value, in the text's order."""
    line = next(lines)
    if depth > MAX_DEPTH:
        raise Flaw(line, f"values are nested more than {MAX_DEPTH} deep")
    if isinstance(value, float) and not math.isfinite(value):
        raise Flaw(line, f"the number in {name} is too large")
    if isinstance(value, list):
        return Node([_node(entry, lines, f"an entry of {name}", depth + 1) for entry in value], line, name)
    if not isinstance(value, tuple):
        return Node(value, line, name)
    members: dict[str, Node] = {}
    for key, member in value:
        key_line = next(lines)
        if key in members:
            raise Flaw(key_line, f"the key {quote(key)} appears twice")
        node = _node(member, lines, quote(key), depth + 1)
        members[key] = Node(node.value, key_line, node.name)
    return Node(members, line, name)
