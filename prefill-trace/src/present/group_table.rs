//! The table that sets ranks, or layers, side by side.

use std::collections::BTreeMap;

use trace_report::{Clock, PhaseSummary};
use trace_runtime::__private::schema::phase::is_collective;

use super::document::{Document, Table};
use super::figures::*;

const PHASE_COLUMNS: usize = 3;

/// A rank or a layer.
pub(super) struct Group<'a> {
    pub(super) name: String,
    pub(super) phases: &'a [PhaseSummary],
}

impl Group<'_> {
    /// `None` if it has no such phase on that clock.
    fn self_ms(&self, clock: Clock, counts: impl Fn(&str) -> bool) -> Option<f64> {
        let phases = self.phases.iter().filter(|phase| phase.clock == clock && counts(&phase.phase));
        phases.map(|phase| phase.self_ms).reduce(|a, b| a + b)
    }

    fn own_work_ms(&self, clock: Clock) -> Option<f64> {
        self.self_ms(clock, |phase| !is_collective(phase))
    }
}

/// A row for each group, and a column for each of the phases that differ most between them.
pub(super) fn group_table(document: &mut Document, noun: &str, groups: &[Group<'_>], clock: Clock) {
    let mut groups: Vec<_> =
        groups.iter().filter(|group| group.phases.iter().any(|phase| phase.clock == clock)).collect();
    if groups.len() < 2 {
        return;
    }
    let columns = most_different_phases(&groups, clock);
    let mut scope = format!("by {noun}, in self ms, with the phases that differ most");
    if groups.len() > MAX_ROWS {
        scope = format!(
            "in the {MAX_ROWS} busiest of {} {noun}s, in self ms; --by {noun} shows all",
            groups.len()
        );
        let busy_ms = |group: &Group<'_>| group.own_work_ms(clock).unwrap_or(0.0);
        groups.sort_by(|a, b| busy_ms(b).total_cmp(&busy_ms(a)));
        groups.truncate(MAX_ROWS);
    }
    let row = |group: &&Group<'_>| {
        let mut times = vec![group.own_work_ms(clock), group.self_ms(clock, is_collective)];
        times.extend(columns.iter().map(|column| group.self_ms(clock, |phase| phase == *column)));
        [group.name.clone()].into_iter().chain(times.into_iter().map(|time| or_dash(time, ms))).collect()
    };
    let header =
        [noun, "own work", "collectives"].into_iter().chain(columns.iter().map(|phase| owner(phase)));
    document.table(title(clock, &scope), Table::new(header, groups.iter().map(row)));
}

fn most_different_phases<'a>(groups: &[&Group<'a>], clock: Clock) -> Vec<&'a str> {
    struct Extremes {
        min_ms: f64,
        max_ms: f64,
    }
    let mut by_phase = BTreeMap::new();
    for phase in groups.iter().flat_map(|group| group.phases) {
        if phase.clock == clock && !is_collective(&phase.phase) {
            let extremes =
                by_phase.entry(&*phase.phase).or_insert(Extremes { min_ms: f64::INFINITY, max_ms: 0.0 });
            extremes.min_ms = extremes.min_ms.min(phase.self_ms);
            extremes.max_ms = extremes.max_ms.max(phase.self_ms);
        }
    }
    let largest_ms = by_phase.values().map(|extremes| extremes.max_ms).fold(0.0, f64::max);
    let mut phases = Vec::from_iter(by_phase);
    phases.retain(|(_, extremes)| extremes.max_ms >= largest_ms / 100.0);
    let spread = |extremes: &Extremes| extremes.max_ms - extremes.min_ms;
    phases.sort_by(|(_, a), (_, b)| spread(b).total_cmp(&spread(a)).then(b.max_ms.total_cmp(&a.max_ms)));
    phases.into_iter().take(PHASE_COLUMNS).map(|(phase, _)| phase).collect()
}
