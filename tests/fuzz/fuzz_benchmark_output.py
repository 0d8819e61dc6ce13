"""Fuzz the readers of benchmark output and of results files. `make fuzz` runs it.

Any input either raises ValueError, or gives results that survive saving and can be arranged for a report.
"""

import sys

import atheris

with atheris.instrument_imports(include=["acollpy.bench"]):
    from acollpy.bench import results, saved_output
    from acollpy.bench.report import arrange

OSU = """# Under acoll run.
# OSU MPI Allreduce Latency Test v7.2
# Datatype: MPI_INT.
# Size Avg Latency(us) Iterations Validation P50 Tail Lat(us) Algorithm
[0] 4 12.50 1000 Pass 11.00 shm
"""
IMB = """# Intel(R) MPI Benchmarks 2021.7, MPI-1 part
# MPI_Datatype for reductions : MPI_FLOAT
# Benchmarking Reduce_scatter_block
# #processes = 4
 #bytes #repetitions t_min[usec] t_max[usec] t_avg[usec] defects
 16 500 1.00 3.00 2.00 0.00
3: Error Reduce_scatter_block,size = 16,sample #0
"""
# Coverage doesn't see into regular expressions or the JSON parser, so each input edits a valid text.
STARTS = ["", OSU, IMB, results.dumps(saved_output.parse(OSU + IMB).results)]


def check(data):
    source = atheris.FuzzedDataProvider(data)
    text = source.PickValueInList(STARTS)
    while source.remaining_bytes():
        place = source.ConsumeIntInRange(0, len(text))
        removed, added = source.ConsumeIntInRange(0, 12), source.ConsumeIntInRange(0, 24)
        text = text[:place] + source.ConsumeUnicode(added) + text[place + removed :]
    for read in (results.loads, lambda text: saved_output.parse(text).results):
        try:
            found = read(text)
        except ValueError:
            continue
        assert results.loads(results.dumps(found)) == found
        results.to_csv(found).encode()
        arrange.algorithm_map(arrange.panels({"file": found}))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
