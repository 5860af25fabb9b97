//! Says which requests ran while another waited.

use std::ops::Range;

use foldhash::HashMap;
use intervaltree::IntervalTree;
use serde::Serialize;
use trace_runtime::RequestEvent::FirstToken;

use super::life::{Life, Lives};
use super::milliseconds;
use super::parts::{Part, Stretch};
use super::timeline::{Replica, Timeline};

const MAX_NAMED: usize = 10;
/// Less of a wait than this outside any prefill is only the gaps between steps.
const MIN_DECODING_SHARE: f64 = 0.1;

/// A request that ran while another waited.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitedBehind {
    /// The hash of its id.
    pub request: String,
    /// Its share of the wait. A chunk is shared out by tokens, and decoding equally.
    pub ms: f64,
    /// The part of that in which no prefill ran, and it was between its first token and its end. Decode steps
    /// are not recorded, so a stall of the engine looks the same.
    pub decoding_ms: f64,
    /// The length of its prompt, if the engine gave that.
    pub prompt_tokens: Option<u64>,
}

pub(super) struct Blame<'a> {
    lives: &'a Lives<'a>,
    timeline: &'a Timeline<'a>,
    /// For each batch, its members as indices into the lives, with their new tokens.
    members: Vec<Vec<(usize, u64)>>,
    /// When each request was decoding.
    decoding: IntervalTree<u64, usize>,
}

/// Milliseconds, by index into the lives.
type Shares = HashMap<usize, f64>;

impl<'a> Blame<'a> {
    pub(super) fn new(lives: &'a Lives<'a>, timeline: &'a Timeline<'a>) -> Self {
        let mut members = vec![Vec::new(); timeline.batches.len()];
        let mut decoding = Vec::new();
        for (index, life) in lives.all.iter().enumerate() {
            for piece in &life.pieces {
                members[piece.batch].push((index, piece.new_tokens));
            }
            decoding.extend(times_decoding(life).into_iter().map(|time| (time, index)));
        }
        Self { lives, timeline, members, decoding: decoding.into_iter().collect() }
    }

    /// The largest shares first, and how much of the wait may have had chunks that were not recorded.
    pub(super) fn waited_behind(
        &self,
        index: usize,
        stretches: &[Stretch],
    ) -> (Vec<WaitedBehind>, Option<f64>) {
        let replicas = &self.timeline.replicas;
        // A request that never ran does not say which replica it waited for.
        let only_replica = replicas.keys().next().copied().filter(|_| replicas.len() == 1);
        let Some(replica) = self.lives.all[index].replica(self.timeline).or(only_replica) else {
            return (Vec::new(), None);
        };
        let waits =
            stretches.iter().filter(|stretch| matches!(stretch.part, Part::Queue | Part::BetweenChunks));
        let mut prefilling = Shares::default();
        let mut without_prefill = Vec::new();
        for wait in waits.clone() {
            without_prefill.extend(self.share_out_batches(replica, &wait.ns, &mut prefilling));
        }
        let is_unseen =
            |time: &mut Range<u64>| !self.timeline.saw_all(Some(replica), &(time.start + 1..time.end - 1));
        let unseen_ms =
            without_prefill.extract_if(.., is_unseen).fold(0.0, |sum, time| sum + length_ms(&time));
        let waited_ms: f64 = waits.map(|wait| length_ms(&wait.ns)).sum();
        let mut decoding = Shares::default();
        if without_prefill.iter().map(length_ms).sum::<f64>() >= MIN_DECODING_SHARE * waited_ms {
            for time in &without_prefill {
                self.share_out_decoding(replica, time, &mut decoding);
            }
        }

        let mut shares = prefilling;
        for (&other, ms) in &decoding {
            *shares.entry(other).or_default() += ms;
        }
        let mut shares: Vec<_> =
            shares.into_iter().filter(|&(other, ms)| other != index && ms > 0.0).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let name = |(other, ms): (usize, f64)| WaitedBehind {
            request: self.lives.all[other].id.into(),
            ms,
            decoding_ms: decoding.get(&other).copied().unwrap_or(0.0),
            prompt_tokens: self.lives.all[other].prompt_tokens,
        };
        (shares.into_iter().take(MAX_NAMED).map(name).collect(), Some(unseen_ms))
    }

    /// Returns the times within the wait in which no batch ran.
    fn share_out_batches(&self, replica: Replica, wait: &Range<u64>, shares: &mut Shares) -> Vec<Range<u64>> {
        let found = self.timeline.replicas[&replica].batches.query(wait.clone());
        let mut batches: Vec<_> = found.map(|batch| (overlap(&batch.range, wait), batch.value)).collect();
        batches.sort_by_key(|(time, index)| (time.start, *index));
        let mut gaps = Vec::new();
        let mut covered_ns = wait.start;
        for (time, batch) in batches {
            gaps.push(covered_ns..time.start);
            // Pipeline stages overlap, and no moment may count twice.
            let added_ms = length_ms(&(covered_ns.max(time.start)..time.end));
            covered_ns = covered_ns.max(time.end);
            let batch_tokens = self.timeline.batches[batch].chunk.shape.tokens.max(1.0);
            for &(member, tokens) in &self.members[batch] {
                *shares.entry(member).or_default() += added_ms * tokens as f64 / batch_tokens;
            }
        }
        gaps.push(covered_ns..wait.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    fn share_out_decoding(&self, replica: Replica, time: &Range<u64>, shares: &mut Shares) {
        let is_on_replica = |index: usize| self.lives.all[index].replica(self.timeline) == Some(replica);
        let found = self.decoding.query(time.clone()).filter(|decoding| is_on_replica(decoding.value));
        let mut overlaps: Vec<_> =
            found.map(|decoding| (decoding.value, length_ms(&overlap(&decoding.range, time)))).collect();
        // The order of the tree depends on requests at other times, and the sum must not.
        overlaps.sort_by_key(|(index, _)| *index);
        let all_ms: f64 = overlaps.iter().map(|(_, ms)| ms).sum();
        let scale = (length_ms(time) / all_ms).min(1.0);
        for (index, ms) in overlaps {
            *shares.entry(index).or_default() += ms * scale;
        }
    }
}

/// From its first token to its end, but for the time from each preemption until it has been prefilled again.
fn times_decoding(life: &Life<'_>) -> Vec<Range<u64>> {
    let Some(first_token_ns) = life.time_of(FirstToken).filter(|_| life.further_uses == 0) else {
        return Vec::new();
    };
    let preemptions = life.preemptions().into_iter().filter(|&at_ns| at_ns > first_token_ns);
    let mut times = Vec::new();
    let mut previous_stop_ns = None;
    for stop_ns in preemptions.chain(life.end().map(|(at_ns, _)| at_ns)) {
        let start_ns = match previous_stop_ns.replace(stop_ns) {
            None => Some(first_token_ns),
            Some(preempted_ns) => life
                .pieces_until(stop_ns)
                .last()
                .and_then(|piece| piece.end_ns)
                .filter(|&end_ns| end_ns > preempted_ns),
        };
        times.extend(start_ns.map(|start_ns| start_ns..stop_ns).filter(|time| !time.is_empty()));
    }
    times
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn length_ms(time: &Range<u64>) -> f64 {
    milliseconds(time.end.saturating_sub(time.start))
}
