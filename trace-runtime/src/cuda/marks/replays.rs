//! Turns the marks of a replay that is complete into spans. It runs on the poller's thread, and calls no driver.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::brackets::Ticket;
use super::context::Marks;
use super::intervals::{Interval, Mark, nest, pair};
use super::ring::RING_SLOTS;
use super::sites::{Entry, SiteId};
use crate::channel::Channel;
use crate::cuda::timer::PendingSpan;
use crate::format::loss::Loss;
use crate::format::message::{CudaTime, SpanRecord, Timing};
use crate::format::packing::{Packed, pack_field};
use crate::format::schema::key;
use crate::sys::thread::lock;

/// Some marks that a replay on this stream has taken for its own.
pub(super) struct Claim {
    numbers: Range<u64>,
    stream_id: u64,
}

/// The spans that were open at the end of a stream's latest replay.
#[derive(Default)]
struct Unfinished {
    step: Option<u64>,
    since_gpu_ns: u64,
    sites: Vec<SiteId>,
}

pub(in crate::cuda) struct ReplayReader<'a> {
    channel: &'a Channel,
    marks: &'static Marks,
    /// By stream id.
    unfinished: HashMap<u64, Unfinished>,
    /// The sites of the replay that is being read.
    sites: HashMap<SiteId, Option<Arc<Entry>>>,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl<'a> ReplayReader<'a> {
    pub(in crate::cuda) fn new(channel: &'a Channel, marks: &'static Marks) -> Self {
        Self { channel, marks, unfinished: HashMap::new(), sites: HashMap::new() }
    }

    /// Sends the spans inside a replay, or counts them as lost. `time` is the replay's own.
    pub(in crate::cuda) fn read(&mut self, replay: &PendingSpan, ticket: Ticket, time: &CudaTime<'_>) {
        let ring = &self.marks.ring;
        let brackets = ticket.stamp(ring, false).zip(ticket.stamp(ring, true));
        // A bracket is missing only if its launch failed.
        let Some((first, last)) = brackets.filter(|_| !self.marks.has_failed()) else { return };
        let gpu_ns = first.gpu_ns..last.gpu_ns.max(first.gpu_ns);
        let (numbers, is_shared) = self.claim(first.number..last.number, replay.held.stream_id);
        self.sites.clear();
        let marks = if is_shared { Err(Loss::ReplaysOverlapped) } else { self.marks_in(&numbers, &gpu_ns) };
        match marks {
            Ok(marks) => {
                let intervals = self.intervals(replay, &marks, &gpu_ns);
                self.send(replay, time, &gpu_ns, &intervals);
            }
            Err(loss) => {
                self.unfinished.remove(&replay.held.stream_id);
                let count: u64 = numbers.iter().map(|numbers| numbers.end - numbers.start).sum();
                self.channel.lose_spans_in_graph(replay.record.step, loss, count.div_ceil(2));
            }
        }
    }

    /// Takes those of these marks that no replay has taken, such as one inside this one. The flag says whether a
    /// replay on another stream has any of them between its brackets too.
    fn claim(&self, numbers: Range<u64>, stream_id: u64) -> (Vec<Range<u64>>, bool) {
        if numbers.is_empty() {
            return (Vec::new(), false);
        }
        let Marks { claims, tickets, ring, .. } = self.marks;
        let mut claims = lock(claims);
        let mut is_shared = tickets.unread_elsewhere(ring, stream_id).any(|other| overlap(&other, &numbers));
        let mut own = Vec::new();
        let mut next = numbers.start;
        let later = claims.partition_point(|claim| claim.numbers.end <= numbers.start);
        for claim in claims.range(later..).take_while(|claim| claim.numbers.start < numbers.end) {
            is_shared |= claim.stream_id != stream_id;
            own.push(next..claim.numbers.start);
            next = claim.numbers.end;
        }
        own.push(next..numbers.end);
        own.retain(|numbers| !numbers.is_empty());
        for numbers in &own {
            let at = claims.partition_point(|claim| claim.numbers.start < numbers.start);
            claims.insert(at, Claim { numbers: numbers.clone(), stream_id });
        }
        if claims.len() as u64 > RING_SLOTS {
            let excess = claims.len() - RING_SLOTS as usize;
            claims.drain(..excess);
        }
        (own, is_shared)
    }

    fn marks_in(&mut self, numbers: &[Range<u64>], gpu_ns: &Range<u64>) -> Result<Vec<Mark>, Loss> {
        let mut marks = Vec::new();
        for number in numbers.iter().cloned().flatten() {
            // A slot that is being overwritten may have its new time before its new number.
            let stamp = self.marks.ring.mark(number).filter(|stamp| stamp.gpu_ns <= gpu_ns.end);
            let stamp = stamp.ok_or(Loss::MarksOverwritten)?;
            let (site, is_end) = SiteId::of_mark(stamp.id);
            if self.look_up(site) {
                marks.push(Mark { site, is_end, gpu_ns: stamp.gpu_ns.max(gpu_ns.start) });
            }
        }
        Ok(marks)
    }

    /// False if the site's marks are to be ignored.
    fn look_up(&mut self, site: SiteId) -> bool {
        self.sites.entry(site).or_insert_with(|| self.marks.sites.get(site)).is_some()
    }

    fn entry(&self, site: SiteId) -> Option<&Entry> {
        self.sites.get(&site)?.as_deref()
    }

    fn intervals(&mut self, replay: &PendingSpan, marks: &[Mark], gpu_ns: &Range<u64>) -> Vec<Interval> {
        let step = replay.record.step;
        let earlier = self.unfinished.remove(&replay.held.stream_id).filter(|earlier| earlier.step == step);
        let mut open = match earlier {
            // This replay is around the one that left them open.
            Some(earlier) if earlier.since_gpu_ns > gpu_ns.start => {
                self.unfinished.insert(replay.held.stream_id, earlier);
                Vec::new()
            }
            earlier => earlier.unwrap_or_default().sites,
        };
        open.retain(|&site| self.look_up(site));
        let mut intervals = pair(marks, gpu_ns, &mut open);
        nest(&mut intervals, |site| self.entry(site)?.site.parent);
        if !open.is_empty() {
            self.unfinished
                .insert(replay.held.stream_id, Unfinished { step, since_gpu_ns: gpu_ns.end, sites: open });
        }
        intervals
    }

    fn send(&self, replay: &PendingSpan, time: &CudaTime<'_>, gpu_ns: &Range<u64>, intervals: &[Interval]) {
        // The brackets lie inside the replay's events, and only the sum of the two margins is known.
        let margin_ns = ((f64::from(time.ms) * 1e6) as u64).saturating_sub(gpu_ns.end - gpu_ns.start) / 2;
        let first_event = self.channel.number_spans_in_graph(intervals.len() as u64);
        let replays_layer = Packed(&replay.body).layer();
        let mut by_end: Vec<_> = intervals.iter().zip(first_event..).collect();
        by_end.sort_by_key(|(interval, _)| (interval.gpu_ns.end, Reverse(interval.site)));
        let mut body = Vec::new();
        let spans = by_end.into_iter().filter_map(|(interval, event)| {
            let site = &self.entry(interval.site)?.site;
            body.clear();
            body.extend(&site.body);
            if let Some(layer) = replays_layer.as_ref().filter(|_| !site.has_layer) {
                pack_field(&mut body, key::LAYER, layer.value());
            }
            let parent = interval.parent.map_or(replay.record.event, |index| first_event + index as u64);
            let record = SpanRecord {
                event,
                parent: Some(parent),
                end_ns: replay.record.start_ns,
                failed: false,
                is_in_graph: true,
                ..replay.record
            };
            let time = CudaTime {
                ms: (interval.gpu_ns.end.saturating_sub(interval.gpu_ns.start) as f64 / 1e6) as f32,
                start_ns: time.start_ns + margin_ns + (interval.gpu_ns.start - gpu_ns.start),
                error_ns: time.error_ns + margin_ns,
                ..*time
            };
            Some(record.message(&Timing::Cuda(time), &body))
        });
        self.channel.send_spans_in_graph(replay.record.step, spans);
    }
}
