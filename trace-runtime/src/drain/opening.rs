//! The `trace.open` row.

use std::path::{Path, PathBuf};

use super::json::{self, Object};
use super::overlay;
use super::rows::{Totals, write_row};
use crate::lane::Lane;
use crate::os;

/// The version of the row format.
pub const FORMAT: u32 = 1;

/// It is the same in every segment, which is how a reader knows that they belong together.
pub(super) struct Opening<'a> {
    lane: &'a Lane,
    host: String,
    opened_ns: u64,
    pub(super) unix_ns: u64,
    pub(super) flight: Option<PathBuf>,
}

impl<'a> Opening<'a> {
    pub(super) fn new(lane: &'a Lane, opened_ns: u64) -> Self {
        let unix_ns = opened_ns.wrapping_add(os::unix_offset_ns());
        Self { lane, host: os::host_name(), opened_ns, unix_ns, flight: None }
    }

    pub(super) fn row(&self, segment: u64, so_far: Totals) -> Vec<u8> {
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

    pub(super) fn row_for_flight(&self, flight: &Path) -> Vec<u8> {
        self.row_with(Some(flight), |_| {})
    }

    fn row_with(&self, flight: Option<&Path>, more: impl FnOnce(&mut Object<'_>)) -> Vec<u8> {
        let (settings, placement, mut text) = (&self.lane.core.settings, &self.lane.placement, Vec::new());
        write_row(&mut text, "trace.open", placement.rank, |row| {
            row.put("format", FORMAT).put("run", &settings.run);
            row.put("pid", std::process::id()).put("host", &self.host);
            row.put("unix_ns", self.unix_ns).put("host_start_ns", self.opened_ns);
            row.put_if("world_size", placement.world_size);
            if settings.sample == 1.0 {
                row.put("sample", 1)
            } else {
                row.put("sample", settings.sample)
            };
            if !placement.groups.is_empty() {
                row.object("groups", |groups| {
                    placement.groups.iter().for_each(|(name, position)| groups.field(name, position));
                });
            }
            row.put_if("flight", flight.map(|path| path.to_string_lossy().into_owned()));
            more(row);
        });
        text
    }
}
