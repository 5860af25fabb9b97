//! Chunks that are left out on purpose.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use testkit::{Process, Running, Trace, eventually, trace_dir};
use trace_runtime::{Member, chunk, flush, note, span};

use crate::record_with;

#[test]
fn separate_processes_pick_the_same_chunks_even_if_they_run_them_in_another_order() {
    let mut job = Running::start(
        2,
        || Process::traced().env("PREFILL_TRACE_SAMPLE", "0.25"),
        |rank| {
            for number in (0..2000).map(|number| if rank == 0 { number } else { 1999 - number }) {
                let _chunk = chunk([Member::prefill(number / 10, number % 10 * 8, 8)]);
                drop(span!("s"));
                note!("n");
            }
        },
    );
    job.ranks.iter_mut().for_each(|rank| assert!(rank.wait().unwrap().success()));
    let trace = Trace::read(job.folder.path());
    let [first, second] = [0, 1].map(|rank| {
        let own = trace.all("chunk.begin").into_iter().filter(|row| row["rank"] == rank);
        own.map(|row| row["members"].to_string()).collect::<BTreeSet<_>>()
    });
    assert!(first == second && (430..570).contains(&first.len()), "{}", first.len());
    assert_eq!((trace.accounts(), trace.count("n")), ((4 * first.len() as u64, 0), 2 * first.len()));
    assert_eq!(trace.column("trace.close", "pt_unsampled_chunks")[0], 2000 - first.len());
    assert_eq!(trace.column("trace.open", "sample"), json!([0.25, 0.25]));
}

#[test]
fn a_sample_of_nothing_records_nothing_in_any_scope() {
    let settings = |settings: &mut trace_runtime::Settings| {
        (settings.sample, settings.scope) = (0.0, trace_runtime::Scope::All)
    };
    let trace = record_with(settings, |_| drop((chunk([Member::decode("A", 5, 1)]), span!("s"))));
    assert_eq!(trace.accounts(), (0, 0));
    assert!(
        trace.rows.iter().all(|row| row["phase"].as_str().unwrap().starts_with("trace.")),
        "{}",
        trace.text
    );
}

#[test]
fn a_pause_is_no_loss_and_names_and_occurrences_go_on_counting() {
    let finished = Process::traced().run(|| {
        let step = |phase| drop((chunk([Member::prefill("A", 0, 8), Member::unnamed(0, 8)]), span!(phase)));
        let await_row = |phase| {
            eventually(|| flush(Duration::from_secs(60)) && Trace::read(&trace_dir()).count(phase) == 1)
        };
        step("before");
        std::fs::write(trace_dir().join("PAUSE"), "").unwrap();
        await_row("trace.pause");
        (0..5).for_each(|_| step("during"));
        std::fs::remove_file(trace_dir().join("PAUSE")).unwrap();
        await_row("trace.resume");
        step("after");
    });
    let trace = finished.trace();
    let hash = |id| trace_runtime::__private::request_hash("run", None, id);
    assert_eq!((trace.accounts(), trace.count("during")), ((4, 0), 0));
    let last = trace.all("chunk.begin")[1];
    assert_eq!([&last["step"], &trace.one("trace.close")["pt_paused_chunks"]], [6, 5]);
    assert_eq!(last["members"][0]["chunk"], format!("{}:0:8:6", hash("A")));
    assert_eq!(last["members"][1]["request"], hash("unnamed-6"));
}
