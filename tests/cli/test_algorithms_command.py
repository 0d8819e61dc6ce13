"""`acoll verify`."""

import argparse

import pytest

from acollpy.cli import verify


@pytest.fixture
def command(capsys):
    def run(line):
        parser = argparse.ArgumentParser()
        verify.add_arguments(parser)
        assert verify.run(parser.parse_args(line.split())) == 0
        return [" ".join(printed.split()) for printed in capsys.readouterr().out.splitlines()]

    return run


def test_it_prints_rounds_messages_and_bytes(command):
    lines = command("alltoall parallel_split:factor=4 --ranks 32 --bytes 2K")
    assert lines[0] == "alltoall of 2 KiB on 32 ranks in 1 node: verified."
    assert lines[-2:] == ["algorithm rounds messages bytes", f"parallel_split:factor=4 2 10 {52 * 2048}"]


def test_the_bytes_of_a_reduction_are_the_whole_vector(command):
    assert command("allreduce ring --ranks 4 --bytes 400")[-1] == "ring 6 6 600 no"
    assert command("reduce_scatter_block ordered --ranks 4 --bytes 400")[-1] == "ordered 1 3 300 yes"


def test_ranks_that_differ_give_a_range_and_nodes_add_columns(command):
    lines = command("reduce binomial --ranks 8 --ranks-per-node 4 --root 4 --bytes 10")
    assert lines[-2:] == [
        "algorithm rounds messages bytes off-node messages off-node bytes rank order",
        "binomial 1-3 0-1 0-10 0-1 0-10 no",
    ]


def test_with_no_algorithm_it_verifies_every_schedule(command):
    assert [line.split()[0] for line in command("reduce --ranks 5")[-2:]] == ["binomial", "ordered"]


@pytest.mark.parametrize("line", ["alltoall shm --ranks 4", "barrier --ranks 4"])
def test_it_says_when_there_is_no_schedule(command, line):
    (printed,) = command(line)
    assert "no schedule" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("altoall --ranks 4", "Did you mean 'alltoall'"),
        ("alltoall brook --ranks 4", "Did you mean 'bruck'"),
        ("alltoall --ranks 0", "--ranks must be"),
        ("alltoall --ranks 1000000", "--ranks must be"),
        ("alltoall --ranks 4 --ranks-per-node 0", "--ranks-per-node must be"),
        ("alltoall --ranks 4 --root 1", "alltoall has none"),
        ("bcast --ranks 4 --root 4", "--root must be from 0 to 3"),
        ("bcast --ranks 4 --bytes lots", "not a size"),
    ],
)
def test_bad_input_is_a_value_error(command, line, message):
    with pytest.raises(ValueError, match=message):
        command(line)
