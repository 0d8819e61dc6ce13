"""Help with a misspelt name."""

from collections.abc import Iterable


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, and all of them."""
    from acollpy.base.text import nearest

    valid = list(choices)
    if not valid:
        return "There are none."
    return f"Did you mean {nearest(str(word), valid)!r}? The choices are {', '.join(valid)}."
