//! The follower gives what a read of the whole trace gives, and gives it once.

mod server;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use trace_report::__private::Disk;
use trace_report::__private::follow::{Checkpoint, Follower, FollowerOptions, Start};
use trace_report::__private::otlp::StatedResource;
use trace_report::{Filter, Format, Request, Requests, Trace};

use server::Server;

struct Watcher {
    follower: Follower,
    requests: Vec<Request>,
    spans: Vec<Value>,
    /// Each as a trace.
    incidents: Vec<Vec<u8>>,
    missed_segments: u64,
    dropped_rows: u64,
    looks: usize,
}

fn options(stall_after: Option<Duration>) -> FollowerOptions {
    FollowerOptions { spans: Some(StatedResource::from_environment().unwrap()), stall_after }
}

fn follower(server: &Server, start: Start) -> Follower {
    Follower::new(Arc::new(Disk), vec![server.live()], start, options(Some(Duration::from_secs(30))))
}

impl Watcher {
    fn new(server: &Server) -> Self {
        Self {
            follower: follower(server, Start::At(Checkpoint::default())),
            requests: Vec::new(),
            spans: Vec::new(),
            incidents: Vec::new(),
            missed_segments: 0,
            dropped_rows: 0,
            looks: 0,
        }
    }

    /// Looks until there is no backlog.
    fn look(&mut self) {
        loop {
            let look = self.follower.look();
            assert_eq!(look.problems, [""; 0]);
            self.looks += 1;
            self.missed_segments += look.missed_segments;
            self.dropped_rows += look.dropped_request_rows;
            for incident in look.incidents {
                let mut text = Vec::new();
                incident.write(&mut text).unwrap();
                self.incidents.push(text);
            }
            for served in look.served {
                self.requests.extend(served.requests);
                self.spans.extend(served.spans.unwrap().1.iter().flatten().map(|span| json!(span)));
            }
            if !look.pause.is_zero() {
                return;
            }
        }
    }

    /// What one look has read, the next gives.
    fn catch_up(&mut self) {
        self.look();
        self.look();
    }

    fn restart(&mut self, server: &Server) {
        let saved = serde_json::to_string(&self.follower.checkpoint()).unwrap();
        self.follower = follower(server, Start::At(serde_json::from_str(&saved).unwrap()));
    }

