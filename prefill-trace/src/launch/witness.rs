//! Finds out whether a signal was sent to the whole process group, or to this process alone.
//!
//! Linux does not say which it was. So an idle `cat` joins the group with the signals blocked, and what
//! is pending for it has reached the command too. It is another program, so that `pkill prefill-trace`
//! does not find it.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{SigSet, Signal};

/// How far apart one signal may reach two processes, since systemd signals them one by one.
const MAX_DELIVERY_GAP: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Witness {
    signals: &'static [i32],
    /// `None` if it could not be started. Every signal is then passed on.
    listener: Option<Listener>,
    last_seen: HashMap<i32, Instant>,
}

impl Witness {
    pub(super) fn start(signals: &'static [i32]) -> Self {
        Self { signals, listener: Listener::start(signals), last_seen: HashMap::new() }
    }

    /// Whether the signal that this process has just got went to its whole group.
    pub(super) fn also_got(&mut self, signal: i32) -> bool {
        let asked = Instant::now();
        loop {
            self.collect();
            let last_seen = self.last_seen.get(&signal);
            if last_seen.is_some_and(|&seen| asked.duration_since(seen) < MAX_DELIVERY_GAP) {
                return true;
            }
            if asked.elapsed() >= MAX_DELIVERY_GAP {
                return false;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// A blocked signal stays pending for good, so a listener that has got one is replaced.
    fn collect(&mut self) {
        let Some(used) = self.listener.take_if(|listener| listener.pending() != 0) else { return };
        self.listener = Listener::start(self.signals);
        let pending = used.pending();
        for &signal in self.signals {
            if pending & (1 << (signal - 1)) != 0 {
                self.last_seen.insert(signal, Instant::now());
            }
        }
    }
}

/// The `cat`. It ends when its stdin closes, and so never outlives this process.
struct Listener(Child);

impl Listener {
    fn start(signals: &'static [i32]) -> Option<Self> {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let blocked: SigSet = signals.iter().filter_map(|&signal| Signal::try_from(signal).ok()).collect();
        // SAFETY: setting the signal mask is allowed between fork and exec.
        unsafe { cat.pre_exec(move || Ok(blocked.thread_block()?)) };
        cat.spawn().ok().map(Self)
    }

    /// Its pending signals, as a mask in which bit 0 stands for signal 1.
    fn pending(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
