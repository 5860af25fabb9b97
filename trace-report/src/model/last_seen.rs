//! What a flight ring says that its rank is inside.

use std::fmt;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use trace_runtime::__private::{FlightRecord, FlightSnapshot, Gauge, RecordKind};

use crate::model::Layer;

const MAX_THREADS: usize = 256;

/// Where a rank is, or was when it died.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LastSeen {
    /// The rank.
    pub rank: u32,
    /// Whether its process lives.
    pub alive: bool,
    /// What its threads are inside, the one that has been quiet longest first.
    pub threads: Vec<Position>,
    /// Where each of its streams with unfinished work has got to, the one that has waited longest first.
    pub streams: Vec<GpuPosition>,
    /// How many records of the ring were left out because they were torn or overwritten.
    pub unreadable_records: usize,
    /// How many spans ever found no room in the ring.
    pub unwatched_spans: u64,
}

/// The spans that a thread is inside.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Position {
    /// Their phases, outermost first.
    pub open: Vec<String>,
    /// The innermost one's layer.
    pub layer: Option<Layer>,
    /// Their chunk.
    pub step: Option<u64>,
    /// That chunk's longest prefix.
    pub prefix_tokens: Option<u64>,
    /// That chunk's new tokens.
    pub new_tokens: Option<u64>,
    /// For how long no span of that chunk has started or ended.
    pub quiet_seconds: f64,
    /// Whether it is work that gets no rows, such as a decode step.
    #[serde(skip)]
    pub(crate) is_unrecorded: bool,
}

/// The oldest span of a stream that the GPU has not finished.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuPosition {
    /// Its phase.
    pub phase: String,
    /// Its layer.
    pub layer: Option<Layer>,
    /// Its chunk.
    pub step: Option<u64>,
    /// Whether the GPU is known to have reached it. If not, it may be in earlier work that has no probe.
    pub started: bool,
    /// For how long it has been the oldest.
    pub quiet_seconds: f64,
}

/// When the process was last known to run, on its monotonic clock.
pub(crate) fn last_beat_ns(ring: &FlightSnapshot) -> u64 {
    let beats = [Gauge::PulseNs, Gauge::HeartbeatNs, Gauge::WrittenUpToNs].map(|gauge| ring.gauge(gauge));
    let work = ring.records.iter().map(|record| record.end_ns.unwrap_or(record.start_ns));
    work.chain(beats).max().unwrap_or(0)
}

/// When the ring was copied, on the engine's monotonic clock, which in another time namespace is not ours.
pub(crate) fn now_ns(ring: &FlightSnapshot) -> u64 {
    ring.taken_unix_ns.wrapping_sub(ring.gauge(Gauge::UnixOffsetNs))
}

fn layer(record: &FlightRecord) -> Option<Layer> {
    let text = record.layer.as_ref()?;
    Some(text.parse().map_or_else(|_| Layer::Name(text.clone()), Layer::Number))
}

/// What makes progress together: a chunk on all its threads, or else one thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Activity {
    Chunk(u64),
    Thread(u32),
    /// Release one's rings do not name threads, and give each a section.
    Section(usize),
}

fn thread(record: &FlightRecord) -> Activity {
    record.thread.map_or(Activity::Section(record.section), Activity::Thread)
}

fn activity(record: &FlightRecord) -> Activity {
    record.step.map_or(thread(record), Activity::Chunk)
}

fn is_unrecorded(record: &FlightRecord) -> bool {
    matches!(record.kind, RecordKind::Unrecorded { .. })
}

impl LastSeen {
    pub(crate) fn new(rank: u32, ring: &FlightSnapshot) -> Self {
        let now_ns = if ring.is_alive { now_ns(ring) } else { last_beat_ns(ring) };
        let open_spans = OpenSpans::new(ring);
        let innermost = open_spans.innermost().into_iter().take(MAX_THREADS);
        Self {
            rank,
            alive: ring.is_alive,
            threads: innermost.map(|record| open_spans.position(record, now_ns)).collect(),
            streams: gpu_positions(ring, now_ns),
            unreadable_records: ring.unreadable,
            unwatched_spans: ring.gauge(Gauge::Unwatched),
        }
    }
}

fn seconds_between(earlier_ns: u64, later_ns: u64) -> f64 {
    later_ns.saturating_sub(earlier_ns) as f64 / 1e9
}

fn gpu_positions(ring: &FlightSnapshot, now_ns: u64) -> Vec<GpuPosition> {
    let mut streams = Vec::new();
    for record in ring.records.iter().filter(|record| record.end_ns.is_none()) {
        if let RecordKind::Gpu { has_started } = record.kind {
            streams.push(GpuPosition {
                phase: record.phase.clone(),
                layer: layer(record),
                step: record.step,
                started: has_started,
                quiet_seconds: seconds_between(record.start_ns, now_ns),
            });
        }
    }
    streams.sort_by(|a, b| b.quiet_seconds.total_cmp(&a.quiet_seconds));
    streams
}

