//! The writer's loop.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::files::{Predecessors, Segments};
use super::heartbeat::Heartbeat;
use super::idle::{IdleDetector, IdleRow, Observation};
use super::rows::{OpenRow, Rows};
use super::start_marker;
use crate::channel::Channel;
use crate::flight::{self, Gauge};
use crate::format::engine::{self, Engine};
use crate::format::schema::phase;
use crate::format::{file_names, json, overlay};
use crate::settings::Mode;
use crate::sys::clock::monotonic_ns;
use crate::sys::cycle_clock;

/// With a poller's interval, this keeps a complete span's way to the file under 50 ms.
const INTERVAL: Duration = Duration::from_millis(20);
/// For a rank that may be about to go idle. vLLM kills a worker as soon as 10 ms after its last step.
const SHORT_INTERVAL: Duration = Duration::from_millis(4);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// In a rolling restart, the process before this one ends after this one has started.
const PRUNE_INTERVAL_NS: u64 = 5_000_000_000;

struct Writer<'a> {
    channel: &'a Channel,
    open_row: OpenRow<'a>,
    rows: Rows<'a>,
    segments: Segments<'a>,
    heartbeat: Heartbeat<'a>,
    idle_detector: IdleDetector,
    /// The file's last row, if that is `trace.idle` or `trace.busy`.
    idle_row: Option<IdleRow>,
    next_prune_ns: u64,
    /// Whether the file has had no row but `trace.idle` since its header.
    is_file_unused: bool,
    knows_overlay: bool,
    engine: Option<Engine>,
    message_buffer: Vec<u64>,
}

/// Writes until the channel is stopped.
pub(crate) fn run(channel: &Channel, opened_ns: u64) {
    cycle_clock::check_counter();
    channel.prefault();
    let mut open_row = OpenRow::new(channel.settings(), channel.placement(), opened_ns);
    create_ring(channel, &mut open_row);
    let mut writer = Writer {
        channel,
        open_row,
        rows: Rows::new(channel),
        segments: Segments::new(channel.settings(), channel.rank()),
        heartbeat: Heartbeat::new(channel),
        idle_detector: IdleDetector::default(),
        idle_row: None,
        next_prune_ns: opened_ns + PRUNE_INTERVAL_NS,
        is_file_unused: true,
        knows_overlay: false,
        engine: None,
        message_buffer: Vec::new(),
    };
    let outcome = writer.write_until_stopped();
    writer.clean_up(outcome);
    channel.writer().finish();
}

fn create_ring(channel: &Channel, open_row: &mut OpenRow<'_>) {
    let Some(rank) = channel.rank() else { return };
    let name = file_names::ring_name(rank, std::process::id().into(), open_row.unix_ns);
    let make_room = |folder: &Path| prune_rings(channel, folder);
    if let Some(ring) =
        flight::create(channel.settings(), &name, make_room, |path| open_row.short_text(Some(path)))
    {
        open_row.ring_path = Some(ring.path.clone());
        flight::start_pulse(channel.attach_ring(ring).clone());
    }
}

fn prune_rings(channel: &Channel, folder: &Path) {
    let settings = channel.settings();
    if settings.mode == Mode::Serve {
        let own_ring = channel.ring().map(|ring| &*ring.path);
        Predecessors::new(channel.rank(), &settings.run).prune_rings(folder, own_ring);
    }
}

