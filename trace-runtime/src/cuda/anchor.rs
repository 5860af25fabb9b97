//! Puts GPU events on the host's clock without waiting for any of the engine's work.
//!
//! An event recorded on a private, idle stream fires between two readings of the host clock: one
//! before the record, and one after a query finds it complete. Every other event is then placed by
//! its distance from that anchor.

use super::driver::{Code, Driver, Event};
use crate::sys::clock::monotonic_ns;

/// The two clocks are assumed to drift apart by at most 100 ppm. The rest covers float32 rounding.
const ERROR_PER_NS: f64 = 101e-6;
/// Twice the resolution that the driver documents for an elapsed time.
const RESOLUTION_NS: u64 = 1_000;
const REFRESH_NS: u64 = 1_000_000_000;
/// A bound this wide is worth replacing sooner.
const POOR_ERROR_NS: u64 = 100_000;
const ATTEMPTS: usize = 3;
/// For how long a candidate is polled without a pause, which keeps its bound narrow.
const SPIN_NS: u64 = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) ns: u64,
    pub(super) error_ns: u64,
}

impl Estimate {
    pub(super) fn between(earliest_ns: u64, latest_ns: u64) -> Self {
        Self { ns: earliest_ns.midpoint(latest_ns), error_ns: (latest_ns - earliest_ns) / 2 + 1 }
    }

    fn moved_by(self, gpu_ns: f64) -> Self {
        Self {
            ns: self.ns.saturating_add_signed(gpu_ns as i64),
            error_ns: self.error_ns + RESOLUTION_NS + (gpu_ns.abs() * ERROR_PER_NS) as u64,
        }
    }
}

struct Handles {
    stream: usize,
    anchor: Event,
    candidate: Event,
}

pub(super) struct Anchor {
    driver: &'static Driver,
    handles: Option<Handles>,
    /// When the anchor event fired.
    fired: Option<Estimate>,
    /// When the candidate was recorded, while it is pending.
    candidate_recorded_ns: Option<u64>,
    next_refresh_ns: u64,
}

impl Anchor {
    pub(super) fn new(driver: &'static Driver) -> Self {
        Self { driver, handles: None, fired: None, candidate_recorded_ns: None, next_refresh_ns: 0 }
    }

    /// When a complete event fired, or `None` if no anchor has fired yet.
    pub(super) fn locate(&self, event: Event) -> Result<Option<Estimate>, Code> {
        let (Some(handles), Some(fired)) = (&self.handles, self.fired) else { return Ok(None) };
        let ms = self.driver.elapsed_ms(handles.anchor, event)?;
        Ok(Some(fired.moved_by(f64::from(ms) * 1e6)))
    }

    /// Tries for a narrower anchor if one is due.
    pub(super) fn refresh(&mut self) -> Result<(), Code> {
        if self.candidate_recorded_ns.is_some() && !self.adopt_candidate()? {
            return Ok(());
        }
        let now = monotonic_ns();
        if now < self.next_refresh_ns {
            return Ok(());
        }
        self.next_refresh_ns = now + REFRESH_NS / 10;
        for _ in 0..ATTEMPTS {
            if !self.attempt()? {
                return Ok(());
            }
        }
        if self.error_at(now) < POOR_ERROR_NS {
            self.next_refresh_ns = now + REFRESH_NS;
        }
        Ok(())
    }

    /// False if the candidate is still pending. A later pass looks at it again.
    fn attempt(&mut self) -> Result<bool, Code> {
        let driver = self.driver;
        let handles = match &mut self.handles {
            Some(handles) => handles,
            empty => empty.insert(Handles {
                stream: driver.create_non_blocking_stream()?,
                anchor: driver.create_event()?,
                candidate: driver.create_event()?,
            }),
        };
        let recorded_ns = monotonic_ns();
        driver.record(handles.candidate, handles.stream)?;
        self.candidate_recorded_ns = Some(recorded_ns);
        while !self.adopt_candidate()? {
            if monotonic_ns() > recorded_ns + SPIN_NS {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the candidate has fired. It becomes the anchor if its bound is the narrower.
    fn adopt_candidate(&mut self) -> Result<bool, Code> {
        let Some(recorded_ns) = self.candidate_recorded_ns.take() else { return Ok(true) };
        let Some(handles) = &self.handles else { return Ok(true) };
        if !self.driver.is_complete(handles.candidate)? {
            self.candidate_recorded_ns = Some(recorded_ns);
            return Ok(false);
        }
        let fired = Estimate::between(recorded_ns, monotonic_ns());
        if fired.error_ns < self.error_at(fired.ns)
            && let Some(handles) = &mut self.handles
        {
            std::mem::swap(&mut handles.anchor, &mut handles.candidate);
            self.fired = Some(fired);
        }
        Ok(true)
    }

    fn error_at(&self, ns: u64) -> u64 {
        self.fired
            .map_or(u64::MAX, |fired| fired.error_ns + (ns.abs_diff(fired.ns) as f64 * ERROR_PER_NS) as u64)
    }

    pub(super) fn free_handles(&mut self) -> Result<(), Code> {
        if let (Some(handles), None) = (self.handles.take(), self.candidate_recorded_ns) {
            self.driver.destroy_event(handles.anchor)?;
            self.driver.destroy_event(handles.candidate)?;
            self.driver.destroy_stream(handles.stream)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn an_estimate_covers_its_interval_and_widens_with_distance_in_either_direction() {
        let anchor = Estimate::between(2_000_000_000, 2_000_000_011);
        assert_eq!((anchor.ns, anchor.error_ns), (2_000_000_005, 6));
        for (gpu_ns, expected_ns) in [(1e9, 3_000_000_005), (-1e9, 1_000_000_005)] {
            let moved = anchor.moved_by(gpu_ns);
            assert_eq!(moved.ns, expected_ns);
            // The anchor's 6 ns, 1 µs of resolution, and 101 ppm of a second.
            assert!(moved.error_ns.abs_diff(102_006) <= 1);
        }
    }
}