    #[track_caller]
    fn assert_agrees_with_the_whole_trace(&self, server: &Server) {
        let whole =
            Requests::read(&[server.archive()], None, Filter::default(), usize::MAX).unwrap().requests;
        assert_eq!(figures(&self.requests), figures(&whole));

        let mut exported = Vec::new();
        let trace = Trace::read(&[server.archive()], None, Filter::default()).unwrap();
        trace.export(Format::Otlp, &mut exported).unwrap();
        let exported: Value = serde_json::from_slice(&exported).unwrap();
        let exported = exported["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
        let sorted = |spans: &[Value]| {
            let mut texts = Vec::from_iter(spans.iter().map(Value::to_string));
            texts.sort();
            texts
        };
        assert_eq!(self.spans.len(), exported.len());
        sorted(&self.spans).iter().zip(sorted(exported)).for_each(|(live, whole)| assert_eq!(*live, whole));
    }
}

fn figures(requests: &[Request]) -> Vec<String> {
    let of =
        |one: &Request| json!([one.request, one.arrived, one.ttft_ms, one.elapsed_ms, one.parts]).to_string();
    let mut figures = Vec::from_iter(requests.iter().map(of));
    figures.sort();
    figures
}

fn has_phases(span: &Value) -> bool {
    span["attributes"].to_string().contains("phase_ms.mlp")
}

#[test]
fn each_request_is_given_once_over_rotation_and_restarts_with_the_figures_of_the_whole_trace() {
    let mut server = Server::new(2, json!({"world_size": 2}));
    server.segment_bytes = 20_000;
    let mut watcher = Watcher::new(&server);
    let mut random = fastrand::Rng::with_seed(1);
    // An id, and how many of its chunks have run.
    let mut waiting: Vec<(String, u64)> = Vec::new();
    let mut arrivals = 0;
    while arrivals < 150 || !waiting.is_empty() {
        if arrivals < 150 && waiting.len() < 4 {
            // Clients use their ids again.
            let id = format!("id{}", arrivals % 50);
            server.arrive(&id);
            waiting.push((id, 0));
            arrivals += 1;
        }
        let index = random.usize(..waiting.len());
        let (id, chunks) = waiting[index].clone();
        server.chunk(&id, 8 * chunks, 20);
        waiting[index].1 += 1;
        if chunks == 2 || random.bool() {
            server.event(&id, "first_token");
            server.event(&id, "finished");
            waiting.remove(index);
        }
        server.flush();
        watcher.look();
        if random.usize(..10) == 0 {
            watcher.restart(&server);
        }
    }
    watcher.catch_up();
    assert!(server.archive().read_dir().unwrap().count() > server.live().read_dir().unwrap().count() + 10);
    assert_eq!(watcher.requests.iter().filter(|request| request.ttft_ms.is_some()).count(), 150);
    assert_eq!(watcher.spans.iter().filter(|span| has_phases(span)).count(), 150);
    assert_eq!((watcher.dropped_rows, watcher.incidents.len()), (0, 0));
    watcher.assert_agrees_with_the_whole_trace(&server);
}

#[test]
fn a_backlog_is_taken_in_steps_in_which_requests_meet_their_chunks() {
    let mut server = Server::new(2, json!({}));
    (0..4000).for_each(|number| server.serve(&format!("id{number}"), 20));
    server.flush();
    let mut watcher = Watcher::new(&server);
    watcher.catch_up();
    assert!(watcher.looks > 4 && watcher.requests.len() == 4000);
    watcher.assert_agrees_with_the_whole_trace(&server);
}

#[test]
fn without_a_checkpoint_it_can_leave_out_all_that_is_there_already() {
    let mut server = Server::new(1, json!({}));
    server.serve("old", 20);
    server.flush();
    let mut watcher = Watcher { follower: follower(&server, Start::Now), ..Watcher::new(&server) };
    watcher.look();
    server.serve("new", 20);
    server.flush();
    watcher.catch_up();
    assert_eq!(Vec::from_iter(watcher.requests.iter().map(|request| &request.request)), ["new"]);
}

#[test]
fn a_file_that_is_made_again_with_a_longer_head_is_still_followed() {
    let mut server = Server::new(1, json!({}));
    server.flush();
    let mut watcher = Watcher::new(&server);
    watcher.look();
    server.start_files_again();
    server.serve("id", 20);
    server.flush();
    watcher.catch_up();
    assert_eq!(watcher.requests[0].parts.compute_ms, Some(20.0));
}

#[test]
fn a_folder_that_is_out_of_reach_for_a_while_is_not_counted_again() {
    let mut server = Server::new(1, json!({}));
    server.serve("id", 20);
    server.flush();
    server.kill();
    let mut watcher = Watcher::new(&server);
    watcher.follower =
        Follower::new(Arc::new(Disk), vec![server.live()], Start::At(Checkpoint::default()), options(None));
    watcher.catch_up();
    let away = server.live().with_extension("away");
    std::fs::rename(server.live(), &away).unwrap();
    watcher.catch_up();
    std::fs::rename(away, server.live()).unwrap();
    watcher.catch_up();
    assert_eq!(watcher.requests.len(), 1);
}

#[test]
fn segments_that_expire_unread_are_counted() {
    let mut server = Server::new(0, json!({}));
    server.segment_bytes = 1;
    let mut watcher = Watcher::new(&server);
    for number in 0..10 {
        server.serve(&format!("id{number}"), 20);
        server.flush();
        if number == 0 {
            watcher.look();
        }
    }
    watcher.catch_up();
    assert_eq!((watcher.requests.len(), watcher.missed_segments), (4, 6));
}

#[test]
fn requests_that_never_end_take_bounded_room_and_what_is_dropped_is_counted() {
    let mut server = Server::new(0, json!({}));
    (0..20_000).for_each(|number| server.arrive(&format!("lost{number}")));
    server.serve("well", 20);
    server.flush();
    let mut watcher = Watcher::new(&server);
    watcher.catch_up();
    assert_eq!(watcher.requests.len(), 1);
    assert!((5000..39_000).contains(&watcher.dropped_rows), "{}", watcher.dropped_rows);
}

#[test]
fn a_request_that_its_front_end_left_waiting_is_given_once_with_no_first_token() {
    let mut server = Server::new(1, json!({}));
    server.serve("served", 20);
    server.arrive("left");
    server.flush();
    let mut watcher = Watcher::new(&server);
    watcher.catch_up();
    assert_eq!(watcher.requests.len(), 1);
    server.kill();
    for file in server.live().read_dir().unwrap() {
        File::open(file.unwrap().path())
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(60))
            .unwrap();
    }
    watcher.catch_up();
    watcher.restart(&server);
    watcher.catch_up();
    let given = watcher.requests.iter().map(|request| (&*request.request, request.had_first_token));
    assert_eq!(Vec::from_iter(given), [("served", true), ("left", false)]);
}

#[test]
fn ranks_on_other_hosts_are_missed_only_if_they_may_be_another_stage() {
    for (groups, compute_ms) in [(json!({"tp": 0}), Some(20.0)), (json!({"pp": 0}), None)] {
        let mut server = Server::new(1, json!({"world_size": 2, "groups": groups}));
        server.serve("id", 20);
        server.flush();
        let mut watcher = Watcher::new(&server);
        watcher.catch_up();
        assert_eq!(watcher.requests[0].parts.compute_ms, compute_ms);
        assert_eq!(watcher.spans.iter().any(has_phases), compute_ms.is_some());
    }
}

#[test]
fn an_outlier_is_kept_once_as_a_whole_trace_of_the_chunks_around_it() {
    let mut server = Server::new(2, json!({"world_size": 2}));
    server.segment_bytes = 12_000;
    let mut watcher = Watcher::new(&server);
    for step in 0..150 {
        // The first is the warm-up, and the second is too small to matter.
        let ms =
            [(0, 900), (60, 60), (130, 400)].iter().find(|slow| slow.0 == step).map_or(20, |slow| slow.1);
        server.serve(&format!("id{step}"), ms);
        server.flush();
        if step % 10 == 0 && step <= 120 {
            watcher.look();
        }
    }
    // A new follower looks for outliers at once.
    for _ in 0..2 {
        watcher.restart(&server);
        watcher.look();
        (150..250).for_each(|number| server.chunk("long", 8 * number, 20));
        server.flush();
        watcher.catch_up();
    }
    assert_eq!(watcher.incidents.len(), 1);
    let file = server.archive().join("incident.txt");
    std::fs::write(&file, &watcher.incidents[0]).unwrap();

    let report = Trace::read(std::slice::from_ref(&file), None, Filter::default()).unwrap().report();
    assert_eq!((&report.problems[..], report.chunks, &report.ranks[..]), (&[][..], 21, &[0, 1][..]));
    assert_eq!(report.slow_chunks[0].step, 130);
    let requests = Requests::read(&[file], None, Filter::default(), 1).unwrap().requests;
    assert_eq!((&*requests[0].request, requests[0].parts.compute_ms), ("id130", Some(401.0)));
}
