//! Collects each request's events and chunks. An id may be used again, and then each use is a request. Uses
//! that overlap cannot be told apart, and stay one life.

use foldhash::HashMap;
use trace_runtime::RequestEvent;

use super::timeline::{Replica, Timeline};
use crate::model::control::RequestRow;
use crate::model::{Member, Recording, Trace};

pub(crate) struct Lives<'a> {
    /// In order of starting.
    pub(crate) all: Vec<Life<'a>>,
    /// The events that some request has. The engine may not record the others at all.
    recorded_events: Vec<RequestEvent>,
    pub(crate) has_lost_rows: bool,
}

#[derive(Default)]
pub(crate) struct Life<'a> {
    pub(crate) id: &'a str,
    pub(crate) aliases: Vec<&'a str>,
    /// In order of time, as the pieces are.
    pub(crate) events: Vec<(u64, RequestEvent)>,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) prompt_tokens: Option<u64>,
    pub(crate) cached_tokens: Option<u64>,
    pub(crate) traceparent: Option<&'a str>,
    /// That of the process which recorded its arrival.
    pub(crate) front_end: Option<&'a Recording>,
    /// How many more times that process saw the id arrive while it was in use.
    pub(crate) further_uses: usize,
    /// Counted as events come, so that a long life need not be searched for them.
    first_tokens: usize,
    endings: usize,
    first_ending: Option<(u64, RequestEvent)>,
}

/// A request's part in one batch.
pub(crate) struct Piece {
    /// An index into the timeline's batches, whose times these are.
    pub(crate) batch: usize,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: Option<u64>,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
}

enum Sighting<'a> {
    Row(&'a Recording, &'a RequestRow, RequestEvent),
    InBatch(usize, &'a Member),
}

impl<'a> Lives<'a> {
    pub(crate) fn new(trace: &'a Trace, timeline: &Timeline<'a>) -> Self {
        let mut lives = Self { all: Vec::new(), recorded_events: Vec::new(), has_lost_rows: false };
        let mut sightings = Vec::new();
        let mut first_ranks = HashMap::default();
        for recording in trace.all_recordings() {
            lives.has_lost_rows |= recording.request_rows_lost_at_end > 0
                || recording.gaps.values().any(|gap| gap.pt_request_rows > 0);
            for &event in &recording.inventory.request_events {
                if !lives.records(event) {
                    lives.recorded_events.push(event);
                }
            }
            for row in &recording.requests {
                let Some(event) = row.state else { continue };
                // Every rank of a replica may record the same event, and the lowest speaks for all.
                let same_event = (&row.request, event as u8, recording.replica());
                if recording.written_rank.is_some()
                    && *first_ranks.entry(same_event).or_insert(recording.rank) != recording.rank
                {
                    continue;
                }
                sightings.push((
                    timeline.place(recording, row.host_start_ns),
                    Sighting::Row(recording, row, event),
                ));
            }
        }
        for (index, batch) in timeline.batches.iter().enumerate() {
            let members = batch.chunk.members.iter();
            sightings.extend(members.map(|member| (batch.start_ns, Sighting::InBatch(index, member))));
        }
        sightings.sort_by_key(|(at_ns, _)| *at_ns);

        let records_endings = lives.records(RequestEvent::Finished);
        let mut latest_use = HashMap::<&str, usize>::default();
        for (at_ns, sighting) in sightings {
            let id = match sighting {
                Sighting::Row(_, row, _) => &*row.request,
                Sighting::InBatch(_, member) => &*member.request,
            };
            let next = lives.all.len();
            let index = latest_use.entry(id).or_insert(next);
            if *index == next
                || !lives.all[*index].is_continued_by(at_ns, &sighting, timeline, records_endings)
            {
                *index = next;
                lives.all.push(Life { id, ..Life::default() });
            }
            lives.all[*index].add(at_ns, sighting, timeline);
        }
        lives
    }

