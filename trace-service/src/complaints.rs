//! Messages from the background threads, which would otherwise repeat them every second.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cli_support::{plain, say};

const QUIET_TIME: Duration = Duration::from_secs(600);
const MAX_IN_QUIET_TIME: usize = 20;

#[derive(Default)]
pub(crate) struct Complaints(Mutex<HashMap<String, Instant>>);

impl Complaints {
    /// Writes it to stderr, unless that was done lately. The metrics count every occurrence.
    pub(crate) fn say(&self, message: String) {
        let mut said = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        said.retain(|_, time| time.elapsed() < QUIET_TIME);
        if said.len() < MAX_IN_QUIET_TIME && !said.contains_key(&message) {
            say(plain(&message));
            said.insert(message, Instant::now());
        }
    }
}
