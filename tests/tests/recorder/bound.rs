use std::panic::catch_unwind;

use serde_json::json;
use trace_runtime::{Mode, chunk, span, try_span};

use crate::{record_with, request};

#[test]
fn the_fourth_open_span_is_refused_and_the_three_still_arrive() {
    let trace = record_with(
        |settings| settings.limit = 3,
        |_| {
            let _chunk = chunk(request());
            let open: Vec<_> = (0..3).map(|layer| span!("open", layer)).collect();
            assert!(try_span!("fourth").unwrap_err().to_string().contains("bound exceeded"));
            let panic = catch_unwind(|| drop(span!("fourth"))).unwrap_err();
            assert!(panic.downcast_ref::<String>().unwrap().contains("bound exceeded"));
            drop(open);
            drop(span!("later"));
        },
    );
    assert_eq!(trace.column("open", "layer"), json!([0, 1, 2]));
    assert_eq!(trace.one("later")["parent"], trace.one("chunk.total")["event"]);
    assert_eq!(trace.accounts(), (5, 0));
}

#[test]
fn a_refusal_during_a_panic_is_counted_and_does_not_abort() {
    struct TracedDrop;
    impl Drop for TracedDrop {
        fn drop(&mut self) {
            let _span = span!("cleanup");
        }
    }
    let trace = record_with(
        |settings| settings.limit = 1,
        |_| {
            let _chunk = chunk(request());
            let _only = span!("only");
            catch_unwind(|| (TracedDrop, span!("refused"))).map(drop).unwrap_err();
        },
    );
    assert_eq!(trace.accounts(), (2, 1));
}

#[test]
fn a_million_host_spans_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path().to_owned();
    record_with(
        |settings| settings.dir = dir,
        |_| {
            let _chunk = chunk(request());
            (0..1_000_000).for_each(|_| drop(span!("s")));
        },
    );
    let text =
        std::fs::read_to_string(folder.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    assert_eq!(text.lines().filter(|line| line.starts_with(r#"{"phase":"s","#)).count(), 1_000_000);
    assert!(text.contains("\"written\":1000001,\"lost\":0,") && !text.contains("failed"));
}

fn flood(mode: Mode) -> (u64, u64) {
    let engine = |recorder: &trace_runtime::Recorder| {
        let work = || {
            for _ in 0..500 {
                let _chunk = recorder.chunk(request());
                (0..9).for_each(|_| drop(span!("s")));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    };
    record_with(|settings| (settings.limit, settings.mode) = (4, mode), engine).accounts()
}

#[test]
fn threads_that_race_for_a_small_queue_are_never_refused_for_complete_spans() {
    assert_eq!(flood(Mode::Strict), (20_000, 0));
}

#[test]
fn serve_mode_accounts_for_every_span_of_a_flood() {
    let (written, lost) = flood(Mode::Serve);
    assert_eq!(written + lost, 20_000);
}

#[test]
fn serve_mode_drops_what_strict_mode_refuses_and_then_whole_chunks() {
    let trace = record_with(
        |settings| (settings.limit, settings.mode) = (1, Mode::Serve),
        |_| {
            let _chunk = chunk(request());
            let _only = span!("only");
            drop(try_span!("dropped").unwrap());
            let _whole = chunk(request());
            let _inside = span!("dropped");
        },
    );
    assert_eq!((trace.accounts(), trace.count("chunk.begin")), ((2, 3), 1));
    assert!(
        trace.rows.contains(
            &json!({"phase": "trace.gap", "rank": 0, "step": 0, "reason": "queue_full", "spans": 1})
        )
    );
}
