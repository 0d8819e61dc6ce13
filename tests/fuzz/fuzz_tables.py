"""Fuzz the table readers: any bytes give a TableError, or a table that survives being written in every format.

`make fuzz` runs it.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["acollpy"]):
    from acollpy import tuning
    from acollpy.base import text
    from acollpy.model.errors import TableError
    from acollpy.tuning import display, lenient, mpich, openmpi_classic, openmpi_json  # noqa: F401 (imported to instrument it)

SEEDS = (
    """{"format": "acoll-tuning", "version": 1, "measured": [{"a": [1.5, null]}], "rules": [ // x
    {"collective": "alltoall", "max_bytes": "4K", "min_ranks": 8, "algorithm": "parallel_split:factor=4"},
    {"collective": "allreduce", "min_bytes": 9, "max_ranks": 4, "nodes": "one", "memory": "host",
    "algorithm": "ring"},]}""",
    "rule-file-version-2\n2\n2 2\n2 2\n0 3 0 0 1\n64 4 0 0\n8 1\n0 6 0 0\n11 1 1 1 0 5 0 0 # x",
    "1 3 1 1 2 0 3 0 0 16 2 0 0",
    """{"rule_file_version": 3, "module": "tuned", "collectives": {"allreduce": [{"comm_size_min": 2,
    "comm_size_max": "inf", "comm_rank_distribution": "single-node",
    "rules": [{"msg_size_max": 64, "alg": "ring", "reqs": 1}, {"msg_size_min": 9, "alg": 3}]}]}}""",
    """{"collective=allreduce": {"comm_type=intra": {"comm_size<8": {"avg_msg_size<=8": {"algorithm=smp": {}}},
    "comm_size=pow2": {"count<pow2": {"algorithm=ring": {"k=2": {}}}}, "total_msg_size=any": {"algorithm=x": {}}}}}""",
)


def check(data: bytes) -> None:
    content = text.decode(data)
    try:
        table = tuning.loads(content, "fuzz", everywhere=len(data) % 2 == 0)
    except TableError as error:
        assert str(error).startswith("fuzz")
        return
    again = tuning.loads(tuning.to_json(table), "fuzz")
    assert again.rules == table.rules
    assert display.describe_rules(table.rules)
    for write in (openmpi_classic.write, openmpi_json.write):
        assert tuning.loads(write(table)[0], "fuzz", everywhere=True).notes == ()


if __name__ == "__main__":
    corpus = Path(__file__).parents[2] / "build" / "fuzz" / "tables"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_text(seed)
    atheris.Setup([sys.argv[0], *sys.argv[1:], str(corpus)], check)
    atheris.Fuzz()
