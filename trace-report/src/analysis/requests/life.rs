//! Collects each request's events and chunks. An id may be used again, and then each use is a request.

use foldhash::HashMap;
use trace_runtime::RequestEvent;

use super::timeline::{Replica, Timeline};
use crate::model::control::RequestRow;
use crate::model::{Member, Recording, Trace};

pub(super) struct Lives<'a> {
    /// In order of starting.
    pub(super) all: Vec<Life<'a>>,
    /// The events that some request has. The engine may not record the others at all.
    recorded_events: Vec<RequestEvent>,
    pub(super) has_lost_rows: bool,
}

#[derive(Default)]
pub(super) struct Life<'a> {
    pub(super) id: &'a str,
    pub(super) aliases: Vec<&'a str>,
    /// In order of time, as the pieces are.
    pub(super) events: Vec<(u64, RequestEvent)>,
    pub(super) pieces: Vec<Piece>,
    pub(super) prompt_tokens: Option<u64>,
    pub(super) cached_tokens: Option<u64>,
    /// That of the process which recorded its arrival.
    pub(super) front_end: Option<&'a Recording>,
}

/// A request's part in one batch.
pub(super) struct Piece {
    /// An index into the timeline's batches, whose times these are.
    pub(super) batch: usize,
    pub(super) start_ns: u64,
    pub(super) end_ns: Option<u64>,
    pub(super) prefix_tokens: u64,
    pub(super) new_tokens: u64,
}

enum Sighting<'a> {
    Row(&'a Recording, &'a RequestRow, RequestEvent),
    InBatch(usize, &'a Member),
}

impl<'a> Lives<'a> {
    pub(super) fn new(trace: &'a Trace, timeline: &Timeline<'a>) -> Self {
        let mut lives = Self { all: Vec::new(), recorded_events: Vec::new(), has_lost_rows: false };
        let mut sightings = Vec::new();
        for recording in trace.all_recordings() {
            lives.has_lost_rows |= recording.request_rows_lost_at_end > 0
                || recording.gaps.values().any(|gap| gap.pt_request_rows > 0);
            for row in &recording.requests {
                let Some(event) = row.state else { continue };
                sightings.push((
                    timeline.place(recording, row.host_start_ns),
                    Sighting::Row(recording, row, event),
                ));
                if !lives.records(event) {
                    lives.recorded_events.push(event);
                }
            }
        }
        for (index, batch) in timeline.batches.iter().enumerate() {
            let members = batch.chunk.members.iter();
            sightings.extend(members.map(|member| (batch.start_ns, Sighting::InBatch(index, member))));
        }
        sightings.sort_by_key(|(at_ns, _)| *at_ns);

        let mut latest_use = HashMap::<&str, usize>::default();
        for (at_ns, sighting) in sightings {
            let id = match sighting {
                Sighting::Row(_, row, _) => &*row.request,
                Sighting::InBatch(_, member) => &*member.request,
            };
            let next = lives.all.len();
            let index = latest_use.entry(id).or_insert(next);
            if *index == next || !lives.all[*index].is_continued_by(at_ns, &sighting, timeline) {
                *index = next;
                lives.all.push(Life { id, ..Life::default() });
            }
            lives.all[*index].add(at_ns, sighting, timeline);
        }
        lives
    }

    pub(super) fn records(&self, event: RequestEvent) -> bool {
        self.recorded_events.contains(&event)
    }
}

impl<'a> Life<'a> {
    fn is_continued_by(&self, at_ns: u64, sighting: &Sighting<'_>, timeline: &Timeline<'_>) -> bool {
        match (sighting, self.end()) {
            // Every rank of a job may record the same arrival.
            (Sighting::Row(recording, _, RequestEvent::Arrived), end) => {
                let is_peer = |first: &Recording| {
                    !std::ptr::eq(first, *recording) && at_ns <= timeline.place(first, first.last_alive_ns)
                };
                end.is_none() && self.front_end.is_some_and(is_peer)
            }
            (Sighting::Row(_, _, RequestEvent::Queued), Some(_)) => self.front_end.is_some(),
            // The engine hears of an abort late, and may run another chunk meanwhile.
            (Sighting::InBatch(..), Some((_, ending))) => ending == RequestEvent::Aborted,
            _ => true,
        }
    }

    fn add(&mut self, at_ns: u64, sighting: Sighting<'a>, timeline: &Timeline<'_>) {
        match sighting {
            Sighting::Row(recording, row, event) => {
                self.events.push((at_ns, event));
                self.aliases.extend(row.aliases.iter().map(|alias| &**alias));
                self.prompt_tokens = row.prompt_tokens.or(self.prompt_tokens);
                self.cached_tokens = row.cached_tokens.or(self.cached_tokens);
                if event == RequestEvent::Arrived {
                    self.front_end.get_or_insert(recording);
                }
            }
            Sighting::InBatch(batch, &Member { prefix_tokens, new_tokens, .. }) => {
                let end_ns = timeline.batches[batch].end_ns;
                self.pieces.push(Piece { batch, start_ns: at_ns, end_ns, prefix_tokens, new_tokens });
            }
        }
    }

    pub(super) fn start_ns(&self) -> u64 {
        let first_event = self.events.first().map(|&(at_ns, _)| at_ns);
        first_event.into_iter().chain(self.pieces.first().map(|piece| piece.start_ns)).min().unwrap_or(0)
    }

    /// When it first happened.
    pub(super) fn time_of(&self, wanted: RequestEvent) -> Option<u64> {
        self.events.iter().find(|(_, event)| *event == wanted).map(|&(at_ns, _)| at_ns)
    }

    pub(super) fn end(&self) -> Option<(u64, RequestEvent)> {
        self.events
            .iter()
            .copied()
            .find(|(_, event)| matches!(event, RequestEvent::Finished | RequestEvent::Aborted))
    }

    /// `None` if it has no chunk.
    pub(super) fn replica(&self, timeline: &Timeline<'_>) -> Option<Replica> {
        self.pieces.first().map(|piece| timeline.batches[piece.batch].replica)
    }

    /// Their times. Several ranks may record one, so the next counts only once the request has run again.
    pub(super) fn preemptions(&self) -> Vec<u64> {
        let mut times: Vec<u64> = Vec::new();
        let mut is_scheduled = true;
        for &(at_ns, event) in &self.events {
            is_scheduled |= event == RequestEvent::Scheduled;
            let has_run_since = |&last_ns: &u64| {
                let next = self.pieces.get(self.pieces.partition_point(|piece| piece.start_ns < last_ns));
                next.is_some_and(|piece| piece.start_ns < at_ns)
            };
            if event == RequestEvent::Preempted && (is_scheduled || times.last().is_some_and(has_run_since)) {
                times.push(at_ns);
                is_scheduled = false;
            }
        }
        times
    }

    /// Those that started by then.
    pub(super) fn pieces_until(&self, end_ns: u64) -> &[Piece] {
        &self.pieces[..self.pieces.partition_point(|piece| piece.start_ns <= end_ns)]
    }
}

impl Piece {
    /// The length of the context after it.
    pub(super) fn end_tokens(&self) -> u64 {
        self.prefix_tokens.saturating_add(self.new_tokens)
    }
}
