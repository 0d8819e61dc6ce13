"""JSON as people type it: its comments and trailing commas are dropped, and `json` reads the rest.

The libraries for such JSON don't say on which line a value is, and most refuse comments that start with `#`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from acollpy.tuning.document import MAX_DEPTH, Flaw, quote

_TOKEN = re.compile(
    r"""(?P<blank>(?:[\s\ufeff]++|(?:\#|//)[^\n]*+|/\*.*?\*/)*+)
        (?:(?P<valid>"(?:[^"\\\n]++|\\[^\n])*+"|[][{}:,]
            |(?:(?ai:true|false|null)|-?(?:0|[1-9][0-9]{0,39})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)(?![\w.+-]))
          |(?P<other>[\w.+-]++|/\*|.|\Z))""",
    re.VERBOSE | re.DOTALL,
)
# By how the messages of `json` start.
_EXPECTED = {
    "Expecting value": 'a value (names, and sizes like "4K", go in double quotes)',
    "Expecting property": "a key in double quotes",
    "Expecting ':'": "':'",
    "Expecting ','": "',' or a closing bracket",
    "Extra data": "the end of the file",
    "Invalid": "a string without an invalid escape (write a backslash twice)",
}
_UNCLOSED = {"": "the end of the file", '"': "a string that isn't closed", "/*": "a comment that isn't closed"}


class Token(NamedTuple):
    text: str
    line: int
    valid: bool


def tokens(text: str) -> Iterator[Token]:
    """Up to and with the first token that JSON doesn't have. That is "" at the end of the text."""
    line = 1
    for match in _TOKEN.finditer(text):
        line += match["blank"].count("\n")
        yield Token(match["valid"] or match["other"], line, bool(match["valid"]))
        if not match["valid"]:
            return


def loads(text: str) -> tuple[Any, Iterator[int]]:
    """The value, with each object as a tuple of pairs, and the line of each key and value."""
    kept: list[Token] = []
    depth = 0
    for token in tokens(text):
        if token.text in ("]", "}"):
            depth -= 1
            if len(kept) > 1 and kept[-1].text == "," and kept[-2].text not in ("[", "{", ","):
                kept.pop()
        elif token.text in ("[", "{") and (depth := depth + 1) > MAX_DEPTH + 1:
            raise Flaw(token.line, f"values are nested more than {MAX_DEPTH} deep")
        kept.append(token)
    try:
        # With a token on each line, an error's line number says which token is at fault.
        value = json.loads("\n".join(map(_strict, kept)), object_pairs_hook=tuple, strict=False)
    except json.JSONDecodeError as error:
        found = kept[error.lineno - 1]
        expected = next((words for start, words in _EXPECTED.items() if error.msg.startswith(start)), "JSON")
        raise Flaw(found.line, f"expected {expected}, found {_UNCLOSED.get(found.text) or quote(found.text)}") from None
    return value, (token.line for token in kept if token.text not in (",", ":", "]", "}"))


def _strict(token: Token) -> str:
    if not token.valid:
        return token.text and "?"
    return token.text if token.text[0] == '"' else token.text.lower()
