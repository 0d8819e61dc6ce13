"""A request, as torch.distributed wants it."""

import datetime
from typing import Any

import torch
import torch.distributed as dist

from acollpy.model.request import Request
from acollpy.torch_backend.requests import ThreadRequest


class Work(dist.Work):
    """Without a request, the call has been made.

    torch's own wrapper of a future would do, but its `wait` takes no timeout and hides a failure.
    """

    def __init__(self, request: Request | None, tensors: list[torch.Tensor], timeout: float | None = None) -> None:
        super().__init__()
        self._request, self._tensors, self._timeout = request, tensors, timeout
        self.sender: list[int] = []

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """To torch, a timeout of zero is none."""
        if self._request:
            self._request.wait(timeout.total_seconds() if timeout else self._timeout)
        return True

    def is_completed(self) -> bool:
        try:
            return not self._request or self._request.test()
        except Exception:
            return True

    def exception(self) -> Exception | None:
        try:
            if self._request:
                self._request.test()
        except Exception as error:
            return error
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
        request, tensors = self._request, self._tensors
        gate: Any = torch.futures.Future()
        if request is None:
            gate.set_result(tensors)
            return gate
        if not isinstance(request, ThreadRequest):
            raise NotImplementedError("the backend 'acoll' has no futures for send and recv; use wait()")
        done = request.future

        def outcome(_gate: object) -> list[torch.Tensor]:
            # C++ code such as DDP's sees an exception only if a callback raises it, not after set_exception.
            done.result()
            return tensors

        future = gate.then(outcome)
        done.add_done_callback(lambda _done: gate.set_result(None))
        return future
