//! The writer thread: takes messages off a lane's queue and appends rows to its files.

mod built_in;
mod carried;
mod earlier;
mod file_names;
mod idleness;
mod json;
mod members;
mod opening;
mod overlay;
mod plan;
mod rows;
mod segment;
mod segments;
pub(crate) mod starting;
mod vitals;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::flight::{self, Gauge};
use crate::lane::Lane;
use crate::message::Message;
use crate::os::{self, monotonic_ns};
use crate::settings::Mode;
use crate::ticker;
use earlier::Earlier;
pub use file_names::{STARTING_PREFIX, is_any_segment_name, is_ring_name, is_segment_name};
use idleness::{Idleness, StateRow};
pub use members::{hex, request_hash};
pub use opening::FORMAT;
use opening::Opening;
pub use overlay::{declare_compiled_away, declare_overlay};
use rows::Rows;
use segments::Segments;
pub use vitals::PAUSE_FILE;
use vitals::Vitals;

/// With a poller's pause, this keeps a complete span's way to the file under 50 ms.
const PAUSE: Duration = Duration::from_millis(20);
/// For a rank that may be about to go idle. vLLM kills a worker as soon as 10 ms after its last step.
const SETTLING_PAUSE: Duration = Duration::from_millis(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Places are given back in batches, since each return costs the engine a cache miss.
const BATCH: u64 = 256;
/// In a rolling restart, the process before this one ends after this one has started.
const PRUNE_INTERVAL_NS: u64 = 5_000_000_000;

struct Writer<'a> {
    lane: &'a Lane,
    opening: Opening<'a>,
    rows: Rows<'a>,
    segments: Segments<'a>,
    vitals: Vitals<'a>,
    idleness: Idleness,
    /// The file's last row, if that is `trace.idle` or `trace.busy`.
    state_row: Option<StateRow>,
    next_prune_ns: u64,
    /// Whether the file was started with no overlay to name, and has had no row but `trace.idle` since.
    awaits_overlay: bool,
    record: Vec<u64>,
}

pub(crate) fn run(lane: &Lane, opened_ns: u64) {
    let settings = &lane.core.settings;
    ticker::check_counter();
    lane.queue.touch();
    let mut opening = Opening::new(settings, lane.placement(), opened_ns);
    let name = file_names::ring_name(lane.rank, std::process::id().into(), opening.unix_ns);
    let make_room = |folder: &Path| prune_rings(lane, folder);
    if let Some(flight) = flight::create(settings, &name, make_room, |path| opening.short_row(Some(path))) {
        opening.flight = Some(flight.path.clone());
        flight::start_pulse(lane.flight.get_or_init(|| Arc::new(flight)).clone());
    }
    let mut writer = Writer {
        lane,
        opening,
        rows: Rows::new(lane),
        segments: Segments::new(settings, lane.rank),
        vitals: Vitals::new(lane),
        idleness: Idleness::default(),
        state_row: None,
        next_prune_ns: opened_ns + PRUNE_INTERVAL_NS,
        awaits_overlay: overlay::current().is_none(),
        record: Vec::new(),
    };
    let outcome = writer.write_until_stopped();
    writer.finish(outcome);
    lane.writer.finish();
}

fn prune_rings(lane: &Lane, folder: &Path) {
    let settings = &lane.core.settings;
    if settings.mode == Mode::Serve {
        let own = lane.flight.get().map(|flight| &*flight.path);
        Earlier::new(lane.rank, &settings.run).prune_rings(folder, own);
    }
}

