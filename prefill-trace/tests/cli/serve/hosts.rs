//! Reading commands take services where they take paths.

use std::io::Write;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;
use testkit::{Planted, Process, Running, eventually, hang};
use trace_runtime::{Member, chunk, span};

use super::finished_job;
use crate::service::Service;
use crate::traces::planted;
use crate::{run, run_with};

/// Copies each rank's files to a folder of its own, `h0` and so on, and all of them to `all`.
fn spread(from: &Path) -> TempDir {
    let hosts = TempDir::new().unwrap();
    for file in from.read_dir().unwrap().map(|entry| entry.unwrap()) {
        let name = file.file_name().into_string().unwrap();
        if !name.ends_with(".jsonl") {
            continue;
        }
        // A front end runs beside rank 0.
        let rank = name.strip_prefix("prefill-r").and_then(|rest| rest.split('-').next()).unwrap_or("0");
        for folder in [hosts.path().join(format!("h{rank}")), hosts.path().join("all")] {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::copy(file.path(), folder.join(&name)).unwrap();
        }
    }
    hosts
}

#[track_caller]
fn assert_same(folder: &Path, command: &str, paths: &str, services: &str) {
    let [local, remote] = [paths, services].map(|input| run(folder, &command.replace("{}", input)));
    assert!(!local.stdout.is_empty(), "{command}: {}", local.stderr);
    assert_eq!((remote.code, &remote.stderr), (local.code, &local.stderr), "{command}");
    assert!(remote.stdout == local.stdout, "{command}:\n{}\n{}", remote.stdout, local.stdout);
}

#[test]
fn every_reading_command_answers_as_from_one_folder() {
    let slowdown = |_: &str, rank, _, _, _| if rank == 1 { 1.5 } else { 1.0 };
    let job = planted(&[("a", Planted { ranks: 3, slowdown, ..Planted::default() })]);
    let hosts = spread(&job.path().join("a"));
    let folder = hosts.path();
    let [first, second, third] = ["h0", "h1", "h2"].map(|host| Service::start(folder, host));
    let mixed = format!("{}/ h1 {}", third.url, first.url);
    for command in [
        "report {}",
        "report {} --json",
        "report {} --json --step 50-52 --rank 1 --phase ind*",
        "check {} --json",
        "fit {} --json --predict 400K",
        "runs {} --json",
        "watch {} --once --json",
        "export {} --format csv -o - --step 3-9",
        "export {} --format perfetto -o -",
    ] {
        assert_same(folder, command, "all", &mixed);
    }
    let list = [&first, &second, &third].map(|service| &*service.url).join(",");
    assert_same(folder, "diff {} all --json", "all", &list);
    assert_eq!(run(folder, &format!("report {list} --json")).json()["causes"][0]["ranks"], json!([1]));
}

#[test]
fn requests_are_followed_across_services_and_one_service_may_be_named_twice() {
    let job = finished_job();
    let hosts = spread(job.folder.path());
    let services = ["h0", "h1"].map(|host| Service::start(hosts.path(), host));
    let urls = format!("{0} {1} {0}/", services[0].url, services[1].url);
    let third = services[0].get("/v1/requests?request=r2").json();
    let lately = format!("report {{}} --json --since {}", third["requests"][0]["arrived"].as_str().unwrap());
    for command in
        ["requests {} --json", "requests {} --request r2", "report {} --request r2 --json", &lately]
    {
        assert_same(hosts.path(), command, "all", &urls);
    }
}

#[test]
fn files_are_served_however_they_are_named_saved_and_laid_out() {
    let job = planted(&[("all", Planted { ranks: 4, chunks: 6, ..Planted::default() })]);
    let folder = job.path();
    let text = |rank| std::fs::read(folder.join(format!("all/prefill-r{rank}-p1.jsonl"))).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&text(1)).unwrap();
    let not_utf8 = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"two/inner/\xff.jsonl");
    for (name, bytes) in [
        (Path::new("one/100% a+b?#é.jsonl"), text(0)),
        (Path::new("one/copy.jsonl.gz"), gzip.finish().unwrap()),
        (Path::new(not_utf8), text(2)),
        (Path::new("rank3.txt"), text(3)),
    ] {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), bytes).unwrap();
    }
    let service = Service::start(folder, "one two rank3.txt");
    for command in ["report {} --json", "watch {} --once --json"] {
        assert_same(folder, command, "all", &service.url);
    }
}

