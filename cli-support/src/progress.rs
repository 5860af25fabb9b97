//! A line on the terminal that shows long work going on.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// It is on stderr, if that is a terminal, and is wiped when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that draws, which ends when the sender is dropped.
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// For work of a known size.
    pub fn bar(task: String, size: u64) -> Self {
        Self::start(task, Some(size), "{msg} [{bar:30}] {percent}%, {eta} left")
    }

    /// For work that counts bytes, up to an unknown end.
    pub fn bytes(task: String) -> Self {
        Self::start(task, None, "{msg} {spinner} {bytes}")
    }

    /// For work that counts nothing.
    pub fn spinner(task: String) -> Self {
        Self::start(task, None, "{msg} {spinner} {elapsed}")
    }

    /// Adds to what is done.
    pub fn advance(&self, amount: u64) {
        self.bar.inc(amount);
    }

    /// Prints a line above it.
    pub fn say(&self, line: impl std::fmt::Display) {
        self.bar.suspend(|| crate::say(line));
    }

    fn start(task: String, size: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates above are valid");
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> ").tick_chars("-\\|/ "))
            .with_message(crate::plain(&task));
        let painter = if io::stderr().is_terminal() { start_painter(bar.clone()) } else { None };
        Self { bar, painter }
    }
}

fn start_painter(bar: ProgressBar) -> Option<(Sender<()>, JoinHandle<()>)> {
    let (sender, ended) = mpsc::channel();
    let paint = move || {
        if ended.recv_timeout(PATIENCE) == Err(Timeout) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            while ended.recv_timeout(REDRAW_INTERVAL) == Err(Timeout) {
                bar.tick();
            }
            bar.finish_and_clear();
        }
    };
    Some((sender, thread::Builder::new().spawn(paint).ok()?))
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, painter)) = self.painter.take() {
            drop(sender);
            let _ = painter.join();
        }
    }
}