/// The spans that a ring's threads are inside.
struct OpenSpans<'a> {
    by_slot: HashMap<usize, &'a FlightRecord>,
    /// When a span of each activity last started or ended.
    last_progress_ns: HashMap<Activity, u64>,
}

impl<'a> OpenSpans<'a> {
    fn new(ring: &'a FlightSnapshot) -> Self {
        let mut spans = Self { by_slot: HashMap::default(), last_progress_ns: HashMap::default() };
        for record in &ring.records {
            for moved in [activity(record), thread(record)] {
                let latest = spans.last_progress_ns.entry(moved).or_default();
                *latest = record.end_ns.unwrap_or(record.start_ns).max(*latest);
            }
            if record.end_ns.is_none() && !matches!(record.kind, RecordKind::Gpu { .. }) {
                spans.by_slot.insert(record.slot, record);
            }
        }
        spans
    }

    fn parent(&self, child: &FlightRecord) -> Option<&'a FlightRecord> {
        let parent = *self.by_slot.get(&child.parent_slot?)?;
        // A parent that has ended may have given its slot to a later span.
        let is_same_span =
            parent.step == child.step && parent.start_ns <= child.start_ns.saturating_add(1000);
        is_same_span.then_some(parent)
    }

    /// A chunk has no parent, even inside watched work. It tells more than that work does.
    fn is_watched_work_around_a_span(&self, outer: &FlightRecord) -> bool {
        let is_inside =
            |inner: &&FlightRecord| thread(inner) == thread(outer) && inner.start_ns > outer.start_ns;
        is_unrecorded(outer) && self.by_slot.values().any(is_inside)
    }

    /// The one that has been quiet longest first.
    fn innermost(&self) -> Vec<&'a FlightRecord> {
        let parents: HashSet<_> =
            self.by_slot.values().filter_map(|record| Some(self.parent(record)?.slot)).collect();
        let mut innermost: Vec<_> = self.by_slot.values().copied().collect();
        innermost
            .retain(|record| !parents.contains(&record.slot) && !self.is_watched_work_around_a_span(record));
        innermost
            .sort_by_key(|record| (self.last_progress_ns[&activity(record)], record.start_ns, record.slot));
        innermost
    }

    fn position(&self, innermost: &'a FlightRecord, now_ns: u64) -> Position {
        // In a damaged ring, parents may form a circle.
        let mut seen = HashSet::default();
        let outwards: Vec<_> = std::iter::successors(Some(innermost), |child| self.parent(child))
            .take_while(|record| seen.insert(record.slot))
            .collect();
        let shape = outwards.iter().find_map(|record| match record.kind {
            RecordKind::Chunk { prefix_tokens, new_tokens } => Some((prefix_tokens, new_tokens)),
            _ => None,
        });
        let (prefix_tokens, new_tokens) = shape.unzip();
        Position {
            open: outwards.iter().rev().map(|record| record.phase.clone()).collect(),
            layer: layer(innermost),
            step: innermost.step,
            prefix_tokens,
            new_tokens,
            quiet_seconds: seconds_between(self.last_progress_ns[&activity(innermost)], now_ns),
            is_unrecorded: is_unrecorded(innermost),
        }
    }
}

fn write_layer_and_step(f: &mut fmt::Formatter<'_>, layer: Option<&Layer>, step: Option<u64>) -> fmt::Result {
    if let Some(layer) = layer {
        write!(f, ", layer {layer}")?;
    }
    if let Some(step) = step {
        write!(f, ", chunk step {step}")?;
    }
    Ok(())
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_inside_chunk = self.open.len() > 1 && self.new_tokens.is_some();
        let phases = if is_inside_chunk { &self.open[1..] } else { &self.open };
        f.write_str(&phases.join(" > "))?;
        write_layer_and_step(f, self.layer.as_ref(), self.step)?;
        if let Some((new, prefix)) = self.new_tokens.zip(self.prefix_tokens) {
            write!(f, " ({new} new tokens at prefix {prefix})")?;
        }
        Ok(())
    }
}

impl fmt::Display for GpuPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.started { "in" } else { "at or before" }, self.phase)?;
        write_layer_and_step(f, self.layer.as_ref(), self.step)
    }
}

impl fmt::Display for LastSeen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        f.write_str(if self.alive { "it is still running, " } else { "it died " })?;
        let threads: Vec<_> =
            self.threads.iter().take(SHOWN).map(|thread| format!("inside {thread}")).collect();
        f.write_str(&if threads.is_empty() { "outside any step".into() } else { threads.join(", and ") })?;
        if self.threads.len() > SHOWN {
            write!(f, ", and in {} more places", self.threads.len() - SHOWN)?;
        }
        for stream in self.streams.iter().take(SHOWN) {
            write!(f, "; its GPU was {stream}")?;
        }
        if self.unwatched_spans > 0 {
            write!(f, "; {} span(s) found no room in its flight ring", self.unwatched_spans)?;
        }
        Ok(())
    }
}
