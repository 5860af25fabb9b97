//! The service is closed by default.

use std::io::Read;
use std::os::unix::fs::symlink;

use testkit::{Planted, eventually};

use crate::run;
use crate::service::Service;
use crate::traces::planted;

fn small_trace() -> tempfile::TempDir {
    planted(&[("a", Planted { chunks: 4, ..Planted::default() })])
}

#[test]
fn settings_that_would_open_it_or_cannot_work_are_refused() {
    let folder = small_trace();
    std::fs::write(folder.path().join("empty"), "\n").unwrap();
    std::fs::write(folder.path().join("two"), "two words\n").unwrap();
    let busy = Service::start(folder.path(), "a");
    for (arguments, words) in [
        ("--listen 0.0.0.0:0", "needs a token; give --token-file"),
        ("--listen [::]:0", "needs a token"),
        ("--listen 9810", "give HOST:PORT"),
        (&format!("--listen {}", busy.address()), "choose another address"),
        ("--token-file absent", "cannot read absent"),
        ("--token-file empty", "empty holds no token"),
        ("--token-file two", "a token is one word"),
        ("--tls-cert two", "--tls-key"),
        ("--tls-cert two --tls-key two", "two is no private key"),
        (&busy.url, "is a URL"),
    ] {
        let ran = run(folder.path(), &format!("serve a {arguments}"));
        assert!(ran.code == 2 && ran.stderr.contains(words), "{arguments}: {}", ran.stderr);
    }
}

#[test]
fn with_a_token_every_route_needs_it() {
    let folder = small_trace();
    std::fs::write(folder.path().join("token"), "\u{feff}s3cret\r\n").unwrap();
    let service = Service::start(folder.path(), "a --token-file token");
    for route in ["/", "/metrics", "/v1/info", "/v1/rows", "/v1/files", "/v1/kept", "/nothing"] {
        service.get(route).assert_error(401, "PREFILL_TRACE_TOKEN");
    }
    let status = |credentials| service.ask("GET", "/v1/info", &[("authorization", credentials)], b"").status;
    // The last is what a browser sends for the user `me` and the password `s3cret`.
    assert_eq!(["Bearer s3cret", "bearer s3cret", "Basic bWU6czNjcmV0"].map(status), [200; 3]);
    assert_eq!(["Bearer s3cre", "Bearer s3cret2", "Bearer ", "s3cret", "Basic s3cret"].map(status), [401; 5]);
}

#[test]
fn without_a_token_it_answers_only_to_loopback_names() {
    let folder = small_trace();
    let service = Service::start(folder.path(), "a");
    let status = |host| service.ask("GET", "/v1/info", &[("host", host)], b"").status;
    assert_eq!(["localhost:9", "LOCALHOST", "127.0.0.1:9810", "[::1]:9810"].map(status), [200; 4]);
    assert_eq!(["page.example", "localhost.example:9810", "127.0.0.1.example"].map(status), [403; 3]);
}

#[test]
fn only_traces_that_lie_in_its_folders_are_served_and_the_rest_is_named() {
    let outside = Planted { chunks: 4, ranks: 3, ..Planted::default() };
    let folder = small_trace();
    let path = |name: &str| folder.path().join(name);
    outside.write(&path("outside"));
    symlink(path("outside/prefill-r2-p1.jsonl"), path("a/link.jsonl")).unwrap();
    symlink(path("outside"), path("a/inner")).unwrap();
    std::fs::write(path("a/notes.jsonl"), "{\"password\":\"hunter2\"}\n").unwrap();
    std::fs::write(path("a/notes.txt"), "hunter2\n").unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path("a/pipe.jsonl")).status().unwrap().success());
    symlink("a", path("current")).unwrap();
    let service = Service::start(folder.path(), "current");

    for route in ["/v1/rows", "/v1/report"] {
        let reply = service.get(route);
        let text = reply.text();
        assert!(reply.status == 200 && !text.contains("hunter2") && !text.contains("\"rank\":2"), "{text}");
        for words in
            ["link.jsonl", "leads out of the folders", "notes.jsonl", "does not start with trace rows"]
        {
            assert!(text.contains(words), "{route} lacks {words}");
        }
    }
    let ran = run(folder.path(), &format!("check {}", service.url));
    assert!(
        ran.code == 1 && ran.stdout.contains("link.jsonl") && ran.stdout.contains("notes.jsonl"),
        "{}",
        ran.stdout
    );

    assert_eq!(service.get("/v1/files/prefill-r0-p1.jsonl?start=2&end=7").text(), "phase");
    let absolute = path("outside/prefill-r2-p1.jsonl").to_string_lossy().replace('/', "%2F");
    for name in [
        "link.jsonl",
        "notes.jsonl",
        "notes.txt",
        "pipe.jsonl",
        "inner/prefill-r2-p1.jsonl",
        "../outside/prefill-r2-p1.jsonl",
        "%2E%2E%2Foutside%2Fprefill-r2-p1.jsonl",
        "%252E%252E%252Foutside%252Fprefill-r2-p1.jsonl",
        "a%00.jsonl",
        "prefill-r0-p1.jsonl?inode=0",
        &absolute,
    ] {
        service.get(&format!("/v1/files/{name}")).assert_error(404, "there is no trace");
    }
}

#[test]
fn connections_and_headers_past_the_limits_are_refused_at_once() {
    let folder = small_trace();
    let service = Service::start(folder.path(), "a");
    let status_line = |request: &str| {
        let mut start = [0; 12];
        service.send(request).read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start).into_owned()
    };
    let held: Vec<_> = (0..256).map(|_| service.send("GET /v1/in")).collect();
    assert_eq!(status_line(""), "HTTP/1.1 503");
    drop(held);
    eventually(|| status_line("GET /v1/info HTTP/1.1\r\nhost: localhost\r\n\r\n") == "HTTP/1.1 200");
    assert_eq!(status_line(&format!("GET / HTTP/1.1\r\nlong: {}", "x".repeat(65 << 10))), "HTTP/1.1 431");
}
