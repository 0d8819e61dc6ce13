"""A group's timeout and a call's own, in the place of ACOLL_TIMEOUT."""

import contextlib
import threading
from collections.abc import Iterator

from acollpy.runtime.context import Context

_SETTING = "ACOLL_TIMEOUT"


class Timeouts:
    """Across nodes, a timeout adds a meeting to the library's calls, so all ranks must have one, or none."""

    def __init__(self, context: Context) -> None:
        self._settings, self._spans_nodes = context.status.settings, len(set(context.topology.node_of)) > 1
        self._context, self._name = context, _SETTING

    @property
    def seconds(self) -> float | None:
        return float(self._settings.timeout) or None

    def set(self, seconds: float) -> None:
        """On all ranks."""
        self._settings.timeout, self._name = seconds, "the group's timeout"

    def reword(self, error: Exception) -> Exception:
        """Make the engine's message name the timeout that ran out."""
        if error.args and isinstance(message := error.args[0], str) and self._name != _SETTING:
            message = message.replace(f"({_SETTING})", f"({self._name})")
            error.args = (message.replace(f"longer than {_SETTING}", "longer than its timeout"),)
        return error

    @contextlib.contextmanager
    def of_call(self, seconds: float, on_all_ranks: bool) -> Iterator[None]:
        """No other call may be running."""
        self._context.check()
        before, name, timer = self._settings.timeout, self._name, None
        self._name = "the call's timeout"
        if before or on_all_ranks or not self._spans_nodes:
            self._settings.timeout = seconds
        else:  # Too late to cause a meeting that the others don't make.
            timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), setattr, (self._settings, "timeout", seconds))
            timer.daemon = True
            timer.start()
        try:
            yield
        finally:
            if timer:
                timer.cancel()
                timer.join()
            if not self._context.status.failure.fault:  # Else later calls repeat this one's error.
                self._settings.timeout, self._name = before, name
