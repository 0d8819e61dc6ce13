"""What automatic shared arrays cost a program beside NumPy's own: python benchmarks/allocator.py [repeats]

Each run is a new process, since both allocators learn from what came before. The times are of the CPU.
"""

import contextlib
import io
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import acoll

MIB = 1 << 20


def grow() -> None:
    array = np.zeros(8192)
    while array.nbytes < 8 * MIB:
        array.resize(array.size + 512, refcheck=False)


def read_text() -> None:
    np.loadtxt(io.StringIO("1.5 2.5 3.5 4.5\n" * 500_000))


def batches(count: int, size: int) -> None:
    source = np.ones(size // 8)
    for _ in range(10):
        [source * k for k in range(count)]


def fill(make: Callable[[int], np.ndarray], size: int) -> None:
    make(size // 8).fill(1)


CASES: dict[str, Callable[[], None]] = {
    "grow to 8 MiB by resize": grow,
    "read 2 million numbers": read_text,
    **{
        f"batches of {count} x {size >> 10} KiB": partial(batches, count, size)
        for count, size in ((20_000, 1024), (1000, 64 << 10), (100, MIB), (20, 8 * MIB), (10, 64 * MIB))
    },
    **{
        f"fill a new {name} of {size} MiB": partial(fill, getattr(np, name), size * MIB)
        for name in ("empty", "zeros")
        for size in (1, 16, 128, 512)
    },
}


def milliseconds(case: str, shared: bool) -> float:
    with acoll.shared_arrays() if shared else contextlib.nullcontext():
        started = time.process_time()
        CASES[case]()
        return (time.process_time() - started) * 1e3


def main(repeats: int) -> None:
    print(f"{'ms, the best of ' + str(repeats):32}{'NumPy':>10}{'shared':>10}{'ratio':>8}")
    for case in CASES:
        times: dict[bool, list[float]] = {False: [], True: []}
        for shared in (False, True) * repeats:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
                times[shared].append(worker.submit(milliseconds, case, shared).result())
        plain, ours = min(times[False]), min(times[True])
        print(f"{case:32}{plain:10.2f}{ours:10.2f}{ours / plain:8.2f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
