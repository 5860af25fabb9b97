//! One entry of a recipe, at one site that it matches.

use trace_runtime::__private::schema::phase;

use super::sites::Site;
use crate::recipe::entry::Entry;
use crate::recipe::kind::Kind;
use crate::syntax::language::Language;
use crate::syntax::outline::Function;

pub(crate) struct Placement<'a> {
    pub(crate) entry: &'a Entry,
    /// Its index in the recipe. Of two entries at the same site, the lower is outside.
    pub(crate) entry_index: usize,
    pub(crate) path: &'a str,
    pub(crate) function: &'a Function,
    pub(crate) site: Site<'a>,
}

impl Placement<'_> {
    pub(crate) fn phase(&self) -> &str {
        match (self.entry.kind, &self.entry.phase) {
            (Kind::Chunk, _) => phase::CHUNK_TOTAL,
            (Kind::Request, _) => phase::TRACE_REQUEST,
            (Kind::Engine, _) => phase::TRACE_ENGINE,
            (_, phase) => phase.as_ref().unwrap_or(&self.function.name),
        }
    }

    pub(crate) fn offset(&self) -> usize {
        match self.site {
            Site::Whole => self.function.head,
            Site::Call(call) => call.range.start,
            Site::Statements(_, statements) => statements[0].range.start,
            Site::After(_, statement) => statement.range.start,
        }
    }

    /// Why no probe can go here.
    pub(super) fn refusal(&self) -> Option<&str> {
        let is_python_note = self.entry.kind == Kind::Note && self.entry.language == Language::Python;
        self.function.refusal.as_deref().or(match self.site {
            Site::Whole if is_python_note && self.function.returns.is_empty() => {
                Some("it returns no value to make a note from; use `after`")
            }
            Site::Whole if self.entry.kind.is_point() && self.function.statements().next().is_none() => {
                Some("its body is empty")
            }
            Site::Statements(..) if self.entry.kind.is_point() => None,
            Site::Call(call) => call.refusal,
            Site::Statements(_, statements) if statements.iter().any(|statement| statement.has_await) => {
                Some("the statements contain `.await`; probe the whole function")
            }
            Site::After(block, _) if block.is_detached && self.entry.kind == Kind::Chunk => {
                Some("the assignment is in a closure or an async block; open the chunk around a call")
            }
            _ => None,
        })
    }
}
