//! The layout of `diff`.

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
    let left_out = (diff.left_out_chunks > 0)
        .then(|| format!(" Left out {} as damaged or failed.", diff.left_out_chunks));
    let compared = format!(
        "Compared {} of like shape, from {} chunks in the base and {} in the new run{}.{}",
        counted(diff.matched_chunks, "pair"),
        diff.base_chunks,
        diff.new_chunks,
        if diff.run_pairs > 1 { format!(", over {} pairs of runs", diff.run_pairs) } else { String::new() },
        left_out.unwrap_or_default()
    );
    document.list(&compared, findings(diff));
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

fn findings(diff: &Diff) -> Vec<String> {
    if diff.phases.iter().all(|change| change.low_percent.is_none()) {
        return vec![
            "That is too few to judge. Run the same prompts, with the same chunk size and clock, in both."
                .into(),
        ];
    }
    let by = |change: &PhaseChange| {
        format!("{:.1}% {}", change.delta_percent.unwrap_or(0.0).abs(), word(change.verdict))
    };
    let total =
        diff.phases.iter().find(|change| change.phase == "chunk.total").map(|total| match total.verdict {
            Verdict::Same => format!(
                "Chunks take the same time, as far as can be told: the change is within {}%.",
                interval(total)
            ),
            _ => format!("Chunks are {}.", by(total)),
        });
    let culprit = |(verdict, sign): (Verdict, f64)| {
        let changed =
            diff.phases.iter().filter(|change| change.verdict == verdict && change.phase != "chunk.total");
        let clock = changed.clone().next()?.clock;
        // The others wait in a collective for as long as one rank is slower elsewhere.
        let blame = |change: &PhaseChange| {
            sign * change.self_delta_ms * if is_collective(&change.phase) { 0.1 } else { 1.0 }
        };
        let most =
            changed.filter(|change| change.clock == clock).max_by(|a, b| blame(a).total_cmp(&blame(b)))?;
        Some(format!(
            "{} is {}: {} ms a chunk, from {}.",
            most.phase,
            by(most),
            ms(most.new_ms),
            ms(most.base_ms)
        ))
    };
    let culprits: Vec<_> =
        [(Verdict::Slower, 1.0), (Verdict::Faster, -1.0)].into_iter().filter_map(culprit).collect();
    let quiet = culprits.is_empty().then(|| "No probe's change can be told from noise.".into());
    let caution = (diff.run_pairs == 1 && !culprits.is_empty()).then(|| {
        "That is one pair of runs. Unless the machine's speed is steady, give five pairs or more.".into()
    });
    total.into_iter().chain(culprits).chain(quiet).chain(caution).collect()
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
