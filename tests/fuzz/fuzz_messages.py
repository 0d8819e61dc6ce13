"""Fuzz the reader of messages: it refuses any bytes, or reads them as pickle does, and never reads past their end.

`make fuzz` runs it. The reader is C and reports no coverage, so the search starts from many of acoll's own pickles.
"""

import random
import sys
from pathlib import Path

import atheris

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS))

with atheris.instrument_imports(include=["messages", "objects"]):
    from messages import streams
    from objects import samples

    import acoll

LONGEST_SEED = 600


def check(data: bytes) -> None:
    streams.is_read_as_by_pickle(data)


if __name__ == "__main__":
    acoll.install()
    corpus = TESTS.parent / "build" / "fuzz" / "messages"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in range(2000):
        if len(stream := streams.sent(samples.anything(random.Random(seed)))) <= LONGEST_SEED:
            (corpus / f"seed-{seed}").write_bytes(stream)
    atheris.Setup([sys.argv[0], *sys.argv[1:], str(corpus)], check)
    atheris.Fuzz()
