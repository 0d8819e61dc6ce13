"""Train a graph neural network to cut a graph: [mpiexec -n 4] python examples/maxcut/train.py GRAPH"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The ranks are the parallelism. NumPy reads this as it loads.
sys.path.append(str(Path(__file__).resolve().parents[2]))

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

import acoll
from examples.maxcut import graphs
from examples.maxcut.network import Adam, Network

T = TypeVar("T")
comm = MPI.COMM_WORLD


def train(network: Network, steps: int, report: Callable[[int, float], None] = lambda step, loss: None) -> None:
    """A reward for doubt, which fades, lets the firm vertices choose their sides before the others do."""
    weights, inputs = Adam(network.weights, 0.001), Adam(network.inputs, 0.05)
    for step in range(steps):
        loss, by_weights, by_inputs = network.gradients(doubt=2 * max(0, 1 - step / (0.9 * steps)))
        weights.step(by_weights)
        inputs.step(by_inputs)
        report(step + 1, loss)


def sides_of(network: Network) -> NDArray[np.bool_]:
    """Every vertex's output, rounded."""
    network.forward()
    mine = network.p[: network.owned] > 0.5
    counts = comm.allgather(network.owned)
    sides = np.empty(sum(counts), bool)
    acoll.allgatherv(comm, mine, [sides, counts])
    return sides


def parse() -> argparse.Namespace:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("graph", metavar="GRAPH", type=Path, nargs="?", help="a Gset file or an edge list")
    source.add_argument("--vertices", type=count, help="generate a power-law graph; without GRAPH, of 2000 vertices")
    parser.add_argument("--format", choices=["gset", "edges"], help="GRAPH's, where its first line leaves a doubt")
    parser.add_argument("--assignment", metavar="FILE", type=Path, help="write 0 or 1 for each vertex, a line each")
    parser.add_argument("--steps", type=count, default=1000, help="default: 1000")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--width", type=count, default=16, help="of a vertex's vector; default: 16")
    parser.add_argument("--layers", type=count, default=2, help="default: 2")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    backend = parser.add_mutually_exclusive_group()
    backend.add_argument("--cuda", action="store_true", help="compute with CuPy")
    backend.add_argument("--plain", action="store_true", help="communicate with plain mpi4py, for comparison")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed can't be negative")
    return options


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {message}" if comm.rank == 0 else 1)


def on_rank_0(work: Callable[[], T]) -> T:
    """Every rank gets the result, or ends with the error."""
    result: Any = None
    if comm.rank == 0:
        try:
            result = work()
        except (OSError, ValueError, MemoryError) as error:
            result = ValueError(str(error))
    result = comm.bcast(result)
    if isinstance(result, ValueError):
        fail(str(result))
    return result  # type: ignore[no-any-return]


def load(options: argparse.Namespace) -> graphs.Graph:
    if options.graph is None:
        graph = graphs.power_law(options.vertices or 2000, options.seed)
    else:
        graph = graphs.read(options.graph, options.format)
    if options.assignment:
        if options.graph and options.assignment.is_file() and options.assignment.samefile(options.graph):
            raise ValueError(f"--assignment would overwrite the graph, {options.graph}")
        options.assignment.open("a").close()  # A wrong path is better found before the training than after it.
    return graph


def array_module(cuda: bool) -> Any:
    if not cuda:
        return np
    try:
        import cupy

        cupy.cuda.Device(comm.rank % cupy.cuda.runtime.getDeviceCount()).use()
    except (ImportError, RuntimeError) as error:
        fail(f"--cuda needs CuPy and a GPU: {error}")
    return cupy


def main() -> None:
    def say(text: str) -> None:
        if comm.rank == 0:
            print(text, flush=True)

    def report(step: int, loss: float) -> None:
        if step == 1 or step % max(options.steps // 10, 1) == 0:
            say(f"step {step}: loss {loss:.7g}")

    options = parse()
    xp, graph = array_module(options.cuda), on_rank_0(lambda: load(options))
    say(f"vertices: {graph.shape[0]}, edges: {graph.nnz // 2}, ranks: {comm.size}")
    network = Network(comm, graph, options.seed, options.width, options.layers, options.dtype, xp, options.plain)
    started = time.perf_counter()
    train(network, options.steps, report)
    seconds = time.perf_counter() - started
    say(f"time per step: {1e3 * seconds / options.steps:.2f} ms, {network.link.seconds / seconds:.0%} in communication")

    sides = sides_of(network)
    if comm.rank == 0:
        coins = np.random.default_rng(options.seed).random(len(sides)) < 0.5
        for name, each in (("random", coins), ("greedy", graphs.greedy(graph)), ("network", sides)):
            say(f"{name} cut: {graphs.cut(graph, each):.10g}")
    if options.assignment:
        on_rank_0(lambda: np.savetxt(options.assignment, sides, "%d"))


if __name__ == "__main__":
    main()
