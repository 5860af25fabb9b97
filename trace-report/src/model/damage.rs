//! What can be wrong with a file.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone)]
pub(crate) struct Damage {
    /// Its index among the files that were read.
    pub(crate) file: usize,
    pub(crate) path: PathBuf,
    pub(crate) kind: DamageKind,
}

/// Where a line is in its file. The lines before a skipped part's end are not counted.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) from_byte: u64,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.from_byte {
            0 => write!(f, "{}", self.number),
            byte => write!(f, "{} after byte {byte}", self.number),
        }
    }
}

#[derive(Clone)]
pub(crate) enum DamageKind {
    TornLine {
        line: Line,
    },
    NotARow {
        line: Line,
        cause: String,
    },
    /// Besides the first, which is named.
    MoreBadLines {
        count: u64,
    },
    CutShort {
        cause: String,
    },
    Empty,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.path.display();
        match &self.kind {
            DamageKind::TornLine { line } => write!(f, "{file} line {line} is torn"),
            DamageKind::NotARow { line, cause } => write!(f, "{file} line {line} is not a row: {cause}"),
            DamageKind::MoreBadLines { count } => write!(f, "{file} has {count} more unreadable lines"),
            DamageKind::CutShort { cause } => write!(f, "{file} cannot be read to its end: {cause}"),
            DamageKind::Empty => write!(f, "{file} is empty"),
        }
    }
}
