"""Remove what launchers and log collectors add to each line of a program's output."""

import re

# Colours, and Open MPI's tags and XML. Its tags also land within a line that was written in pieces.
_MARKUP = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|(?:\[[^][]{0,200}\]){1,4}<stdout>:|</?stdout\b[^<>]*>|&#010;")
_LONGEST = 200
_RUN = re.compile(r"(?P<digits>\d+)|(?P<letters>[^\W\d]+)|(?P<blanks>\s+)|.")
_PATTERNS = {"digits": r"\d++", "letters": r"[^\W\d]++", "blanks": r"\s*+"}


def without_markup(line: str) -> str:
    return _MARKUP.sub("", line).rstrip()


def like(prefix: str) -> re.Pattern[str]:
    """Matches at a line's start what differs from `prefix` only in its numbers and words.

    Users choose their own prefixes, with times, hosts and ranks, so no list could hold them all.
    """
    if not 0 < len(prefix.strip()) <= _LONGEST:
        return re.compile("^")
    runs = _RUN.finditer(prefix.strip())
    return re.compile(r"^\s*+" + "".join(_PATTERNS.get(run.lastgroup or "") or re.escape(run[0]) for run in runs))
