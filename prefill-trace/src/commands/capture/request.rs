//! The file that asks the engines of a folder for a capture.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde_json::json;
use trace_runtime::__private::{CAPTURE_FILE, CAPTURES_FOLDER};

use super::Options;

/// Each rank looks for the file ten times a second. All have seen it by then, and so begin with the same chunk.
const NOTICE: Duration = Duration::from_millis(300);

/// Dropping it withdraws it. One that is left behind has a time at which it ends.
pub(super) struct Request {
    path: PathBuf,
    _lock: File,
    /// Where the ranks put their answers and their profiles.
    pub(super) folder: PathBuf,
}

impl Request {
    /// Returns once the capture has begun.
    pub(super) fn leave(dir: &Path, options: &Options) -> Result<Self> {
        let path = dir.join(CAPTURE_FILE);
        let cannot_write =
            || format!("cannot write {}; run this as a user who may write there", path.display());
        let Some(mut file) = locked(&path).with_context(cannot_write)? else {
            bail!("another `prefill-trace capture` is at work in {}; wait for it to end", dir.display());
        };
        let start = Timestamp::now() + NOTICE;
        let name = start.strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        let start_seconds = start.as_duration().as_secs_f64();
        let text = json!({
            "name": name,
            "chunks": options.chunks,
            "max_bytes": options.max_bytes,
            "start": start_seconds,
            "end": start_seconds + options.timeout,
        });
        let written = file.set_len(0).and_then(|()| file.write_all(format!("{text}\n").as_bytes()));
        // The engine may be another user's. Only the owner can change this, and did so when it made the file.
        let _ = file.set_permissions(PermissionsExt::from_mode(0o644));
        // A network file system would hold the text back until the file is closed.
        let written = written.and_then(|()| file.sync_data()).with_context(cannot_write);
        let request = Self { path, _lock: file, folder: dir.join(CAPTURES_FOLDER).join(name) };
        written?;
        std::thread::sleep(NOTICE);
        Ok(request)
    }
}

/// `None` if another command holds it.
fn locked(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) if error.kind() != io::ErrorKind::Unsupported => Err(error),
        // Its holder may have removed it between the opening and the locking.
        _ if file.metadata()?.nlink() == 0 => locked(path),
        _ => Ok(Some(file)),
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
