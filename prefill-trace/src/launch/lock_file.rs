//! Puts `Cargo.lock` back after a patch has changed it, however this process ends.
//!
//! It may be killed, and in serve mode it becomes the engine. So a detached guard process holds the old
//! contents too, and writes them once this process is gone, unless it was dismissed.

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};

use anyhow::{Context, Result};
use cli_support::say;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::kill;
use nix::unistd::{ForkResult, Pid, fork, setsid};
use rustix::process::{PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

const POLL_INTERVAL_MS: u16 = 100;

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
        // SAFETY: only `setsid` and `_exit` follow, which are allowed between fork and exec.
        match unsafe { fork() }? {
            ForkResult::Child => setsid()?,
            ForkResult::Parent { .. } => unsafe { libc::_exit(0) },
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
pub(crate) fn guard_lock_file(owner: i32) -> Result<()> {
    // There is none before Linux 5.3.
    let pidfd =
        rustix::process::Pid::from_raw(owner).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let mut lines = io::stdin().lock().lines();
    let original: LockFile = serde_json::from_str(&lines.next().context("it was given no lock file")??)?;
    let is_dismissed = lines.next().is_some();
    if is_dismissed {
        return Ok(());
    }
    // The pipe also closes when the owner becomes the engine, and cargo then still needs the patched file.
    let mut exits: Vec<_> = pidfd.iter().map(|pidfd| PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)).collect();
    while kill(Pid::from_raw(owner), None).is_ok() {
        // With no pidfd this only sleeps.
        let has_exited = poll(&mut exits, POLL_INTERVAL_MS).is_ok_and(|ready| ready > 0);
        if has_exited {
            break;
        }
    }
    Ok(original.write()?)
}
