//! Shows a process to `watch` from its start, while it is not yet known to be a rank.
//!
//! Front ends and helpers load the recorder too, so this is only a small locked file. It costs them
//! no ring and no lasting thread, and leaves nothing in the trace.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::START_TIMEOUT;
use super::rows::OpenRow;
use crate::format::file_names::STARTING_PREFIX;
use crate::format::json;
use crate::format::placement::Placement;
use crate::format::schema::phase;
use crate::settings::Settings;
use crate::sys::wait::Deadline;
use crate::sys::{clock, file_locks, thread};

struct Marker {
    path: PathBuf,
    pid: u32,
    has_made_folder: bool,
    _locked: File,
}

static MARKER: OnceLock<Marker> = OnceLock::new();

/// A failure gives no warning here. The writer meets it too, if this process turns out to be a rank.
pub(crate) fn create(settings: Settings, placement: Placement) {
    with_timeout(move || {
        remove_ended(&settings.dir);
        if let Ok(marker) = create_file(&settings, placement) {
            MARKER.get_or_init(|| marker);
        }
    });
}

/// The disk may hang, so the work is done on a thread, and not waited for for long.
fn with_timeout(work: impl FnOnce() + Send + 'static) {
    let is_done = Arc::new(AtomicBool::new(false));
    let done = is_done.clone();
    let spawned = thread::spawn("prefill-start", move || {
        work();
        done.store(true, SeqCst);
    });
    if spawned.is_ok() {
        Deadline::after(START_TIMEOUT).wait_for(|| is_done.load(SeqCst));
    }
}

fn create_file(settings: &Settings, placement: Placement) -> io::Result<Marker> {
    let open_row = OpenRow::new(settings, placement, clock::monotonic_ns());
    let pid = std::process::id();
    let path = settings.dir.join(format!("{STARTING_PREFIX}p{pid}-{:x}", open_row.unix_ns));
    let has_made_folder = !settings.dir.exists();
    fs::create_dir_all(&settings.dir)?;
    let mut file = File::create_new(&path)?;
    let filled =
        file_locks::hold_for_process(&file).and_then(|()| file.write_all(&open_row.short_text(None)));
    if let Err(error) = filled {
        let _ = fs::remove_file(&path);
        return Err(error);
    }
    Ok(Marker { path, pid, has_made_folder, _locked: file })
}

/// A forked child sees its parent's marker, which is not its own.
fn own_marker() -> Option<&'static Marker> {
    MARKER.get().filter(|marker| marker.pid == std::process::id())
}

pub(crate) fn remove_at_exit() {
    if own_marker().is_some() {
        with_timeout(remove);
    }
}

/// Called once this process has a trace file.
pub(super) fn remove() {
    let Some(marker) = own_marker() else { return };
    let is_removed = fs::remove_file(&marker.path).is_ok();
    if is_removed
        && marker.has_made_folder
        && let Some(folder) = marker.path.parent()
    {
        // This fails unless it is empty.
        let _ = fs::remove_dir(folder);
    }
}

/// Removes the markers of processes that were killed.
fn remove_ended(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if is_ended_marker(&entry.path()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Whether the file is the marker of a process that has ended.
pub fn is_ended_marker(path: &Path) -> bool {
    let examine = || -> io::Result<bool> {
        let mut file = File::open(path)?;
        let expected = json::row_start(phase::TRACE_OPEN);
        let mut start = vec![0; expected.len()];
        // It is locked before it is written, so one that is still being made is too short.
        file.read_exact(&mut start)?;
        Ok(start == expected.as_bytes() && !file_locks::is_held(&file)?)
    };
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(STARTING_PREFIX.as_bytes())
        && path.symlink_metadata().is_ok_and(|file| file.is_file())
        && examine().unwrap_or(false)
}
