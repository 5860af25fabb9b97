//! Tells a program how far a long piece of work has got, if it asks.

use std::cell::Cell;
use std::io::{self, Read};
use std::sync::Arc;

/// Is called when a task starts, with its name and, if that is known, its size. What it returns is called with each
/// amount that is done, and dropped at the task's end. A task of unknown size counts bytes.
pub type ShowProgress = fn(String, Option<u64>) -> Arc<dyn Fn(u64) + Send + Sync>;

thread_local! {
    static SHOW: Cell<Option<ShowProgress>> = const { Cell::new(None) };
}

/// For the reads that this thread starts. Those of a service's other threads stay silent.
pub fn show_progress(show: ShowProgress) {
    SHOW.set(Some(show));
}

#[derive(Clone, Default)]
pub(crate) struct Meter(Option<Arc<dyn Fn(u64) + Send + Sync>>);

impl Meter {
    /// `size` is asked for only if someone is looking.
    pub(crate) fn start(task: impl Into<String>, size: impl FnOnce() -> Option<u64>) -> Self {
        Self(SHOW.get().map(|show| show(task.into(), size())))
    }

    pub(crate) fn advance(&self, amount: u64) {
        if let Some(advance) = &self.0 {
            advance(amount);
        }
    }

    /// Advances by each byte that is read.
    pub(crate) fn counting(&self, bytes: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        Box::new(Counting { bytes, meter: self.clone() })
    }
}

struct Counting {
    bytes: Box<dyn Read + Send>,
    meter: Meter,
}

impl Read for Counting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.meter.advance(length as u64);
        Ok(length)
    }
}
