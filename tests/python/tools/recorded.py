"""A trace that has every awkward shape, from the real recorder on the driver double."""

import shutil

import pytest
from support import double

HOSTILE = '</script></text><img src=x onerror=alert(1)>"\\'

ENGINE = f"""
import ctypes, threading, time
control = ctypes.CDLL("libcuda.so.1").cudaDoubleControl
control.restype = ctypes.c_int64
gpu = lambda command: control(command.encode())
gpu(f"bind {{gpu('context 0')}}")
main, side, rank = gpu("stream"), gpu("stream"), int(os.environ["RANK"])

def kernel(phase, stream, microseconds, **fields):
    with pt.span(phase, stream=stream, **fields):
        gpu(f"work {{stream}} {{microseconds * 1000}}")

def helper(handle):
    with handle.join(), pt.span("helper"):
        time.sleep(0.002)

def recurse(depth):
    with pt.span("recursive"):
        depth and recurse(depth - 1)

for step in range(8):
    with pt.chunk([("A", step * 4096, 4096)], stream=main):
        for layer in range(6):
            with pt.span("layer", layer=layer):
                kernel("indexer.topk", main, 200 + 150 * step + 40 * layer)
                kernel("overlapped", side, 300)
                kernel({HOSTILE!r}, main, 100 + 200 * rank, layer={HOSTILE!r} if layer == 5 else layer)
                recurse(2)
    with pt.chunk([("B", step * 64, 64)]):
        helpers = [threading.Thread(target=helper, args=[pt.current_chunk()]) for _ in range(2)]
        [thread.start() for thread in helpers], [thread.join() for thread in helpers]
        first, second = pt.span("straddles"), pt.span("straddled")
        for change in first.__enter__, second.__enter__, lambda: first.__exit__(None, None, None):
            change(), time.sleep(0.001)
        second.__exit__(ValueError, None, None)
"""


def record(work, name="traces", **env):
    folder = work.folder / name
    for rank in range(2):
        run = work.run(ENGINE, LD_LIBRARY_PATH=double(work), RANK=rank, WORLD_SIZE=2, **env)
        shutil.copytree(run.folder, folder, dirs_exist_ok=True)
    return folder


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")
