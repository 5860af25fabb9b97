"""How many events the driver double sees for each inserted probe, where spans meet. It prints JSON."""

import ctypes
import importlib
import json

import prefill_trace as pt
import probed_engine as plain

LAYERS, STEPS = 61, 20
probed = importlib.import_module("engine.probed")
control = ctypes.CDLL("libcuda.so.1").cudaDoubleControl
control.restype = ctypes.c_int64

if __name__ == "__main__":
    control(b"bind %d" % control(b"context 0"))
    stream = control(b"stream")
    kernel = b"work %d 1000" % stream
    for step in range(STEPS):
        with pt.chunk([("request", step * 4096, 4096)], stream=stream):
            for number in range(LAYERS):
                probed.layer(number, lambda: control(kernel))
        pt.flush()
    spans = STEPS * (1 + LAYERS * (1 + plain.PHASES_IN_A_LAYER))
    print(json.dumps({"records": control(b"calls cuEventRecord") / spans, "rows": spans}))
