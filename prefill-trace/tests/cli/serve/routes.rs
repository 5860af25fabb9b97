//! The routes that give one answer.

use serde_json::json;
use tempfile::TempDir;
use testkit::Planted;

use super::finished_job;
use crate::run;
use crate::service::Service;
use crate::traces::planted;

#[test]
fn each_route_gives_what_its_command_gives() {
    let job = finished_job();
    let folder = job.folder.path();
    let service = Service::start(folder, ".");
    for (route, command) in [
        ("report", "report ."),
        ("report?phase=att*&rank=1&step=2-4,7", "report . --phase att* --rank 1 --step 2-4,7"),
        ("report?skip-warmup=2&run=latest&since=1h", "report . --skip-warmup 2 --run latest --since 1h"),
        ("report?skip_warmup=2&since=2020-01-01T00:00:00+02:00", "report . --skip-warmup 2"),
        ("report?request=r3", "report . --request r3"),
        ("requests", "requests ."),
        ("requests?slowest=2", "requests . --slowest 2"),
        ("status?stall-after=5s", "watch . --once --stall-after 5s"),
    ] {
        let expected = run(folder, &format!("{command} --json")).json();
        assert_eq!(service.get(&format!("/v1/{route}")).json(), expected, "{route}");
    }
    assert_eq!(service.get("/v1/requests").json()["requests"].as_array().unwrap().len(), 5);
    let info = service.get("/v1/info").json();
    assert_eq!(info["runs"], run(folder, "runs . --json").json()["runs"]);
    assert_eq!(
        json!([info["version"], info["format"], info["host"]]),
        json!([env!("CARGO_PKG_VERSION"), 1, info["runs"][0]["host"]])
    );
}

#[test]
fn a_bad_request_is_told_why_and_costs_only_itself() {
    let folder = planted(&[("a", Planted { chunks: 4, ..Planted::default() })]);
    let service = Service::start(folder.path(), "a");
    for (route, status, words) in [
        ("/v1/nothing", 404, "no route /v1/nothing"),
        ("/v1/report?steps=1", 400, "no parameter \"steps\"; this route takes run, skip-warmup"),
        ("/v1/requests?phase=mlp", 400, "no parameter \"phase\""),
        ("/v1/report?step=x", 400, "invalid value \"x\" for step: use a number"),
        ("/v1/rows?rank=%ff", 400, "for rank"),
        ("/v1/rows?since=soon", 400, "use an age"),
        ("/v1/rows?since=1m&until=2m", 400, "later than"),
        ("/v1/rows?follow=maybe", 400, "use 1 or 0"),
        ("/v1/rows?follow=1&until=1m", 400, "takes no until"),
        ("/v1/rows?fields=", 400, "use names"),
        ("/v1/rows?run=other", 400, "there is no run \"other\""),
        ("/v1/report?run=a&run=b", 400, "more than once"),
        ("/v1/report?run=other", 400, "there is no run \"other\""),
        ("/v1/report?rank=9", 404, "the ranks are [0, 1]"),
        ("/v1/status?stall-after=-1", 400, "not negative"),
    ] {
        service.get(route).assert_error(status, words);
    }
    service.ask("POST", "/v1/report", &[], b"x").assert_error(405, "does not take POST");
    drop(service.send("\0\x01 not HTTP\r\n\r\n"));
    drop(service.send("GET /v1/report HTTP/1.1\r\nhost: localhost\r\n\r\n"));
    assert_eq!(service.get("/v1/report").json()["chunks"], 4);
}

#[test]
fn it_may_start_before_its_engine_has_made_the_folder() {
    let folder = TempDir::new().unwrap();
    let service = Service::start(folder.path(), "later never");
    assert_eq!(service.get("/v1/info").json()["runs"], json!([]));
    service.get("/v1/report").assert_error(404, "later");
    Planted { chunks: 4, ..Planted::default() }.write(&folder.path().join("later"));
    assert_eq!(service.get("/v1/report").json()["chunks"], 4);
}
