//! What one run served, and how long its prompts were in flight.

use std::collections::BTreeMap;

use serde::Serialize;
use trace_runtime::RequestEvent::{Queued, WaitingForKv};

use super::workload::Unlike;
use crate::analysis::batches::Batch;
use crate::analysis::requests::life::{Life, Lives, Piece};
use crate::analysis::requests::timeline::Timeline;
use crate::model::{Clock, Recording, Trace};

/// What one run served, in its selected chunks, sampled or not. Times are added up over its replicas.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Served {
    /// How many requests had a chunk.
    pub requests: usize,
    /// How many chunks they had. One that several ranks shared counts once.
    pub chunks: usize,
    /// The prompt tokens that it computed, any that it computed again included.
    pub computed_tokens: u64,
    /// Those that it found in the cache.
    pub cached_tokens: u64,
    /// How long the average rank ran those chunks.
    pub busy_ms: f64,
    /// How long some prompt was begun and not finished. It counts from `queued` where both runs have that event.
    /// `None` if the rows do not say when their chunks ended.
    pub in_flight_ms: Option<f64>,
    /// From the start of the first chunk to the end of the last, over all replicas together.
    pub elapsed_ms: Option<f64>,
}

impl Served {
    pub(super) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.chunks += other.chunks;
        self.computed_tokens = self.computed_tokens.saturating_add(other.computed_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.busy_ms += other.busy_ms;
        self.in_flight_ms = self.in_flight_ms.zip(other.in_flight_ms).map(|(own, other)| own + other);
        self.elapsed_ms = self.elapsed_ms.zip(other.elapsed_ms).map(|(own, other)| own + other);
    }
}

pub(super) struct Service {
    pub(super) served: Served,
    /// In order of length.
    pub(super) prompt_tokens: Vec<f64>,
    /// For each batch in order of ending: the prompt tokens that were through by then, and the time in flight so far.
    pub(super) progress: Vec<(f64, f64)>,
    /// The prompt tokens that were through when the last rank's first chunk had ended.
    pub(super) warm_up_tokens: f64,
    pub(super) clock: Option<Clock>,
    /// Why it cannot be compared with any run.
    pub(super) flaw: Option<Unlike>,
}

/// One batch's part in the service.
#[derive(Clone, Copy)]
struct Step {
    /// Since when one of its prompts had been in flight.
    since_ns: u64,
    end_ns: u64,
    /// With any cached ones that came before them.
    prompt_tokens: f64,
}

pub(super) fn records_queueing(trace: &Trace) -> bool {
    trace.all_recordings().flat_map(|recording| &recording.requests).any(|row| row.state == Some(Queued))
}

