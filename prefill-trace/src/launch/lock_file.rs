//! Puts `Cargo.lock` back after a patch has changed it, however this process ends.
//!
//! It may be killed, and in serve mode it becomes the engine. So a detached guard process holds the old
//! contents too, and writes them once this process is gone, unless it was dismissed.

use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result};
use cli_support::say;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct LockFile {
    pub(super) path: PathBuf,
    /// None if there is no such file.
    bytes: Option<Vec<u8>>,
}

impl LockFile {
    pub(super) fn read(path: &Path) -> Self {
        Self { path: path.into(), bytes: std::fs::read(path).ok() }
    }

    pub(super) fn write(&self) -> io::Result<()> {
        match &self.bytes {
            same if *same == Self::read(&self.path).bytes => Ok(()),
            Some(bytes) => std::fs::write(&self.path, bytes),
            None => std::fs::remove_file(&self.path),
        }
    }
}

/// Writes the file's present contents back when it is dropped.
pub(super) struct Restore {
    original: LockFile,
    guard: ChildStdin,
}

impl Restore {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let original = LockFile::read(path);
        let guard = start_guard(&original)
            .with_context(|| format!("cannot make sure that {} is put back", path.display()))?;
        Ok(Self { original, guard })
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        if let Err(error) = self.original.write() {
            let path = self.original.path.display();
            say(format_args!("cannot restore {path}: {error}; restore it from version control"));
        }
        let _ = writeln!(self.guard, "dismissed");
    }
}

fn start_guard(original: &LockFile) -> Result<ChildStdin> {
    // A second fork leaves the guard no child of the engine, and out of reach of its group's signals.
    let detach = || {
        // SAFETY: these calls are allowed between fork and exec.
        unsafe {
            match libc::fork() {
                0 => libc::setsid(),
                -1 => return Err(io::Error::last_os_error()),
                _ => libc::_exit(0),
            }
        };
        Ok(())
    };
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["guard-lock-file", &std::process::id().to_string()]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: see the closure.
    let mut middle = unsafe { command.pre_exec(detach) }.spawn()?;
    let mut guard = middle.stdin.take().context("it has no stdin")?;
    middle.wait()?;
    writeln!(guard, "{}", serde_json::to_string(original)?)?;
    Ok(guard)
}

/// The guard's own work. `owner` is the process whose end it waits for.
pub(crate) fn guard_lock_file(owner: libc::pid_t) -> Result<()> {
    // SAFETY: this call takes no pointer.
    let handle = unsafe { libc::syscall(libc::SYS_pidfd_open, owner, 0) } as libc::c_int;
    let mut lines = io::stdin().lock().lines();
    let original: LockFile = serde_json::from_str(&lines.next().context("it was given no lock file")??)?;
    if lines.next().is_some() {
        return Ok(());
    }
    // The pipe also closes when the owner becomes the engine, and cargo then still needs the patched file.
    let mut ending = libc::pollfd { fd: handle, events: libc::POLLIN, revents: 0 };
    // SAFETY: `ending` is one valid entry. Without a handle, as before Linux 5.3, the call only sleeps.
    while unsafe { libc::kill(owner, 0) == 0 && libc::poll(&mut ending, 1, 100) <= 0 } {}
    Ok(original.write()?)
}
