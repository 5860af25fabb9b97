//! The places within one function that an entry's anchor names.

use std::ops::Range;

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use crate::outline::{Block, Call, Function, Statement};
use crate::recipe::{Anchor, nearest};

#[derive(Clone, Copy)]
pub(crate) enum Site<'a> {
    Whole,
    Call(&'a Call),
    Statements(&'a Block, &'a [Statement]),
    After(&'a Block, &'a Statement),
}

pub(crate) fn extent(statements: &[Statement]) -> Range<usize> {
    statements[0].range.start..statements[statements.len() - 1].range.end
}

pub(crate) fn first_line(text: &str, statement: &Statement) -> String {
    format!("{:.60}", text[statement.range.clone()].lines().next().unwrap_or_default())
}

pub(crate) fn sites<'a>(anchor: &Anchor, function: &'a Function, text: &str) -> Result<Vec<Site<'a>>> {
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
                let assigns =
                    |statement: &&Statement| statement.assigns.iter().any(|name| variables.contains(name));
                sites.extend(
                    block.statements.iter().filter(assigns).map(|statement| Site::After(block, statement)),
                );
            }
        }
        Anchor::Statements { from, to } => {
            let starts_with = |statement: &Statement, wanted: &[String]| {
                wanted.iter().any(|start| begins_with(&text[statement.range.clone()], start))
            };
            for block in &function.blocks {
                let mut rest = &block.statements[usize::from(block.has_docstring)..];
                while let Some(first) = rest.iter().position(|statement| starts_with(statement, from)) {
                    let Some(last) = rest[first..].iter().position(|statement| starts_with(statement, to))
                    else {
                        let nearest = nearest(
                            &to.concat(),
                            rest[first..].iter().map(|later| first_line(text, later)),
                            5,
                        );
                        bail!(
                            "no later statement of the same block starts with `{}`; nearest: {}",
                            to.join("` or `"),
                            nearest.join(", ")
                        );
                    };
                    sites.push(Site::Statements(block, &rest[first..=first + last]));
                    rest = &rest[first + last + 1..];
                }
            }
        }
    }
    Ok(sites)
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
    let mut depth = 0;
    let is_kept = |c: &char| {
        depth -= i32::from(matches!(c, ')' | ']'));
        let is_outside = depth == 0;
        depth += i32::from(matches!(c, '(' | '['));
        is_outside && !c.is_whitespace() && *c != '?'
    };
    callee.chars().filter(is_kept).collect()
}
