//! The sites within one function that an entry's anchor names.

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use crate::recipe::entry::Anchor;
use crate::recipe::suggest::nearest;
use crate::syntax::outline::{Block, Call, Function, Statement};

#[derive(Clone, Copy)]
pub(crate) enum Site<'a> {
    Whole,
    Call(&'a Call),
    Statements(&'a Block, &'a [Statement]),
    After(&'a Block, &'a Statement),
}

/// The start of a statement, for a message.
pub(super) fn first_line(text: &str, statement: &Statement) -> String {
    format!("{:.60}", text[statement.range.clone()].lines().next().unwrap_or_default())
}

pub(super) fn sites<'a>(anchor: &Anchor, function: &'a Function, text: &str) -> Result<Vec<Site<'a>>> {
    let mut sites = Vec::new();
    match anchor {
        Anchor::Whole => sites.push(Site::Whole),
        Anchor::Call(callees) => {
            let patterns: Vec<_> =
                callees.iter().map(|callee| WildMatch::new(&without_arguments(callee))).collect();
            let calls = function
                .calls
                .iter()
                .filter(|call| patterns.iter().any(|pattern| pattern.matches(&call.callee)));
            sites.extend(calls.map(Site::Call));
        }
        Anchor::After(variables) => {
            for block in &function.blocks {
                for statement in &block.statements {
                    if statement.assigns.iter().any(|name| variables.contains(name)) {
                        sites.push(Site::After(block, statement));
                    }
                }
            }
        }
        Anchor::Statements { from, to } => {
            for block in &function.blocks {
                sites.extend(statement_ranges(block, from, to, text)?);
            }
        }
    }
    Ok(sites)
}

/// Each run of the block's statements from one that starts like `from` to the next that starts like `to`.
fn statement_ranges<'a>(
    block: &'a Block,
    from: &[String],
    to: &[String],
    text: &str,
) -> Result<Vec<Site<'a>>> {
    let find = |statements: &[Statement], starts: &[String]| {
        let is_wanted = |code: &str| starts.iter().any(|start| begins_with(code, start));
        statements.iter().position(|statement| is_wanted(&text[statement.range.clone()]))
    };
    let mut ranges = Vec::new();
    let mut rest = block.statements_after_docstring();
    while let Some(first) = find(rest, from) {
        rest = &rest[first..];
        let Some(last) = find(rest, to) else {
            let nearest = nearest(&to.concat(), rest.iter().map(|later| first_line(text, later)), 5);
            bail!(
                "no later statement of the same block starts with `{}`; nearest: {}",
                to.join("` or `"),
                nearest.join(", ")
            );
        };
        ranges.push(Site::Statements(block, &rest[..=last]));
        rest = &rest[last + 1..];
    }
    Ok(ranges)
}

/// Spacing is ignored, and `score` does not begin `scores`.
fn begins_with(mut text: &str, start: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    for wanted in start.chars().filter(|c| !c.is_whitespace()) {
        let Some(rest) = text.trim_start().strip_prefix(wanted) else { return false };
        text = rest;
    }
    !(start.ends_with(is_word) && text.starts_with(is_word))
}

/// Spells a recipe's callee as outlines do: `pick(kind).run` becomes `pick().run`.
fn without_arguments(callee: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0;
    for c in callee.chars() {
        if matches!(c, ')' | ']') {
            depth -= 1;
        }
        if depth == 0 && !c.is_whitespace() && c != '?' {
            kept.push(c);
        }
        if matches!(c, '(' | '[') {
            depth += 1;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_ignores_spacing_and_ends_at_a_word_boundary() {
        assert!(begins_with("score  =\n f(x)", "score= f"));
        assert!(begins_with("score(x)", "score"));
        assert!(!begins_with("scores = 1", "score"));
    }

    #[test]
    fn a_callee_keeps_only_its_outer_brackets() {
        assert_eq!(without_arguments("self.graphs[key(a, b)] .pick(c[0])?.run"), "self.graphs[].pick().run");
    }
}
