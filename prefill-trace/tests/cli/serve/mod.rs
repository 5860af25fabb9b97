//! `prefill-trace serve`, and the commands that read from it.

mod access;
mod failing_hosts;
mod hosts;
mod kept;
mod metrics;
mod routes;
mod rows;

use std::time::Duration;

use testkit::{Process, Running, eventually, trace_dir};
use trace_runtime::{Member, RequestEvent, chunk, flush, request, span};

/// Two ranks that have served five requests, `r0` to `r4`, of two chunks each, and have exited.
fn finished_job() -> Running {
    let mut job = Running::start(2, Process::traced, |rank| {
        for id in ["r0", "r1", "r2", "r3", "r4"] {
            let note = |event| {
                if rank == 0 {
                    request(id, event);
                }
            };
            note(RequestEvent::Arrived);
            note(RequestEvent::Queued);
            meet(rank, &format!("{id}-queued"));
            for prefix in [0, 8] {
                let _chunk = chunk([Member::prefill(id, prefix, 8)]);
                drop(span!("attention", layer = 0));
                drop(span!("mlp", layer = 0));
            }
            meet(rank, &format!("{id}-computed"));
            note(RequestEvent::FirstToken);
            note(RequestEvent::Finished);
        }
        assert!(flush(Duration::from_secs(60)));
    });
    job.ranks.iter_mut().for_each(|rank| assert!(rank.wait().unwrap().success()));
    job
}

/// Waits until the other rank has come to the same place.
fn meet(rank: u32, place: &str) {
    std::fs::create_dir_all(trace_dir().join(format!(".{place}-{rank}"))).unwrap();
    eventually(|| trace_dir().join(format!(".{place}-{}", 1 - rank)).exists());
}
