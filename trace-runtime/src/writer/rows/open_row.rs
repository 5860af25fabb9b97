//! The `trace.open` row.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::lineage::Lineage;
use super::totals::{Totals, Unaccounted};
use crate::format::capture::can_capture;
use crate::format::hashing::request_hash;
use crate::format::json::{self, Object};
use crate::format::overlay;
use crate::format::placement::Placement;
use crate::format::schema::{FORMAT, key, phase};
use crate::settings::{Mode, Settings};
use crate::sys::{clock, host};

/// The spaces at the row's end, into which its late keys can grow.
const SPARE_BYTES: usize = 128;

/// How every `trace.open` row of this rank and run starts.
pub(in crate::writer) fn open_row_start(rank: Option<u32>, run: &str) -> String {
    let keys = json::keys(|row| {
        row.put_if(key::RANK, rank).put(key::FORMAT, FORMAT).put(key::RUN, run);
    });
    // The comma that `keys` starts with is already there.
    json::row_start(phase::TRACE_OPEN) + &String::from_utf8_lossy(&keys[1..])
}

/// How a row says that its process was in serve mode.
pub(in crate::writer) fn serve_mode_text() -> String {
    String::from_utf8_lossy(&json::keys(|row| write_mode(row, Mode::Serve))).into_owned()
}

fn write_mode(row: &mut Object<'_>, mode: Mode) {
    row.put(key::PT_MODE, if mode == Mode::Serve { "serve" } else { "strict" });
}

/// The start of a segment.
pub(in crate::writer) struct Header {
    pub(in crate::writer) text: Vec<u8>,
    /// Where the late keys lie, with the spaces after them.
    pub(in crate::writer) late_keys: Range<usize>,
}

/// It is the same in every segment, which is how a reader knows that they belong together.
pub(in crate::writer) struct OpenRow<'a> {
    settings: &'a Settings,
    host: String,
    lineage: Lineage,
    opened_ns: u64,
    pub(in crate::writer) unix_ns: u64,
    pub(in crate::writer) ring_path: Option<PathBuf>,
    pub(in crate::writer) placement: Placement,
    /// What could not be written, or even counted in a row, before the process ended.
    pub(in crate::writer) lost_at_end: Option<Unaccounted>,
}

impl<'a> OpenRow<'a> {
    pub(in crate::writer) fn new(settings: &'a Settings, placement: Placement, opened_ns: u64) -> Self {
        Self {
            settings,
            host: host::host_name(),
            lineage: Lineage::of_this_process(),
            opened_ns,
            unix_ns: opened_ns.wrapping_add(clock::unix_offset_ns()),
            ring_path: None,
            placement,
            lost_at_end: None,
        }
    }

    pub(super) fn header(&self, segment: u64, totals_so_far: Totals) -> Header {
        self.with_keys(self.ring_path.as_deref(), |row| {
            if segment > 0 {
                row.put(key::SEGMENT, segment);
                totals_so_far.write(row);
            }
            if let Some(overlay) = overlay::current() {
                row.put(key::OVERLAY, &overlay.hash);
                row.array(key::PROBES, &overlay.probes, |text, phase| json::string(text, phase));
                if !overlay.unfit.is_empty() {
                    row.array(key::PT_UNFIT, &overlay.unfit, |text, name| json::string(text, name));
                }
            }
        })
    }

    /// The row for a flight ring or a start marker. It has the trace folder, and no overlay or probes.
    pub(in crate::writer) fn short_text(&self, ring_path: Option<&Path>) -> Vec<u8> {
        let add_folder = |row: &mut Object<'_>| {
            row.put(key::PT_DIR, &*self.settings.dir.to_string_lossy());
        };
        self.with_keys(ring_path, add_folder).text
    }

    /// The keys that may become known only after the row is written. They come last in it, and are
    /// then overwritten in place, which needs no room on the disk.
    pub(in crate::writer) fn late_keys(&self) -> Vec<u8> {
        let Placement { world_size, groups, .. } = &self.placement;
        json::keys(|row| {
            row.put_if(key::WORLD_SIZE, *world_size);
            if !groups.is_empty() {
                row.object(key::GROUPS, |object| {
                    for (name, position) in groups {
                        object.field(name, position);
                    }
                });
            }
            if let Some(Unaccounted { spans, request_rows }) = self.lost_at_end {
                row.put(key::PT_LOST_AT_END, spans);
                row.put_if(key::PT_REQUEST_ROWS_LOST, (request_rows > 0).then_some(request_rows));
            }
        })
    }

    fn with_keys(&self, ring_path: Option<&Path>, add_more: impl FnOnce(&mut Object<'_>)) -> Header {
        let settings = self.settings;
        let mut text = Vec::new();
        let mut late_keys = 0..0;
        json::row(&mut text, phase::TRACE_OPEN, self.placement.rank, |row| {
            row.put(key::FORMAT, FORMAT).put(key::RUN, &settings.run);
            row.put(key::PID, std::process::id()).put(key::HOST, &self.host);
            row.put(key::UNIX_NS, self.unix_ns).put(key::HOST_START_NS, self.opened_ns);
            // Format 1 spells the default `1`, not `1.0`.
            if settings.sample == 1.0 {
                row.put(key::SAMPLE, 1);
            } else {
                row.put(key::SAMPLE, settings.sample);
            }
            write_mode(row, settings.mode);
            self.write_lineage(row);
            row.put_if(key::PT_CAN_CAPTURE, can_capture().then_some(true));
            row.put_if(key::FLIGHT, ring_path.map(Path::to_string_lossy).as_deref());
            add_more(row);
            late_keys = row.padded(&self.late_keys(), SPARE_BYTES);
        });
        Header { text, late_keys }
    }

    fn write_lineage(&self, row: &mut Object<'_>) {
        let Lineage { boot_id, pid_namespace, processes, job } = &self.lineage;
        row.put_if(key::PT_BOOT, boot_id.as_ref()).put_if(key::PT_PID_NAMESPACE, *pid_namespace);
        row.array(key::PT_LINEAGE, processes, |text, process| json::string(text, process));
        // It holds a network address, which does not belong in a trace.
        row.put_if(key::PT_JOB, job.as_ref().map(|job| request_hash(&self.settings.run, None, job)));
    }
}
