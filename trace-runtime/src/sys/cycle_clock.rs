//! The monotonic clock at the price of reading the CPU's cycle counter.
//!
//! Each thread reads the real clock at least once a millisecond, and counts cycles in between. No
//! error outlives that millisecond, however the counter drifts, jumps or stops. Where the kernel
//! does not itself keep time by the counter, every reading is of the real clock.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::clock::monotonic_ns;

const TRUSTED_NS: u64 = 1_000_000;
/// The rate is measured over at least this long.
const BASELINE_NS: u64 = 10_000_000;
/// A reading that takes more cycles was interrupted, and says little about when it was made.
const MAX_READING_CYCLES: u64 = 1_000;

static COUNTER_IS_RELIABLE: AtomicBool = AtomicBool::new(false);

/// Asks the kernel, which tests the counter across cores and stops using one that misbehaves.
pub(crate) fn check_counter() {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let is_reliable = cfg!(target_arch = "x86_64") && source.is_ok_and(|name| name == b"tsc\n");
    COUNTER_IS_RELIABLE.store(is_reliable, Relaxed);
}

#[inline(always)]
fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Nanoseconds on `CLOCK_MONOTONIC`. On one thread they never go backwards.
#[inline(always)]
pub(crate) fn now_ns() -> u64 {
    thread_local!(static CLOCK: CycleClock = const { CycleClock::new() });
    if !COUNTER_IS_RELIABLE.load(Relaxed) {
        return monotonic_ns();
    }
    let now = cycles();
    CLOCK
        .with(|cycle_clock| cycle_clock.count(now))
        .unwrap_or_else(|| CLOCK.with(|cycle_clock| cycle_clock.set_anchor(cycles, monotonic_ns)))
}

/// The counter and the real clock at one moment.
#[derive(Clone, Copy)]
struct Anchor {
    cycles: u64,
    ns: u64,
}

struct CycleClock {
    anchor: Cell<Anchor>,
    /// For how many cycles after the anchor the count is believed.
    trusted_cycles: Cell<u64>,
    /// Nanoseconds a cycle, times 2^32. It is 0 until two measurements in a row agree.
    rate: Cell<u64>,
    measured_rate: Cell<u64>,
    baseline: Cell<Option<Anchor>>,
    latest_ns: Cell<u64>,
}

impl CycleClock {
    const fn new() -> Self {
        Self {
            anchor: Cell::new(Anchor { cycles: 0, ns: 0 }),
            trusted_cycles: Cell::new(0),
            rate: Cell::new(0),
            measured_rate: Cell::new(0),
            baseline: Cell::new(None),
            latest_ns: Cell::new(0),
        }
    }

    /// `None` if the anchor is too old.
    #[inline(always)]
    fn count(&self, cycles: u64) -> Option<u64> {
        let anchor = self.anchor.get();
        let elapsed = cycles.wrapping_sub(anchor.cycles);
        if elapsed >= self.trusted_cycles.get() {
            return None;
        }
        Some(self.advance_to(anchor.ns + ((elapsed * self.rate.get()) >> 32)))
    }

    #[inline(always)]
    fn advance_to(&self, ns: u64) -> u64 {
        self.latest_ns.set(self.latest_ns.get().max(ns));
        self.latest_ns.get()
    }

    #[cold]
    #[inline(never)]
    fn set_anchor(&self, cycles: impl Fn() -> u64, clock: impl Fn() -> u64) -> u64 {
        self.trusted_cycles.set(0);
        let before = cycles();
        let ns = clock();
        let after = cycles();
        if after.wrapping_sub(before) <= MAX_READING_CYCLES {
            self.anchor.set(Anchor { cycles: before.midpoint(after), ns });
            self.measure_rate();
            self.trusted_cycles.set((TRUSTED_NS << 32).checked_div(self.rate.get()).unwrap_or(0));
        }
        self.advance_to(ns)
    }

    fn measure_rate(&self) {
        let now = self.anchor.get();
        let Some(then) = self.baseline.get() else { return self.baseline.set(Some(now)) };
        if now.ns.saturating_sub(then.ns) >= BASELINE_NS {
            let cycles = now.cycles.wrapping_sub(then.cycles);
            let rate = (u128::from(now.ns - then.ns) << 32).checked_div(cycles.into()).unwrap_or(0) as u64;
            let earlier_rate = self.measured_rate.replace(rate);
            let is_steady = rate.abs_diff(earlier_rate) <= rate / 2000;
            self.rate.set(if is_steady { rate } else { 0 });
            self.baseline.set(Some(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::CycleClock;

    /// Reads the clock at uneven times for six hours. Returns its worst error, and the share of its
    /// readings that needed the real clock.
    fn drive(counter_at: impl Fn(u64) -> u64) -> (u64, f64) {
        let cycle_clock = CycleClock::new();
        let clock_readings = Cell::new(0u64);
        let mut readings = 0u64;
        let mut now = 1u64;
        let mut worst = 0;
        let mut latest = 0;
        while now < 6 * 3600 * 1_000_000_000 {
            readings += 1;
            now += if readings.is_multiple_of(1000) { 10_000_000_000 } else { readings * 7919 % 50_000 };
            let clock = || {
                clock_readings.set(clock_readings.get() + 1);
                now
            };
            let read = cycle_clock
                .count(counter_at(now))
                .unwrap_or_else(|| cycle_clock.set_anchor(|| counter_at(now), clock));
            assert!(read >= latest);
            worst = worst.max(read.abs_diff(now));
            latest = read;
        }
        (worst, clock_readings.get() as f64 / readings as f64)
    }

    #[test]
    fn it_stays_true_for_hours_while_the_clock_is_slewed() {
        let wander = |ns: u64| 250e-6 * 1e12 * (ns as f64 / 1e12).sin();
        let (worst_ns, real_share) = drive(|ns| (2.9 * (ns as f64 + wander(ns))) as u64);
        assert!(worst_ns < 100 && real_share < 0.05, "{worst_ns} {real_share}");
    }

    #[test]
    fn a_counter_that_jumps_or_stands_still_is_not_believed() {
        let jumping = |ns: u64| (3 * ns).wrapping_add((ns / 7_000_000_001 % 2) << 40);
        assert!(drive(jumping).0 < 100);
        assert_eq!(drive(|_| 5), (0, 1.0));
    }
}
