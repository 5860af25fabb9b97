//! `diff` on changes that like chunks do not show, and on waiting.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::job::{Rank, jitter, pipeline};
use crate::{assert_near, of_phase, run, screen};

#[derive(Clone, Copy)]
struct Server {
    prompts: usize,
    length: u64,
    budget: u64,
    /// Of each prompt but the first.
    cached: u64,
    gap_ms: f64,
    idle_ms: f64,
}

const USUAL: Server =
    Server { prompts: 12, length: 8192, budget: 2048, cached: 0, gap_ms: 0.0, idle_ms: 0.0 };

impl Server {
    fn write(self, folder: &Path) {
        let mut rank = Rank::alone();
        for request in 0..self.prompts {
            let first = if request == 0 { 0 } else { self.cached };
            for prefix in (first..self.length).step_by(self.budget as usize) {
                rank.now_ms += if prefix == first { self.idle_ms } else { self.gap_ms };
                let new = self.budget.min(self.length - prefix);
                rank.chunk(
                    request,
                    prefix,
                    new,
                    &[("attention", (20.0 + new as f64 / 100.0) * jitter(prefix + request as u64))],
                );
            }
        }
        rank.write(folder);
    }
}

fn both(base: impl FnOnce(&Path), new: impl FnOnce(&Path)) -> TempDir {
    let folder = TempDir::new().unwrap();
    base(&folder.path().join("base"));
    new(&folder.path().join("new"));
    folder
}

fn servers(base: Server, new: Server) -> TempDir {
    both(|folder| base.write(folder), |folder| new.write(folder))
}

/// The JSON, the text on one line, and the exit status of a gate at 10%.
fn compare(folder: &TempDir) -> (Value, String, i32) {
    let gated = run(folder.path(), "diff base new --json --fail-over 10");
    let text = screen(folder.path(), "diff base new").split_whitespace().collect::<Vec<_>>().join(" ");
    (gated.json(), text, gated.code)
}

#[test]
fn a_smaller_token_budget_is_slower_although_no_chunk_can_be_paired() {
    let folder = servers(USUAL, Server { budget: 256, ..USUAL });
    let (diff, text, code) = compare(&folder);
    let workload = &diff["workload"];
    assert_eq!(json!([workload["verdict"], workload["paired_percent"], code]), json!(["slower", 0.0, 1]));
    assert_near(&workload["delta_percent"], 100.0 * (8.0 * 22.56 / 40.48 - 1.0), 0.02);
    assert!(text.contains("They ran in 384 chunks, from 48."), "{text}");
    for (arguments, code) in [
        ("base new --fail-over 400", 0),
        ("new base --fail-over 0", 0),
        ("base new --fail-over 10 --phase attention", 2),
    ] {
        assert_eq!(run(folder.path(), &format!("diff {arguments}")).code, code, "{arguments}");
    }
    let repeated = run(folder.path(), "diff base new base new --json").json();
    assert_eq!(
        json!([repeated["workload"]["verdict"], repeated["workload"]["new"]["requests"]]),
        json!(["slower", 24])
    );
}

#[test]
fn a_dead_prefix_cache_is_slower_and_is_said_to_be_why() {
    let (diff, text, code) = compare(&servers(Server { cached: 6144, ..USUAL }, USUAL));
    let tokens = |side: &str| {
        json!(["requests", "computed_tokens", "cached_tokens"].map(|key| &diff["workload"][side][key]))
    };
    assert_eq!(
        [tokens("base"), tokens("new")],
        [json!([12, 8192 + 11 * 2048, 11 * 6144]), json!([12, 12 * 8192, 0])]
    );
    assert!(
        code == 1 && text.contains("Cache hits went from 69% to 0%, so 12 requests computed 3.2 times"),
        "{text}"
    );
    assert_eq!(of_phase(&diff["phases"], "attention")["verdict"], "same");
}

