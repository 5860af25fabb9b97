//! Services that are down, slow or cut off, behind a proxy that does that to them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use testkit::Planted;

use crate::run;
use crate::service::Service;
use crate::traces::planted;

/// What becomes of one answer.
#[derive(Clone, Copy)]
enum Fate {
    Whole,
    /// The connection is closed after this many bytes.
    Cut(u64),
    /// It stays open and silent after this many.
    Silence(u64),
    /// After the headers, a byte comes every 20 ms.
    Trickle,
    Instead(&'static str),
}

struct Proxy {
    url: String,
    /// Of the requests for a file's bytes.
    downloads: Arc<AtomicU64>,
    bytes: Arc<AtomicU64>,
}

impl Proxy {
    /// `fate` is given the number of the download, from 1, or 0 for the list of files.
    fn new(service: &Service, fate: impl Fn(u64) -> Fate + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Self { url, downloads: Arc::default(), bytes: Arc::default() };
        let address = service.address().to_owned();
        let downloads = proxy.downloads.clone();
        let bytes = proxy.bytes.clone();
        let relay = Arc::new(move |mut client: TcpStream| -> io::Result<()> {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let mut upstream = TcpStream::connect(&address)?;
            write!(upstream, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n"))?;
            let mut answer = Vec::new();
            upstream.read_to_end(&mut answer)?;
            bytes.fetch_add(answer.len() as u64, SeqCst);
            let is_download = head[0].contains("/v1/files/");
            deliver(
                &answer,
                fate(if is_download { downloads.fetch_add(1, SeqCst) + 1 } else { 0 }),
                &mut client,
            )
        });
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let relay = relay.clone();
                std::thread::spawn(move || relay(client));
            }
        });
        proxy
    }
}

fn deliver(answer: &[u8], fate: Fate, client: &mut TcpStream) -> io::Result<()> {
    match fate {
        Fate::Whole => client.write_all(answer),
        Fate::Cut(bytes) => io::copy(&mut answer.take(bytes), client).map(drop),
        Fate::Silence(bytes) => {
            io::copy(&mut answer.take(bytes), client)?;
            client.read(&mut [0]).map(drop)
        }
        Fate::Trickle => {
            client.write_all(&answer[..400])?;
            answer[400..].iter().try_for_each(|byte| {
                std::thread::sleep(Duration::from_millis(20));
                client.write_all(&[*byte])
            })
        }
        Fate::Instead(text) => client.write_all(text.as_bytes()),
    }
}

/// Rank 0 is in the folder `near`, and rank 1 behind the service. Both are in `all`.
fn job(chunks: u64) -> (TempDir, Service) {
    let planted_run = Planted { chunks, ..Planted::default() };
    let folder =
        planted(&[("all", planted_run.clone()), ("near", planted_run.clone()), ("far", planted_run)]);
    std::fs::remove_file(folder.path().join("near/prefill-r1-p1.jsonl")).unwrap();
    std::fs::remove_file(folder.path().join("far/prefill-r0-p1.jsonl")).unwrap();
    let service = Service::start(folder.path(), "far");
    (folder, service)
}

#[test]
fn a_host_that_fails_is_named_with_how_and_no_answer_is_given() {
    let (folder, service) = job(400);
    let cases = [
        (Fate::Silence(0), Fate::Whole, "did not answer within 2s"),
        (Fate::Cut(0), Fate::Whole, "is down or cut off"),
        (Fate::Instead("SSH-2.0\r\n"), Fate::Whole, "does not answer in HTTP"),
        (
            Fate::Instead("HTTP/1.1 302 Found\r\nlocation: /x\r\n\r\n"),
            Fate::Whole,
            "check the address and the port",
        ),
        (Fate::Instead("HTTP/1.1 200 OK\r\n\r\n<html>"), Fate::Whole, "list of files cannot be read"),
        (Fate::Whole, Fate::Silence(50_000), "cut off in the middle of its answer: nothing came for 2s"),
        (Fate::Whole, Fate::Cut(300), "did not come back within 2s"),
        (Fate::Whole, Fate::Trickle, "too slow"),
    ];
    std::thread::scope(|scope| {
        for (listing, download, words) in cases {
            let proxy = Proxy::new(&service, move |number| if number == 0 { listing } else { download });
            let folder = folder.path();
            scope.spawn(move || {
                let ran = run(folder, &format!("report near {} --timeout 2", proxy.url));
                let is_named = ran.stderr.starts_with(&format!("error: cannot read {}: it", proxy.url));
                assert!(is_named && ran.stderr.contains(words), "{words}: {}", ran.stderr);
                assert_eq!((ran.code, &*ran.stdout), (2, ""));
            });
        }
    });
}

#[test]
fn a_download_that_is_cut_again_and_again_goes_on_where_it_was() {
    let (folder, service) = job(400);
    let proxy = Proxy::new(&service, |number| if number == 0 { Fate::Whole } else { Fate::Cut(50_000) });
    let ran = run(folder.path(), &format!("report near {} --json", proxy.url));
    assert_eq!(ran.json(), run(folder.path(), "report all --json").json());
    assert!(proxy.downloads.load(SeqCst) > 2);
}

#[test]
fn an_export_whose_second_reading_fails_leaves_no_file() {
    let (folder, service) = job(400);
    let proxy = Proxy::new(&service, |number| if number < 2 { Fate::Whole } else { Fate::Silence(50_000) });
    let ran = run(folder.path(), &format!("export near {} --format jsonl -o out --timeout 2", proxy.url));
    assert!(ran.code == 2 && ran.stderr.contains(&proxy.url), "{}", ran.stderr);
    assert!(!folder.path().join("out").exists());
}

#[test]
fn watch_shows_the_hosts_that_answer_and_names_the_rest() {
    let (folder, service) = job(4);
    let proxy = Proxy::new(&service, |_| Fate::Cut(0));
    let ran = run(folder.path(), &format!("watch near {} --once --json --prometheus m.prom", proxy.url));
    let status = ran.json();
    assert_eq!(
        json!([
            ran.code,
            status["ranks"][0]["state"],
            status["missing_ranks"],
            status["unreachable_hosts"][0]["url"]
        ]),
        json!([2, "closed", [1], proxy.url])
    );
    let series = format!("prefill_trace_host_unreachable{{file=\"m.prom\",url=\"{}\"}} 1\n", proxy.url);
    assert!(std::fs::read_to_string(folder.path().join("m.prom")).unwrap().ends_with(&series));
    let ran = run(folder.path(), &format!("watch {} --once", proxy.url));
    assert!(ran.code == 2 && ran.stderr.contains("is down or cut off"), "{}", ran.stderr);
}

#[test]
fn only_what_the_answer_needs_travels_and_it_is_compressed() {
    let (folder, service) = job(4000);
    let stored = folder.path().join("far/prefill-r1-p1.jsonl").metadata().unwrap().len();
    let share_sent = |command: &str| {
        let proxy = Proxy::new(&service, |_| Fate::Whole);
        let ran = run(folder.path(), &format!("{command} near {}", proxy.url));
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        proxy.bytes.load(SeqCst) as f64 / stored as f64
    };
    let [whole, steps, status] = ["report", "report --step 2000-2009", "watch --once"].map(share_sent);
    assert!(whole < 0.25 && steps < whole / 3.0 && status < 0.001, "{whole} {steps} {status}");
}
