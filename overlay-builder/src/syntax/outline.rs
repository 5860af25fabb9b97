//! The sites in a file where a probe can go, in terms that both languages share. All positions
//! are byte offsets.

use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) functions: Vec<Function>,
    pub(crate) is_instrumented: bool,
    /// Python: each logical line.
    pub(crate) lines: Vec<Line>,
    /// Python: the first statement after the docstring and the `__future__` imports.
    pub(crate) first_statement: usize,
    /// Python: the names that a `del` or an `except` unbinds, anywhere in the file.
    pub(crate) unbound_names: BTreeSet<String>,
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
    /// Python: it is `async`, or has a `yield`.
    pub(crate) may_suspend: bool,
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
    pub(crate) has_await: bool,
    /// Rust: it has a `return`, `break` or `continue`.
    pub(crate) may_jump: bool,
}

impl Function {
    /// Its name, and then its aliases.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    /// The statements of all its blocks.
    pub(crate) fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.blocks.iter().flat_map(|block| &block.statements)
    }

    /// Its parameters, and every name that it assigns to.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &String> {
        self.parameters.iter().chain(self.statements().flat_map(|statement| &statement.assigns))
    }
}

impl Block {
    pub(crate) fn statements_after_docstring(&self) -> &[Statement] {
        &self.statements[usize::from(self.has_docstring)..]
    }
}

/// From the start of the first statement to the end of the last. There must be one.
pub(crate) fn extent(statements: &[Statement]) -> Range<usize> {
    statements[0].range.start..statements[statements.len() - 1].range.end
}
