"""What the engine asks of Python: see cext/python/state/hooks.c. A process may get here without mpi4py."""

from acollpy.runtime.ending import restore_imports


def read_rules(with_tables: int) -> tuple[bytes, ...]:
    restore_imports()
    from acollpy.runtime import rules

    return rules.read(bool(with_tables))


def choose(communicator: int, question: int, name: str | None, answer: int) -> bool:
    restore_imports()
    from acollpy.runtime import choices

    return choices.answer(communicator, question, name, answer)


def make_error(kind: int, text: bytes) -> Exception:
    restore_imports()
    from acollpy.runtime import failures

    return failures.error_for(kind, text)
