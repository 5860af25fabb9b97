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

#[derive(Clone)]
pub(crate) enum DamageKind {
    TornLine {
        line: u64,
    },
    NotARow {
        line: u64,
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
