"""Tables on real communicators: from ACOLL_TUNING, from `load_table`, and saved for the machine."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from commands import folder
from launch import duplicate, on_ranks

import acoll
from acollpy import tuning
from acollpy.base import machine

AS_TYPED = """// Größen für den Cluster
{"Format": "acoll-tuning", "VERSION": 1, "rules": [
  {"Collective": "AllToAll", "max_bytes": "4K", "algorithm": "Bruck"},  # small
  {"collective": "alltoall", "max_bytes": "1 MiB", /* the rest */ "algorithm": "pairwise",},
]}
"""
# On 2 ranks, each says: bruck for blocks below 64 bytes, and then pairwise.
FOREIGN = (
    "1 # collectives\n3\n1\n2 2\n0 3 0 0\n128 2 0 0\n",
    """{"rule_file_version": 3, "module": "tuned", "collectives": {"alltoall": [{"comm_size_min": 2, "rules": [
    {"msg_size_max": 127, "alg": "modified_bruck"}, {"msg_size_max": "inf", "alg": 2},]}]}}""",
    """{"collective=alltoall": {"comm_type=intra": {"avg_msg_size<64": {"algorithm=MPIR_Alltoall_intra_brucks": {}},
    "avg_msg_size=any": {"algorithm=MPIR_Alltoall_intra_pairwise": {}}}}}""",
)


def table(algorithm, **conditions):
    rules = [{"collective": "alltoall", "algorithm": algorithm, **conditions}]
    return json.dumps({"format": "acoll-tuning", "version": 1, "rules": rules})


def write(comm, path, text, encoding="utf-8"):
    if comm.rank == 0:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
    return path


def runs(comm, block, **keywords):
    """The algorithm that really serves an alltoall, whose result is checked."""
    before = set(acoll.stats())
    received = np.empty((comm.size, block), np.uint8)
    acoll.alltoall(comm, np.full_like(received, comm.rank), received, **keywords)
    assert (np.arange(comm.size) == received.T).all()
    (name,) = {record.algorithm for record in set(acoll.stats()) - before}
    return name


def both_ways(comm, path, **variables):
    with duplicate(comm, ACOLL_TUNING=path, **variables) as new:
        yield new
    with duplicate(comm, **variables) as new:
        runs(new, 8)
        acoll.load_table(new, path)
        yield new


@pytest.mark.portable
@on_ranks(2)
def test_a_file_works_as_people_save_it(comm):
    with folder(comm) as place:
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252"):
            path = write(comm, place / f"my {encoding}.json", AS_TYPED.replace("\n", "\r\n"), encoding)
            for new in both_ways(comm, path):
                assert [runs(new, size) for size in (4096, 4097, 1, 1 << 20)] == ["bruck", "pairwise"] * 2
                assert acoll.explain(new, "alltoall", 1 << 20).source == str(path)
                assert acoll.explain(new, "alltoall", (1 << 20) + 1).source == "built-in"


@on_ranks(2)
def test_other_libraries_rules_govern_only_across_nodes(comm):
    with folder(comm) as place:
        for number, text in enumerate(FOREIGN):
            path = write(comm, place / str(number), text)
            for new in both_ways(comm, path, ACOLL_RANKS_PER_NODE=1):
                assert [runs(new, 63), runs(new, 64)] == ["bruck", "pairwise"]
            for new in both_ways(comm, path):
                assert acoll.explain(new, "alltoall", 63).source == "built-in"


@pytest.mark.portable
@on_ranks(2)
def test_a_bad_file_is_a_table_error_on_every_rank_and_the_last_table_stays(comm):
    with folder(comm) as place:
        acoll.load_table(comm, write(comm, place / "good", table("bruck")))
        for path, message in (
            (write(comm, place / "key", table("shm", max_byts=4)), "line 1.*'max_bytes'"),
            (write(comm, place / "name", table("pairwize")), "line 1.*'pairwise'"),
            (write(comm, place / "cut", table("shm")[:-9]), "line 1"),
            (write(comm, place / "newer", table("shm").replace("1", "2")), "version"),
            (write(comm, place / "deep", '{"rules": ' + "[" * 100_000), "nest"),
            (write(comm, place / "large", " " * (16 << 20) + table("shm")), "16 MiB"),
            (write(comm, place / "empty", ""), "empty"),
            (place / "absent", "No such file"),
            (place, "directory"),
        ):
            with pytest.raises(acoll.TableError, match=f"{path}.*{message}"):
                acoll.load_table(comm, path)
            with duplicate(comm, ACOLL_TUNING=path) as new:
                for _ in range(2):
                    with pytest.raises(acoll.TableError, match=f"ACOLL_TUNING: {path}.*{message}"):
                        acoll.barrier(new)
        assert runs(comm, 8) == "bruck"


@on_ranks(2)
def test_rank_0s_table_holds(comm):
    with folder(comm) as place:
        first, other = write(comm, place / "0", table("bruck")), write(comm, place / "1", table("linear"))
        for theirs in (other, place / "absent"):
            for new in both_ways(comm, theirs if comm.rank else first):
                assert runs(new, 8) == "bruck"
        with mock.patch.dict(os.environ, ACOLL_TUNING=str(other if comm.rank else first)):
            backwards = comm.Split(0, -comm.rank)
            assert runs(backwards, 8) == "linear"
            backwards.Free()


@on_ranks(2)
def test_the_order_of_precedence(comm):
    with folder(comm) as place, mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(place)):
        write(comm, Path(tuning.saved_path(machine.cpu_name(), machine.mpi_name())), table("linear", max_bytes=32))
        given = write(comm, place / "given", table("pairwise", max_bytes=16))
        loaded = write(comm, place / "loaded", table("node_aware", max_bytes=8))

        def choices(comm):
            return [runs(comm, size) for size in (4, 8, 16, 32, 64)]

        def choose(call):
            return "bruck" if call.nbytes <= 4 else None

        with duplicate(comm, ACOLL_TUNING=given) as new:
            assert choices(new) == ["pairwise", "pairwise", "pairwise", "linear", "shm"]
            acoll.set_selector(new, choose)
            assert choices(new) == ["bruck", "pairwise", "pairwise", "linear", "shm"]
            acoll.load_table(new, loaded)
            assert choices(new) == ["bruck", "node_aware", "linear", "linear", "shm"]
        with duplicate(comm, ACOLL_TUNING=given, ACOLL_ALGORITHM="alltoall=mpi") as new:
            acoll.set_selector(new, choose)
            assert (choices(new), runs(new, 4, algorithm="direct")) == (["mpi"] * 5, "direct")


@on_ranks(2)
def test_a_rule_that_cannot_run_is_passed_over(comm):
    with folder(comm) as place:
        for new in both_ways(comm, write(comm, place / "t", table("shm")), ACOLL_RANKS_PER_NODE=1):
            assert runs(new, 8) == acoll.explain(new, "alltoall", 8).algorithm != "shm"


@on_ranks(2)
def test_a_damaged_saved_table_is_named(comm):
    with folder(comm) as place, duplicate(comm, XDG_CONFIG_HOME=place) as new:
        path = write(comm, Path(tuning.saved_path(machine.cpu_name(), machine.mpi_name())), "{")
        with pytest.raises(acoll.TableError, match=f"acoll tune saved: {path}"):
            acoll.barrier(new)
