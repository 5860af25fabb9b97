//! The writer's dealings with the outside: the pause file, and the figures that `watch` shows.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::rows::Rows;
use crate::flight::Gauge;
use crate::lane::Lane;
use crate::os::{self, monotonic_ns};

/// While a file of this name is in the trace folder, no new chunk is recorded.
pub const PAUSE_FILE: &str = "PAUSE";

const INTERVAL_NS: u64 = 100_000_000;
/// The token rate is over this many intervals.
const RATE_INTERVALS: usize = 100;

pub(super) struct Vitals<'a> {
    lane: &'a Lane,
    next_ns: u64,
    /// Times, and the tokens so far at each.
    tokens: VecDeque<(u64, u64)>,
}

impl<'a> Vitals<'a> {
    pub(super) fn new(lane: &'a Lane) -> Self {
        lane.set_gauge(Gauge::QueueLimit, lane.core.settings.limit as u64);
        Self { lane, next_ns: 0, tokens: VecDeque::new() }
    }

    pub(super) fn refresh(&mut self, rows: &mut Rows<'_>) {
        let (lane, now) = (self.lane, monotonic_ns());
        if now < self.next_ns {
            return;
        }
        self.beat(now);
        let is_paused = lane.core.settings.dir.join(PAUSE_FILE).exists();
        if is_paused != lane.is_paused.load(Relaxed) {
            // A chunk may be opening just now, so the steps that are named err on the wide side.
            let before = lane.steps.load(SeqCst).saturating_sub(1);
            lane.is_paused.store(is_paused, SeqCst);
            rows.pause(is_paused, if is_paused { before } else { lane.steps.load(SeqCst) });
            lane.set_gauge(Gauge::Paused, is_paused.into());
        }
    }

    pub(super) fn beat(&mut self, now: u64) {
        let lane = self.lane;
        self.next_ns = now + INTERVAL_NS;
        lane.set_gauge(Gauge::UnixOffsetNs, os::unix_offset_ns());
        lane.set_gauge(Gauge::HeartbeatNs, now);
        lane.set_gauge(Gauge::QueueDepth, lane.span_room.in_use());
        let tokens = lane.flight.get().map_or(0, |flight| flight.get(Gauge::Tokens));
        self.tokens.push_back((now, tokens));
        if self.tokens.len() > RATE_INTERVALS {
            self.tokens.pop_front();
        }
        let (then, tokens_then) = self.tokens[0];
        let rate = tokens.wrapping_sub(tokens_then) as f64 * 1e9 / (now - then).max(1) as f64;
        lane.set_gauge(Gauge::TokensPerSecond, rate.round() as u64);
    }
}
