"""Compares the answers of kernels.c with NumPy's: `python judge_kernels.py COMMAND...`."""

import itertools
import struct
import subprocess
import sys

import ml_dtypes  # noqa: F401  (gives NumPy the name bfloat16)
import numpy as np

from acollpy.model.elements import ELEMENTS, OPERATIONS
from acollpy.model.reference import combine

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# No long double: its format differs between the two machines.
FLOATS, COMPLEX = ["float16", "bfloat16", "float32", "float64"], ["complex64", "complex128"]
PAIRINGS = [
    *itertools.product(INTEGERS + FLOATS + COMPLEX, ["SUM", "PROD"]),
    *itertools.product(INTEGERS + FLOATS, ["MIN", "MAX"]),
    *itertools.product([*INTEGERS, "bool"], ["LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]),
    *itertools.product(FLOATS + COMPLEX, ["AVG"]),
]


def source(random, name, count):
    """Any bits, so NaNs, infinities and subnormals too. Complex products are exact, as NumPy may fuse them."""
    if name in COMPLEX:
        return (random.integers(-9, 9, count) + 1j * random.integers(-9, 9, count)).astype(name)
    values = np.frombuffer(random.bytes(count * np.dtype(name).itemsize), name).copy()
    values[random.random(count) < 0.2] = 0
    return values.view("u1") % 2 == 1 if name == "bool" else values


def main(command):
    random, requests, cases = np.random.default_rng(0), [], []
    for (name, op), (sources, count) in itertools.product(PAIRINGS, [(2, 1), (2, 67), (3, 5003)]):
        parts = [source(random, name, count) for _ in range(sources)]
        requests += [struct.pack("4I", ELEMENTS.index(name), OPERATIONS.index(op), sources, count)]
        requests += [part.tobytes() for part in parts]
        cases.append((name, op, combine(parts, op)))
    answers = memoryview(subprocess.run(command, input=b"".join(requests), stdout=subprocess.PIPE, check=True).stdout)
    for name, op, wanted in cases:
        found, answers = np.frombuffer(answers[: wanted.nbytes], name), answers[wanted.nbytes :]
        with np.errstate(invalid="ignore"):
            assert ((found == wanted) | (found != found) & (wanted != wanted)).all(), f"{op} of {len(wanted)} {name}"
    print(f"{len(cases)} folds: as NumPy's")


if __name__ == "__main__":
    main(sys.argv[1:])
