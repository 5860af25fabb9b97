//! Edits, which only ever insert.

use std::cmp::Reverse;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The order of insertions at one offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    /// Inner ones first.
    Close(Reverse<(usize, usize)>),
    AfterStatement,
    EndStatements(Reverse<(usize, usize)>),
    Indentation,
    Statement(Reverse<usize>, usize),
    /// Outer ones first.
    Open(Reverse<usize>, usize),
}

pub(crate) struct Insertion {
    pub(crate) at: usize,
    pub(crate) order: Order,
    pub(crate) text: String,
}

/// Puts text on both sides of `range`. Of two on the same range, the lower `rank` is outside.
pub(crate) fn enclose(range: &Range<usize>, rank: usize, open: String, close: String) -> [Insertion; 2] {
    [
        Insertion { at: range.start, order: Order::Open(Reverse(range.end), rank), text: open },
        Insertion { at: range.end, order: Order::Close(Reverse((range.start, rank))), text: close },
    ]
}

/// Where text was inserted, as `kept+inserted` byte counts, from which the base can be restored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inserted(String);

pub(crate) fn apply(base: &[u8], mut insertions: Vec<Insertion>) -> (Vec<u8>, Inserted) {
    insertions.sort_by_key(|insertion| (insertion.at, insertion.order));
    let (mut output, mut counts, mut copied) = (Vec::new(), Vec::new(), 0);
    for group in insertions.chunk_by(|a, b| a.at == b.at) {
        let (kept, text) = (&base[copied..group[0].at], group.iter().map(|insertion| &*insertion.text));
        let text: String = text.collect();
        output.extend(kept.iter().chain(text.as_bytes()));
        counts.push(format!("{}+{}", kept.len(), text.len()));
        copied = group[0].at;
    }
    output.extend(&base[copied..]);
    (output, Inserted(counts.join(" ")))
}

impl Inserted {
    /// `None` if the counts do not fit these bytes.
    pub(crate) fn restore(&self, mut output: &[u8]) -> Option<Vec<u8>> {
        let mut base = Vec::new();
        for counts in self.0.split_whitespace() {
            let (kept, inserted) = counts.split_once('+')?;
            base.extend(output.split_off(..kept.parse().ok()?)?);
            output.split_off(..inserted.parse().ok()?)?;
        }
        base.extend(output);
        Some(base)
    }
}