#[test]
fn saved_rows_and_the_urls_of_rows_and_of_kept_traces_are_traces_too() {
    let job = finished_job();
    let hosts = spread(job.folder.path());
    let service = Service::start(hosts.path(), "all --keep-dir store");
    std::fs::write(hosts.path().join("saved.jsonl"), service.get("/v1/rows").body).unwrap();
    service.ask("PUT", "/v1/kept/job", &[], testkit::Trace::read(job.folder.path()).text.as_bytes()).json();
    let url = &service.url;
    for rows in ["saved.jsonl", &format!("{url}/v1/rows?phase=*,mlp"), &format!("{url}/v1/kept/job")] {
        assert_same(hosts.path(), "report {} --json", "all", rows);
    }
    let ran = run(hosts.path(), &format!("report {url}/v1/kept/other"));
    assert!(ran.code == 2 && ran.stderr.contains("404"), "{}", ran.stderr);
}

#[test]
fn a_service_with_no_trace_is_named_and_its_ranks_are_missed() {
    let job = planted(&[("a", Planted { chunks: 4, ..Planted::default() })]);
    let hosts = spread(&job.path().join("a"));
    let empty = Service::start(hosts.path(), "absent");
    let ran = run(hosts.path(), &format!("check h0 {}", empty.url));
    assert_eq!((ran.code, ran.stdout), (1, run(hosts.path(), "check h0").stdout));
    assert_eq!(ran.stderr, format!("{} has no trace.\n", empty.url));
    let ran = run(hosts.path(), &format!("report {}", empty.url));
    assert!(ran.code == 2 && ran.stderr.contains("holds no .jsonl file"), "{}", ran.stderr);
}

#[test]
fn a_live_job_is_seen_through_a_service_as_it_is_beside_it() {
    let mut job = Running::start(2, Process::traced, |rank| {
        for step in 0..3 {
            let _chunk = chunk([Member::prefill("A", step * 8, 8)]);
            assert!(trace_runtime::flush(std::time::Duration::from_secs(60)));
            (0..200).for_each(|_| drop(span!("mlp")));
            let _last = if rank == 0 { span!("collective.all_reduce") } else { span!("moe", layer = 7) };
            if step == 2 {
                hang();
            }
        }
    });
    let folder = job.folder.path().to_owned();
    let service = Service::start(&folder, ".");
    let look = || run(&folder, &format!("watch {} --once --json --stall-after 1", service.url));
    eventually(|| look().stdout.contains(r#""waiting_ranks":[0],"suspect_ranks":[1]"#));
    assert_eq!(look().json()["ranks"][1]["open"], json!(["chunk.total", "moe"]));
    (0..2).for_each(|rank| job.kill(rank));
    for command in ["watch {} --once --json", "report {} --json", "runs {} --json"] {
        assert_same(&folder, command, ".", &service.url);
    }
}

#[test]
fn the_token_comes_from_the_environment_and_is_never_printed() {
    let job = planted(&[("a", Planted { chunks: 4, ..Planted::default() })]);
    std::fs::write(job.path().join("token"), "s3cret\n").unwrap();
    let service = Service::start(job.path(), "a --token-file token");
    let check =
        |token| run_with(job.path(), &format!("check {}", service.url), &[("PREFILL_TRACE_TOKEN", token)]);
    assert_eq!(check("s3cret\n").code, 0);
    for (token, words) in [("", "set PREFILL_TRACE_TOKEN"), ("s3cret2", "401"), ("s3 cret", "holds no token")]
    {
        let ran = check(token);
        assert!(ran.code == 2 && ran.stderr.contains(words) && !ran.stderr.contains("s3"), "{}", ran.stderr);
    }
}

#[test]
fn what_is_no_use_as_a_url_is_refused_with_the_fix() {
    let folder = TempDir::new().unwrap();
    for (arguments, words) in [
        ("report localhost:9810", "give http://localhost:9810"),
        ("report http://", "give http://HOST:PORT"),
        ("report http://localhost:9810/?since=5m", "give http://HOST:PORT"),
        ("report http://me:s3cret@localhost:9810", "put the token in PREFILL_TRACE_TOKEN"),
        ("report https://localhost:9810 --ca-file absent", "cannot read absent"),
        ("runs http://localhost:9810 --timeout 0", "more than 0"),
        ("clean http://localhost:9810", "run it on that host"),
        ("kernels http://localhost:9810", "run it on that host"),
        ("capture http://localhost:9810", "run it on that host"),
        ("pause http://localhost:9810", "run it on that host"),
    ] {
        let ran = run(folder.path(), arguments);
        assert!(ran.code == 2 && ran.stderr.contains(words), "{arguments}: {}", ran.stderr);
    }
}