impl Writer<'_> {
    fn write_until_stopped(&mut self) -> io::Result<()> {
        let channel = self.channel;
        let mut interval = channel.writer().pass(|| self.pass())?;
        // `watch` goes by ranks, so a front end still needs its marker.
        if channel.rank().is_some() {
            start_marker::remove();
        }
        loop {
            let is_last_pass = channel.is_stopped();
            if !is_last_pass && !channel.has_messages() {
                std::thread::park_timeout(interval);
            }
            interval = channel.writer().pass(|| self.pass())?;
            if is_last_pass {
                self.rows.add_close();
                return self.write();
            }
        }
    }

    fn clean_up(mut self, outcome: io::Result<()>) {
        let channel = self.channel;
        let mut keeps_ring = false;
        if channel.is_discarded() {
            self.segments.remove_own();
        } else if outcome.is_err() {
            let is_saved = self.save_loss_count();
            // The ring then holds the only copy of the count. Only serve mode would ever delete it again.
            keeps_ring = !is_saved && channel.settings().mode == Mode::Serve;
        }
        start_marker::remove();
        // A channel that stopped before it had a ring could not say so there.
        channel.set_gauge(Gauge::Closed, 1);
        if !keeps_ring && let Some(ring) = channel.ring() {
            let _ = flight::remove_ring(&ring.path);
        }
    }

    /// For a process that ends while it cannot write. False if no file took the count.
    fn save_loss_count(&mut self) -> bool {
        let channel = self.channel;
        let in_files = self.rows.preamble.totals;
        let unwritten = in_files.unaccounted(channel);
        let what = match (unwritten.spans, unwritten.request_rows) {
            (spans, 0) => format!("{spans} span(s)"),
            (spans, rows) => format!("{spans} span(s) and {rows} request row(s)"),
        };
        channel.give_up_writing(format_args!("{what} could not be written before the end, and are lost"));
        channel.set_gauge(Gauge::Lost, in_files.lost + unwritten.spans);
        self.open_row.lost_at_end = Some(unwritten);
        self.segments.amend_open_rows(&self.open_row.late_keys())
    }

    /// Writes all that has come, and returns how long to wait before the next pass.
    fn pass(&mut self) -> io::Result<Duration> {
        let channel = self.channel;
        let began_ns = monotonic_ns();
        let is_flushing = channel.take_flush_request();
        self.update_placement();
        self.heartbeat.beat_if_due(&mut self.rows);
        self.receive_messages()?;
        self.rows.add_losses();
        self.rows.add_declared_skips();
        self.update_header();

        let Observation { is_drained, is_idle } = self.idle_detector.observe(channel, is_flushing);
        self.idle_row = self.idle_row.take().and_then(|row| row.renewed(&mut self.segments, began_ns));
        if is_idle {
            self.write_as_idle(began_ns)?;
        } else {
            self.write_as_busy()?;
        }
        if is_drained && !channel.has_unreported_losses() {
            channel.set_gauge(Gauge::WrittenUpToNs, began_ns);
        }
        self.prune_rings_if_due(began_ns);
        Ok(if is_drained && !is_idle { SHORT_INTERVAL } else { INTERVAL })
    }

    fn receive_messages(&mut self) -> io::Result<()> {
        let channel = self.channel;
        let mut receiver = channel.receive();
        while let Some(message) = receiver.next(&mut self.message_buffer) {
            self.rows.add(message);
            if self.rows.text.len() >= self.segments.batch_bytes() {
                receiver.release();
                self.update_header();
                self.write()?;
                channel.writer().note_progress();
            }
        }
        Ok(())
    }

    /// Leaves `trace.idle` as the file's last row.
    fn write_as_idle(&mut self, now_ns: u64) -> io::Result<()> {
        let totals = self.rows.update_totals();
        if let Some(row) = &mut self.idle_row
            && row.totals == totals
            && self.rows.text.is_empty()
        {
            row.set_idle(&mut self.segments, true);
            // There is nothing to write, but this unblocks a channel that took the writer for stuck.
            return self.write();
        }
        let length = self.rows.add_idle();
        self.write()?;
        self.idle_row = Some(IdleRow::new(length, totals, now_ns));
        Ok(())
    }

    fn write_as_busy(&mut self) -> io::Result<()> {
        self.write()?;
        if let Some(row) = &mut self.idle_row {
            row.set_idle(&mut self.segments, false);
        }
        Ok(())
    }

    /// A rank is shown from its start, so its groups and world size may be declared after that.
    fn update_placement(&mut self) {
        let placement = self.channel.placement();
        self.segments.set_replica(placement.replica());
        if placement == self.open_row.placement {
            return;
        }
        self.open_row.placement = placement;
        self.segments.amend_open_rows(&self.open_row.late_keys());
        if let Some(ring) = self.channel.ring() {
            ring.set_open_row(&self.open_row.short_text(Some(&ring.path)));
        }
    }

    /// A rank may be declared before any instrumented file is imported, and before the engine is described.
    /// Neither fits among the late keys, so a file that is still unused is made again.
    fn update_header(&mut self) {
        let has_new_overlay = !self.knows_overlay && overlay::current().is_some();
        self.knows_overlay |= has_new_overlay;
        let has_new_engine = self.update_engine_row();
        if self.is_file_unused && (has_new_overlay || has_new_engine) {
            self.idle_row = None;
            self.segments.remove_own();
        } else if has_new_engine {
            self.rows.text.extend(&self.rows.preamble.engine_row);
        }
        self.is_file_unused &= self.rows.text.is_empty();
    }

    /// False if nothing has been declared since the last call.
    fn update_engine_row(&mut self) -> bool {
        let Some(engine) = engine::declared_after(self.engine.as_ref()) else { return false };
        let text = &mut self.rows.preamble.engine_row;
        text.clear();
        json::row(text, phase::TRACE_ENGINE, self.channel.rank(), |row| engine.write(row));
        self.engine = Some(engine);
        true
    }

    fn prune_rings_if_due(&mut self, now_ns: u64) {
        if now_ns >= self.next_prune_ns
            && let Some(folder) = self.channel.ring().and_then(|ring| ring.path.parent())
        {
            self.next_prune_ns = now_ns + PRUNE_INTERVAL_NS;
            prune_rings(self.channel, folder);
        }
    }

    /// Appends the waiting rows, and tries until that works. Nothing that was accepted is lost that way, and
    /// the engine's threads drop and count whatever comes meanwhile.
    fn write(&mut self) -> io::Result<()> {
        let channel = self.channel;
        let mut superseded_row = if self.rows.text.is_empty() { None } else { self.idle_row.take() };
        if !self.segments.has_room(self.rows.text.len()) {
            // Otherwise a copy that lacks the later segments would pass for a whole trace.
            self.cancel(superseded_row.take());
        }
        loop {
            let is_last_try = channel.is_stopped();
            let header = |segment| self.rows.preamble.header(&self.open_row, segment);
            let Err(error) = self.segments.append(&self.rows.text, header) else { break };
            // The rows that would have cancelled it may never be written.
            self.cancel(superseded_row.take());
            channel.set_write_blocked(channel.settings().unusable_dir(&error));
            channel.set_gauge(Gauge::WriteFailing, 1);
            if is_last_try {
                return Err(error);
            }
            std::thread::park_timeout(RETRY_INTERVAL);
            self.heartbeat.beat(monotonic_ns());
        }
        channel.set_write_unblocked();
        channel.set_gauge(Gauge::WriteFailing, 0);
        self.rows.mark_written();
        Ok(())
    }

    fn cancel(&mut self, idle_row: Option<IdleRow>) {
        if let Some(mut row) = idle_row {
            row.set_idle(&mut self.segments, false);
        }
    }
}
