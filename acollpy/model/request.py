"""What a nonblocking call returns."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class Request(Protocol):
    """A call in flight. It holds its buffers, which are the caller's again once `test` or `wait` finds it complete."""

    def test(self) -> bool:
        """Whether the call is complete. If it has failed, raise what went wrong."""

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the call, and raise what went wrong. After a CollectiveTimeout for `timeout` seconds it goes on."""
