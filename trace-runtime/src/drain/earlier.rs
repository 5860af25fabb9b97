//! What earlier processes of this rank left behind, and serve mode may delete to stay within its
//! bounds: only ended serve-mode recordings of its own run name and rank.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::file_names::{is_ring_name, is_segment_name};
use super::opening::{SERVE_MODE, first_keys};
use crate::flight::{self, FlightSnapshot};
use crate::locks;

/// Far more than a `trace.open` row takes with the longest list of probes.
const MAX_ROW_BYTES: u64 = 4 << 20;

pub(super) struct EndedSegment {
    pub(super) path: PathBuf,
    pub(super) metadata: fs::Metadata,
}

/// Recognises this rank's `trace.open` rows. It need not parse JSON, as it only accepts rows that are
/// spelt exactly as the recorder spells them.
pub(super) struct Earlier {
    rank: u32,
    first_keys: String,
}

impl Earlier {
    pub(super) fn new(rank: u32, run: &str) -> Self {
        Self { rank, first_keys: first_keys(rank, run) }
    }

    fn is_own(&self, open_row: &str) -> bool {
        open_row.starts_with(&self.first_keys) && open_row.contains(SERVE_MODE)
    }

    /// Files in the folder that are named for this rank. Links are somebody else's.
    fn candidates(&self, folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
        let prefix = format!("prefill-r{}-p", self.rank);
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
            let segment = number(&row, "segment").unwrap_or(0);
            let is_other_replica = number(&row, "dp").is_some_and(|its| Some(its) != replica.map(u64::from));
            let is_deletable = self.is_own(&row)
                && !is_other_replica
                && is_segment_name(&name, self.rank, number(&row, "pid")?, segment)
                && !locks::is_held(&file).ok()?;
            let age = (number(&row, "unix_ns")?, segment);
            is_deletable.then_some((age, EndedSegment { path, metadata: file.metadata().ok()? }))
        };
        let mut found: Vec<_> = self.candidates(folder).filter_map(examine).collect();
        found.sort_by_key(|(age, _)| *age);
        found.into_iter().map(|(_, segment)| segment).collect()
    }

    /// Leaves one ended ring for each replica: that of the latest death in the middle of work, if there
    /// was one, since a process that was stopped while idle has its whole story in its trace.
    pub(super) fn prune_rings(&self, folder: &Path, own: Option<&Path>) {
        let others: Vec<_> = self.candidates(folder).filter(|(_, path)| Some(&**path) != own).collect();
        if others.len() < 2 {
            return;
        }
        let mut by_replica = BTreeMap::<_, Vec<_>>::new();
        for (name, path) in others {
            let Ok(ring) = FlightSnapshot::read(&path) else { continue };
            let row = &ring.open_row;
            let (Some(pid), Some(unix_ns)) = (number(row, "pid"), number(row, "unix_ns")) else { continue };
            if !ring.is_alive && self.is_own(row) && is_ring_name(&name, self.rank, pid, unix_ns) {
                let was_working = ring.records.iter().any(|record| record.end_ns.is_none());
                by_replica.entry(number(row, "dp")).or_default().push((was_working, unix_ns, path));
            }
        }
        for mut rings in by_replica.into_values() {
            rings.sort();
            rings.pop();
            for (.., path) in rings {
                let _ = flight::remove_ring(&path);
            }
        }
    }
}

/// The whole number under a key. A quote inside a string is escaped, so no string can look like a key.
fn number(row: &str, key: &str) -> Option<u64> {
    let (_, value) = row.split_once(&format!("\"{key}\":"))?;
    value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
