//! `/metrics`. A real Prometheus reads it in the Python tests.

use tempfile::TempDir;
use testkit::eventually;

use crate::run;
use crate::served::Served;
use crate::service::Service;

const COUNT: &str = r#"time_to_first_token_seconds_count{run="run"}"#;

fn metric(service: &Service, series: &str) -> Option<f64> {
    let start = format!("prefill_trace_{series} ");
    service.get("/metrics").text().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

#[test]
fn it_has_what_watch_writes_and_each_requests_parts_once_over_a_restart() {
    let mut server = Served::blocked(0);
    server.arrive(2100, "gone", 10).events("gone", &[(2200, "aborted")]);
    let traces = server.folder();
    let state = TempDir::new().unwrap();
    let start =
        || Service::start_with(traces.path(), ".", &[("XDG_STATE_HOME", state.path().to_str().unwrap())]);
    let mut service = start();
    eventually(|| metric(&service, COUNT).is_some());
    for (series, value) in [
        (COUNT, 3.0),
        (r#"time_to_first_token_seconds_sum{run="run"}"#, 1.120 + 1.939 + 1.849),
        (r#"time_to_first_token_part_seconds_sum{run="run",part="queue"}"#, 0.006 + 1.1 + 1.716),
        (r#"time_to_first_token_part_seconds_bucket{run="run",part="compute",le="0.25"}"#, 1.0),
        (r#"time_to_first_token_part_seconds_bucket{run="run",part="compute",le="1"}"#, 2.0),
        (r#"time_to_first_token_part_seconds_bucket{run="run",part="compute",le="+Inf"}"#, 3.0),
        (r#"requests_total{run="run",outcome="aborted"}"#, 1.0),
    ] {
        assert!((metric(&service, series).unwrap() - value).abs() < 1e-9, "{series}");
    }

    assert_eq!(run(traces.path(), "watch . --once --prometheus w.prom").code, 0);
    let of_watch =
        std::fs::read_to_string(traces.path().join("w.prom")).unwrap().replace("file=\"w.prom\",", "");
    let of_ranks: Vec<_> = of_watch.lines().filter(|line| line.contains("rank=")).collect();
    let scraped = service.get("/metrics");
    assert!(of_ranks.len() > 8 && of_ranks.iter().all(|line| scraped.text().lines().any(|own| own == *line)));

    service.kill();
    let mut later = Served::starting_at(60_000);
    later.arrive(60_000, "short", 20).chunk(60_010, 60_030, &[("short", 0, 20)]);
    later.events("short", &[(60_035, "first_token")]).write(traces.path());
    let service = start();
    eventually(|| metric(&service, COUNT).is_some());
    assert_eq!(metric(&service, COUNT), Some(1.0));
}

#[test]
fn a_bad_receiver_or_variable_stops_the_service_with_the_fix() {
    let folder = TempDir::new().unwrap();
    for (url, variable, value, words) in [
        ("127.0.0.1:9", "NONE", "", "like http://collector:4318"),
        ("http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "use http/json or http/protobuf"),
        ("http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "5s", "whole milliseconds"),
        ("http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_HEADERS", "Bearer secret", "key=value"),
        ("http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_HEADERS", "a=secret%0Ab", "no header may have"),
        ("http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem", "go together"),
        ("https://127.0.0.1:9", "OTEL_EXPORTER_OTLP_CERTIFICATE", "no.pem", "no.pem"),
    ] {
        let command = format!("serve . --listen 127.0.0.1:0 --otlp {url}");
        let ran = crate::run_with(folder.path(), &command, &[(variable, value)]);
        assert!(
            ran.code == 2 && ran.stderr.contains(words) && !ran.stderr.contains("secret"),
            "{}",
            ran.stderr
        );
    }
}
