"""Keeps torch's current stream and acoll's the same while another thread makes a call on CUDA tensors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch

from acollpy.cuda.streams import Mark, stream_of
from acollpy.cuda.views import View, view_of

Job = Callable[[], object]


def _probe(device: torch.device) -> View:
    """It stands for the device's current stream. A call's own tensors may be sparse or empty."""
    view = view_of(torch.empty(1, device=device))
    assert view
    return view


@contextlib.contextmanager
def _on_acolls_streams(devices: Sequence[torch.device], bridged: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for device in devices:
            theirs = torch.cuda.current_stream(device)
            ours = torch.cuda.ExternalStream(stream_of(_probe(device)), device)  # type: ignore[no-untyped-call]
            if bridged:
                ours.wait_stream(theirs)
                stack.callback(ours.synchronize)
            stack.enter_context(torch.cuda.stream(ours))
        yield


def aside(job: Job, devices: Sequence[torch.device]) -> Job:
    """The job for a task: on a pooled stream, after the work that is queued now. It returns when the GPU is done."""
    mark = Mark(*map(_probe, devices))

    def run() -> None:
        with mark.aside(), _on_acolls_streams(devices, bridged=False):
            job()

    return run


def within_callback(devices: Sequence[torch.device]) -> contextlib.AbstractContextManager[None]:
    """torch gives each callback a stream of its own."""
    return _on_acolls_streams(devices, bridged=True)
