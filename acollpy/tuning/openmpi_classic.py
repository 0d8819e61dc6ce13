"""Open MPI's classic rules file: a stream of counts, ids and sizes."""

import re
from collections.abc import Iterator

from acollpy.tuning import openmpi
from acollpy.tuning.bands import Span, ranges
from acollpy.tuning.document import Flaw, quote
from acollpy.tuning.importing import Importer
from acollpy.tuning.openmpi import Group
from acollpy.tuning.table import MAX_BYTES, MAX_RANKS, NODES, Table

_VERSION = re.compile(r"rule-file-version-([0-9]{1,9})", re.IGNORECASE)
_NUMBER = re.compile(r"0+|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}")


def read(text: str, source: str, everywhere: bool) -> Table:
    importer = Importer(source, everywhere)
    parser = _Parser(text, overcount=0)
    try:
        parser.parse()
    except Flaw as flaw:
        # In the sample of Open MPI's tuning scripts, every block counts one rule more than it lists.
        strict, parser = parser, _Parser(text, overcount=1)
        try:
            parser.parse()
        except Flaw:
            if parser.blocks_read > strict.blocks_read + 1:
                raise
            raise flaw from None
        # With one block, that pattern is just a file cut short.
        if parser.blocks_read < 2:
            raise
        importer.note("Open MPI itself would ignore this file", "every block counts one rule more than it lists")
    if parser.starts_late:
        importer.note("Open MPI itself would ignore this file", "not every block starts at 0 bytes")
    for collective, (groups, line) in parser.collectives.items():
        if collective in parser.with_parameters:
            importer.note("fan-out, segment size and request limit left out", collective)
        openmpi.import_groups(importer, collective, groups, line)
    return importer.table()


def write(table: Table, nodes: str | None = None) -> tuple[str, list[str]]:
    """The file's text, and notes on what is lost.

    The format can't tell one node from many. So it gets the rules for `nodes`: by default those for many, unless the
    table has only rules for one.
    """
    nodes = nodes or ("one" if table.rules and all(rule.nodes == "one" for rule in table.rules) else "many")
    collectives, notes = openmpi.export_groups(table, nodes)
    for other in NODES:
        if other != nodes and any(rule.nodes == other for rule in table.rules):
            notes.append(f"left out: the rules with nodes={other}; --nodes {other} writes those instead")
    lines = ["# Each rule: from this many bytes, algorithm, fan-out, segment size", f"{len(collectives)} # collectives"]
    for collective, groups in collectives.items():
        lines += [f"{openmpi.COLLECTIVES.index(collective)} # {collective}", f"{len(groups)} # blocks"]
        for group in groups:
            lines += [f"{group.min_ranks} # ranks or more", f"{len(group.spans)} # rules"]
            lines += [
                f"  {low} {openmpi.algorithm_id(collective, name)} {openmpi.fan_out(collective, name)} 0 # {name}"
                for low, _, name in group.spans
            ]
    return "\n".join(lines) + "\n", notes


def _words(text: str) -> Iterator[tuple[int, str]]:
    for line, content in enumerate(text.split("\n"), 1):
        for word in content.partition("#")[0].split():
            yield line, word


class _Parser:
    """Reads a file in which each block claims `overcount` more rules than it has."""

    def __init__(self, text: str, overcount: int) -> None:
        self._words = _words(text)
        self._next = next(self._words, None)
        self._overcount = overcount
        self._line = 1
        self._version = 1
        self.collectives: dict[str, tuple[list[Group], int]] = {}
        self.with_parameters: set[str] = set()
        self.starts_late = False
        self.blocks_read = 0

    def parse(self) -> None:
        if self._next and (marker := _VERSION.fullmatch(self._next[1])):
            self._version = int(marker[1])
            if self._version > 2:
                raise Flaw(self._next[0], f"the file has version {self._version}, and acoll reads 1 and 2")
            self._next = next(self._words, None)
        for _ in range(self._number("the number of collectives", len(openmpi.COLLECTIVES))):
            collective = openmpi.COLLECTIVES[self._number("a collective's id", len(openmpi.COLLECTIVES) - 1)]
            if collective in self.collectives:
                raise self._miscount(f"{collective} appears twice")
            line = self._line
            self.collectives[collective] = self._groups(collective), line
        if self._next:
            self._line = self._next[0]
            raise self._miscount(f"{quote(self._next[1])} follows the last rule")

    def _groups(self, collective: str) -> list[Group]:
        blocks: list[tuple[int, list[Span]]] = []
        for _ in range(self._number(f"the number of blocks for {collective}", MAX_RANKS)):
            ranks = self._number(f"a rank count for {collective}", MAX_RANKS)
            if blocks and ranks < blocks[-1][0]:
                raise self._miscount(f"rank counts must ascend, but {ranks} follows {blocks[-1][0]}")
            blocks.append((ranks, self._spans(collective)))
            self.blocks_read += 1
        # The first block also serves the communicators that are smaller than it says.
        return [
            Group(first if index else 1, MAX_RANKS if last is None else last, spans)
            for index, (first, last, spans) in enumerate(ranges(blocks))
        ]

    def _spans(self, collective: str) -> list[Span]:
        steps = [(0, openmpi.DEFAULT)]
        for index in range(self._number(f"the number of rules for {collective}", MAX_RANKS) - self._overcount):
            size = self._number(f"a size for {collective}", MAX_BYTES)
            if size < steps[-1][0]:
                raise self._miscount(f"sizes must ascend, but {size} follows {steps[-1][0]}")
            self.starts_late |= index == 0 and size > 0
            steps.append((size, openmpi.algorithm_name(collective, self._number("an algorithm's id", 255))))
            fan_out = self._number("a fan-out", MAX_BYTES)
            parameters = [self._number("a segment size", MAX_BYTES)]
            # Open MPI takes a fifth number only from the same line.
            if self._version > 1 and self._next and self._next[0] == self._line:
                parameters.append(self._number("a request limit", MAX_BYTES))
            if any(parameters) or fan_out not in (0, openmpi.fan_out(collective, steps[-1][1])):
                self.with_parameters.add(collective)
        spans = (Span(low, MAX_BYTES if high is None else high, name) for low, high, name in ranges(steps))
        return [span for span in spans if span.low <= span.high]

    def _number(self, what: str, most: int) -> int:
        if not self._next:
            raise self._miscount(f"expected {what}, found the end of the file")
        self._line, word = self._next
        if not _NUMBER.fullmatch(word):
            raise Flaw(self._line, f"expected {what} as a plain number, found {quote(word)}")
        if int(word, 0) > most:
            raise self._miscount(f"expected {what}, at most {most}, found {word}")
        self._next = next(self._words, None)
        return int(word, 0)

    def _miscount(self, problem: str) -> Flaw:
        return Flaw(self._line, f"{problem}; check the counts up to here in these Open MPI rules")
