//! Edits, which only ever insert.

use std::cmp::Reverse;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The order of insertions at one offset: first by variant, and then by the fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    /// The end of a wrapper around an expression. Inner ones come first.
    Close {
        start: Reverse<usize>,
        entry_index: Reverse<usize>,
    },
    AfterStatement,
    /// The end of a range of statements. Inner ones come first.
    EndStatements {
        start: Reverse<usize>,
        entry_index: Reverse<usize>,
    },
    Indentation,
    /// The start of a range of statements. Outer ones come first.
    StartStatements {
        end: Reverse<usize>,
        entry_index: usize,
    },
    /// The start of a wrapper around an expression. Outer ones come first.
    Open {
        end: Reverse<usize>,
        entry_index: usize,
    },
    /// A Rust attribute. The one that is written last ends up outermost.
    Attribute {
        entry_index: Reverse<usize>,
    },
}

pub(super) struct Insertion {
    pub(super) at: usize,
    pub(super) order: Order,
    pub(super) text: String,
}

/// Puts text on both sides of an expression. Of two on the same one, the lower `entry_index` is outside.
pub(super) fn enclose(
    range: &Range<usize>,
    entry_index: usize,
    open: String,
    close: String,
) -> [Insertion; 2] {
    let opening = Order::Open { end: Reverse(range.end), entry_index };
    let closing = Order::Close { start: Reverse(range.start), entry_index: Reverse(entry_index) };
    [
        Insertion { at: range.start, order: opening, text: open },
        Insertion { at: range.end, order: closing, text: close },
    ]
}

/// The same for a range of statements.
pub(super) fn enclose_statements(
    range: &Range<usize>,
    entry_index: usize,
    open: String,
    close: String,
) -> [Insertion; 2] {
    let opening = Order::StartStatements { end: Reverse(range.end), entry_index };
    let closing = Order::EndStatements { start: Reverse(range.start), entry_index: Reverse(entry_index) };
    [
        Insertion { at: range.start, order: opening, text: open },
        Insertion { at: range.end, order: closing, text: close },
    ]
}

/// Where text was inserted, as `kept+inserted` byte counts, from which the base can be restored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inserted(String);

pub(crate) struct Edited {
    pub(crate) bytes: Vec<u8>,
    pub(crate) inserted: Inserted,
}

pub(super) fn apply(base: &[u8], mut insertions: Vec<Insertion>) -> Edited {
    insertions.sort_by_key(|insertion| (insertion.at, insertion.order));
    let mut bytes = Vec::new();
    let mut counts = Vec::new();
    let mut copied = 0;
    for group in insertions.chunk_by(|a, b| a.at == b.at) {
        let kept = &base[copied..group[0].at];
        let text: String = group.iter().map(|insertion| insertion.text.as_str()).collect();
        bytes.extend(kept);
        bytes.extend(text.as_bytes());
        counts.push(format!("{}+{}", kept.len(), text.len()));
        copied = group[0].at;
    }
    bytes.extend(&base[copied..]);
    Edited { bytes, inserted: Inserted(counts.join(" ")) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappers_nest_by_range_and_then_by_entry() {
        let insertions = [
            enclose(&(0..1), 0, "<".into(), ">".into()),
            enclose(&(0..3), 2, "[".into(), "]".into()),
            enclose(&(0..3), 1, "(".into(), ")".into()),
            enclose_statements(&(0..3), 3, "{".into(), "}".into()),
        ];
        let edited = apply(b"a+b;", insertions.into_iter().flatten().collect());
        assert_eq!(edited.bytes, b"{([<a>+b])};");
        assert_eq!(edited.inserted.0, "0+4 1+1 2+3");
    }

    #[test]
    fn the_counts_restore_the_base_if_they_fit() {
        let restore = |counts: &str| Inserted(counts.into()).restore(b"a<<bc>d");
        assert_eq!(restore("1+2 2+1").unwrap(), b"abcd");
        assert_eq!(restore("1+2 2+3"), None);
        assert_eq!(restore("1+x"), None);
    }
}
