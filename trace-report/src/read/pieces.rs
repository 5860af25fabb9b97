//! The parts into which a file is divided for reading.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use crate::model::Unread;
use crate::source::{Source, WHOLE_FILE, in_parallel};

pub(super) enum Piece {
    /// These bytes of the file, which are whole lines.
    Rows(Range<u64>),
    /// Lines that are passed over, but for the few that say something of the whole run.
    Skipped { state_rows: Vec<u8>, unread: Unread },
}

impl Piece {
    pub(super) const WHOLE: Self = Self::Rows(WHOLE_FILE);

    pub(super) fn skipped_bytes(&self) -> u64 {
        match self {
            Self::Rows(_) => 0,
            Self::Skipped { unread, .. } => unread.bytes,
        }
    }
}

/// How many stored bytes are to be read, if that can be known. A file that has no pieces is read whole.
pub(super) fn bytes_to_read(
    source: &dyn Source,
    files: &[PathBuf],
    pieces: &BTreeMap<usize, Vec<Piece>>,
) -> Option<u64> {
    let length = |file: &PathBuf| {
        source.is_file(file).then(|| source.range(file, 0..1).ok())?.map(|part| part.file_length)
    };
    let all_bytes = in_parallel(files, length).into_iter().sum::<Option<u64>>()?;
    Some(all_bytes.saturating_sub(pieces.values().flatten().map(Piece::skipped_bytes).sum()))
}
