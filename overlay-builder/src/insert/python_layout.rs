//! Fits new statements into a Python file's lines, in its own indentation and line endings.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::edit::{Insertion, Order};
use crate::syntax::outline::{Block, Line};

/// Added after a line's own indentation. Spaces keep any mix of tabs and spaces consistent.
const INDENT: &str = "    ";

/// A `with` statement around some statements of a block, or a plain call before them.
pub(super) struct With<'a> {
    pub(super) block: &'a Block,
    pub(super) range: Range<usize>,
    pub(super) manager: String,
    pub(super) is_plain_call: bool,
}

pub(super) struct Layout<'a> {
    text: &'a str,
    lines: &'a [Line],
    newline: &'a str,
}

/// Where a logical line starts, or will after the edit.
struct LineStart {
    insert_at: usize,
    indentation: String,
    /// The statement shares a line in the base, and needs a line break before it.
    is_new: bool,
}

impl<'a> Layout<'a> {
    pub(super) fn new(text: &'a str, lines: &'a [Line]) -> Self {
        let newline = match text.find(['\n', '\r']) {
            Some(at) if text[at..].starts_with("\r\n") => "\r\n",
            Some(at) => &text[at..=at],
            None => "\n",
        };
        Self { text, lines, newline }
    }

    fn line_of(&self, offset: usize) -> &Line {
        &self.lines[self.lines.partition_point(|line| line.first_token <= offset) - 1]
    }

    fn indentation(&self, line: &Line) -> &str {
        // A form feed resets the column.
        self.text[line.indentation.clone()].rsplit('\x0c').next().unwrap_or_default()
    }

    /// Puts `statement` before the one at `offset`: on a line of its own, if that one starts a line.
    pub(super) fn statement_before(&self, offset: usize, statement: String) -> Insertion {
        let line = self.line_of(offset);
        if line.first_token == offset {
            Insertion {
                at: line.indentation.start,
                order: Order::Indentation,
                text: statement + self.newline,
            }
        } else {
            Insertion { at: offset, order: Order::Indentation, text: statement + "; " }
        }
    }

    /// Writes each `with` line, and indents the logical lines under it. Continuation lines, and so
    /// the insides of strings, are left alone.
    pub(super) fn indent(&self, mut withs: Vec<With>) -> Vec<Insertion> {
        let starts = self.line_starts(&withs);
        withs.sort_by_key(|with| (with.range.start, Reverse(with.range.end)));
        let mut waiting = withs.iter().peekable();
        let mut ends_of_open_withs = Vec::new();
        let mut insertions = Vec::new();
        for (offset, LineStart { insert_at, indentation, is_new }) in starts {
            ends_of_open_withs.retain(|&end| offset < end);
            let mut text = if is_new { format!("{}{indentation}", self.newline) } else { String::new() };
            text += &INDENT.repeat(ends_of_open_withs.len());
            while let Some(with) = waiting.next_if(|with| with.range.start == offset) {
                if with.is_plain_call {
                    text += &with.manager;
                } else {
                    ends_of_open_withs.push(with.range.end);
                    text += &format!("with {}:", with.manager);
                }
                text += &format!("{}{indentation}{}", self.newline, INDENT.repeat(ends_of_open_withs.len()));
            }
            if !text.is_empty() {
                insertions.push(Insertion { at: insert_at, order: Order::Indentation, text });
            }
        }
        insertions
    }

    /// By the offset of each line's first token.
    fn line_starts(&self, withs: &[With]) -> BTreeMap<usize, LineStart> {
        let mut starts = BTreeMap::new();
        for line in self.lines {
            let indentation = self.indentation(line).into();
            starts.insert(
                line.first_token,
                LineStart { insert_at: line.indentation.end, indentation, is_new: false },
            );
        }
        // `with` cannot follow a `;` or a `:`, so each statement of its block gets a line.
        for statements in withs.iter().map(|with| &with.block.statements) {
            let line = self.line_of(statements[0].range.start);
            let deeper = if line.first_token == statements[0].range.start { "" } else { INDENT };
            for start in statements.iter().map(|statement| statement.range.start) {
                let indentation = format!("{}{deeper}", self.indentation(line));
                starts.entry(start).or_insert(LineStart { insert_at: start, indentation, is_new: true });
            }
        }
        starts
    }
}
