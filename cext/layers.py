"""Fails if a C file includes a header from a later layer: `python cext/layers.py`."""

import re
import sys
from pathlib import Path

ENGINE = ("base", "os", "mpi", "node", "core", "transport", "collectives", "engine", "interpose")
LAYERS = (*ENGINE, *(f"python/{name}" for name in ("state", "buffers", "arrays", "calls", "objects")), "python")
ROOT = Path(__file__).parent

faults = [
    f"{path}: includes a header of {used}/, which comes after {layer}/"
    for path in sorted(ROOT.glob("*/**/*.[ch]"))
    for layer in [str(path.parent.relative_to(ROOT))]
    for used in re.findall(r'#include "([^"]+)/', path.read_text())
    if LAYERS.index(used) > LAYERS.index(layer)
]
sys.exit("\n".join(faults) or None)
