//! Keeps parsers, which recurse, from overflowing the stack: files are measured by their tokens
//! first, and parsed on threads whose stacks hold anything that passes.

use anyhow::{Result, ensure};

const MAX_BRACKETS: usize = 200;
/// Operators nest without brackets, as in `a + b + c`, `- - x` and `A<B<C>>`.
const MAX_OPERATORS: usize = 4000;
const STACK_BYTES: usize = 256 << 20;

/// Runs `work`, and any parallel iterator in it, on large stacks.
pub(crate) fn on_large_stacks<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(4));
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build()?.install(work)
}

/// What has been counted inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// Those of the current expression.
    operators: usize,
    /// Lists that no bracket encloses, as after `<` or `lambda`. A comma in one does not end the expression.
    open_lists: usize,
}

/// An upper estimate of how deep the syntax tree is at the current token.
#[derive(Default)]
pub(crate) struct Depth {
    current: Level,
    enclosing: Vec<Level>,
    enclosing_operators: usize,
}

impl Depth {
    pub(crate) fn open(&mut self) -> Result<()> {
        self.operator()?;
        self.open_attribute()
    }

    /// An attribute's brackets are no part of the expression around them, so they add no operator.
    pub(crate) fn open_attribute(&mut self) -> Result<()> {
        self.enclosing_operators += self.current.operators;
        self.enclosing.push(std::mem::take(&mut self.current));
        ensure!(
            self.enclosing.len() <= MAX_BRACKETS,
            "its nesting is past the limit of {MAX_BRACKETS} levels"
        );
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        if let Some(level) = self.enclosing.pop() {
            self.enclosing_operators -= level.operators;
            self.current = level;
        }
    }

    pub(crate) fn operator(&mut self) -> Result<()> {
        self.current.operators += 1;
        let operators = self.enclosing_operators + self.current.operators;
        ensure!(
            operators <= MAX_OPERATORS,
            "its nesting is past the limit of {MAX_OPERATORS} chained operators"
        );
        Ok(())
    }

    pub(crate) fn open_list(&mut self) -> Result<()> {
        self.current.open_lists += 1;
        self.operator()
    }

    pub(crate) fn close_list(&mut self) {
        self.current.open_lists = self.current.open_lists.saturating_sub(1);
    }

    pub(crate) fn comma(&mut self) {
        if self.current.open_lists == 0 {
            self.current.operators = 0;
        }
    }

    pub(crate) fn end_statement(&mut self) {
        self.current = Level::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_operators(count: usize) -> Depth {
        let mut depth = Depth::default();
        for _ in 0..count {
            depth.operator().unwrap();
        }
        depth
    }

    #[test]
    fn brackets_nest_200_deep_and_no_deeper() {
        let mut depth = Depth::default();
        for _ in 0..200 {
            depth.open().unwrap();
        }
        depth.close();
        assert!(depth.open().is_ok());
        assert!(depth.open().is_err());
    }

    #[test]
    fn operators_outside_a_bracket_count_inside_it() {
        let mut depth = after_operators(3998);
        depth.open().unwrap();
        assert!(depth.operator().is_ok());
        assert!(depth.operator().is_err());
    }

    #[test]
    fn a_comma_ends_a_chain_unless_a_list_is_open() {
        let mut depth = after_operators(4000);
        depth.comma();
        assert!(depth.operator().is_ok());

        let mut depth = after_operators(3999);
        depth.open_list().unwrap();
        depth.comma();
        assert!(depth.operator().is_err());
    }
}
