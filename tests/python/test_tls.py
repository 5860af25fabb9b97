"""TLS at both ends, with OpenSSL's certificates and Python's client as the outside."""

import http.client
import json
import shutil
import ssl

import pytest
from services import serving
from support import command


def certificate(folder, name, *options):
    words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command(
        *words, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options, cwd=folder
    )


def test_a_service_with_a_certificate_is_read_only_by_clients_that_trust_it(work):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = work.folder
    certificate(folder, "ca", "-addext", "keyUsage=keyCertSign")
    certificate(folder, "stranger")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    certificate(folder, "node", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    run = work.run("with pt.chunk(REQUEST), pt.span('work'): pass")

    def report(*arguments, **options):
        return command("prefill-trace", "report", "--json", *arguments, cwd=folder, **options)

    with serving(run.folder, "--tls-cert", folder / "node.pem", "--tls-key", folder / "node.key") as service:
        assert json.loads(report(service.url, "--ca-file", "ca.pem").stdout) == run.report()
        assert json.loads(report(service.url, env={"SSL_CERT_FILE": "ca.pem"}).stdout) == run.report()
        for arguments, words in (
            ([service.url], "give its authority with --ca-file"),
            ([service.url, "--ca-file", "stranger.pem"], "it is not trusted"),
            ([service.url.replace("127.0.0.1", "localhost"), "--ca-file", "ca.pem"], "must name this host"),
            ([service.url.replace("https", "http")], "use https://"),
        ):
            assert words in report(*arguments, status=2).stderr

        context = ssl.create_default_context(cafile=folder / "ca.pem")
        client = http.client.HTTPSConnection(service.url.removeprefix("https://"), context=context)
        client.request("GET", "/v1/report")
        assert json.load(client.getresponse()) == run.report()

    with serving(run.folder) as plain:
        assert "use http://" in report(plain.url.replace("http", "https"), status=2).stderr
    mismatch = ["--tls-cert", "node.pem", "--tls-key", "stranger.key"]
    assert (
        "cannot use the key" in command("prefill-trace", "serve", ".", *mismatch, cwd=folder, status=2).stderr
    )
