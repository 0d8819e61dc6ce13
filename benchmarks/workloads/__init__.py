"""Plain mpi4py code for whole_programs.py. A workload sets up, and returns one step, whose value is numbers."""

from collections.abc import Callable
from typing import Any

Step = Callable[[], Any]
