"""The halo exchange of a partitioned graph or mesh."""

from acollpy.halo.exchange import Halo

__all__ = ["Halo"]
