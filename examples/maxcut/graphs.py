"""Graphs as symmetric CSR matrices: reading, generating, and cutting them without a network."""

import gzip
import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Graph = Any  # scipy.sparse.csr_array
Rows = list[tuple[int, list[float]]]  # A line's number, and the numbers on it.

_NOISE = re.compile(r"""[#%].*|\{'weight':|["'}]""")  # Comments, quotes, and NetworkX's wrapping of a weight.
_DECIMAL_COMMA = re.compile(r'^[\d"]+[;\t][\d"]+[;\t]\S*\d,\d', re.MULTILINE)


def read(path: Path, form: str | None = None) -> Graph:
    """A Gset file or an edge list; `form` is "gset" or "edges", or None to tell by the first line."""
    try:
        rows = _numbers(_text(path))
        if not rows:
            raise ValueError("no edges found; each needs a line with two vertex numbers, and perhaps a weight")
        return _gset(rows) if form == "gset" or (form is None and _has_counts(rows)) else _edge_list(rows)
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _text(path: Path) -> str:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _numbers(text: str) -> Rows:
    rows: Rows = []
    numbered, decimal_commas = False, bool(_DECIMAL_COMMA.search(text))
    for number, whole in enumerate(text.splitlines(), 1):
        line = _NOISE.sub("", whole.replace("{}", "1")).replace("\N{MINUS SIGN}", "-").strip()
        fields = re.findall(r"[^\s;]+" if decimal_commas else r"[^\s,;|]+", line)
        if not rows and fields and not re.fullmatch(r"[-+\d.eE]*\d\.?", fields[0]):  # A title or column names.
            numbered = line[0] in ",;" and len(fields) > 1  # pandas writes row numbers first, under no name.
            if len(fields) == 3 and "weight" in (field.lower() for field in fields[:2]):
                raise ValueError(f"line {number}: the weight must be the last column")
        elif fields:
            if decimal_commas and "." in line:
                raise ValueError(f"line {number} has a point, in a file with decimal commas; use only one of them")
            try:
                values = [float(field.replace(",", ".")) for field in fields[numbered:]]
            except ValueError:
                values = []
            vertices = all(value.is_integer() and 0 <= value < 2**53 for value in values[:2])
            if len(values) not in (2, 3) or not vertices or not math.isfinite(values[-1]):
                raise ValueError(f"line {number}: {whole[:60]!r} is not two vertex numbers and perhaps a weight")
            rows.append((number, values))
    return rows


def _has_counts(rows: Rows) -> bool:
    """Whether the first line gives the numbers of vertices and edges, as Gset's does, and is no edge itself."""
    (number, first), *rest = rows
    if len(first) == 3 or not rest:
        return False
    if all(len(values) == 3 for _, values in rest):
        return True
    if first[1] != len(rest) or max(max(values[:2]) for _, values in rest) > first[0]:
        return False
    if first[1] > first[0]:  # As an edge, it would end at a vertex beyond all others.
        return True
    raise ValueError(f"line {number} may be an edge, or count the vertices and edges; pass --format edges or gset")


def _gset(rows: Rows) -> Graph:
    (number, (vertices, edges, *_)), *rest = rows
    if edges != len(rest):
        raise ValueError(
            f"line {number} announces {edges:.0f} edges, but {len(rest)} follow; if it is an edge, pass --format edges"
        )
    ends = np.array([values[:2] for _, values in rest], np.int64).reshape(-1, 2)
    ends -= ends.min(initial=1)
    if (beyond := np.flatnonzero((ends >= vertices).any(axis=1))).size:
        raise ValueError(
            f"line {rest[beyond[0]][0]} names a vertex beyond the {vertices:.0f} that line {number} announces"
        )
    return _assemble(int(vertices), ends, rest)


def _edge_list(rows: Rows) -> Graph:
    ends = np.array([values[:2] for _, values in rows], np.int64)
    used = np.unique(ends)
    # Numbers as sparse as account numbers are names, and the gaps between them are no vertices.
    ends = np.searchsorted(used, ends) if used[-1] > 1000 * len(used) else ends - min(used[0], 1)
    return _assemble(int(ends.max()) + 1, ends, rows)


def _assemble(vertices: int, ends: NDArray[np.int64], rows: Rows) -> Graph:
    """Many files list each edge in both directions, so a repeat counts once."""
    bare = [number for number, values in rows if len(values) == 2]
    # A loop's weight doesn't matter. Matrix Market's line of sizes reads as one.
    if bare and any(len(values) == 3 and values[0] != values[1] for _, values in rows):
        raise ValueError(f"line {bare[0]} has no weight, but other edges have")
    weights = np.array([values[2] if len(values) == 3 else 1.0 for _, values in rows])
    pairs, first, which = np.unique(np.sort(ends), axis=0, return_index=True, return_inverse=True)
    earlier = first[which.ravel()]
    if (odd := np.flatnonzero(weights != weights[earlier])).size:
        raise ValueError(
            f"line {rows[odd[0]][0]} repeats the edge of line {rows[earlier[odd[0]]][0]} with another weight"
        )
    return _symmetric(vertices, pairs, weights[first])


def _symmetric(vertices: int, pairs: NDArray[np.int64], weights: NDArray[np.float64]) -> Graph:
    kept = (pairs[:, 0] != pairs[:, 1]) & (weights != 0)  # No cut has a loop.
    if not kept.any():
        raise ValueError("the graph has no edge that could be cut")
    upper = sparse.csr_array((weights[kept], tuple(pairs[kept].T)), shape=(vertices, vertices))
    return (upper + upper.T).tocsr()


def power_law(vertices: int, seed: int, degree: int = 10, exponent: float = 2.5) -> Graph:
    """Chung and Lu's model: each end of an edge picks a vertex in proportion to a weight that follows the law."""
    random = np.random.default_rng(seed)
    pull = random.permutation(np.arange(1, vertices + 1) ** (-1 / (exponent - 1)))
    ends = np.sort(random.choice(vertices, (vertices * degree // 2, 2), p=pull / pull.sum()))
    pairs = np.column_stack(np.divmod(np.unique(ends @ [vertices, 1]), vertices))
    return _symmetric(vertices, pairs, np.ones(len(pairs)))


def cut(graph: Graph, sides: NDArray[Any]) -> float:
    """The weight of the edges from side 1 to side 0."""
    ones = sides.astype(float)
    return float(ones @ (graph @ (1 - ones)))


def greedy(graph: Graph) -> NDArray[np.bool_]:
    """Put each vertex in turn on the side that cuts more of its edges to the vertices before it."""
    spins = np.zeros(graph.shape[0])
    for vertex in range(len(spins)):
        edges = slice(*graph.indptr[vertex : vertex + 2])
        spins[vertex] = -1 if graph.data[edges] @ spins[graph.indices[edges]] > 0 else 1
    return spins > 0
