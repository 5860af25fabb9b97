//! Runs a child as if this process were not in between.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Output};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{mem, ptr};

use anyhow::{Context, Result};

const FORWARDED: [i32; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came while there was no child. The next one gets it.
static UNDELIVERED: AtomicI32 = AtomicI32::new(0);

extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    match CHILD.load(SeqCst) {
        0 => UNDELIVERED.store(signal, SeqCst),
        // SAFETY: the kernel passes a valid `info`, and `kill` may be called in a handler. A signal from
        // the terminal has reached the child already, and a second Ctrl-C makes servers quit at once.
        child => unsafe {
            if (*info).si_code != libc::SI_KERNEL || signal == libc::SIGHUP {
                libc::kill(child, signal);
            }
        },
    }
}

/// From now on these signals go to the child, and this process lives to clean up after it.
pub(super) fn forward_signals() {
    for signal in FORWARDED {
        // SAFETY: both actions are valid, and the handler is safe to run at any time.
        unsafe {
            let (mut action, mut before): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
            (action.sa_sigaction, action.sa_flags) =
                (forward as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(signal, ptr::null(), &mut before);
            // Under nohup the child must inherit the ignoring.
            if before.sa_sigaction != libc::SIG_IGN {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

pub(super) fn run(command: &mut Command) -> Result<Output> {
    let child = command.spawn();
    let child = child.with_context(|| {
        format!("cannot start {}; check its name and PATH", command.get_program().display())
    })?;
    CHILD.store(child.id() as i32, SeqCst);
    if let signal @ 1.. = UNDELIVERED.swap(0, SeqCst) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(child.id() as i32, signal) };
    }
    let output = child.wait_with_output();
    CHILD.store(0, SeqCst);
    Ok(output?)
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
