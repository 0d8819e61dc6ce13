"""The exceptions that acoll raises."""


class Error(Exception):
    """The base of acoll's own exceptions."""


class MismatchError(Error):
    """The ranks disagree on a call."""


class PeerLostError(Error):
    """A rank died, left or gave up while this one needed it."""


class CollectiveTimeout(Error):
    """A rank waited for longer than ACOLL_TIMEOUT allows."""


class TableError(Error, ValueError):
    """A tuning table can't be read. The message names the file and the place."""
