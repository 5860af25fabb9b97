//! When a process ran, and how it ended, from whatever evidence there is.

use foldhash::HashMap;
use trace_runtime::__private::{FlightSnapshot, Gauge, RecordKind};

use crate::model::control::{Close, Open};
use crate::model::last_seen;

/// How a process ended, taken alone. Its peers decide whether an idle end was a stop or a death.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It has not ended.
    Alive,
    /// It ended its recording itself.
    Closed,
    /// It was killed with nothing open and nothing unwritten.
    Idle,
    /// It was killed in the middle of work.
    Abrupt,
    /// Its trace has no end, and nothing says why.
    Unknown,
}

#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    pub(crate) open: &'a Open,
    pub(crate) close: Option<&'a Close>,
    /// Its last row, if that is `trace.idle`.
    pub(crate) idle: Option<&'a Close>,
    /// The latest time in its other rows.
    pub(crate) last_row_ns: u64,
    pub(crate) ring: Option<&'a FlightSnapshot>,
    /// Whether a live process holds its file.
    pub(crate) is_held: bool,
}

pub(crate) struct Life {
    pub(crate) open: Open,
    pub(crate) ending: Ending,
    /// In Unix nanoseconds, put in order across any steps of the wall clock.
    pub(crate) start_ns: u64,
    /// For how long after that it is known to have lived.
    pub(crate) length_ns: u64,
}

impl Life {
    pub(crate) fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.length_ns)
    }

    pub(crate) fn replica(&self) -> Option<u32> {
        self.open.replica()
    }

    /// Whether both claim to be the same rank of the same replica.
    pub(crate) fn is_same_rank_as(&self, other: &Self) -> bool {
        let is_other_replica = self.replica().zip(other.replica()).is_some_and(|(own, its)| own != its);
        self.open.rank == other.open.rank && !is_other_replica
    }

    pub(crate) fn shares_clock_with(&self, other: &Self) -> bool {
        match (&self.open.pt_boot, &other.open.pt_boot) {
            (Some(own), Some(its)) => own == its,
            _ => self.open.host == other.open.host,
        }
    }

    pub(crate) fn descends_from(&self, other: &Self) -> bool {
        let Some(its_name) = other.open.pt_lineage.first() else { return false };
        self.open.process_space() == other.open.process_space()
            && self.open.pt_lineage.iter().skip(1).any(|ancestor| ancestor == its_name)
    }
}

/// The processes of one boot share a monotonic clock, so all take the wall clock's offset from the
/// latest of them.
pub(crate) fn lives<'a>(processes: impl Iterator<Item = Evidence<'a>> + Clone) -> Vec<Life> {
    let mut latest_of_boot = HashMap::<&str, &Open>::default();
    for Evidence { open, .. } in processes.clone() {
        if let Some(boot) = &open.pt_boot {
            let latest = latest_of_boot.entry(boot).or_insert(open);
            *latest = std::cmp::max_by_key(*latest, open, |open| open.host_start_ns);
        }
    }
    let life = |evidence: Evidence<'_>| {
        let open = evidence.open;
        let reference = open.pt_boot.as_deref().map_or(open, |boot| latest_of_boot[boot]);
        Life {
            open: open.clone(),
            ending: evidence.ending(),
            start_ns: reference.unix_ns.saturating_sub(reference.host_start_ns - open.host_start_ns),
            length_ns: evidence.last_alive_ns().saturating_sub(open.host_start_ns),
        }
    };
    processes.map(life).collect()
}

impl Evidence<'_> {
    fn ending(&self) -> Ending {
        match self.ring {
            _ if self.close.is_some() => Ending::Closed,
            Some(ring) if ring.gauge(Gauge::Closed) == 1 => Ending::Closed,
            Some(ring) if ring.is_alive => Ending::Alive,
            Some(ring) if self.had_written_all(ring) => Ending::Idle,
            Some(_) => Ending::Abrupt,
            None if self.is_held => Ending::Alive,
            None if self.idle.is_some() => Ending::Idle,
            None => Ending::Unknown,
        }
    }

    fn had_written_all(&self, ring: &FlightSnapshot) -> bool {
        if ring.unreadable > 0 || ring.records.iter().any(|record| record.end_ns.is_none()) {
            return false;
        }
        let with_rows = ring
            .records
            .iter()
            .filter(|record| matches!(record.kind, RecordKind::Span | RecordKind::Chunk { .. }));
        let last_work_ns = with_rows.filter_map(|record| record.end_ns).max().unwrap_or(0);
        let idle_ns = self.idle.and_then(|idle| idle.pt_host_end_ns).unwrap_or(0);
        last_work_ns < written_up_to_ns(ring).max(idle_ns)
    }

    /// On the process's monotonic clock.
    fn last_alive_ns(&self) -> u64 {
        if let Some(closed_ns) = self.close.and_then(|close| close.pt_host_end_ns) {
            return closed_ns;
        }
        let in_file_ns = self.idle.and_then(|idle| idle.pt_host_end_ns).unwrap_or(0).max(self.last_row_ns);
        match self.ring {
            Some(ring) if ring.is_alive => last_seen::now_ns(ring).max(in_file_ns),
            Some(ring) => last_seen::last_beat_ns(ring).max(in_file_ns),
            None if self.is_held => {
                let unix_now_ns = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
                self.open.host_start_ns.saturating_add(unix_now_ns.saturating_sub(self.open.unix_ns))
            }
            None => in_file_ns,
        }
    }
}

fn written_up_to_ns(ring: &FlightSnapshot) -> u64 {
    /// Release one's writer beats at the start of a pass, at most this often.
    const BEAT_INTERVAL_NS: u64 = 100_000_000;
    let is_release_one = ring.gauge(Gauge::PulseNs) == 0;
    if is_release_one && ring.gauge(Gauge::WriteFailing) == 0 && ring.gauge(Gauge::QueueDepth) == 0 {
        // It has no such gauge. But it finished a whole pass between its last two beats.
        return ring.gauge(Gauge::HeartbeatNs).saturating_sub(2 * BEAT_INTERVAL_NS);
    }
    ring.gauge(Gauge::WrittenUpToNs)
}
