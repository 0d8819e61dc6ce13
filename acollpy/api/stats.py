"""What this rank has called."""

from dataclasses import dataclass

from acollpy.runtime.stats import totals


@dataclass(frozen=True)
class Record:
    """The calls of one collective by one algorithm and transport. `bytes` is the sum of their sizes."""

    collective: str
    algorithm: str
    transport: str
    calls: int
    bytes: int


def stats() -> list[Record]:
    """What this rank has called so far: a record for each collective, algorithm and transport."""
    # Algorithms with an underscore are those by which ranks with GPU buffers agree.
    return [Record(*key, calls, nbytes) for key, (calls, nbytes) in sorted(totals().items()) if key[1][0] != "_"]
