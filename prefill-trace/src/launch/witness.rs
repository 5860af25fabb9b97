//! Tells a signal to the whole process group from one to this process alone.
//!
//! Linux does not say which it was. So an idle process joins the group, and reports the signals that
//! it gets. Nobody knows its id, so what reaches it has reached the command too.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{mem, ptr};

use trace_runtime::__private::monotonic_ns;

use super::child::die_with;

/// How far apart one sending may reach two processes. systemd signals a service's one by one.
const SAME_SENDING: Duration = Duration::from_millis(250);

/// A signal's number, and when it came.
type Report = [[u8; 8]; 2];

pub(super) struct Witness {
    pid: libc::pid_t,
    reports: UnixStream,
    last_seen_ns: HashMap<u64, u64>,
}

impl Witness {
    pub(super) fn start(signals: &[i32]) -> io::Result<Self> {
        let (reports, its_end) = UnixStream::pair()?;
        reports.set_read_timeout(Some(SAME_SENDING))?;
        let parent = std::process::id() as libc::pid_t;
        // SAFETY: the sets are initialised before use, this thread's mask is put back, and the forked
        // child makes only calls that are allowed there.
        let forked = unsafe {
            let mut watched = mem::zeroed();
            let mut before = mem::zeroed();
            for &signal in signals {
                libc::sigaddset(&mut watched, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut before);
            let forked = match libc::fork() {
                0 => report_forever(parent, &watched, &its_end),
                -1 => Err(io::Error::last_os_error()),
                pid => Ok(pid),
            };
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            forked
        };
        Ok(Self { pid: forked?, reports, last_seen_ns: HashMap::new() })
    }

    /// Whether the signal that this process has just got went to its whole group.
    pub(super) fn also_got(&mut self, signal: i32) -> bool {
        let since_ns = monotonic_ns().saturating_sub(SAME_SENDING.as_nanos() as u64);
        while self.last_seen_ns.get(&(signal as u64)).is_none_or(|&seen_ns| seen_ns < since_ns) {
            let mut report = Report::default();
            if self.reports.read_exact(report.as_flattened_mut()).is_err() {
                return false;
            }
            let [number, seen_ns] = report.map(u64::from_ne_bytes);
            self.last_seen_ns.insert(number, seen_ns);
        }
        true
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // SAFETY: it has not been waited for, so the id is still its own.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, ptr::null_mut(), 0);
        }
    }
}

/// The parent has other threads, so this neither allocates nor takes a lock.
fn report_forever(parent: libc::pid_t, watched: &libc::sigset_t, reports: &UnixStream) -> ! {
    // SAFETY: every pointer is to a live value of the size that is given.
    unsafe {
        // Under its parent's name, `pkill prefill-trace` would look like a signal to the group.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        let mut signal = 0;
        while die_with(parent).is_ok() && libc::sigwait(watched, &mut signal) == 0 {
            let report: Report = [signal as u64, monotonic_ns()].map(u64::to_ne_bytes);
            libc::write(reports.as_raw_fd(), report.as_ptr().cast(), size_of::<Report>());
        }
        libc::_exit(0)
    }
}
