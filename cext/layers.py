"""Fails if a C file includes a header from a later layer: `python cext/layers.py`."""

import re
import sys
from pathlib import Path

LAYERS = ("base", "os", "node", "core", "transport", "collectives", "engine", "python")
ROOT = Path(__file__).parent

faults = [
    f"{path}: includes a header of {used}/, which comes after {layer}/"
    for path in sorted(ROOT.glob("*/**/*.[ch]"))
    for layer in path.relative_to(ROOT).parts[:1]
    for used in re.findall(r'#include "([^/"]+)/', path.read_text())
    if LAYERS.index(used) > LAYERS.index(layer)
]
sys.exit("\n".join(faults) or None)
