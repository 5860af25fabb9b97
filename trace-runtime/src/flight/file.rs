//! Makes a flight file, in a place where mapping one is safe.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memmap2::MmapRaw;

use super::layout::{FILE_WORDS, OPEN_ROW, SIGNATURE};
use super::{AtomicU64, Flight};
use crate::mapping::Words;
use crate::os;
use crate::settings::Settings;

const IN_MEMORY: &str = "/dev/shm";

/// ext2 to ext4, XFS, tmpfs, ramfs and overlayfs. Storing to a mapped page can stall on a network
/// file system, and can raise SIGBUS on a full copy-on-write one.
const SAFE_FILE_SYSTEMS: [u32; 5] = [0xef53, 0x5846_5342, 0x0102_1994, 0x8584_58f6, 0x794c_7630];

/// `open_row` makes the `trace.open` row for the file's path. A failure is said once, and costs
/// only the ring.
pub(crate) fn create(settings: &Settings, name: &str, open_row: impl Fn(&Path) -> Vec<u8>) -> Option<Flight> {
    let wanted = settings.flight_dir.as_ref().unwrap_or(&settings.dir);
    let first = fs::create_dir_all(wanted).and_then(|()| require_safe(wanted));
    let error = match first.and_then(|()| create_at(&wanted.join(name), &open_row)) {
        Ok(flight) => return Some(flight),
        Err(error) => error,
    };
    let second = create_at(&Path::new(IN_MEMORY).join(name), &open_row);
    if settings.flight_dir.is_some() || second.is_err() {
        let outcome =
            if second.is_ok() { "it is in /dev/shm instead" } else { "a crash or hang will leave no record" };
        os::warn(format_args!(
            "cannot keep the flight ring in {}: {error}; {outcome}. Set PREFILL_TRACE_FLIGHT_DIR to a local folder",
            wanted.display()
        ));
    }
    second.ok()
}

fn require_safe(dir: &Path) -> io::Result<()> {
    let path = CString::new(dir.as_os_str().as_bytes())?;
    // SAFETY: zeros are a valid `statfs`, and both pointers outlive the call.
    let found = unsafe {
        let mut found: libc::statfs = std::mem::zeroed();
        (libc::statfs(path.as_ptr(), &mut found) == 0).then_some(found)
    };
    match SAFE_FILE_SYSTEMS.contains(&(found.ok_or_else(io::Error::last_os_error)?.f_type as u32)) {
        true => Ok(()),
        false => Err(io::Error::other("it is not on tmpfs, ext4, XFS or overlayfs")),
    }
}

fn create_at(path: &Path, open_row: impl Fn(&Path) -> Vec<u8>) -> io::Result<Flight> {
    let file = File::create_new(path)?;
    let fill = || {
        // Real zeros, so that no later store needs space that is not there.
        let mut bytes = vec![0; FILE_WORDS * 8];
        bytes[..16].copy_from_slice(SIGNATURE.map(u64::to_ne_bytes).as_flattened());
        bytes[OPEN_ROW.start * 8..OPEN_ROW.end * 8]
            .iter_mut()
            .zip(open_row(path))
            .for_each(|(to, byte)| *to = byte);
        lock_query(&file, libc::F_SETLK)?;
        file.write_all_at(&bytes, 0)?;
        MmapRaw::map_raw(&file)
    };
    let words = Words(fill().inspect_err(|_| _ = fs::remove_file(path))?);
    Ok(Flight { words, path: path.into(), file, owned: AtomicU64::new(0) })
}

impl Flight {
    /// A process loses its lock if any of its code opens and closes the file, so this is done again and again.
    pub(crate) fn hold(&self) {
        let _ = lock_query(&self.file, libc::F_SETLK);
    }
}

/// Whether the process that made the file lives. A record lock ends with its process, is not
/// inherited by a fork, and is seen from any container that sees the file.
pub(super) fn is_held(file: &File) -> io::Result<bool> {
    Ok(i32::from(lock_query(file, libc::F_GETLK)?.l_type) != libc::F_UNLCK)
}

fn lock_query(file: &File, command: libc::c_int) -> io::Result<libc::flock> {
    // SAFETY: zeros are a valid `flock`, which covers the whole file, and both commands take one.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 {
            Ok(lock)
        } else {
            Err(io::Error::last_os_error())
        }
    }
}
