"""How the ranks of a new group meet in torch's store."""

import os
import pickle
import time
from typing import TypeVar

from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import DistStoreError

T = TypeVar("T")


def unused_part(store: Store, rank: int, size: int) -> Store:
    """Collective. torchrun's store keeps the keys of destroyed groups and of failed attempts, under the same names.

    So rank 0 makes up a prefix, and the others ask for it by tickets, whose numbers never repeat. Rank 0 can't tell a
    dead worker's ticket from a live one's, so it answers them all until everybody has arrived.
    """
    if rank:
        part = PrefixStore(store.get(f"acoll/ticket/{store.add('acoll/tickets', 1)}").decode(), store)
        part.add("arrivals", 1)
        return part
    prefix, answered = f"acoll/{os.urandom(12).hex()}", 0
    seconds = store.timeout.total_seconds()  # type: ignore[attr-defined]
    part, started = PrefixStore(prefix, store), time.monotonic()
    while (arrived := 1 + part.add("arrivals", 0)) < size:
        if 0 < seconds < time.monotonic() - started:
            raise DistStoreError(f"only {arrived} of the group's {size} ranks have arrived after {seconds:g} s")
        newest = store.add("acoll/tickets", 0)
        for ticket in range(max(answered, newest - size), newest):
            store.set(f"acoll/ticket/{ticket + 1}", prefix)
        answered = newest
        time.sleep(0.001)
    return part


class Meeting:
    """Making one is collective. The store's own timeout ends a wait for a rank that doesn't come."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.store, self._round = unused_part(store, rank, size), 0

    def allgather(self, item: T) -> list[T]:
        self._round += 1
        self.store.set(f"{self._round}/{self.rank}", pickle.dumps(item))  # type: ignore[arg-type]
        return [pickle.loads(self.store.get(f"{self._round}/{rank}")) for rank in range(self.size)]
