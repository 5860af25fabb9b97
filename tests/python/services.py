"""Starts `prefill-trace serve` on a free port."""

import contextlib
import json
import subprocess
import urllib.request
from dataclasses import dataclass

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Service:
    process: subprocess.Popen
    url: str

    def open(self, route, **request):
        return DIRECT.open(urllib.request.Request(self.url + route, **request), timeout=60)

    def json(self, route):
        with self.open(route) as response:
            return json.load(response)


@contextlib.contextmanager
def serving(*arguments, listen="127.0.0.1:0", inside=(), env=None):
    """`inside` is a command that runs the service, such as `nsenter`."""
    command = [*inside, "prefill-trace", "serve", *map(str, arguments), f"--listen={listen}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            said = ""
            while "listening on " not in said:
                line = process.stderr.readline()
                assert line, f"the service did not start: {said}"
                said += line
            yield Service(process, said.split()[-1])
        finally:
            process.kill()
