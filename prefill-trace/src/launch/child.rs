//! Runs a child as if this process were not in between: each signal reaches it once, and it does not
//! outlive this process.
//!
//! `signal-hook` receives the signals. It cannot say whether one was ignored when this process started, or
//! whether it went to the whole process group, so `is_ignored` and `witness` find that out.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::witness::Witness;

const FORWARDED: [i32; 7] = [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

struct Running {
    pid: Pid,
    witness: Witness,
}

fn running() -> MutexGuard<'static, Option<Running>> {
    static RUNNING: Mutex<Option<Running>> = Mutex::new(None);
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the user's command. While it runs, signals are its to handle.
pub(super) fn run(command: &mut Command) -> Result<Output> {
    let child = {
        // Held until the child is known, so that a signal that comes meanwhile waits for it.
        let mut running = running();
        forward_signals().context("cannot pass signals on to the command")?;
        let witness = Witness::start(&FORWARDED);
        let child = spawn(command)?;
        *running = Some(Running { pid: Pid::from_raw(child.id() as i32), witness });
        child
    };
    let output = child.wait_with_output();
    *running() = None;
    Ok(output?)
}

/// Runs a tool such as `cargo metadata`, and returns its stdout.
pub(super) fn stdout_of(command: &mut Command) -> Result<String> {
    let output = spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?.wait_with_output()?;
    ensure!(output.status.success(), "{} failed; its error is above", command.get_program().display());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Starts a child that is killed if this process is. Call it on the main thread.
fn spawn(command: &mut Command) -> Result<Child> {
    let parent = Pid::this();
    // SAFETY: the closure makes only calls that are allowed between fork and exec.
    let child = unsafe { keep_sigpipe(command).pre_exec(move || die_with(parent)) }.spawn();
    child.with_context(|| cannot_start(command))
}

fn die_with(parent: Pid) -> io::Result<()> {
    // A sandbox may forbid this call, and the command must still start there.
    let _ = set_pdeathsig(Signal::SIGKILL);
    let has_parent_died = getppid() != parent;
    if has_parent_died { Err(Errno::ESRCH.into()) } else { Ok(()) }
}

/// Replaces this process with the command. It returns only if that fails.
pub(super) fn exec(command: &mut Command) -> anyhow::Error {
    anyhow::Error::new(keep_sigpipe(command).exec()).context(cannot_start(command))
}

/// Has the command ignore SIGPIPE if this process was started so, as systemd starts services. Rust's
/// runtime overwrites that setting before `main`, so a function in `.init_array` reads it first.
fn keep_sigpipe(command: &mut Command) -> &mut Command {
    static WAS_IGNORED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note_inherited() {
        WAS_IGNORED.store(is_ignored(SIGPIPE), Relaxed);
    }
    #[used]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = note_inherited;

    // SAFETY: `signal` is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            if WAS_IGNORED.load(Relaxed) {
                libc::signal(SIGPIPE, libc::SIG_IGN);
            }
            Ok(())
        })
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}; check its name and PATH", command.get_program().display())
}

fn forward_signals() -> io::Result<()> {
    static IS_FORWARDING: OnceLock<()> = OnceLock::new();
    if IS_FORWARDING.set(()).is_ok() {
        // A signal that is ignored, as under nohup, gets no handler, so that the child ignores it too.
        let mut signals = Signals::new(FORWARDED.into_iter().filter(|&signal| !is_ignored(signal)))?;
        std::thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                forward(signal);
            }
        })?;
    }
    Ok(())
}

/// Neither signal-hook nor nix can read a signal's action without also setting it.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null action only asks.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn forward(signal: i32) {
    let mut running = running();
    let Some(Running { pid, witness }) = &mut *running else {
        // With no child, the signal is for this process.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
        return;
    };
    // A signal to the whole group must not arrive twice: a second Ctrl-C makes servers quit at once.
    let has_it_already = getpgid(Some(*pid)) == Ok(getpgrp()) && witness.also_got(signal);
    if !has_it_already && let Ok(signal) = Signal::try_from(signal) {
        let _ = kill(*pid, signal);
    }
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
