//! Makes a flight file, in a place where mapping one is safe.
//!
//! Truncating a mapped file kills its process with SIGBUS. So a ring never lies among the trace
//! files, where log tools are pointed, and it is read-only for everyone but its mapping.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use memmap2::MmapRaw;

use super::layout::{FILE_WORDS, SIGNATURE};
use super::ring::FlightRing;
use super::sections::Sections;
use crate::settings::{Mode, Settings};
use crate::sys::mapping::Words;
use crate::sys::warning::warn;
use crate::sys::{file_locks, host};

/// Where a trace folder keeps rings. The dot hides it from `DIR/*`.
pub const RING_FOLDER: &str = ".flight";
/// Where serve mode keeps rings by default.
pub const SHARED_MEMORY: &str = "/dev/shm";

/// ext2 to ext4, XFS, tmpfs, ramfs and overlayfs. Storing to a mapped page can stall on a network
/// file system, and can raise SIGBUS on a full copy-on-write one.
const SAFE_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x0102_1994, 0x8584_58f6, 0x794c_7630];

/// The folder to try first, and the one to fall back on.
fn folders(settings: &Settings) -> [PathBuf; 2] {
    let beside_traces = settings.dir.join(RING_FOLDER);
    match &settings.flight_dir {
        Some(given) if is_same_folder(given, &settings.dir) => [beside_traces, SHARED_MEMORY.into()],
        Some(given) => [given.clone(), SHARED_MEMORY.into()],
        None if settings.mode == Mode::Serve => [SHARED_MEMORY.into(), beside_traces],
        // Strict mode deletes no earlier ring, so its rings must not pile up in memory.
        None => [beside_traces, SHARED_MEMORY.into()],
    }
}

fn is_same_folder(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|folder| (folder.dev(), folder.ino()));
    one == other || identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// `make_room` is given the folder first. `open_row` makes the `trace.open` row for the file's path.
/// A failure gives one warning, and costs only the ring.
pub(crate) fn create(
    settings: &Settings,
    name: &str,
    make_room: impl Fn(&Path),
    open_row: impl Fn(&Path) -> Vec<u8>,
) -> Option<FlightRing> {
    let create_in = |folder: &Path| {
        make_room(folder);
        let path = folder.join(name);
        let created = create_at(&path, &open_row(&path));
        if created.is_err() {
            remove_ring_folder_if_empty(folder);
        }
        created
    };
    let [wanted, fallback] = folders(settings);
    let error = match create_in(&wanted) {
        Ok(ring) => return Some(ring),
        Err(error) => error,
    };
    let second = create_in(&fallback);
    if settings.flight_dir.is_some() || second.is_err() {
        let outcome = match second {
            Ok(_) => format!("it is in {} instead", fallback.display()),
            Err(_) => "a crash or hang will leave no record".into(),
        };
        warn(format_args!(
            "cannot keep the flight ring in {}: {error}; {outcome}. Set PREFILL_TRACE_FLIGHT_DIR to a local folder",
            wanted.display()
        ));
    }
    second.ok()
}

fn create_at(path: &Path, open_row: &[u8]) -> io::Result<FlightRing> {
    let file = match create_file(path) {
        // Another rank has just ended, and taken the empty folder with it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => create_file(path),
        created => created,
    }?;
    let fill = || {
        // Real zeros, so that no later store needs space that is not there.
        let mut bytes = vec![0; FILE_WORDS * 8];
        bytes[..16].copy_from_slice(SIGNATURE.map(u64::to_ne_bytes).as_flattened());
        file_locks::hold_for_process(&file)?;
        file.write_all_at(&bytes, 0)?;
        MmapRaw::map_raw(&file)
    };
    let mapping = match fill() {
        Ok(mapping) => mapping,
        Err(error) => {
            let _ = fs::remove_file(path);
            return Err(error);
        }
    };
    let ring = FlightRing { words: Words(mapping), path: path.into(), file, sections: Sections::default() };
    ring.set_open_row(open_row);
    Ok(ring)
}

fn create_file(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    if !SAFE_FILE_SYSTEMS.contains(&(host::file_system(folder)?.f_type as u32)) {
        return Err(io::Error::other("it is not on tmpfs, ext4, XFS or overlayfs"));
    }
    File::options().read(true).write(true).create_new(true).mode(0o444).open(path)
}

/// Deletes a ring, and the hidden folder if that was its last.
pub fn remove_ring(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    remove_ring_folder_if_empty(path.parent().unwrap_or(path));
    Ok(())
}

fn remove_ring_folder_if_empty(folder: &Path) {
    if folder.ends_with(RING_FOLDER) {
        let _ = fs::remove_dir(folder);
    }
}
