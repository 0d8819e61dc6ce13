"""The marks by which processes see each other."""

import os

from acollpy.runtime import presence


def test_a_mark_is_seen_for_as_long_as_it_lasts_however_often_one_looks():
    name = f"often-{os.getpid()}"
    for _ in range(2):
        assert not presence.is_marked(name)
        with presence.marked(name):
            assert all(presence.is_marked(name) for _ in range(10_000))
            os.close(presence._connections.pop(name))  # As in a process that looks for the first time.
            assert presence.is_marked(name)
    assert not presence.is_marked(name)


def test_looking_at_many_marks_takes_few_descriptors():
    before = len(os.listdir("/proc/self/fd"))
    for number in range(300):
        with presence.marked(name := f"many-{os.getpid()}-{number}"):
            assert presence.is_marked(name)
    assert len(os.listdir("/proc/self/fd")) < before + 100
