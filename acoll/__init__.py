"""Fast collectives for mpi4py: the public names of acollpy."""

from acollpy import *  # noqa: F403
from acollpy import __all__ as __all__
from acollpy import __version__ as __version__
