"""Fuzz the reader of messages: it refuses any bytes, or reads them as pickle does, and never reads past their end.

Usage: fuzz_messages.py SECONDS [SEED]. The reader is C and reports no coverage, so the search starts from acoll's own
pickles, and goes on from each damaged one that the reader still accepts. The same seed repeats a run.
"""

import random
import sys
import time
import warnings

from messages import streams
from objects import samples

import acoll

LONGEST, POOL = 600, 20_000


def fuzz(seconds: float, rng: random.Random) -> None:
    sent = (streams.sent(samples.anything(rng)) for _ in range(2000))
    own = [stream for stream in sent if len(stream) <= LONGEST and streams.is_read_as_by_pickle(stream)]
    found, end, tried, accepted = rng.choices(own, k=POOL), time.monotonic() + seconds, 0, 0
    while time.monotonic() < end:
        stream = streams.damaged(rng, rng.choice(rng.choice((own, found))), rng.choice(found))
        tried += 1
        if streams.is_read_as_by_pickle(stream):
            accepted += 1
            found[rng.randrange(POOL)] = stream
    print(f"{tried} streams, of which the reader accepted {accepted}")


if __name__ == "__main__":
    seed = int(sys.argv[2]) if sys.argv[2:] else random.randrange(1 << 32)
    print("seed", seed, flush=True)
    warnings.simplefilter("ignore", RuntimeWarning)  # Of comparing long doubles that are random bytes.
    acoll.install()
    fuzz(float(sys.argv[1]), random.Random(seed))
