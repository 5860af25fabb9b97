//! Finds deaths, stalls and outliers, and the chunks around each.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Look;
use super::feed::Feed;
use super::folder::Folder;
use super::incident::{Incident, IncidentKind};
use super::pieces::{self, Piece};
use crate::analysis::batches::AllBatches;
use crate::analysis::causes::diagnose;
use crate::analysis::causes::slow_chunks::SlowChunk;
use crate::analysis::collectives::waits;
use crate::model::control::Identity;
use crate::model::filter::Filter;
use crate::watch::RankState;
use crate::watch::launches::{LaunchStatus, launch_statuses};

const CHUNKS_BEFORE: usize = 16;
const CHUNKS_AFTER: usize = 4;
/// Of the chunks that a report lists as slow, an outlier is one that is past both of these.
const OUTLIER_FACTOR: f64 = 1.5;
const OUTLIER_EXCESS_MS: f64 = 100.0;
/// Outliers are looked for this often, or after so many chunks that older ones would be forgotten.
const OUTLIER_INTERVAL: Duration = Duration::from_secs(5);
const OUTLIER_CHUNKS: usize = 100;
/// A rank that was killed while idle is dead only if its peers outlive it by a second.
const DEATH_DELAY: Duration = Duration::from_millis(1500);
/// How long after a death or a stall the peers' chunks are kept.
const AFTERMATH_NS: u64 = 5 * super::SECOND_NS;

pub(super) struct Detector {
    stall_after: Duration,
    states_read: Option<Instant>,
    outliers_sought: Option<Instant>,
}

impl Detector {
    pub(super) fn new(stall_after: Duration) -> Self {
        Self { stall_after, states_read: None, outliers_sought: None }
    }

    pub(super) fn detect(&mut self, folder: &mut Folder, is_behind: bool, look: &mut Look) {
        let is_due = |last: Option<Instant>, interval| last.is_none_or(|last| last.elapsed() >= interval);
        let is_urgent = |feed: &Feed| feed.unjudged_chunks >= OUTLIER_CHUNKS || feed.is_over();
        let unjudged = || folder.active().filter(|feed| has_unjudged_chunks(feed));
        if unjudged().any(|feed| is_urgent(feed) || is_due(self.outliers_sought, OUTLIER_INTERVAL)) {
            self.outliers_sought = Some(Instant::now());
            find_outliers(folder, look);
        }
        for feed in folder.active_mut() {
            feed.progress.is_end_judged |= feed.is_closed || feed.open.is_front_end;
        }
        if is_behind {
            return;
        }

        // Reading the states takes far longer than a look, so it waits for a sign.
        let may_be_stalled =
            |feed: &Feed| !feed.progress.is_end_judged && feed.released.is_none() && !feed.has_moved;
        let has_ended = folder.active().any(has_just_ended);
        if has_ended
            || (folder.active().any(may_be_stalled) && is_due(self.states_read, self.stall_after / 3))
        {
            self.states_read = Some(Instant::now());
            self.find_deaths_and_stalls(folder, look);
        }
    }

    fn find_deaths_and_stalls(&self, folder: &mut Folder, look: &mut Look) {
        let ended: BTreeSet<_> =
            folder.active().filter(|feed| has_just_ended(feed)).map(|feed| feed.open.identity()).collect();
        let is_known_stall = |identity: &Identity| {
            folder.feeds.get(identity).is_some_and(|feed| feed.progress.stalled_ns.is_some())
        };
        let news = |launch: &LaunchStatus| {
            let ranks_in = |state| launch.ranks().filter(move |(_, rank)| rank.state == state);
            if let Some((identity, _)) =
                ranks_in(RankState::Dead).find(|(identity, _)| ended.contains(identity))
            {
                return Some((IncidentKind::Death, identity.clone()));
            }
            // Ranks that wait for a dead or stalled one belong to its incident.
            let is_explained = launch.ranks().any(|(identity, rank)| {
                rank.state == RankState::Stalled && is_known_stall(identity)
                    || rank.state == RankState::Dead && launch.has_only_waiting_stalls()
            });
            let is_suspect = |rank| launch.status.suspect_ranks.contains(rank);
            let first = ranks_in(RankState::Stalled).min_by_key(|(_, rank)| !is_suspect(&rank.rank));
            first.filter(|_| !is_explained).map(|(identity, _)| (IncidentKind::Stall, identity.clone()))
        };
        let launches = match launch_statuses(&*folder.files, &folder.paths, self.stall_after, |launch| {
            news(launch).is_some()
        }) {
            Ok(launches) => launches,
            Err(error) => {
                look.problems.push(format!("cannot look for deaths and stalls: {error}"));
                Vec::new()
            }
        };
        for launch in &launches {
            let Some((kind, identity)) = news(launch) else { continue };
            let Some(subject) = folder.feeds.get(&identity) else { continue };
            let at_ns = subject.latest_unix_ns();
            let unix_ns = around(subject, at_ns).start..at_ns.saturating_add(AFTERMATH_NS);
            let rank = launch.ranks().find(|(own, _)| **own == identity).map_or(0, |(_, rank)| rank.rank);
            let mut incident = Incident::new(kind, folder, subject, at_ns, unix_ns);
            incident.rank = rank;
            incident.details = json!(launch.status);
            look.incidents.push(incident);
        }
        for (identity, rank) in launches.iter().flat_map(LaunchStatus::ranks) {
            if let Some(feed) = folder.feeds.get_mut(identity) {
                let stalled_ns = feed.progress.stalled_ns.unwrap_or(feed.latest_ns);
                feed.progress.stalled_ns = (rank.state == RankState::Stalled).then_some(stalled_ns);
            }
        }
        for feed in folder.active_mut().filter(|feed| ended.contains(&feed.open.identity())) {
            feed.progress.is_end_judged = true;
        }
    }
}