impl Service {
    pub(super) fn new(trace: &Trace, batches: &[Batch<'_>], counts_queueing: bool) -> Self {
        let timeline = Timeline::new(trace, batches);
        let mut service = Self {
            served: Served::default(),
            prompt_tokens: Vec::new(),
            progress: Vec::new(),
            warm_up_tokens: 0.0,
            clock: None,
            flaw: (!trace.recordings.iter().all(has_every_chunk)).then_some(Unlike::MissingChunks),
        };
        let mut steps = BTreeMap::new();
        for (index, (batch, timed)) in batches.iter().zip(&timeline.batches).enumerate() {
            if !batch.is_selected() {
                continue;
            }
            if !batch.is_intact() {
                service.flaw = Some(Unlike::MissingChunks);
            } else if batch.is_captured() {
                service.flaw = service.flaw.or(Some(Unlike::Captured));
            } else if timed.end_ns.is_none() {
                service.flaw = service.flaw.or(Some(Unlike::NoTimes));
            }
            let end_ns = timed.end_ns.unwrap_or(timed.start_ns);
            steps.insert(index, Step { since_ns: timed.start_ns, end_ns, prompt_tokens: 0.0 });
            service.add_batch(trace, batch);
        }
        let first_ns = steps.values().map(|step| step.since_ns).min();
        let last_ns = steps.values().map(|step| step.end_ns).max();
        for life in &Lives::new(trace, &timeline).all {
            service.add_life(life, &mut steps, counts_queueing);
        }
        service.prompt_tokens.sort_by(f64::total_cmp);
        service.add_progress(batches, Vec::from_iter(steps), first_ns.unwrap_or(0));
        if timeline.batches.iter().any(|batch| batch.end_ns.is_some()) {
            service.served.elapsed_ms =
                last_ns.zip(first_ns).map(|(last, first)| last.saturating_sub(first) as f64 / 1e6);
            service.served.in_flight_ms = service.progress.last().map(|(_, ms)| *ms);
        }
        service
    }

    fn add_batch(&mut self, trace: &Trace, batch: &Batch<'_>) {
        self.served.chunks += 1;
        self.served.busy_ms +=
            batch.parts.iter().map(|part| part.busy_ms(trace)).sum::<f64>() / batch.parts.len() as f64;
        self.clock = self.clock.into_iter().chain([batch.parts[0].clock()]).min();
    }

    fn add_life(&mut self, life: &Life<'_>, steps: &mut BTreeMap<usize, Step>, counts_queueing: bool) {
        let mut earlier: Option<&Piece> = None;
        let mut reached = 0;
        let mut prompt_tokens = 0;
        for piece in &life.pieces {
            let gained = piece.end_tokens().saturating_sub(reached);
            reached += gained;
            let before = earlier.replace(piece);
            let Some(step) = steps.get_mut(&piece.batch) else { continue };
            let since_ns = match before {
                // After a preemption it may have decoded meanwhile.
                Some(before) => (before.end_tokens() == piece.prefix_tokens).then_some(before.start_ns),
                None => life
                    .time_of(WaitingForKv)
                    .into_iter()
                    .chain(life.time_of(Queued))
                    .min()
                    .filter(|_| counts_queueing),
            };
            step.since_ns = step.since_ns.min(since_ns.unwrap_or(u64::MAX));
            step.prompt_tokens += gained as f64;
            prompt_tokens += gained;
            self.served.computed_tokens = self.served.computed_tokens.saturating_add(piece.new_tokens);
            self.served.cached_tokens =
                self.served.cached_tokens.saturating_add(gained.saturating_sub(piece.new_tokens));
        }
        if prompt_tokens > 0 {
            self.served.requests += 1;
            self.prompt_tokens.push(prompt_tokens as f64);
        }
    }

    /// Each step gets the time in flight since the step before on its replica.
    fn add_progress(&mut self, batches: &[Batch<'_>], mut steps: Vec<(usize, Step)>, first_ns: u64) {
        steps.sort_by_key(|(_, step)| step.end_ns);
        // A prompt that a later step serves was in flight all through the steps before it.
        let mut earliest_ns = BTreeMap::new();
        for (batch, step) in steps.iter_mut().rev() {
            let earliest_ns = earliest_ns.entry(batches[*batch].replica()).or_insert(u64::MAX);
            *earliest_ns = step.since_ns.min(*earliest_ns);
            step.since_ns = *earliest_ns;
        }
        let mut counted_until_ns = BTreeMap::new();
        let mut tokens = 0.0;
        let mut in_flight_ms = 0.0;
        for (batch, step) in &steps {
            let batch = &batches[*batch];
            let from_ns =
                counted_until_ns.insert(batch.replica(), step.end_ns).unwrap_or(first_ns).max(step.since_ns);
            in_flight_ms += step.end_ns.saturating_sub(from_ns) as f64 / 1e6;
            tokens += step.prompt_tokens;
            self.progress.push((tokens, in_flight_ms));
            if batch.parts.iter().any(|part| part.recording.is_first(part.chunk)) {
                self.warm_up_tokens = tokens;
            }
        }
    }

    pub(super) fn all_tokens(&self) -> f64 {
        self.progress.last().map_or(0.0, |(tokens, _)| *tokens)
    }

    /// The time in flight until this share of the prompt tokens was through.
    pub(super) fn ms_until(&self, share: f64) -> f64 {
        let tokens = share * self.all_tokens();
        let next = self.progress.partition_point(|(through, _)| *through <= tokens);
        let (from_tokens, from_ms) = next.checked_sub(1).map_or((0.0, 0.0), |last| self.progress[last]);
        match self.progress.get(next) {
            Some((to_tokens, to_ms)) => {
                from_ms + (to_ms - from_ms) * (tokens - from_tokens) / (to_tokens - from_tokens)
            }
            None => from_ms,
        }
    }
}

/// Release one kept nothing of an unsampled chunk.
fn has_every_chunk(recording: &Recording) -> bool {
    let unsampled = recording.final_counts().and_then(|counts| counts.pt_unsampled_chunks).unwrap_or(0);
    let has_totals = unsampled == 0 || !recording.unsampled.is_empty();
    has_totals && !recording.has_pauses_or_gaps() && !recording.has_expired_segments()
}
