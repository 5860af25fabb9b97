//! How often the statistics are wrong, over many seeded traces. `--nocapture` prints the rates.

use testkit::Planted;
use trace_report::{Filter, Trace, Verdict};

fn trace(planted: Planted) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    planted.write(folder.path());
    Trace::read(&[folder.path().into()], None, Filter::default()).unwrap()
}

fn share(name: &str, outcomes: impl Iterator<Item = bool>) -> f64 {
    let outcomes: Vec<_> = outcomes.collect();
    let count = outcomes.iter().filter(|&&outcome| outcome).count();
    println!("{name}: {count} of {}", outcomes.len());
    count as f64 / outcomes.len() as f64
}

#[test]
fn a_slopes_interval_holds_the_truth_despite_spikes_and_is_narrow() {
    for (chunks, widest) in [(16, 0.25), (120, 0.05)] {
        let intervals = (0..200).map(|seed| {
            let fit =
                trace(Planted { seed, chunks, ranks: 1, layers: 1, spikes: 0.08, ..Planted::default() })
                    .fit(None);
            let indexer = fit.phases.iter().find(|phase| phase.phase == "indexer").unwrap();
            let truth = Planted::INDEXER_MS_PER_100K * fit.median_chunk_tokens.unwrap()
                / Planted::CHUNK_TOKENS as f64;
            (
                indexer.low_ms_per_100k_prefix.unwrap() / truth,
                indexer.high_ms_per_100k_prefix.unwrap() / truth,
            )
        });
        let intervals: Vec<_> = intervals.collect();
        let held = share(
            &format!("{chunks} chunks, held"),
            intervals.iter().map(|&(low, high)| low <= 1.0 && 1.0 <= high),
        );
        let narrow = share("narrow", intervals.iter().map(|&(low, high)| high - low < widest));
        assert!(held >= 0.9 && narrow >= 0.9, "{held} {narrow}");
    }
}

#[test]
fn two_runs_of_the_same_thing_rarely_differ_however_many_phases_they_have() {
    for (chunks, extra_phases, drift, most) in
        [(120, 0, 0.0, 0.02), (120, 60, 0.0, 0.02), (12, 60, 0.0, 0.03), (120, 10, 0.03, 0.1)]
    {
        let run = |seed| {
            trace(Planted {
                seed,
                chunks,
                extra_phases,
                drift,
                layers: 1,
                spikes: 0.03,
                ..Planted::default()
            })
        };
        let runs: Vec<_> = (0..21).map(run).collect();
        let pairs = runs
            .iter()
            .enumerate()
            .flat_map(|(at, base)| runs[..at].iter().map(move |new| base.diff(new, 1.0)));
        let alarms = pairs.map(|diff| {
            assert!(diff.matched_chunks as u64 >= chunks / 2, "{}", diff.matched_chunks);
            diff.phases.iter().any(|change| change.verdict != Verdict::Same)
        });
        assert!(
            share(&format!("{chunks} chunks, {} phases, drift {drift}", extra_phases + 5), alarms) <= most
        );
    }
}

#[test]
fn a_regression_of_a_twentieth_is_found_and_its_interval_holds() {
    let changes = (0..100).map(|seed| {
        let base = Planted { seed, spikes: 0.03, ..Planted::default() };
        let new = Planted {
            seed: seed + 1000,
            slowdown: |phase, _, _, _, _| if phase == "indexer" { 1.05 } else { 1.0 },
            ..base
        };
        trace(base)
            .diff(&trace(new), 1.0)
            .phases
            .into_iter()
            .find(|change| change.phase == "indexer")
            .unwrap()
    });
    let changes: Vec<_> = changes.collect();
    assert!(share("found", changes.iter().map(|change| change.verdict == Verdict::Slower)) >= 0.9);
    assert!(
        share(
            "held",
            changes.iter().map(|change| change.low_percent < Some(5.0) && change.high_percent > Some(5.0))
        ) >= 0.95
    );
}
