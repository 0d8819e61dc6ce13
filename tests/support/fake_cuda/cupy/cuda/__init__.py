import threading
from ctypes import c_size_t as word

from cupy.cuda import runtime

runtime.library.fake_end_capture.restype = runtime.library.fake_mapped_bytes.restype = word
_thread = threading.local()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else runtime.fetch("cuStreamCreate", non_blocking)

    def __enter__(self):
        _thread.streams = [*getattr(_thread, "streams", ()), self]
        return self

    def __exit__(self, *_error):
        _thread.streams.pop()

    @property
    def done(self):
        return not runtime.library.fake_pending(word(self.ptr))

    def synchronize(self):
        runtime.getDevice()
        runtime.call("cuStreamSynchronize", self.ptr)

    def begin_capture(self):
        runtime.library.fake_begin_capture(word(self.ptr))

    def end_capture(self):
        return Graph(runtime.library.fake_end_capture(word(self.ptr)))


class Graph:
    def __init__(self, graph):
        self._graph = graph

    def launch(self, stream):
        runtime.library.fake_launch_graph(word(self._graph), word(stream.ptr))


def get_current_stream(device_id=-1):
    return (getattr(_thread, "streams", None) or [Stream(null=True)])[-1]


alloc_pinned_memory = bytearray
