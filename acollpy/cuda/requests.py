"""Device buffers in nonblocking calls and joins."""

from collections.abc import Callable

import numpy as np

from acollpy.cuda.mirror import Mirror
from acollpy.cuda.prepared import Views
from acollpy.cuda.streams import Mark
from acollpy.cuda.views import View, with_arrays
from acollpy.model.arguments import Arguments


def after_posted_work(views: Views, make: Callable[[Arguments], None]) -> Callable[[Arguments], None]:
    """`make` for a task: on a stream of its own, after the work that is queued now. It returns when the GPU is done."""
    mark = Mark(*views)

    def run(call: Arguments) -> None:
        with mark.aside():
            make(call)

    return run


def _mirrored(view: View) -> Mirror:
    low, high = view.span()
    mirror = Mirror(view, np.empty(high - low, np.uint8))
    mirror.download()
    return mirror


def on_host(call: Arguments, views: Views, writes: bool = True) -> tuple[Arguments, Callable[[], None]]:
    """The call on host copies of its device buffers, and what brings the result back."""
    sent, received = (view and _mirrored(view) for view in views)
    copied = with_arrays(call, sent and sent.elements, received and received.elements)
    return copied, received.upload if received and writes else lambda: None
