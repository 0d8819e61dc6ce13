"""An mpi4py-fft program that knows nothing of acoll: round trips of a real 3-D FFT. Prints one line of JSON."""

import hashlib
import json
import statistics
import sys
from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

TURNS = 30


def milliseconds(work: Callable[[], object]) -> float:
    """The median over turns of the slowest rank's time."""
    times = []
    for _ in range(TURNS):
        MPI.COMM_WORLD.Barrier()
        started = MPI.Wtime()
        work()
        times.append(MPI.COMM_WORLD.allreduce(MPI.Wtime() - started, MPI.MAX))
    return float(statistics.median(times) * 1e3)


def main(edge: int) -> None:
    comm = MPI.COMM_WORLD
    # FFTW's measured plans differ from run to run, and the last bits with them.
    fft = PFFT(comm, (edge,) * 3, dtype=float, planner_effort="FFTW_ESTIMATE")
    field, back, spectrum = newDistArray(fft, False), newDistArray(fft, False), newDistArray(fft, True)
    field[:] = np.random.default_rng(comm.rank).random(field.shape)

    def transposes() -> None:
        for transfer, before, after in stages:
            transfer.forward(before.forward.output_array, after.forward.input_array)
        for transfer, before, after in reversed(stages):
            transfer.backward(after.backward.output_array, before.backward.input_array)

    stages = list(zip(fft.transfer, fft.xfftn, fft.xfftn[1:], strict=False))
    times = {"round trip": milliseconds(lambda: fft.backward(fft.forward(field, spectrum), back))}
    times["transposes"] = milliseconds(transposes)
    assert np.allclose(back, field)
    digests = comm.gather(hashlib.sha256(spectrum.tobytes() + back.tobytes()).hexdigest())
    if comm.rank == 0:
        print(json.dumps({"times": times, "digests": digests}))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 128)
