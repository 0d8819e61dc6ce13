"""The tables that `acoll tune` saves, and how new rules join them."""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

from acollpy import catalog
from acollpy.base.text import write_atomically
from acollpy.model.collectives import MEMORIES
from acollpy.model.errors import TableError
from acollpy.tuning import document, native, reader
from acollpy.tuning.place import saved_path
from acollpy.tuning.table import NODES, Rule, Table


def saved(cpu: str, mpi: str) -> Table | None:
    """The table saved for this CPU and MPI library, if there is one. A damaged one raises TableError."""
    path = saved_path(cpu, mpi)
    return reader.load(path) if os.path.exists(path) else None


def add(
    path: str | os.PathLike[str], rules: Iterable[Rule], measured: dict[str, Any], cleared: Iterable[Rule] = ()
) -> Table:
    """Put `rules` ahead of the file's own, drop those that they hide entirely, and return what the file then holds.

    The file's rules also stop matching the calls that those in `cleared` match.
    """
    new = tuple(rules)
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    with _locked(os.path.realpath(path)):
        old = existing(path)
        kept = old.rules
        for hole in cleared:
            kept = tuple(part for rule in kept for part in _outside(rule, hole))
        kept = tuple(rule for rule in kept if not _is_hidden(rule, new))
        runs = old.measured if not measured or measured in old.measured else (*old.measured, measured)
        text = native.to_json(Table(new + kept, old.source, runs))
        # Reading it back first keeps a bad rule from spoiling the file for every later run.
        table = reader.loads(text, old.source)
        write_atomically(path, text)
    return table


def existing(path: str | os.PathLike[str]) -> Table:
    """The table that `add` would extend: empty if the file is absent or blank, and never another library's."""
    source = os.fspath(path)
    text = reader.read(path) if os.path.exists(path) else ""
    if not text.strip():
        return Table((), source)
    try:
        return document.read(text, lambda root: native.read(root, source))
    except document.Flaw as flaw:
        raise TableError(f"{source}, {flaw}. Rules can be added only to a valid table in acoll's format") from None


def _outside(rule: Rule, hole: Rule) -> Iterator[Rule]:
    """Rules for the calls that `rule` matches and `hole` doesn't. `hole` names its nodes and memory."""
    low, fewest = max(rule.min_bytes, hole.min_bytes), max(rule.min_ranks, hole.min_ranks)
    memories = list(_memories(rule))
    alike = rule.collective == hole.collective and rule.nodes in (None, hole.nodes) and hole.memory in memories
    if not (alike and all(each.covers_bytes(low) and each.covers_ranks(fewest) for each in (rule, hole))):
        yield rule
        return
    yield from (rule._replace(memory=memory) for memory in memories if memory != hole.memory)
    rule = rule._replace(memory=hole.memory)
    yield from (rule._replace(nodes=nodes) for nodes in NODES if nodes != hole.nodes and not rule.nodes)
    rule = rule._replace(nodes=hole.nodes)
    if rule.min_ranks < fewest:
        yield rule._replace(max_ranks=fewest - 1)
    rule = rule._replace(min_ranks=fewest)
    if hole.max_ranks is not None and rule.covers_ranks(hole.max_ranks + 1):
        yield rule._replace(min_ranks=hole.max_ranks + 1)
        rule = rule._replace(max_ranks=hole.max_ranks)
    if rule.min_bytes < low:
        yield rule._replace(max_bytes=low - 1)
    if hole.max_bytes is not None and rule.covers_bytes(hole.max_bytes + 1):
        yield rule._replace(min_bytes=hole.max_bytes + 1)


def _memories(rule: Rule) -> Iterator[str]:
    """Those for which the rule holds and has an algorithm."""
    for memory in [rule.memory] if rule.memory else MEMORIES:
        with suppress(ValueError):
            catalog.parse(rule.collective, rule.algorithm, memory)
            yield memory


def _is_hidden(rule: Rule, ahead: tuple[Rule, ...]) -> bool:
    """Whether every call that `rule` matches is matched by one of the rules `ahead`."""
    rivals = [other for other in ahead if other.collective == rule.collective]
    # If any call escapes the rivals, then so does one at the rule's start or just past a rival's end.
    counts = {rule.min_ranks} | {other.max_ranks + 1 for other in rivals if other.max_ranks is not None}
    sizes = {rule.min_bytes} | {other.max_bytes + 1 for other in rivals if other.max_bytes is not None}
    for nodes, memory, ranks in product(
        [rule.nodes] if rule.nodes else NODES,
        [rule.memory] if rule.memory else MEMORIES,
        filter(rule.covers_ranks, counts),
    ):
        here = [r for r in rivals if r.nodes in (None, nodes) and r.memory in (None, memory) and r.covers_ranks(ranks)]
        if not all(any(r.covers_bytes(size) for r in here) for size in filter(rule.covers_bytes, sizes)):
            return False
    return True


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Exclude other writers of `path`. The lock is a file beside it, since each write replaces the table's inode."""
    lock = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.lock")
    while True:
        with open(lock, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                # Some cluster file systems are mounted without locks, which is no reason to lose a measurement.
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            if _is_at(file.fileno(), lock):
                try:
                    yield
                finally:
                    with suppress(FileNotFoundError):
                        os.unlink(lock)
                return


def _is_at(descriptor: int, path: str) -> bool:
    """False when the writer before this one removed the lock file while this one waited on it."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