fn has_just_ended(feed: &Feed) -> bool {
    !feed.progress.is_end_judged && feed.released.is_some_and(|released| released.elapsed() >= DEATH_DELAY)
}

fn has_unjudged_chunks(feed: &Feed) -> bool {
    feed.is_lead && feed.unjudged_chunks > 0
}

/// Ranks wait for each other, so one rank's totals show a stall on any of its peers.
fn find_outliers(folder: &mut Folder, look: &mut Look) {
    let leads = folder.active().filter(|feed| has_unjudged_chunks(feed));
    let pieces =
        leads.map(|feed| Piece::of_text(feed.digest.for_chunks(), feed.released.is_none())).collect();
    for trace in pieces::read(pieces, Filter::default()).unwrap_or_default() {
        let batches = AllBatches::new(&trace);
        let mut slow_chunks = diagnose(&trace, &batches, &waits(&trace, batches.sampled())).slow_chunks;
        slow_chunks.retain(is_outlier);
        slow_chunks.sort_by_key(|chunk| chunk.time);
        for chunk in slow_chunks {
            let recording = trace.recordings.iter().find(|recording| recording.rank == chunk.rank);
            let Some(subject) = recording.and_then(|recording| folder.feed_of(recording)) else { continue };
            let Some(at_ns) = chunk.time.and_then(|time| u64::try_from(time.as_nanosecond()).ok()) else {
                continue;
            };
            if at_ns <= subject.progress.kept_until_ns || subject.host_ns(at_ns) > subject.settled_ns {
                continue;
            }
            let unix_ns = around(subject, at_ns);
            let mut incident = Incident::new(IncidentKind::Outlier, folder, subject, at_ns, unix_ns.clone());
            incident.rank = chunk.rank;
            incident.details = json!({"step": chunk.step, "ms": chunk.ms, "expected_ms": chunk.expected_ms});
            look.incidents.push(incident);
            for feed in folder.active_mut().filter(|feed| feed.open.run() == trace.run) {
                feed.progress.kept_until_ns = unix_ns.end.max(feed.progress.kept_until_ns);
            }
        }
    }
    for feed in folder.active_mut() {
        feed.unjudged_chunks = feed.marks.iter().rev().take_while(|(ns, _)| *ns > feed.settled_ns).count();
    }
}

fn is_outlier(chunk: &SlowChunk) -> bool {
    let is_warm_up = chunk.is_first || chunk.step == 0;
    !is_warm_up
        && chunk.ms >= OUTLIER_FACTOR * chunk.expected_ms
        && chunk.ms - chunk.expected_ms >= OUTLIER_EXCESS_MS
}

/// The Unix times between which the rank began its chunks around this time.
fn around(feed: &Feed, at_ns: u64) -> Range<u64> {
    // Times of day are rounded to microseconds.
    const ROUNDING_NS: u64 = 2000;
    let begun: Vec<_> = feed.marks.iter().map(|&(ns, _)| feed.unix_ns(ns)).collect();
    let later = begun.partition_point(|&ns| ns <= at_ns.saturating_add(ROUNDING_NS));
    let first =
        begun.get(later.saturating_sub(CHUNKS_BEFORE + 1)).map_or(feed.open.unix_ns, |&ns| ns.min(at_ns));
    // The very latest chunk may still be open.
    let ended = &begun[later..begun.len().saturating_sub(1).max(later)];
    let last = ended.iter().take(CHUNKS_AFTER).next_back().copied().unwrap_or(at_ns);
    first.saturating_sub(ROUNDING_NS)..last.saturating_add(ROUNDING_NS)
}
