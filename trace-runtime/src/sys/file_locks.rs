//! File locks that tell other processes whether a file's writer lives. The kernel drops them when
//! the process ends, and they are seen from any container that sees the file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Holds the file for exactly as long as this process lives: a forked child does not inherit it.
/// It is lost if any code of this process opens and closes the file.
pub(crate) fn hold_for_process(file: &File) -> io::Result<()> {
    lock_call(file, libc::F_SETLK, libc::F_WRLCK).map(drop)
}

/// Holds the file until `release`, whatever else opens it. A forked child keeps it held.
pub(crate) fn hold_while_open(file: &File) -> io::Result<()> {
    lock_call(file, libc::F_OFD_SETLK, libc::F_WRLCK).map(drop)
}

pub(crate) fn release(file: &File) {
    let _ = lock_call(file, libc::F_OFD_SETLK, libc::F_UNLCK);
}

/// Whether a live process holds the file in either way. It takes no lock itself.
pub fn is_held(file: &File) -> io::Result<bool> {
    Ok(i32::from(lock_call(file, libc::F_OFD_GETLK, libc::F_WRLCK)?.l_type) != libc::F_UNLCK)
}

fn lock_call(file: &File, command: libc::c_int, kind: libc::c_int) -> io::Result<libc::flock> {
    // SAFETY: zeros are a valid `flock`, which covers the whole file, and all these commands take one.
    unsafe {
        let mut lock = libc::flock { l_type: kind as _, ..std::mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 {
            Ok(lock)
        } else {
            Err(io::Error::last_os_error())
        }
    }
}
