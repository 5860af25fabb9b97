//! The parts into which a file is divided for reading.

use std::ops::Range;

use crate::model::Unread;
use crate::source::WHOLE_FILE;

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
