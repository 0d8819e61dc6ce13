"""A request, as torch.distributed wants it."""

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from acollpy.model.errors import Error
from acollpy.model.request import Request

if TYPE_CHECKING:
    from acollpy.torch_backend.queue import Queue


class Work(dist.Work):
    """Without a request, the call has been made.

    torch's own wrapper of a future would do, but its `wait` takes no timeout and hides a failure.
    """

    queue: "Queue | None" = None  # That of a collective in flight.
    timeout: float | None = None  # For a wait without one.
    sender: Sequence[int] = ()
    _future: Any = None

    def __init__(self, request: Request | None, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self.request, self._tensors = request, tensors

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """To torch, a timeout of zero is none."""
        if self.request:
            try:
                self.request.wait(timeout.total_seconds() if timeout else self.timeout)
            except Error as error:
                self._reword(error)
                raise
        return True

    def _reword(self, error: Exception) -> Exception:
        return self.queue.timeouts.reword(error) if self.queue else error

    def is_completed(self) -> bool:
        try:
            return not self.request or self.request.test()
        except Exception:
            return True

    def exception(self) -> Exception | None:
        try:
            if self.request:
                self.request.test()
        except Exception as error:
            return self._reword(error)
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def _source_rank(self) -> int:
        self.wait()
        if not self.sender:
            raise ValueError("only the work of a recv has a source rank")
        return self.sender[0]

    source_rank = _source_rank

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        if self.request and not self.queue:
            raise NotImplementedError("the backend 'acoll' has no futures for send and recv; use wait()")
        # With its devices, a future makes its waiters' streams wait for the kernels of its callbacks.
        devices = list({tensor.device for tensor in self._tensors if tensor.is_cuda})
        gate: Any = torch.futures.Future(devices=devices)  # type: ignore[arg-type]
        # C++ code such as DDP's sees an exception only if a callback raises it, not after set_exception.
        self._future = gate.then(lambda _gate: self.result())
        if self.queue:
            self.queue.when_complete(self, lambda: gate.set_result(None), devices)
        else:
            gate.set_result(None)
        return self._future
