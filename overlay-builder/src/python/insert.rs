//! The text that goes into a Python file.
//!
//! Probes are `with` statements and native wrappers, never Python wrappers, so the stack stays as
//! deep as it was. Each recipe expression is a lambda, which the runtime calls only if it records,
//! and whose exceptions it keeps from the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::PROBES;
use crate::edit::{Insertion, Order, enclose};
use crate::manifest::PENDING_HASH;
use crate::matching::Placement;
use crate::outline::{Block, Line, Outline};
use crate::recipe::{Cache, Kind};
use crate::sites::{Site, extent};

/// Added after a line's own indentation. Spaces keep any mix of tabs and spaces consistent.
const INDENT: &str = "    ";

/// A `with` statement around some statements of a block.
struct With<'a> {
    block: &'a Block,
    range: Range<usize>,
    manager: String,
}

pub(crate) fn insertions(
    text: &str,
    outline: &Outline,
    placements: &[Placement],
    caches: &[Cache],
) -> Vec<Insertion> {
    let (mut insertions, mut withs, mut executions) = (Vec::new(), Vec::new(), BTreeSet::new());
    for placement in placements {
        let (body, rank) = (&placement.function.blocks[0], placement.rank);
        let around_body = |manager| With {
            block: body,
            range: extent(&body.statements[body.has_docstring.into()..]),
            manager,
        };
        let (kind, arguments) = (placement.entry.kind, arguments(placement));
        let function = match kind {
            Kind::Watch => "watch",
            Kind::Chunk => "chunk",
            Kind::Probe | Kind::Note => "span",
        };
        let manager = format!("{PROBES}.{function}({arguments})");
        match (placement.site, kind) {
            (Site::Whole, Kind::Note) => {
                let note =
                    |value| enclose(value, rank, format!("{PROBES}.noted(("), format!("), {arguments})"));
                insertions.extend(placement.function.returns.iter().flat_map(note));
            }
            (Site::Whole, _) => withs.push(around_body(manager)),
            (Site::Statements(block, statements), _) => {
                withs.push(With { block, range: extent(statements), manager })
            }
            (Site::Call(call), _) => {
                insertions.extend(enclose(
                    &call.range,
                    rank,
                    format!("{PROBES}.timed("),
                    format!(", {manager})"),
                ));
            }
            (Site::After(_, statement), _) => {
                let text = match kind {
                    Kind::Chunk => format!("; {PROBES}.begin({manager})"),
                    _ => format!("; {PROBES}.noted(None, {arguments})"),
                };
                insertions.push(Insertion { at: statement.range.end, order: Order::AfterStatement, text });
                if kind == Kind::Chunk && executions.insert(placement.function.head) {
                    withs.push(around_body(format!("{PROBES}.execution()")));
                }
            }
        }
    }
    let newline = text
        .find(['\n', '\r'])
        .map_or("\n", |at| &text[at..at + 1 + usize::from(text[at..].starts_with("\r\n"))]);
    let layout = Layout { text, lines: &outline.lines, newline };
    insertions.push(layout.header(outline.first_statement, caches));
    insertions.extend(layout.indent(withs));
    insertions
}

