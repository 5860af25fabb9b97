//! The `trace.open` row.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::json::{self, Object};
use super::members::request_hash;
use super::overlay;
use super::rows::{Totals, write_row};
use crate::lineage::Lineage;
use crate::os;
use crate::placement::Placement;
use crate::settings::{Mode, Settings};

/// The version of the row format.
pub const FORMAT: u32 = 1;

/// How a row says that its process was in serve mode.
pub(super) const SERVE_MODE: &str = r#""pt_mode":"serve""#;

/// The spaces at the row's end, into which its late keys can grow.
const SPARE_BYTES: usize = 96;

/// How every `trace.open` row of this rank and run starts.
pub(super) fn first_keys(rank: u32, run: &str) -> String {
    format!(r#"{{"phase":"trace.open","rank":{rank},"format":{FORMAT},"run":"{run}","#)
}

/// The start of a segment.
pub(super) struct Header {
    pub(super) text: Vec<u8>,
    /// Where the late keys lie, with the spaces after them.
    pub(super) late_keys: Range<usize>,
}

/// It is the same in every segment, which is how a reader knows that they belong together.
pub(super) struct Opening<'a> {
    settings: &'a Settings,
    host: String,
    lineage: Lineage,
    opened_ns: u64,
    pub(super) unix_ns: u64,
    pub(super) flight: Option<PathBuf>,
    pub(super) placement: Placement,
    /// Spans that could not be written, or even counted in a row, before the process ended.
    pub(super) lost_at_end: Option<u64>,
}

impl<'a> Opening<'a> {
    pub(super) fn new(settings: &'a Settings, placement: Placement, opened_ns: u64) -> Self {
        Self {
            settings,
            host: os::host_name(),
            lineage: Lineage::of_this_process(),
            opened_ns,
            unix_ns: opened_ns.wrapping_add(os::unix_offset_ns()),
            flight: None,
            placement,
            lost_at_end: None,
        }
    }

    pub(super) fn header(&self, segment: u64, so_far: Totals) -> Header {
        self.row_with(self.flight.as_deref(), |row| {
            if segment > 0 {
                so_far.write(row.put("segment", segment));
            }
            if let Some(overlay) = overlay::current() {
                row.put("overlay", &overlay.hash);
                row.array("probes", &overlay.probes, |text, phase| json::string(text, phase));
            }
        })
    }

    /// The row for a flight ring or a starting process. It has the trace folder, and no overlay or probes.
    pub(super) fn short_row(&self, flight: Option<&Path>) -> Vec<u8> {
        let folder = self.settings.dir.to_string_lossy().into_owned();
        self.row_with(flight, |row| _ = row.put("pt_dir", &folder)).text
    }

    /// The keys that may become known only after the row is written. They come last in it, and are
    /// then overwritten in place, which needs no room on the disk.
    pub(super) fn late_keys(&self) -> Vec<u8> {
        json::keys(|row| {
            let Placement { world_size, groups, .. } = &self.placement;
            row.put_if("world_size", *world_size);
            if !groups.is_empty() {
                row.object("groups", |row| {
                    groups.iter().for_each(|(name, position)| row.field(name, position))
                });
            }
            row.put_if("pt_lost_at_end", self.lost_at_end);
        })
    }

    fn row_with(&self, flight: Option<&Path>, more: impl FnOnce(&mut Object<'_>)) -> Header {
        let settings = self.settings;
        let mut text = Vec::new();
        let mut late_keys = 0..0;
        write_row(&mut text, "trace.open", self.placement.rank, |row| {
            row.put("format", FORMAT).put("run", &settings.run);
            row.put("pid", std::process::id()).put("host", &self.host);
            row.put("unix_ns", self.unix_ns).put("host_start_ns", self.opened_ns);
            if settings.sample == 1.0 {
                row.put("sample", 1)
            } else {
                row.put("sample", settings.sample)
            };
            row.put("pt_mode", if settings.mode == Mode::Serve { "serve" } else { "strict" });
            self.write_lineage(row);
            row.put_if("flight", flight.map(|path| path.to_string_lossy().into_owned()));
            more(row);
            late_keys = row.padded(&self.late_keys(), SPARE_BYTES);
        });
        Header { text, late_keys }
    }

    fn write_lineage(&self, row: &mut Object<'_>) {
        let Lineage { boot_id, pid_namespace, processes, job } = &self.lineage;
        row.put_if("pt_boot", boot_id.as_ref()).put_if("pt_pid_namespace", *pid_namespace);
        row.array("pt_lineage", processes, |text, process| json::string(text, process));
        // It holds an address, which is no business of a trace.
        row.put_if("pt_job", job.as_ref().map(|job| request_hash(&self.settings.run, None, job)));
    }
}
