//! Counts and times, by some key.

use std::hash::Hash;

use foldhash::HashMap;

use super::flaw::Flaw;

const MAX_KEYS: usize = 100_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    pub(super) count: u64,
    pub(super) ns: u64,
}

impl Total {
    pub(super) fn add(&mut self, more: Self) {
        self.count += more.count;
        self.ns = self.ns.saturating_add(more.ns);
    }
}

pub(super) struct Totals<K> {
    by_key: HashMap<K, Total>,
    has_overflowed: bool,
}

impl<K> Default for Totals<K> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), has_overflowed: false }
    }
}

impl<K: Hash + Eq> Totals<K> {
    pub(super) fn add(&mut self, key: K, more: Total) {
        if self.by_key.len() == MAX_KEYS && !self.by_key.contains_key(&key) {
            self.has_overflowed = true;
            return;
        }
        self.by_key.entry(key).or_default().add(more);
    }

    pub(super) fn into_entries(self) -> Result<Vec<(K, Total)>, Flaw> {
        if self.has_overflowed {
            return Err(Flaw::PastLimit(format!("over {MAX_KEYS} different pairs of a kernel and a phase")));
        }
        Ok(self.by_key.into_iter().collect())
    }
}
