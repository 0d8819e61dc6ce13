"""What a call should take on machines larger than ours: python benchmarks/cost_model.py

It is a model, and no measurement. A call's time is the sum of five counts, each at a price. A test holds those of
the catalog's schedules against the verifier's. Nodes and their ranks come in powers of two, with adjacent ranks.
"""

from collections.abc import Callable
from math import log2
from typing import NamedTuple

LANE_BYTES, HALVING_FROM, LEAST_SLICE = 32 << 10, 32 << 10, 4 << 10  # As in cext/cluster.


class Counts(NamedTuple):
    """Those between nodes are of the busiest node, and those within it of the busiest rank."""

    rounds: float
    messages: float
    nbytes: float
    local_rounds: float
    local_bytes: float  # Copied or folded.


# In µs: a network of 100 Gbit/s that takes 20 million messages a second, and a core that copies 5 GB/s.
PRICES = Counts(rounds=1.5, messages=0.05, nbytes=8e-5, local_rounds=0.4, local_bytes=2e-4)


def recursive_doubling(m: int, p: int, size: int) -> Counts:
    return Counts(log2(m), p * log2(m), p * log2(m) * size, log2(p), 2 * log2(p) * size)


def halving(m: int, p: int, size: int) -> Counts:
    """Rabenseifner's algorithm in the order that suits nodes best: nearest partner first."""
    return Counts(2 * log2(m), 2 * p * log2(m), 2 * size * (1 - 1 / m), 2 * log2(p), 3 * size * (1 - 1 / p))


def linear(m: int, p: int, size: int) -> Counts:
    return Counts(1, p * p * (m - 1), p * p * (m - 1) * size, 1, (p - 1) * size)


def bruck(m: int, p: int, size: int) -> Counts:
    """In the first lg p rounds only the ranks at a node's end reach the next."""
    messages, half = p - 1 + p * log2(m), m * p * size / 2
    return Counts(log2(m * p), messages, messages * half, 0, log2(p) * half)


def node_aware_allreduce(m: int, p: int, size: int) -> Counts:
    lanes = p if size >= max(2 * LANE_BYTES, p * LEAST_SLICE) else 1
    rounds, nbytes, part = 0, 0.0, size / lanes
    for left in range(int(log2(m)), 0, -1):
        halves = lanes * part >= HALVING_FROM and left > 1
        rounds, nbytes, part = rounds + 1 + halves, nbytes + lanes * part, part / (1 + halves)
    # Members post their vectors and read the result. A leader reads a short one of each, and else all share that work.
    folded = size if lanes > 1 else p * size if p * size <= 32 << 10 else 2 * size
    return Counts(rounds, lanes * rounds, nbytes, 2, 2 * size + folded)


def node_aware_alltoall(m: int, p: int, size: int) -> Counts:
    bundles = (m - 1) * min(max(p * p * size // LANE_BYTES, 1), p)
    carried = -(-bundles // p) * p * p * (m - 1) * size / bundles
    return Counts(1, bundles, p * p * (m - 1) * size, 2, 4 * (m * p * size + carried))


Model = Callable[[int, int, int], Counts]
FLAT: dict[str, list[Model]] = {"allreduce": [recursive_doubling, halving], "alltoall": [linear, bruck]}
NODE_AWARE: dict[str, Model] = {"allreduce": node_aware_allreduce, "alltoall": node_aware_alltoall}
CALLS = [("allreduce", 8), ("allreduce", 4096), ("allreduce", 1 << 20), ("alltoall", 8), ("alltoall", 512)]


def microseconds(counts: Counts) -> float:
    return sum(count * price for count, price in zip(counts, PRICES, strict=True))


def table(nodes: tuple[int, ...] = (4, 64, 1024), p: int = 128) -> str:
    lines = ["| call, bytes | " + " | ".join(f"{m:,} nodes" for m in nodes) + " |", "|---|" + "--:|" * len(nodes)]
    for collective, size in CALLS:
        flat = [min(microseconds(model(m, p, size)) for model in FLAT[collective]) for m in nodes]
        ours = [microseconds(NODE_AWARE[collective](m, p, size)) for m in nodes]
        cells = (f"{a:,.0f} against {b:,.0f}" for a, b in zip(ours, flat, strict=True))
        lines.append(f"| {collective}, {size:,} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
