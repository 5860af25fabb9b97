import json
import re
import socket
import ssl

import pytest
from recorded import need
from services import serving
from support import command, environment
from workers import eventually

TRACE_ID, CALLER_ID = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7"
ENGINE = f"""
import time
pt.describe_engine("toy", version="1.2", model="org/model")
for name, header in [("called", "00-{TRACE_ID}-{CALLER_ID}-01"), ("zeros", f"00-{{0:032}}-{{0:016}}-01")]:
    pt.request(name, "arrived", traceparent=header)
    pt.request(name, "queued", prompt_tokens=16)
    for prefix in 0, 8:
        with pt.chunk([(name, prefix, 8)]), pt.span('atten"tion'):
            time.sleep(0.002)
    pt.request(name, "first_token")
    pt.request(name, "finished")
for event in "arrived", "queued", "aborted":
    pt.request("gone", event)
"""


def many(work, count):
    """A trace of requests that have five spans each."""
    code = f"""
        for number in range({count}):
            pt.request(number, "arrived"), pt.request(number, "queued")
            with pt.chunk([(number, 0, 8)]):
                pass
            pt.request(number, "first_token")
        """
    return work.run(code).folder


@pytest.fixture
def otlp():
    # Only the slow tests' environment has OpenTelemetry's package.
    import receivers

    return receivers


def sending(traces, *options, **variables):
    return serving(traces, *options, env=environment(variables))


def counts(service):
    text = service.open("/metrics").read().decode()
    series = re.findall(r'^prefill_trace_otlp_(\w+?)(?:_total)?(?:\{reason="(\w+)"\})? (\d+)$', text, re.M)
    return {reason or name: int(value) for name, reason, value in series}


def exported(otlp, traces, **variables):
    text = command("prefill-trace", "export", traces, "--format=otlp", "--output=-", env=variables).stdout
    return otlp.from_json(text)


def test_each_request_is_a_span_with_its_parts_and_phases_in_its_callers_trace(work, otlp):
    run = work.run(ENGINE)
    export = exported(otlp, run.folder, OTEL_RESOURCE_ATTRIBUTES="team=a%2Cb, service.version=9")
    resource = otlp.attributes(export.resource_spans[0].resource)
    assert [resource[key] for key in ("service.name", "service.version", "team")] == ["toy", "9", "a,b"]
    spans = otlp.spans_in(export)
    called, zeros, gone = [span for span in spans if span.name == "request"]
    assert (called.trace_id.hex(), called.parent_span_id.hex()) == (TRACE_ID, CALLER_ID)
    assert any(zeros.trace_id) and not zeros.parent_span_id and zeros.trace_id != gone.trace_id
    assert len({span.span_id for span in spans}) == len(spans)
    assert (called.status.code, gone.status.code) == (
        called.status.STATUS_CODE_UNSET,
        gone.status.STATUS_CODE_ERROR,
    )
    assert "prefill_trace.ttft_ms" not in otlp.attributes(gone)

    # The truth is in the rows themselves.
    own = otlp.attributes(called)
    rows = [row for row in run.all("trace.request") if row["request"] == own["prefill_trace.request"]]
    times = {row["state"]: row["host_start_ns"] for row in rows}
    assert called.end_time_unix_nano - called.start_time_unix_nano == times["first_token"] - times["arrived"]
    opened = run.all("trace.open")[0]
    arrived_ns = opened["unix_ns"] + times["arrived"] - opened["host_start_ns"]
    assert abs(called.start_time_unix_nano - arrived_ns) < 1e6
    attention_ms = sum(run.column('atten"tion', "wall_ms")[:2])
    assert own['prefill_trace.phase_ms.atten"tion'] == pytest.approx(attention_ms, rel=1e-5)
    assert own["prefill_trace.prompt_tokens"] == 16

    children = [span for span in spans if span.parent_span_id == called.span_id]
    names = ["frontend", "queue", "compute", "between_chunks", "compute", "sampling"]
    assert [(span.name, span.trace_id) for span in children] == [(name, called.trace_id) for name in names]
    starts = [span.start_time_unix_nano for span in children] + [called.end_time_unix_nano]
    assert starts == [called.start_time_unix_nano] + [span.end_time_unix_nano for span in children]
    answer = command("prefill-trace", "requests", run.folder, "--request=called", "--json").stdout
    for part, ms in json.loads(answer)["requests"][0]["parts"].items():
        assert own[f"prefill_trace.{part}"] == ms


