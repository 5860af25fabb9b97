//! A thread that only notes the time in the ring. It touches no disk, so when it falls silent the
//! whole process is frozen. The writer's silence could also be a hung disk.

use std::sync::Arc;
use std::time::Duration;

use super::layout::Gauge;
use super::ring::FlightRing;
use crate::sys::{clock, file_locks, thread};

const INTERVAL: Duration = Duration::from_millis(100);

/// If the thread cannot start, the gauge stays 0, and readers go by the writer's heartbeat.
pub(crate) fn start_pulse(ring: Arc<FlightRing>) {
    let _ = thread::spawn("prefill-pulse", move || {
        while ring.gauge(Gauge::Closed) == 0 {
            // The lock is lost whenever other code of this process opens and closes the file.
            let _ = file_locks::hold_for_process(&ring.file);
            ring.set_gauge(Gauge::UnixOffsetNs, clock::unix_offset_ns());
            ring.set_gauge(Gauge::PulseNs, clock::monotonic_ns());
            std::thread::sleep(INTERVAL);
        }
    });
}
