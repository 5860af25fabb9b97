"""viztracer, whose event is the peer of our Python spans."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from viztracer import VizTracer

# It is not started, so it records only the events that it is given.
TRACER = VizTracer(verbose=0)
# Making one installs a profiling hook all the same, which would slow every call of both arms.
sys.setprofile(None)


@contextmanager
def with_its_hook(events: int) -> Iterator[VizTracer]:
    """One as its users have it."""
    yield VizTracer(verbose=0, tracer_entries=events)
    sys.setprofile(None)
