//! The places in a file where a probe can go, in terms that both languages share. All positions
//! are byte offsets.

use std::ops::Range;

#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) functions: Vec<Function>,
    pub(crate) is_instrumented: bool,
    /// Python: each logical line.
    pub(crate) lines: Vec<Line>,
    /// Python: the first statement after the docstring and the `__future__` imports.
    pub(crate) first_statement: usize,
}

pub(crate) struct Line {
    pub(crate) indentation: Range<usize>,
    pub(crate) first_token: usize,
}

#[derive(Default)]
pub(crate) struct Function {
    pub(crate) name: String,
    /// Other ways to name it.
    pub(crate) aliases: Vec<String>,
    /// Where it starts, after its attributes or decorators.
    pub(crate) head: usize,
    /// Why no probe may go in it.
    pub(crate) refusal: Option<String>,
    pub(crate) parameters: Vec<String>,
    pub(crate) calls: Vec<Call>,
    /// Its body comes first.
    pub(crate) blocks: Vec<Block>,
    /// Python: each returned expression.
    pub(crate) returns: Vec<Range<usize>>,
}

pub(crate) struct Call {
    /// Dotted, with the insides of brackets left out: `self.graphs[].replay`.
    pub(crate) callee: String,
    /// What a probe encloses: the callee in Python; the call, and a `?` after it, in Rust.
    pub(crate) range: Range<usize>,
    pub(crate) refusal: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Block {
    pub(crate) statements: Vec<Statement>,
    /// Python: the first statement is a docstring, and must stay first.
    pub(crate) has_docstring: bool,
    /// Rust: it is in a closure or an `async` block, and so not run by the function itself.
    pub(crate) is_detached: bool,
}

pub(crate) struct Statement {
    pub(crate) range: Range<usize>,
    pub(crate) assigns: Vec<String>,
    /// Rust: it has an `.await`.
    pub(crate) suspends: bool,
    /// Rust: it has a `return`, `break` or `continue`.
    pub(crate) may_jump: bool,
}

impl Function {
    pub(crate) fn variables(&self) -> impl Iterator<Item = &String> {
        let statements = self.blocks.iter().flat_map(|block| &block.statements);
        self.parameters.iter().chain(statements.flat_map(|statement| &statement.assigns))
    }
}

/// Turns offsets into line numbers, counted from 1.
pub(crate) struct LineNumbers(Vec<usize>);

impl LineNumbers {
    pub(crate) fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub(crate) fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&newline| newline < offset) + 1
    }
}
