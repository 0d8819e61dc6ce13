"""Lists of blocks, the operands of a schedule's steps."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import index
from typing import SupportsIndex

from acollpy.model.enums import BUFFERS

INPUT, OUTPUT, SCRATCH = map(BUFFERS.index, ("input", "output", "scratch"))

# A block's id is buffer * BUFFER_SPAN + index. Plain integers keep a proof for hundreds of ranks quick.
BUFFER_SPAN = 1 << 31


def block_name(block: int) -> str:
    buffer, place = divmod(block, BUFFER_SPAN)
    return f"{BUFFERS[buffer]}[{place}]"


class Blocks:
    """Blocks in a given order. Index them with an integer, a slice or a list, and concatenate them with `+`."""

    __slots__ = ("ids",)

    def __init__(self, ids: tuple[int, ...] = ()) -> None:
        self.ids = ids

    @classmethod
    def of(cls, buffer: int, count: int, start: int = 0) -> "Blocks":
        """Adjacent blocks of one buffer."""
        first = buffer * BUFFER_SPAN + start
        return cls(tuple(range(first, first + count)))

    def __getitem__(self, key: SupportsIndex | slice | Iterable[SupportsIndex]) -> "Blocks":
        if isinstance(key, int):
            return Blocks((self._at(key),))
        if isinstance(key, slice):
            return Blocks(self.ids[key])
        if isinstance(key, Iterable):
            return Blocks(tuple(self._at(index(place)) for place in key))
        return Blocks((self._at(index(key)),))

    def _at(self, place: int) -> int:
        try:
            return self.ids[place]
        except IndexError:
            raise IndexError(f"block {place} is out of bounds of {self}") from None

    def __add__(self, other: "Blocks") -> "Blocks":
        if not isinstance(other, Blocks):
            return NotImplemented
        return Blocks(self.ids + other.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator["Blocks"]:
        return (Blocks((block,)) for block in self.ids)

    def __repr__(self) -> str:
        ids = self.ids
        if not ids:
            return "no blocks"
        if len(ids) > 1 and ids == tuple(range(ids[0], ids[0] + len(ids))):
            buffer, start = divmod(ids[0], BUFFER_SPAN)
            return f"{BUFFERS[buffer]}[{start}:{start + len(ids)}]"
        shown = " + ".join(map(block_name, ids[:4]))
        return shown if len(ids) <= 4 else f"{shown} + {len(ids) - 4} more"


def join(pieces: Iterable[Blocks]) -> Blocks:
    """Concatenate many lists of blocks in linear time."""
    return Blocks(tuple(chain.from_iterable(piece.ids for piece in pieces)))
