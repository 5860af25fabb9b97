use std::time::Duration;

use serde_json::Value;
use testkit::{Process, Trace, trace_dir};
use trace_runtime::{Mode, chunk, flush, span};

use crate::{record_with, request};

fn capped() -> Process {
    Process::traced().env("PREFILL_TRACE_MODE", "serve").env("PREFILL_TRACE_MAX_BYTES", "0.25 MiB")
}

/// 20 chunks of 501 spans, each of which lies in several segments.
fn work(mut after_each: impl FnMut()) {
    for _ in 0..20 {
        let _chunk = chunk(request());
        (0..500).for_each(|_| drop(span!("s")));
        assert!(flush(Duration::from_secs(60)));
        after_each();
    }
}

#[test]
fn the_newest_segments_stay_under_the_cap_and_each_stands_alone() {
    let finished = capped().run(|| work(|| assert!(Trace::read(&trace_dir()).text.len() <= 256 << 10)));
    let read = |file| {
        Vec::<Value>::from_iter(
            std::fs::read_to_string(file).unwrap().lines().map(|line| line.parse().unwrap()),
        )
    };
    let mut segments: Vec<_> = finished.trace().files.iter().map(|file| (file.clone(), read(file))).collect();
    segments.sort_by_key(|(_, rows)| rows[0]["segment"].as_u64());
    let first = &segments[0].1[0];
    let mut written = first["written"].as_u64().unwrap();
    for ((file, rows), number) in segments.iter().zip(first["segment"].as_u64().unwrap()..) {
        assert!(file.ends_with(format!("prefill-r0-p{}.{number}.jsonl", first["pid"])));
        assert!(
            rows[0]["phase"] == "trace.open"
                && rows[0]["written"] == written
                && rows[0]["unix_ns"] == first["unix_ns"]
        );
        for (at, span) in rows.iter().enumerate().filter(|(_, row)| row["wall_ms"].is_f64()) {
            assert!(
                rows[..at].iter().any(|row| row["phase"] == "chunk.begin" && row["step"] == span["step"])
            );
            written += 1;
        }
    }
    assert!(written == 20 * 501 && segments.len() >= 7 && finished.trace().text.len() > 200 << 10);
}

#[test]
fn it_deletes_no_file_that_is_not_its_own() {
    let finished = capped().run(|| {
        let named = |rest: &str| trace_dir().join(format!("prefill-r0-p{}{rest}", std::process::id()));
        drop(chunk(request()));
        assert!(flush(Duration::from_secs(60)));
        // An operator keeps the first segment, and others' files have its name and a later one.
        std::fs::rename(named(".jsonl"), named(".kept")).unwrap();
        for foreign in [named(".jsonl"), named(".3.jsonl"), trace_dir().join("prefill-r0-p1.1.jsonl")] {
            std::fs::write(foreign, "{\"phase\":\"foreign\"}\n").unwrap();
        }
        work(|| {});
        assert!(named(".kept").exists());
    });
    assert_eq!(finished.trace().count("foreign"), 3);
}

#[test]
fn strict_mode_keeps_everything_in_one_file() {
    let trace = record_with(
        |settings| (settings.mode, settings.max_bytes) = (Mode::Strict, 16 << 10),
        |_| work(|| {}),
    );
    assert_eq!((trace.files.len(), trace.accounts()), (1, (20 * 501, 0)));
}
