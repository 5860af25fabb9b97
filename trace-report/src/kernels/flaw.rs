//! Why a file gives no kernels.

use std::io;

/// Each text follows the file's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("is not a torch.profiler trace: {0}; give a file that `export_chrome_trace` wrote, or a capture")]
    NoTrace(&'static str),
    #[error(
        "is cut short, after {0} bytes of JSON; copy it again, or wait until the profiler has written it"
    )]
    CutShort(u64),
    #[error("is cut short or damaged, and cannot be read to its end: {0}; copy it again")]
    Unreadable(io::Error),
    #[error("is damaged at byte {at} of its JSON: {cause}; copy it again, or profile again")]
    Damaged { at: u64, cause: String },
    #[error("is past a limit: it has {0}; profile fewer steps")]
    PastLimit(String),
    #[error("needs a temporary file, which failed: {0}; set TMPDIR to a folder with room")]
    NoRoom(#[from] io::Error),
}