    pub(crate) fn records(&self, event: RequestEvent) -> bool {
        self.recorded_events.contains(&event)
    }
}

impl<'a> Life<'a> {
    fn is_continued_by(
        &self,
        at_ns: u64,
        sighting: &Sighting<'_>,
        timeline: &Timeline<'_>,
        records_endings: bool,
    ) -> bool {
        let is_over = self.endings > self.further_uses;
        match sighting {
            Sighting::Row(_, _, RequestEvent::Arrived) => {
                let is_served = is_over || (!records_endings && self.first_tokens > self.further_uses);
                let is_alive = |first: &Recording| at_ns <= timeline.place(first, first.last_alive_ns);
                !is_served && self.front_end.is_some_and(is_alive)
            }
            Sighting::Row(_, _, RequestEvent::Queued) if is_over => self.front_end.is_some(),
            // The engine hears of an abort late, and may run another chunk meanwhile.
            Sighting::InBatch(..) if is_over => matches!(self.first_ending, Some((_, RequestEvent::Aborted))),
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
                self.traceparent = self.traceparent.or(row.traceparent.as_deref());
                match event {
                    // An arrival from another process is taken for the same, as each rank of a job may have one.
                    RequestEvent::Arrived
                        if self.front_end.is_some_and(|first| std::ptr::eq(first, recording)) =>
                    {
                        self.further_uses += 1;
                    }
                    RequestEvent::Arrived => self.front_end = self.front_end.or(Some(recording)),
                    RequestEvent::FirstToken => self.first_tokens += 1,
                    RequestEvent::Finished | RequestEvent::Aborted => {
                        self.endings += 1;
                        self.first_ending.get_or_insert((at_ns, event));
                    }
                    _ => {}
                }
            }
            Sighting::InBatch(batch, &Member { prefix_tokens, new_tokens, .. }) => {
                let end_ns = timeline.batches[batch].end_ns;
                self.pieces.push(Piece { batch, start_ns: at_ns, end_ns, prefix_tokens, new_tokens });
            }
        }
    }

    pub(crate) fn start_ns(&self) -> u64 {
        let first_event = self.events.first().map(|&(at_ns, _)| at_ns);
        first_event.into_iter().chain(self.pieces.first().map(|piece| piece.start_ns)).min().unwrap_or(0)
    }

    /// When it first happened.
    pub(crate) fn time_of(&self, wanted: RequestEvent) -> Option<u64> {
        self.events.iter().find(|(_, event)| *event == wanted).map(|&(at_ns, _)| at_ns)
    }

    pub(crate) fn end(&self) -> Option<(u64, RequestEvent)> {
        self.first_ending
    }

    /// Whether the chunks that had ended by then hold its whole prompt. `None` if its length is not known.
    pub(crate) fn is_prefilled_by(&self, at_ns: u64) -> Option<bool> {
        let ended = self.pieces.iter().filter(|piece| piece.end_ns.is_some_and(|end_ns| end_ns <= at_ns));
        match ended.map(Piece::end_tokens).max() {
            Some(reached) => Some(reached >= self.prompt_tokens?),
            None => Some(false),
        }
    }

    /// `None` if it has no chunk.
    pub(crate) fn replica(&self, timeline: &Timeline<'_>) -> Option<Replica> {
        self.pieces.first().map(|piece| timeline.batches[piece.batch].replica)
    }

    /// Their times. Several ranks may record one, so the next counts only once the request has run again.
    pub(crate) fn preemptions(&self) -> Vec<u64> {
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
    pub(crate) fn pieces_until(&self, end_ns: u64) -> &[Piece] {
        &self.pieces[..self.pieces.partition_point(|piece| piece.start_ns <= end_ns)]
    }
}

impl Piece {
    /// The length of the context after it.
    pub(crate) fn end_tokens(&self) -> u64 {
        self.prefix_tokens.saturating_add(self.new_tokens)
    }
}
