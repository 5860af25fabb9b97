//! How often the top cause is right, over seeded jobs with one planted fault each. `--nocapture` prints the table
//! of `docs/causes.md`. `CAUSES_SEED` draws other jobs, and `CAUSES_ROUNDS` more of them.

use std::collections::BTreeMap;

use testkit::{CAUSES, Fleet, Truth};
use trace_report::{Cause, Filter, Trace};

const RANKS: [usize; 10] = [1, 2, 2, 4, 4, 8, 8, 16, 64, 512];
/// A false alarm is rarer than a miss, so it takes more runs to see.
const HEALTHY_RUNS_PER_FAULTY: u64 = 5;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

struct Run {
    ranks: usize,
    on_gpu: bool,
    is_right: bool,
}

fn causes(fleet: &Fleet) -> Vec<Cause> {
    let folder = tempfile::tempdir().unwrap();
    fleet.write(folder.path());
    Trace::read(&[folder.path().into()], None, Filter::default()).unwrap().report().causes
}

/// It may leave a stall's place unsaid, but must never name a wrong one.
fn is_right(found: &Cause, planted: &str, truth: &Truth) -> bool {
    let needs_ranks = truth.ranks.is_some() && planted != "slow_chunk";
    let needs_phase = truth.phase.is_some() && matches!(planted, "slow_rank" | "slow_layer" | "uneven_phase");
    let layer = found.layer.as_ref().map(ToString::to_string);
    serde_json::json!(found.cause) == planted
        && (found.ranks == truth.ranks || (found.ranks.is_none() && !needs_ranks))
        && (found.phase.as_deref() == truth.phase || (found.phase.is_none() && !needs_phase))
        && (layer == truth.layer.map(|layer| layer.to_string())
            || (layer.is_none() && planted != "slow_layer"))
}

/// With no cause, the jobs are healthy.
fn runs(planted: Option<&str>, rounds: u64) -> Vec<Run> {
    let row = CAUSES.iter().position(|cause| Some(*cause) == planted).map_or(0, |index| index as u64 + 1);
    let mut seed = (setting("CAUSES_SEED", 0) * 100 + row) * 100_000;
    let mut runs = Vec::new();
    for ranks in (0..rounds * setting("CAUSES_ROUNDS", 1)).flat_map(|_| RANKS) {
        for on_gpu in [true, false] {
            seed += 1;
            let Some(fleet) = Fleet::random(seed, ranks, on_gpu, planted) else { continue };
            let found = causes(&fleet);
            let truth = fleet.truth();
            let is_right = match planted {
                Some(planted) => found.first().is_some_and(|top| is_right(top, planted, &truth)),
                None => found.is_empty(),
            };
            if !is_right {
                eprintln!(
                    "seed {seed}, {ranks} ranks, GPU {on_gpu}: {planted:?} {truth:?}, found {:?}",
                    found.first()
                );
            }
            runs.push(Run { ranks, on_gpu, is_right });
        }
    }
    runs
}

fn print_row<'a>(name: &str, runs: impl Iterator<Item = &'a Run> + Clone) {
    let cell = |on_gpu| {
        let own = runs.clone().filter(|run| run.on_gpu == on_gpu);
        match own.clone().count() {
            0 => "-".into(),
            count => format!("{} of {count}", own.filter(|run| run.is_right).count()),
        }
    };
    println!("| {name} | {} | {} |", cell(true), cell(false));
}

fn share_right<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> f64 {
    runs.clone().filter(|run| run.is_right).count() as f64 / runs.count() as f64
}

#[test]
fn the_top_cause_is_the_planted_one() {
    let by_cause: BTreeMap<_, _> = CAUSES.into_iter().map(|cause| (cause, runs(Some(cause), 1))).collect();
    for cause in CAUSES {
        print_row(&format!("`{cause}`"), by_cause[cause].iter());
    }
    let all = by_cause.values().flatten();
    print_row("All of these", all.clone());
    print_row("Those with 512 ranks", all.clone().filter(|run| run.ranks == 512));
    assert!(share_right(all) >= 0.95);
    for (cause, runs) in &by_cause {
        assert!(share_right(runs.iter()) >= 0.75, "{cause}");
    }
}

#[test]
fn a_healthy_job_gets_no_cause() {
    let runs = runs(None, HEALTHY_RUNS_PER_FAULTY);
    print_row("No fault, and no cause", runs.iter());
    assert!(share_right(runs.iter()) >= 0.98);
}
