"""Finds out whether the MPI library takes device pointers."""

import ctypes
import functools
import os

from mpi4py import MPI

# Libraries that are switched on by a variable, by a word of their version.
_SWITCHES = {"CRAY": "MPICH_GPU_SUPPORT_ENABLED", "MVAPICH2": "MV2_USE_CUDA"}


@functools.cache
def missing() -> str | None:
    """Why it doesn't, or None."""
    version = MPI.Get_library_version().upper()
    for word, variable in _SWITCHES.items():
        if word in version:
            return (
                None if os.environ.get(variable) == "1" else f"the MPI library is not CUDA-aware without {variable}=1"
            )
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return None if query is not None and query() == 1 else "the MPI library doesn't report that it is CUDA-aware"
