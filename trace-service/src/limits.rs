//! What one client may take of the service. `docs/service.md` states each of these.

use std::time::Duration;

pub(crate) const MAX_CONNECTIONS: usize = 256;
/// A request's line and headers.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;
/// For the TLS handshake, and for each request's line and headers.
pub(crate) const HEAD_TIME: Duration = Duration::from_secs(10);
/// For how long a client may neither send the rest of its body nor take more of its answer.
pub(crate) const IDLE_TIME: Duration = Duration::from_secs(30);

/// Each holds a whole trace's totals in memory, on a machine that is there to run the engine.
pub(crate) const MAX_LONG_READS: usize = 2;
/// For how long a further one waits for its turn.
pub(crate) const TURN_TIME: Duration = Duration::from_secs(5);
pub(crate) const LONG_READ_TIME: Duration = Duration::from_secs(60);