fn arguments(placement: &Placement) -> String {
    let entry = placement.entry;
    let lazy = |expression: &String| format!("lambda: {expression}");
    let table = |pairs: &[(String, String)]| {
        let pairs: Vec<_> =
            pairs.iter().map(|(name, value)| format!("{}: {}", string(name), lazy(value))).collect();
        format!("{{{}}}", pairs.join(", "))
    };
    let named_table = |name, pairs: &[_]| (!pairs.is_empty()).then(|| format!("{name}={}", table(pairs)));
    let named = |name, expression: &Option<String>| {
        expression.as_ref().map(|expression| format!("{name}={}", lazy(expression)))
    };
    let (phase, fields, stream) = (
        Some(string(placement.phase())),
        named_table("fields", &entry.fields),
        named("stream", &entry.stream),
    );
    let arguments = match entry.kind {
        Kind::Watch => {
            vec![phase, entry.is_startup.then(|| "startup=True".into()), named_table("groups", &entry.groups)]
        }
        Kind::Probe => vec![phase, fields, stream],
        Kind::Chunk => vec![
            entry.members.as_ref().map(lazy),
            fields,
            stream,
            named("when", &entry.when),
            named_table("groups", &entry.groups),
        ],
        Kind::Note => {
            let parameter = if matches!(placement.site, Site::Whole) { "result" } else { "_result" };
            let each = entry.each.as_deref().unwrap_or("_once in (0,)");
            let when = entry.when.as_ref().map(|when| format!(" if ({when})")).unwrap_or_default();
            vec![phase, Some(format!("lambda {parameter}: ({} for {each}{when})", table(&entry.fields)))]
        }
    };
    arguments.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn caches_argument(caches: &[Cache]) -> String {
    let tuple = |cache: &Cache| {
        let unset: Vec<_> = cache.unset.iter().map(|name| string(name)).collect();
        format!("({}, {}, [{}])", string(&cache.variable), string(&cache.default), unset.join(", "))
    };
    let tuples: Vec<_> = caches.iter().map(tuple).collect();
    if tuples.is_empty() { String::new() } else { format!(", caches=[{}]", tuples.join(", ")) }
}

/// A literal in ASCII, which is the same in any encoding.
fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

struct Layout<'a> {
    text: &'a str,
    lines: &'a [Line],
    newline: &'a str,
}

/// A place where a logical line starts, or will.
struct Start {
    insert_at: usize,
    indentation: String,
    is_new: bool,
}

impl Layout<'_> {
    fn line_of(&self, offset: usize) -> &Line {
        &self.lines[self.lines.partition_point(|line| line.first_token <= offset) - 1]
    }

    fn indentation(&self, line: &Line) -> &str {
        // A form feed resets the column.
        self.text[line.indentation.clone()].rsplit('\x0c').next().unwrap_or_default()
    }

    fn header(&self, first_statement: usize, caches: &[Cache]) -> Insertion {
        let caches = caches_argument(caches);
        let header =
            format!("import prefill_trace._probes as {PROBES}; {PROBES}.overlay(\"{PENDING_HASH}\"{caches})");
        let (at, end) = match self.line_of(first_statement) {
            line if line.first_token == first_statement => (line.indentation.start, self.newline),
            _ => (first_statement, "; "),
        };
        Insertion { at, order: Order::Indentation, text: header + end }
    }

    /// Writes each `with` line, and indents the logical lines under it. Continuation lines, and so
    /// the insides of strings, are left alone.
    fn indent(&self, mut withs: Vec<With>) -> Vec<Insertion> {
        let existing = |line: &Line| Start {
            insert_at: line.indentation.end,
            indentation: self.indentation(line).into(),
            is_new: false,
        };
        let mut starts: BTreeMap<_, _> =
            self.lines.iter().map(|line| (line.first_token, existing(line))).collect();
        // `with` cannot follow a `;` or a `:`, so each statement of its block gets a line.
        for statements in withs.iter().map(|with| &with.block.statements) {
            let line = self.line_of(statements[0].range.start);
            let deeper = if line.first_token == statements[0].range.start { "" } else { INDENT };
            for start in statements.iter().map(|statement| statement.range.start) {
                let indentation = format!("{}{deeper}", self.indentation(line));
                starts.entry(start).or_insert(Start { insert_at: start, indentation, is_new: true });
            }
        }
        withs.sort_by_key(|with| (with.range.start, std::cmp::Reverse(with.range.end)));
        let (mut waiting, mut open_ends, mut insertions) = (withs.iter().peekable(), Vec::new(), Vec::new());
        for (offset, Start { insert_at, indentation, is_new }) in starts {
            open_ends.retain(|&end| offset < end);
            let mut text = if is_new { format!("{}{indentation}", self.newline) } else { String::new() };
            text += &INDENT.repeat(open_ends.len());
            while let Some(with) = waiting.next_if(|with| with.range.start == offset) {
                open_ends.push(with.range.end);
                text += &format!(
                    "with {}:{}{indentation}{}",
                    with.manager,
                    self.newline,
                    INDENT.repeat(open_ends.len())
                );
            }
            if !text.is_empty() {
                insertions.push(Insertion { at: insert_at, order: Order::Indentation, text });
            }
        }
        insertions
    }
}
