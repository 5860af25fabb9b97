//! Why no trace could be read.

use std::io;
use std::path::{Path, PathBuf};

use trace_runtime::__private::schema::FORMAT;

/// Why no trace could be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("cannot read {}: {cause}; give a trace file, or a folder of them", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{} holds no .jsonl file; give the folder that PREFILL_TRACE_DIR named, and check that the engine \
         ran with PREFILL_TRACE=1",
        .0.display()
    )]
    NoFiles(PathBuf),
    #[error("found no trace rows{0}; give the prefill-r*.jsonl files that a traced engine wrote")]
    NoRows(String),
    #[error("{} has format {found}, and this version reads up to {FORMAT}; upgrade prefill-trace", path.display())]
    NewerFormat { path: PathBuf, found: u64 },
    #[error("{} line {line} is past a limit: {limit}", path.display())]
    PastLimit { path: PathBuf, line: u64, limit: String },
    #[error(
        "this trace is too large for memory ({limit}); read a part of it with --since, --until or --step"
    )]
    TooLarge { limit: String },
    #[error(
        "this trace is too long to hold in memory, and {} has no room for it: {cause}; set TMPDIR to a folder \
         that has, or read a part of it with --since, --until or --step",
        folder.display()
    )]
    NoTemporaryFile { folder: PathBuf, cause: io::Error },
    #[error("{problem}; choose one with --run:\n{choices}")]
    WhichRun { problem: String, choices: String },
    #[error("{0}")]
    EmptySelection(String),
    #[error("{}", .0.iter().map(UnreachableHost::to_string).collect::<Vec<_>>().join("\n"))]
    Unreachable(Vec<UnreachableHost>),
}

/// A service that is down, slow or cut off, or that refuses.
#[derive(Clone, Debug, serde::Serialize)]
pub struct UnreachableHost {
    /// As it was given.
    pub url: String,
    /// What went wrong, and what to try.
    pub error: String,
}

impl std::fmt::Display for UnreachableHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot read {}: {}", self.url, self.error)
    }
}

pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |cause| ReadError::Unreadable { path: path.into(), cause }
}
