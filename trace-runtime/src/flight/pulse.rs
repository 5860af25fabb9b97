//! A thread that only notes the time in the ring. It touches no disk, so when it falls silent the
//! whole process is frozen. The writer's silence could also be a hung disk.

use std::sync::Arc;
use std::time::Duration;

use super::{Flight, Gauge};
use crate::{locks, os};

const INTERVAL: Duration = Duration::from_millis(100);

/// If the thread cannot start, the gauge stays 0, and readers go by the writer's heartbeat.
pub(crate) fn start_pulse(flight: Arc<Flight>) {
    let _ = os::spawn("prefill-pulse", move || {
        while flight.get(Gauge::Closed) == 0 {
            // The lock is lost whenever other code of this process opens and closes the file.
            let _ = locks::hold_for_process(&flight.file);
            flight.set(Gauge::UnixOffsetNs, os::unix_offset_ns());
            flight.set(Gauge::PulseNs, os::monotonic_ns());
            std::thread::sleep(INTERVAL);
        }
    });
}