def test_live_spans_are_the_exported_ones_and_none_is_sent_again_after_a_restart(host, otlp):
    worker = host.start(0)
    with otlp.receiving() as receiver:

        def received():
            return otlp.spans_in(*[post.export for post in receiver.posts])

        for round_ in 1, 2:
            with sending(host.traces, "--otlp", receiver.url):
                worker.do(ENGINE)
                eventually(lambda n=3 * round_: sum(span.name == "request" for span in received()) >= n)
        assert received() == otlp.spans_in(exported(otlp, host.traces))
        assert {(post.path, post.headers["Content-Type"]) for post in receiver.posts} == {
            ("/v1/traces", "application/json")
        }


def test_the_standard_variables_choose_the_url_protocol_headers_compression_and_certificates(work, otlp):
    def make(name, *options):
        files = ["-keyout", work.folder / f"{name}.key", "-out", work.folder / f"{name}.pem"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        command(need("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", *files, *options)
        return work.folder / f"{name}.pem", work.folder / f"{name}.key"

    authority, authority_key = make("authority")
    signed = ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    certificate, key = make("client", *signed)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    tls.load_cert_chain(*make("receiver", *signed, "-addext", "subjectAltName=IP:127.0.0.1"))
    tls.verify_mode = ssl.CERT_REQUIRED

    traces = work.run(ENGINE).folder
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    with otlp.receiving((200, {}, partial.SerializeToString()), tls=tls) as receiver:
        options = {
            "ENDPOINT": f"{receiver.url}/other",
            "TRACES_ENDPOINT": f"{receiver.url}/own",
            "PROTOCOL": "grpc",
            "TRACES_PROTOCOL": "http/protobuf",
            "HEADERS": "authorization=Basic%20YQ==, x-team = b",
            "COMPRESSION": "gzip",
            "CERTIFICATE": authority,
            "CLIENT_CERTIFICATE": certificate,
            "CLIENT_KEY": key,
        }
        variables = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in options.items()}
        with sending(traces, OTEL_SERVICE_NAME="chat", **variables) as service:
            eventually(lambda: counts(service)["spans_sent"])
            (post,) = receiver.posts
            assert post.export == exported(otlp, traces, OTEL_SERVICE_NAME="chat")
            assert (counts(service)["spans_sent"], counts(service)["rejected"]) == (
                len(otlp.spans_in(post.export)) - 2,
                2,
            )
    names = "Authorization", "X-Team", "Content-Encoding", "Content-Type"
    assert [post.headers[name] for name in names] == ["Basic YQ==", "b", "gzip", "application/x-protobuf"]
    assert post.path == "/own"


def test_only_what_the_specification_allows_is_retried_and_no_sooner_than_the_receiver_asks(work, otlp):
    def busy(status, seconds=0):
        return status, {"Retry-After": seconds}, b""

    partly = (200, {}, b'{"partialSuccess":{"rejectedSpans":"7"}}')
    answers = [busy(503, 2), busy(429), (400, {}, b""), None, (500, {}, b""), busy(502), partly, busy(504)]
    with otlp.receiving(*answers) as receiver:
        with sending(many(work, 500), "--otlp", f"{receiver.url}/base/") as service:
            eventually(lambda: counts(service)["spans_sent"] and not counts(service)["spans_queued"])
            figures = counts(service)
    posts = receiver.posts
    assert [posts[n].export == posts[n + 1].export for n in range(8)] == [1, 1, 0, 1, 0, 1, 0, 1]
    assert posts[1].time - posts[0].time >= 2 and posts[0].path == "/base/v1/traces"
    rejected = len(otlp.spans_in(posts[2].export, posts[4].export)) + 7
    assert (figures["rejected"], figures["spans_sent"], figures["retries"]) == (rejected, 2500 - rejected, 5)


def test_a_backlog_waits_for_a_receiver_that_is_well_and_overflows_the_queue_of_a_deaf_one(work, otlp):
    traces = many(work, 2000)
    with otlp.receiving() as receiver:
        protobuf = {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        with sending(traces, "--otlp", receiver.url, **protobuf) as service:
            eventually(lambda: counts(service)["spans_sent"] == 10_000)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with sending(traces, "--otlp", url, OTEL_EXPORTER_OTLP_TIMEOUT=100) as service:
            eventually(lambda: (now := counts(service))["queue_full"] + now["spans_queued"] == 10_000)
            assert counts(service)["spans_queued"] <= 8192 and counts(service)["retries"] > 0
