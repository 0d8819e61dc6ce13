"""Find what launchers and log collectors add to a program's output.

They put a prefix before each piece of text that reaches them. That is mostly a line, but may be a part of one.
"""

import re

# Colours, and Open MPI's XML.
_MARKUP = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|</?stdout\b[^<>]*>(?!:)|&#010;")
# Open MPI's time stamp and tags. "[usec]" ends a header of IMB's.
_TAG = re.compile(
    r"(?:[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d [\d:]{8} \d{4})?(?:\[(?!usec\])[^][]{0,200}\]){0,4}<stdout>: ?"
)
_LONGEST = 200
_RUN = re.compile(r"(?P<digits>\d+)|(?P<letters>[^\W\d]+)|(?P<blanks>\s+)|.")
_PATTERNS = {"digits": r"\d++", "letters": r"[^\W\d]++", "blanks": r"\s*+"}
_KINDS = {"digits": r"\d", "letters": r"[^\W\d]"}


def without_markup(line: str) -> str:
    return _MARKUP.sub("", line).rstrip()


def without_tags(line: str) -> str:
    return _TAG.sub("", line)


class Prefix:
    """Stands for whatever differs from `sample` only in its numbers and words.

    Users choose their own prefixes, with times, hosts and ranks, so no list could hold them all.
    """

    def __init__(self, sample: str = "") -> None:
        runs = list(_RUN.finditer(sample.strip())) if len(sample.strip()) <= _LONGEST else []
        parts = [_PATTERNS.get(run.lastgroup or "") or re.escape(run[0]) for run in runs]
        self._leading = re.compile(r"^\s*+" + "".join(parts) if runs else "^")
        self._anywhere = re.compile(f"({_TAG.pattern})")
        # Within a line, only a prefix with a number and a sign such as ":" can't be a part of the table.
        if runs and re.search(r"\d", sample) and re.search(r"[^\w\s.]", sample):
            if kind := _KINDS.get(runs[0].lastgroup or ""):  # Only its length parts it from the text that it touches.
                parts[0] = f"{kind}{{{len(runs[0][0])}}}"
            self._anywhere = re.compile(f"({_TAG.pattern}|{''.join(parts)} ?)")

    def remove(self, line: str) -> str:
        """The line without the prefix at its start."""
        return self._leading.sub("", line)

    def pieces(self, line: str) -> list[tuple[str, str]]:
        """Each prefix in the line, with the text that follows it."""
        tag = _TAG.match(line)
        rest = self.remove(line[tag.end() if tag else 0 :])
        parts = [line[: len(line) - len(rest)], *self._anywhere.split(rest)]
        return list(zip(parts[::2], parts[1::2], strict=True))
