"""Describe the machine and the job, so that a result can be judged and repeated."""

import os
import platform
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import mpi4py
import numpy

import acollpy
from acollpy.base.machine import cpu_name, mpi_name
from acollpy.bench.flags import THREAD_LEVELS

if TYPE_CHECKING:
    from mpi4py import MPI

# The variables that change which algorithm acoll or an MPI library chooses.
_SETTINGS = ("ACOLL_", "OMPI_MCA_coll", "I_MPI_ADJUST_", "MPIR_CVAR_COLL")


def describe_host() -> dict[str, str]:
    """What is known without MPI."""
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "cpu": cpu_name(),
        "cores": str(os.cpu_count()),
        "system": platform.platform(),
    }


def describe_settings() -> dict[str, str]:
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_SETTINGS)]
    return {"settings": " ".join(settings) or "none", "acollpy": acollpy.__version__}


def describe_job(comm: "MPI.Intracomm") -> dict[str, str]:
    """Collective."""
    from mpi4py import MPI

    from acollpy.runtime.context import context_of

    context = context_of(comm)
    levels = (MPI.THREAD_SINGLE, MPI.THREAD_FUNNELED, MPI.THREAD_SERIALIZED, MPI.THREAD_MULTIPLE)
    return describe_host() | {
        "mpi": mpi_name(),
        "thread_level": THREAD_LEVELS[levels.index(MPI.Query_thread())],
        "single_copy": ", ".join(context.single_copy) or "none",
        "crowded": "yes" if context.crowded else "no",
        **describe_settings(),
        "python": platform.python_version(),
        **{package.__name__: package.__version__ for package in (mpi4py, numpy)},
    }
