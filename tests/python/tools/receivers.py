"""An OTLP receiver that decodes with OpenTelemetry's own package, and answers as a test tells it to."""

import base64
import contextlib
import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def from_json(text):
    """OTLP/JSON is protobuf's JSON, but for its ids in hex. An unknown key is an error here."""

    def in_base64(entries):
        for key in {"traceId", "spanId", "parentSpanId"} & set(entries):
            entries[key] = base64.b64encode(bytes.fromhex(entries[key])).decode()
        assert not any("_" in key for key in entries) and not isinstance(entries.get("kind"), str)
        return entries

    return json_format.ParseDict(json.loads(text, object_hook=in_base64), ExportTraceServiceRequest())


def spans_in(*exports):
    groups = [group for export in exports for group in export.resource_spans]
    return [span for group in groups for scope in group.scope_spans for span in scope.spans]


def attributes(message):
    return {entry.key: getattr(entry.value, entry.value.WhichOneof("value")) for entry in message.attributes}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        decode = {
            "application/json": from_json,
            "application/x-protobuf": ExportTraceServiceRequest.FromString,
        }
        self.export, self.time = decode[self.headers["Content-Type"]](body), time.monotonic()
        self.server.posts.append(self)
        answer = self.server.answers.pop(0) if self.server.answers else (200, {}, b"")
        if answer is None:
            return
        status, headers, text = answer
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def receiving(*answers, tls=None):
    """Each answer is a status, headers and a body, or None to hang up. After those it takes all."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answers, server.posts = list(answers), []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