#[test]
fn time_between_a_prompts_chunks_is_slower_and_time_with_no_prompt_is_not() {
    let (diff, text, code) = compare(&servers(USUAL, Server { gap_ms: 150.0, ..USUAL }));
    assert_eq!(
        json!([diff["workload"]["verdict"], diff["causes"][0]["cause"], code]),
        json!(["slower", "between_chunks", 1])
    );
    assert_near(&diff["causes"][0]["ms"], 12.0 * 3.0 * 150.0, 0.01);
    assert!(text.contains("ran no chunk in 74% of that time, from 0%"), "{text}");

    let (diff, _, code) = compare(&servers(USUAL, Server { idle_ms: 5000.0, ..USUAL }));
    assert_eq!(json!([diff["workload"]["verdict"], diff["causes"], code]), json!(["same", [], 0]));
    assert_near(&diff["workload"]["new"]["elapsed_ms"], 11.0 * 5000.0 + 48.0 * 40.48, 0.01);
    assert_near(&diff["workload"]["new"]["busy_ms"], 48.0 * 40.48, 0.01);
}

#[test]
fn what_was_wrong_before_is_not_new() {
    let stalling = Server { gap_ms: 150.0, ..USUAL };
    assert_eq!(compare(&servers(stalling, stalling)).0["causes"], json!([]));
}

#[test]
fn stages_that_stop_overlapping_are_slower() {
    let (diff, text, code) =
        compare(&both(|at| pipeline(at, &[30.0; 4], true), |at| pipeline(at, &[30.0; 4], false)));
    assert_near(&diff["workload"]["delta_percent"], 300.0, 0.01);
    assert!(code == 1 && text.contains("ran no chunk in 75% of that time, from 11%"), "{text}");
}

#[test]
fn unlike_prompts_give_no_verdict_and_a_sliver_is_never_the_same() {
    let (diff, text, code) =
        compare(&servers(Server { length: 2048, ..USUAL }, Server { length: 80_000, ..USUAL }));
    let workload = &diff["workload"];
    assert_eq!(
        json!([workload["verdict"], workload["reason"], workload["delta_percent"], code]),
        json!(["unknown", "other_prompts", null, 0])
    );
    assert_near(&workload["paired_percent"], 2.5, 0.05);
    assert!(text.contains("too little") && !text.contains(" same,") && !text.contains(" same -"), "{text}");
}

#[test]
fn a_phase_that_goes_from_a_tenth_of_the_chunks_to_all_is_slower() {
    let write = |every: u64| {
        move |folder: &Path| {
            let mut rank = Rank::alone();
            for step in 0..100 {
                let work = [("attention", 40.0 * jitter(step + every)), ("kv.load", 20.0 * jitter(step))];
                rank.chunk(step as usize, 0, 2048, &work[..1 + usize::from(step * step % 97 % every == 0)]);
            }
            rank.write(folder);
        }
    };
    let (diff, text, code) = compare(&both(write(10), write(1)));
    assert_eq!(json!([of_phase(&diff["phases"], "kv.load")["verdict"], code]), json!(["slower", 1]));
    assert!(text.contains("- kv.load is"), "{text}");
}

#[test]
fn a_wait_is_charged_to_the_rank_and_not_to_the_collective() {
    let write = |extra_ms: f64| {
        move |folder: &Path| {
            for number in 0..2 {
                let mut rank = Rank::new(number, json!({}));
                let (own_ms, wait_ms) = if number == 1 { (extra_ms, 0.0) } else { (0.0, extra_ms) };
                for step in 0..30 {
                    let work = [
                        ("attention", 12.0 * jitter(step)),
                        ("", 60.0 + own_ms),
                        ("collective.all_reduce", 2.0 + wait_ms),
                    ];
                    rank.chunk(step as usize / 6, step % 6 * 2048, 2048, &work);
                }
                // As they are when copied from two machines.
                rank.write(&folder.join(format!("host{number}")));
            }
        }
    };
    let (diff, text, _) = compare(&both(write(0.0), write(30.0)));
    let all_reduce = of_phase(&diff["phases"], "collective.all_reduce");
    assert_eq!(
        json!([all_reduce["verdict"], all_reduce["new_ms"], all_reduce["new_wait_ms"]]),
        json!(["same", 2.0, 15.0])
    );
    let cause = &diff["causes"][0];
    assert_eq!(
        json!([cause["cause"], cause["ranks"], cause["phase"]]),
        json!(["slow_rank", [1], "chunk.total"])
    );
    assert!(
        text.contains("Work with no probe takes 15.0 ms more") && !text.contains("all_reduce is"),
        "{text}"
    );
}
