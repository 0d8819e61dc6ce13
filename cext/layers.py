"""The folders of cext, lowest first. `python cext/layers.py` fails if a C file includes a header of a later one."""

import re
import sys
from pathlib import Path

ENGINE = ("base", "os", "mpi", "node", "core", "transport", "collectives", "cluster", "engine", "interpose")
PYTHON = ("state", "buffers", "arrays", "calls", "objects", "messages")
LAYERS = (*ENGINE, "profile", *(f"python/{name}" for name in PYTHON), "python")
ROOT = Path(__file__).resolve().parent

if __name__ == "__main__":
    faults = [
        f"{path}: includes a header of {used}/, which comes after {layer}/"
        for path in sorted(ROOT.glob("*/**/*.[ch]"))
        for layer in [str(path.parent.relative_to(ROOT))]
        for used in re.findall(r'#include "([^"]+)/', path.read_text())
        if LAYERS.index(used) > LAYERS.index(layer)
    ]
    sys.exit("\n".join(faults) or None)
