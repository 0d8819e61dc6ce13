"""Help with a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, if one is near, and all of them."""
    valid = list(choices)
    if not valid:
        return "There are none."
    nearest = get_close_matches(str(word).lower(), valid, n=1, cutoff=0.5)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}The choices are {', '.join(valid)}."