impl Writer<'_> {
    fn write_until_stopped(&mut self) -> io::Result<()> {
        let lane = self.lane;
        let mut pause = lane.writer.pass(|| self.pass())?;
        starting::withdraw();
        loop {
            let is_last = lane.is_stopped();
            if !is_last && lane.queue.is_empty() {
                std::thread::park_timeout(pause);
            }
            pause = lane.writer.pass(|| self.pass())?;
            if is_last {
                self.rows.close();
                return self.append();
            }
        }
    }

    fn finish(mut self, outcome: io::Result<()>) {
        let lane = self.lane;
        let mut keeps_ring = false;
        if lane.is_discarded() {
            self.segments.remove_own();
        } else if outcome.is_err() {
            // The ring is the count's last refuge. Only serve mode ever deletes it again.
            keeps_ring = !self.save_loss_count() && lane.core.settings.mode == Mode::Serve;
        }
        starting::withdraw();
        // A lane that stopped before it had a ring could not say so there.
        lane.set_gauge(Gauge::Closed, 1);
        if let Some(flight) = lane.flight.get().filter(|_| !keeps_ring) {
            let _ = flight::remove_ring(&flight.path);
        }
    }

    /// For a process that ends while it cannot write. False if no file took the count.
    fn save_loss_count(&mut self) -> bool {
        let lane = self.lane;
        let in_files = self.rows.carried.totals;
        let unwritten = in_files.unaccounted(lane);
        lane.fail_writing(format_args!(
            "{unwritten} span(s) could not be written before the end, and are lost"
        ));
        lane.set_gauge(Gauge::Lost, in_files.lost + unwritten);
        self.opening.lost_at_end = Some(unwritten);
        self.segments.amend_headers(&self.opening.late_keys())
    }

    /// Returns how long to pause before the next.
    fn pass(&mut self) -> io::Result<Duration> {
        let lane = self.lane;
        let began_ns = monotonic_ns();
        let is_flushing = lane.is_flush_requested.swap(false, SeqCst);
        self.follow_placement();
        self.vitals.refresh(&mut self.rows);
        self.take_messages()?;
        self.rows.report_losses();
        self.rows.report_compiled_away();
        self.follow_overlay();

        let look = self.idleness.look(lane, is_flushing);
        self.state_row = self.state_row.take().and_then(|row| row.renewed(&mut self.segments, began_ns));
        if look.is_idle {
            self.end_in_idle_row(began_ns)?;
        } else {
            self.append()?;
            self.state_row.iter_mut().for_each(|row| row.set_idle(&mut self.segments, false));
        }
        if look.is_drained && !lane.losses.has_unreported() {
            lane.set_gauge(Gauge::WrittenUpToNs, began_ns);
        }
        self.prune_rings_if_due(began_ns);
        Ok(if look.is_drained && !look.is_idle { SETTLING_PAUSE } else { PAUSE })
    }

    fn end_in_idle_row(&mut self, now_ns: u64) -> io::Result<()> {
        let totals = self.rows.settle_totals();
        match &mut self.state_row {
            Some(row) if row.totals == totals && self.rows.text.is_empty() => {
                row.set_idle(&mut self.segments, true)
            }
            _ => {
                let length = self.rows.idle();
                self.append()?;
                self.state_row = Some(StateRow::idle(length, totals, now_ns));
                return Ok(());
            }
        }
        // There is nothing to write, but this tells a lane that took the writer for stuck that it is not.
        self.append()
    }

    fn take_messages(&mut self) -> io::Result<()> {
        let lane = self.lane;
        let (mut receiver, mut spans) = (lane.queue.receive(), 0);
        while receiver.next_into(&mut self.record) {
            let message = Message::unpack(&self.record);
            match &message {
                Message::Span { record, .. } if record.is_chunk_total => lane.chunk_room.give_back(1),
                Message::Span { .. } => spans += 1,
                _ => {}
            }
            self.rows.add(message);
            let is_due = self.rows.text.len() >= self.segments.batch_bytes();
            if spans == BATCH || is_due {
                lane.span_room.give_back(std::mem::take(&mut spans));
                receiver.release();
            }
            if is_due {
                self.follow_overlay();
                self.append()?;
                lane.writer.made_progress();
            }
        }
        lane.span_room.give_back(spans);
        Ok(())
    }

    /// A rank is shown from its start, so its groups and world size may be declared after that.
    fn follow_placement(&mut self) {
        let placement = self.lane.placement();
        self.segments.set_replica(placement.position_in("dp"));
        if placement == self.opening.placement {
            return;
        }
        self.opening.placement = placement;
        self.segments.amend_headers(&self.opening.late_keys());
        if let Some(flight) = self.lane.flight.get() {
            flight.set_open_row(&self.opening.short_row(Some(&flight.path)));
        }
    }

    /// A rank may be declared before any instrumented file is imported. The overlay's probes do not fit
    /// among the late keys, so its file, which is still empty, is made again.
    fn follow_overlay(&mut self) {
        if self.awaits_overlay && overlay::current().is_some() {
            self.awaits_overlay = false;
            self.state_row = None;
            self.segments.remove_own();
        }
        self.awaits_overlay &= self.rows.text.is_empty();
    }

    fn prune_rings_if_due(&mut self, now_ns: u64) {
        let folder = self.lane.flight.get().and_then(|flight| flight.path.parent());
        if let Some(folder) = folder.filter(|_| now_ns >= self.next_prune_ns) {
            self.next_prune_ns = now_ns + PRUNE_INTERVAL_NS;
            prune_rings(self.lane, folder);
        }
    }

    /// A write is tried until it works. Nothing that was accepted is lost that way, and the engine's
    /// threads shed and count whatever comes meanwhile.
    fn append(&mut self) -> io::Result<()> {
        let lane = self.lane;
        let mut last_row = self.state_row.take_if(|_| !self.rows.text.is_empty());
        // Otherwise a copy that lacks the later segments would pass for a whole trace.
        if let Some(mut row) = last_row.take_if(|_| !self.segments.has_room(self.rows.text.len())) {
            row.set_idle(&mut self.segments, false);
        }
        loop {
            let is_last_try = lane.is_stopped();
            let header = |segment| self.rows.carried.header(&self.opening, segment);
            let outcome = self.segments.append(&self.rows.text, header);
            let Err(error) = outcome else { break };
            // These rows may never come to stand after it.
            if let Some(mut row) = last_row.take() {
                row.set_idle(&mut self.segments, false);
            }
            lane.shed_until_written(lane.core.settings.unusable_dir(&error));
            lane.set_gauge(Gauge::WriteFailing, 1);
            if is_last_try {
                return Err(error);
            }
            std::thread::park_timeout(RETRY_PAUSE);
            self.vitals.beat(os::monotonic_ns());
        }
        lane.is_retrying.store(false, Relaxed);
        lane.set_gauge(Gauge::WriteFailing, 0);
        self.rows.were_written();
        Ok(())
    }
}
