"""JSON as people type it, with comments and trailing commas, read into values that know their line."""

import json
import math
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from acollpy.base.text import nearest, parse_size

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?P<blank>(?:\s++|(?:\#|//)[^\n]*+|/\*.*?\*/)*+)
        (?P<token>"(?:[^"\\\n]++|\\[^\n])*+"|[\w.+-]++|/\*|.|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(?P<real>(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_CONSTANTS = {"true": True, "false": False, "null": None}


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


def first_token(text: str) -> str:
    """What follows the leading blanks and comments; "" if nothing does."""
    return _Parser(text).token


def parse(text: str) -> Node:
    parser = _Parser(text)
    root = parser.value("the table", depth=0)
    if parser.token:
        raise parser.unexpected("the end of the file")
    return root


class _Parser:
    """Recursive descent, looking one token ahead. The token at the end of the text is ""."""

    def __init__(self, text: str) -> None:
        self._matches = _TOKEN.finditer(text)
        self.line = 1
        self._advance()

    def _advance(self) -> None:
        blank, self.token = next(self._matches).groups()
        self.line += blank.count("\n")

    def unexpected(self, expected: str) -> Flaw:
        unclosed = {"": "the end of the file", '"': "a string that isn't closed", "/*": "a comment that isn't closed"}
        return Flaw(self.line, f"expected {expected}, found {unclosed.get(self.token) or quote(self.token)}")

    def value(self, name: str, depth: int) -> Node:
        line = self.line
        if depth > MAX_DEPTH:
            raise Flaw(line, f"values are nested more than {MAX_DEPTH} deep")
        if self.token == "{":
            return Node(self._object(depth), line, name)
        if self.token == "[":
            entry = f"an entry of {name}"
            return Node([self.value(entry, depth + 1) for _ in self._separated("]")], line, name)
        return Node(self._scalar(), line, name)

    def _separated(self, closer: str) -> Iterator[None]:
        """Stop at each entry up to `closer`, for the caller to consume it."""
        self._advance()
        while self.token != closer:
            yield
            if self.token == ",":
                self._advance()
            elif self.token != closer:
                raise self.unexpected(f"',' or {closer!r}")
        self._advance()

    def _object(self, depth: int) -> dict[str, Node]:
        members: dict[str, Node] = {}
        for _ in self._separated("}"):
            line = self.line
            key = self._string("a key in double quotes")
            if key in members:
                raise Flaw(line, f"the key {quote(key)} appears twice")
            if self.token != ":":
                raise self.unexpected("':'")
            self._advance()
            node = self.value(quote(key), depth + 1)
            members[key] = Node(node.value, line, node.name)
        return members

    def _scalar(self) -> str | float | None:
        value: float | None
        if number := _NUMBER.fullmatch(self.token):
            value = float(self.token) if number["real"] else int(self.token)
            if math.isinf(value):
                raise Flaw(self.line, f"the number {quote(self.token)} is too large")
        elif self.token.lower() in _CONSTANTS:
            value = _CONSTANTS[self.token.lower()]
        else:
            return self._string('a value (names, and sizes like "4K", go in double quotes)')
        self._advance()
        return value

    def _string(self, expected: str) -> str:
        if len(self.token) < 2 or self.token[0] != '"':
            raise self.unexpected(expected)
        try:
            text = str(json.loads(self.token, strict=False)) if "\\" in self.token else self.token[1:-1]
        except ValueError:
            raise Flaw(self.line, f"{quote(self.token)} has an invalid escape; write a backslash twice") from None
        self._advance()
        return text
