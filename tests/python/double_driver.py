"""Steers the driver double from inside an engine. Importing this loads it, and binds a context."""

import contextlib
import ctypes

_control = ctypes.CDLL("libcuda.so.1").cudaDoubleControl
_control.restype = ctypes.c_int64


def gpu(command):
    answer = _control(command.encode())
    assert answer >= 0, f"{command} failed with CUDA error {-answer}"
    return answer


gpu(f"bind {gpu('context 0')}")
STREAM = gpu("stream")


def kernel(ms):
    gpu(f"work {STREAM} {round(ms * 1e6)}")


@contextlib.contextmanager
def queued_ahead():
    """The GPU starts only when the block ends, so no time of the host's gets into a span."""
    gpu(f"freeze {STREAM}")
    yield
    gpu(f"thaw {STREAM}")


class Graph:
    """It has the methods of `torch.cuda.CUDAGraph`. Entering it captures, in the strictest mode."""

    def capture_begin(self, pool=None):
        gpu(f"begin_capture {STREAM} 0")

    def capture_end(self):
        self.handle = gpu(f"end_capture {STREAM}")

    def replay(self):
        gpu(f"replay {self.handle} {STREAM}")

    def marks(self):
        return gpu(f"marks_in {self.handle}")

    def __enter__(self):
        self.capture_begin()
        return self

    def __exit__(self, *exception):
        self.capture_end()
