//! Keeps parsers, which recurse, from overflowing the stack: files are measured by their tokens
//! first, and parsed on threads whose stacks hold anything that passes.

use anyhow::{Result, ensure};

const MOST_BRACKETS: usize = 200;
/// Operators nest without brackets, as in `a + b + c`, `- - x` and `A<B<C>>`.
const MOST_LINKS: usize = 4000;
const STACK_BYTES: usize = 256 << 20;

/// Runs `work`, and any parallel iterator in it, on large stacks.
pub(crate) fn on_large_stacks<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(4));
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build()?.install(work)
}

#[derive(Default)]
struct Level {
    links: usize,
    /// Links that a comma does not end, such as an unclosed `<`.
    lasting: usize,
}

/// An upper estimate of how deep the syntax tree is at the current token.
#[derive(Default)]
pub(crate) struct Depth {
    current: Level,
    enclosing: Vec<Level>,
    enclosing_links: usize,
}

impl Depth {
    pub(crate) fn open(&mut self) -> Result<()> {
        self.link().and_then(|()| self.open_aside())
    }

    /// Opens brackets that are no part of the expression around them, as an attribute's.
    pub(crate) fn open_aside(&mut self) -> Result<()> {
        self.enclosing_links += self.current.links;
        self.enclosing.push(std::mem::take(&mut self.current));
        ensure!(
            self.enclosing.len() <= MOST_BRACKETS,
            "its nesting is past the limit of {MOST_BRACKETS} levels"
        );
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        if let Some(level) = self.enclosing.pop() {
            self.enclosing_links -= level.links;
            self.current = level;
        }
    }

    pub(crate) fn link(&mut self) -> Result<()> {
        self.current.links += 1;
        let links = self.enclosing_links + self.current.links;
        ensure!(links <= MOST_LINKS, "its nesting is past the limit of {MOST_LINKS} chained operators");
        Ok(())
    }

    pub(crate) fn lasting_link(&mut self) -> Result<()> {
        self.current.lasting += 1;
        self.link()
    }

    pub(crate) fn end_lasting_link(&mut self) {
        self.current.lasting = self.current.lasting.saturating_sub(1);
    }

    pub(crate) fn comma(&mut self) {
        if self.current.lasting == 0 {
            self.current.links = 0;
        }
    }

    pub(crate) fn end_statement(&mut self) {
        self.current = Level::default();
    }
}
