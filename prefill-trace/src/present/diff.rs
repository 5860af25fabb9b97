//! The layout of `diff`.

use trace_report::__private::{Conclusion, conclusion};
use trace_report::{Diff, PhaseChange, Verdict};

use super::document::{Document, Table};
use super::figures::*;

pub(crate) fn diff(diff: &Diff) -> Document {
    let mut document = opening(diff);
    tables(&mut document, diff);
    document
}

pub(super) fn opening(diff: &Diff) -> Document {
    let mut document = Document::default();
    document.problems(&diff.problems);
    let mut compared = format!(
        "Compared {} of like shape, from {} chunks in the base and {} in the new run",
        counted(diff.matched_chunks, "pair"),
        diff.base_chunks,
        diff.new_chunks
    );
    if diff.run_pairs > 1 {
        compared += &format!(", over {} pairs of runs", diff.run_pairs);
    }
    compared += ".";
    if diff.left_out_chunks > 0 {
        compared += &format!(" Left out {} as damaged or failed.", diff.left_out_chunks);
    }
    document.list(&compared, findings(diff));
    let changes = diff.setup_changes.iter();
    let changes = changes.map(|change| format!("{}: from {} to {}", change.setting, change.base, change.new));
    document.list("The setup changed:", changes.collect());
    document
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Same => "same",
    }
}

fn interval(change: &PhaseChange) -> String {
    or_dash(change.low_percent.zip(change.high_percent), |(low, high)| format!("{low:+.1} to {high:+.1}"))
}

fn size_and_verdict(change: &PhaseChange) -> String {
    format!("{:.1}% {}", change.delta_percent.unwrap_or(0.0).abs(), word(change.verdict))
}

fn findings(diff: &Diff) -> Vec<String> {
    let Some(Conclusion { total, culprits, needs_repeats }) = conclusion(diff) else {
        return vec![
            "That is too few to judge. Run the same prompts, with the same chunk size and clock, in both."
                .into(),
        ];
    };
    let mut sentences = Vec::new();
    if let Some(total) = total {
        sentences.push(match total.verdict {
            Verdict::Same => format!(
                "Chunks take the same time, as far as can be told: the change is within {}%.",
                interval(total)
            ),
            _ => format!("Chunks are {}.", size_and_verdict(total)),
        });
    }
    for culprit in &culprits {
        sentences.push(format!(
            "{} is {}: {} ms a chunk, from {}.",
            culprit.phase,
            size_and_verdict(culprit),
            ms(culprit.new_ms),
            ms(culprit.base_ms)
        ));
    }
    if culprits.is_empty() {
        sentences.push("No probe's change can be told from noise.".into());
    }
    if needs_repeats {
        sentences.push(
            "That is one pair of runs. Unless the machine's speed is steady, give five pairs or more.".into(),
        );
    }
    sentences
}

pub(super) fn tables(document: &mut Document, diff: &Diff) {
    for clock in CLOCKS {
        let rows = diff.phases.iter().filter(|change| change.clock == clock).map(|change| {
            vec![
                change.phase.clone(),
                ms(change.base_ms),
                ms(change.new_ms),
                or_dash(change.delta_percent, |delta| format!("{delta:+.1}")),
                interval(change),
                if change.low_percent.is_some() { word(change.verdict) } else { "too few" }.into(),
                or_dash(change.share_of_change_percent, |share| format!("{share:.0}")),
            ]
        });
        let header = ["phase", "base ms", "new ms", "change %", "interval %", "verdict", "% of change"];
        document.table(title(clock, "per chunk and rank"), Table::new(header, rows));
    }
    for (run, phases) in [("base", &diff.only_in_base), ("new run", &diff.only_in_new)] {
        if !phases.is_empty() {
            document.say(format!(
                "Not compared, since only the {run} has them on their clock: {}",
                some_of(phases)
            ));
        }
    }
}
