//! Gives each distinct name in a trace a small number, so that rows need not hold text.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use trace_runtime::__private::request_hash;
use trace_runtime::__private::schema::phase;

/// Of phases, layers, groups, runs and size fields together.
pub(crate) const MAX_NAMES: usize = 50_000;
const MAX_NAME_BYTES: usize = 1024;

/// Numbers depend on which thread met a name first, so nothing may be ordered by them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Name(pub(crate) u32);

impl Name {
    pub(crate) const CHUNK_TOTAL: Self = Self(0);
    pub(crate) const LAYER: Self = Self(1);
    pub(crate) const GRAPH_REPLAY: Self = Self(2);
}

pub(crate) struct Names {
    texts: Vec<Box<str>>,
    numbers: HashMap<Box<str>, Name>,
}

impl Default for Names {
    fn default() -> Self {
        let mut names = Self { texts: Vec::new(), numbers: HashMap::default() };
        for known in [phase::CHUNK_TOTAL, phase::LAYER, phase::GRAPH_REPLAY] {
            names.intern(known);
        }
        names
    }
}

impl Names {
    fn intern(&mut self, text: &str) -> Option<Name> {
        let text = shortened(text);
        if !self.numbers.contains_key(&*text) && self.texts.len() < MAX_NAMES {
            self.numbers.insert((*text).into(), Name(self.texts.len() as u32));
            self.texts.push((*text).into());
        }
        self.numbers.get(&*text).copied()
    }

    pub(crate) fn find(&self, text: &str) -> Option<Name> {
        self.numbers.get(&*shortened(text)).copied()
    }
}

/// The recorder takes a name of any length. A long one ends in a hash of the whole, so two stay two.
fn shortened(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_NAME_BYTES {
        return text.into();
    }
    let ending = format!("...{:.8}", request_hash("", None, text));
    let start = &text[..text.floor_char_boundary(MAX_NAME_BYTES - ending.len())];
    format!("{start}{ending}").into()
}

impl std::ops::Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.texts[name.0 as usize]
    }
}

/// One thread's cache in front of the shared names.
pub(crate) struct Interner<'a> {
    shared: &'a Mutex<Names>,
    known: HashMap<Box<[u8]>, Name>,
}

impl<'a> Interner<'a> {
    pub(crate) fn new(shared: &'a Mutex<Names>) -> Self {
        Self { shared, known: HashMap::default() }
    }

    /// A name that this thread has met, and so is known to be UTF-8.
    #[inline]
    pub(crate) fn known(&self, text: &[u8]) -> Option<Name> {
        self.known.get(text).copied()
    }

    /// `None` past the limit on their number.
    #[inline]
    pub(crate) fn intern(&mut self, text: &str) -> Option<Name> {
        self.known(text.as_bytes()).or_else(|| {
            let name = self.shared.lock().unwrap_or_else(PoisonError::into_inner).intern(text)?;
            if text.len() <= MAX_NAME_BYTES {
                self.known.insert(text.as_bytes().into(), name);
            }
            Some(name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_stay_two() {
        let [one, other] = ["a", "b"].map(|end| "é".repeat(MAX_NAME_BYTES) + end);
        assert!(shortened(&one).len() <= MAX_NAME_BYTES);
        assert_ne!(shortened(&one), shortened(&other));
    }
}
