//! What the writer does ten times a second: it updates the gauges that `watch` shows, and checks for the
//! files that ask for a pause or a kernel capture.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;

use super::rows::Rows;
use crate::channel::Channel;
use crate::flight::Gauge;
use crate::format::capture::can_capture;
use crate::format::file_names::{CAPTURE_FILE, PAUSE_FILE};
use crate::sys::clock::{monotonic_ns, unix_offset_ns};

const INTERVAL_NS: u64 = 100_000_000;
/// The token rate is over this many intervals.
const RATE_INTERVALS: usize = 100;

pub(super) struct Heartbeat<'a> {
    channel: &'a Channel,
    next_ns: u64,
    /// Times, and the tokens so far at each.
    token_history: VecDeque<(u64, u64)>,
}

impl<'a> Heartbeat<'a> {
    pub(super) fn new(channel: &'a Channel) -> Self {
        channel.set_gauge(Gauge::QueueLimit, channel.settings().limit as u64);
        Self { channel, next_ns: 0, token_history: VecDeque::new() }
    }

    pub(super) fn beat_if_due(&mut self, rows: &mut Rows<'_>) {
        let now_ns = monotonic_ns();
        if now_ns >= self.next_ns {
            self.beat(now_ns);
            // A pause leaves out chunks, and a front end has none.
            if self.channel.rank().is_some() {
                self.obey_pause_file(rows);
                self.pass_on_capture_file();
            }
        }
    }

    /// Updates the gauges. It touches no disk.
    pub(super) fn beat(&mut self, now_ns: u64) {
        let channel = self.channel;
        self.next_ns = now_ns + INTERVAL_NS;
        channel.set_gauge(Gauge::UnixOffsetNs, unix_offset_ns());
        channel.set_gauge(Gauge::HeartbeatNs, now_ns);
        channel.publish_queue_depth();

        let tokens = channel.ring().map_or(0, |ring| ring.gauge(Gauge::Tokens));
        self.token_history.push_back((now_ns, tokens));
        if self.token_history.len() > RATE_INTERVALS {
            self.token_history.pop_front();
        }
        let (earlier_ns, earlier_tokens) = self.token_history[0];
        let rate = tokens.wrapping_sub(earlier_tokens) as f64 * 1e9 / (now_ns - earlier_ns).max(1) as f64;
        channel.set_gauge(Gauge::TokensPerSecond, rate.round() as u64);
    }

    fn pass_on_capture_file(&self) {
        if can_capture() {
            let file = self.channel.settings().dir.join(CAPTURE_FILE).metadata().ok();
            let version = file.map(|file| (file.mtime() << 30 | file.mtime_nsec()) as u64 ^ file.size());
            self.channel.set_capture_version(version);
        }
    }

    fn obey_pause_file(&self, rows: &mut Rows<'_>) {
        let channel = self.channel;
        let is_paused = channel.settings().dir.join(PAUSE_FILE).exists();
        if is_paused == channel.controls().is_paused {
            return;
        }
        // A chunk may be opening just now, so the rows count it as paused in both directions.
        let last_step_before = channel.chunks_opened().saturating_sub(1);
        channel.set_paused(is_paused);
        let step = if is_paused { last_step_before } else { channel.chunks_opened() };
        rows.add_pause(is_paused, step);
    }
}
