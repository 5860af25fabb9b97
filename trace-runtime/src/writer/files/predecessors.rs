//! What earlier processes of this rank left behind, and serve mode may delete to stay within its
//! bounds: only ended serve-mode recordings of its own run name and rank. Front ends count as one rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::flight::{self, FlightSnapshot};
use crate::format::file_names::{is_ring_name, is_segment_name, name_prefix};
use crate::format::schema::{group, key};
use crate::sys::file_locks;
use crate::writer::rows::{open_row_start, serve_mode_text};

/// Far more than a `trace.open` row takes with the longest list of probes.
const MAX_ROW_BYTES: u64 = 4 << 20;
/// For one rank of one replica, over all trace folders. A launch script may make a new folder each time.
const MAX_ENDED_RINGS: usize = 3;

struct EndedRing {
    path: PathBuf,
    unix_ns: u64,
    replica: Option<u64>,
    trace_folder: String,
    was_working: bool,
}

pub(super) struct EndedSegment {
    pub(super) path: PathBuf,
    pub(super) metadata: fs::Metadata,
}

/// Recognises this rank's `trace.open` rows. It need not parse JSON, as it only accepts rows that are
/// spelt exactly as the recorder spells them.
pub(in crate::writer) struct Predecessors {
    rank: Option<u32>,
    open_row_start: String,
}

impl Predecessors {
    pub(in crate::writer) fn new(rank: Option<u32>, run: &str) -> Self {
        Self { rank, open_row_start: open_row_start(rank, run) }
    }

    fn is_own(&self, open_row: &str) -> bool {
        open_row.starts_with(&self.open_row_start) && open_row.contains(&serve_mode_text())
    }

    /// Files in the folder that are named for this rank. Links are somebody else's.
    fn candidates(&self, folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
        let prefix = name_prefix(self.rank);
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
            .filter(move |(name, _)| name.starts_with(&prefix))
    }

    /// Oldest first. Replicas may each count their ranks from 0, so another replica's are left alone.
    pub(super) fn segments(&self, folder: &Path, replica: Option<u32>) -> Vec<EndedSegment> {
        let examine = |(name, path): (String, PathBuf)| {
            let file = File::open(&path).ok()?;
            let mut row = String::new();
            BufReader::new((&file).take(MAX_ROW_BYTES)).read_line(&mut row).ok()?;
            let segment = number(&row, key::SEGMENT).unwrap_or(0);
            let is_other_replica =
                number(&row, group::DATA).is_some_and(|its| Some(its) != replica.map(u64::from));
            let is_deletable = self.is_own(&row)
                && !is_other_replica
                && is_segment_name(&name, self.rank, number(&row, key::PID)?, segment)
                && !file_locks::is_held(&file).ok()?;
            let age = (number(&row, key::UNIX_NS)?, segment);
            is_deletable.then_some((age, EndedSegment { path, metadata: file.metadata().ok()? }))
        };
        let mut found: Vec<_> = self.candidates(folder).filter_map(examine).collect();
        found.sort_by_key(|(age, _)| *age);
        found.into_iter().map(|(_, segment)| segment).collect()
    }

    /// Leaves one ended ring for each replica: that of the latest death in the middle of work, if there
    /// was one, since a process that was stopped while idle has its whole story in its trace. Servers with
    /// other trace folders may share the rings' folder, so the latest deaths of a few of those stay too.
    pub(in crate::writer) fn prune_rings(&self, folder: &Path, own: Option<&Path>) {
        let others: Vec<_> = self.candidates(folder).filter(|(_, path)| Some(&**path) != own).collect();
        if others.len() < 2 {
            return;
        }
        let mut by_replica = BTreeMap::<_, Vec<_>>::new();
        for ring in others.into_iter().filter_map(|(name, path)| self.ended_ring(&name, path)) {
            by_replica.entry(ring.replica).or_default().push(ring);
        }
        for mut rings in by_replica.into_values() {
            rings.sort_by_key(|ring| Reverse((ring.was_working, ring.unix_ns)));
            let mut kept_folders = Vec::new();
            for ring in rings {
                let is_evidence = ring.was_working && !kept_folders.contains(&ring.trace_folder);
                if kept_folders.is_empty() || (is_evidence && kept_folders.len() < MAX_ENDED_RINGS) {
                    kept_folders.push(ring.trace_folder);
                } else {
                    let _ = flight::remove_ring(&ring.path);
                }
            }
        }
    }

    fn ended_ring(&self, name: &str, path: PathBuf) -> Option<EndedRing> {
        let ring = FlightSnapshot::read(&path).ok()?;
        let row = &ring.open_row;
        let unix_ns = number(row, key::UNIX_NS)?;
        if ring.is_alive
            || !self.is_own(row)
            || !is_ring_name(name, self.rank?, number(row, key::PID)?, unix_ns)
        {
            return None;
        }
        Some(EndedRing {
            path,
            unix_ns,
            replica: number(row, group::DATA),
            trace_folder: value(row, key::PT_DIR)?.split('"').nth(1)?.into(),
            was_working: ring.records.iter().any(|record| record.end_ns.is_none()),
        })
    }
}

/// The rest of the row after a key. A quote inside a string is escaped, so no string can look like a key.
fn value<'a>(row: &'a str, key: &str) -> Option<&'a str> {
    Some(row.split_once(&format!("\"{key}\":"))?.1)
}

fn number(row: &str, key: &str) -> Option<u64> {
    value(row, key)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
