//! One rank's way from the engine's threads to its writer: the bounded queue, and the counts and flags
//! that both ends share. It is passive, and starts no thread.
//!
//! A span gets a permit before its work runs (`admission`), and is sent when its time is known
//! (`sending`). The writer takes it and releases the permit (`receiving`). `health` says when spans are
//! dropped instead, and `losses` counts those.

mod activity;
mod admission;
mod health;
mod losses;
mod receiving;
mod sending;

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use crate::flight::{FlightRing, Gauge};
use crate::format::placement::Placement;
use crate::settings::Settings;
use crate::sys::fork::Generation;
use crate::sys::permits::Permits;
use crate::sys::queue::Queue;
use crate::sys::thread::lock;
use crate::sys::worker::Worker;
use activity::Activity;
pub use admission::BoundExceeded;
use health::Health;
use losses::Losses;
pub(crate) use losses::{LossCount, Omission};

/// The most chunks that may be open or waiting for the GPU.
pub(crate) const MAX_CHUNKS: usize = 1024;

pub(crate) struct Channel {
    settings: Settings,
    rank: Option<u32>,
    placement: Mutex<Placement>,
    generation: Generation,
    queue: Queue,
    /// Their numbers are the spans' `event` numbers.
    span_permits: Permits,
    chunk_permits: Permits,
    chunks_opened: AtomicU64,
    /// Those that were sent or dropped.
    request_rows: AtomicU64,
    activity: Activity,
    losses: Losses,
    health: Health,
    ring: OnceLock<Arc<FlightRing>>,
    is_paused: AtomicBool,
    /// 0 if there is none.
    capture_version: AtomicU64,
    is_flush_requested: AtomicBool,
    writer: Worker,
}

/// What decides whether a chunk is recorded. It may change while the engine runs, so each chunk reads it
/// once, when it opens.
pub(crate) struct Controls {
    pub(crate) is_paused: bool,
    /// It differs for each request for a kernel capture.
    pub(crate) capture_version: Option<u64>,
    /// The fraction of chunks that are recorded.
    pub(crate) sample: f64,
}

impl Channel {
    pub(crate) fn new(settings: Settings, placement: Placement) -> io::Result<Self> {
        Ok(Self {
            rank: placement.rank,
            placement: Mutex::new(placement),
            generation: Generation::current(),
            queue: Queue::for_records(settings.limit)?,
            span_permits: Permits::new(settings.limit),
            chunk_permits: Permits::new(MAX_CHUNKS),
            chunks_opened: AtomicU64::new(0),
            request_rows: AtomicU64::new(0),
            activity: Activity::default(),
            losses: Losses::default(),
            health: Health::default(),
            ring: OnceLock::new(),
            is_paused: AtomicBool::new(false),
            capture_version: AtomicU64::new(0),
            is_flush_requested: AtomicBool::new(false),
            writer: Worker::default(),
            settings,
        })
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// `None` for a front end.
    pub(crate) fn rank(&self) -> Option<u32> {
        self.rank
    }

    pub(crate) fn placement(&self) -> Placement {
        lock(&self.placement).clone()
    }

    /// The writer copies it to the files' first rows.
    pub(crate) fn set_placement(&self, placement: Placement) {
        *lock(&self.placement) = placement;
    }

    /// Whether this is the parent's channel, seen from a forked child.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != Generation::current()
    }

    /// The handle of the thread that receives.
    pub(crate) fn writer(&self) -> &Worker {
        &self.writer
    }

    pub(crate) fn controls(&self) -> Controls {
        let capture_version = Some(self.capture_version.load(Relaxed)).filter(|&version| version != 0);
        Controls { is_paused: self.is_paused.load(Relaxed), capture_version, sample: self.settings.sample }
    }

    pub(crate) fn set_capture_version(&self, version: Option<u64>) {
        self.capture_version.store(version.unwrap_or(0), Relaxed);
    }

    pub(crate) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, SeqCst);
        self.set_gauge(Gauge::Paused, is_paused.into());
    }

    /// The `step` of a chunk that is opening.
    pub(crate) fn next_step(&self) -> u64 {
        self.chunks_opened.fetch_add(1, Relaxed)
    }

    pub(crate) fn chunks_opened(&self) -> u64 {
        self.chunks_opened.load(SeqCst)
    }

    /// Every one of them must end up written or lost.
    pub(crate) fn request_rows(&self) -> u64 {
        self.request_rows.load(SeqCst)
    }

    pub(crate) fn has_recorded(&self) -> bool {
        self.chunks_opened() > 0 || self.span_permits.acquired() > 0 || self.request_rows() > 0
    }

    /// `None` until the writer has made it, and for good if that fails.
    #[inline]
    pub(crate) fn ring(&self) -> Option<&Arc<FlightRing>> {
        self.ring.get()
    }

    pub(crate) fn attach_ring(&self, ring: FlightRing) -> &Arc<FlightRing> {
        self.ring.get_or_init(|| Arc::new(ring))
    }

    pub(crate) fn set_gauge(&self, gauge: Gauge, value: u64) {
        if let Some(ring) = self.ring() {
            ring.set_gauge(gauge, value);
        }
    }

    pub(crate) fn add_to_gauge(&self, gauge: Gauge, count: u64) {
        if let Some(ring) = self.ring() {
            ring.add_to_gauge(gauge, count);
        }
    }

    pub(crate) fn publish_queue_depth(&self) {
        self.set_gauge(Gauge::QueueDepth, self.span_permits.in_use());
    }
}
