//! Keeps each name of a file once, and gives it a number.

use std::sync::Arc;

use foldhash::HashMap;

use super::flaw::Flaw;

const MAX_NAMES: usize = 100_000;
const MAX_BYTES: usize = 16 << 20;
/// More ranges than this that differ only in their numbers are one phase, whose name describes each step.
const MAX_NUMBERED_RANGES: usize = 100;

pub(super) type NameId = u32;

#[derive(Default)]
pub(super) struct Names {
    /// By how each is written.
    ids: HashMap<Box<[u8]>, NameId>,
    texts: Vec<Arc<str>>,
    bytes: usize,
    /// How many names of ranges have each pattern.
    ranges_by_pattern: HashMap<String, usize>,
}

impl Names {
    pub(super) fn intern(&mut self, written: &[u8]) -> Result<NameId, Flaw> {
        if let Some(&id) = self.ids.get(written) {
            return Ok(id);
        }
        self.bytes += written.len();
        if self.texts.len() == MAX_NAMES || self.bytes > MAX_BYTES {
            let limit = format!("over {MAX_NAMES} different names, or over {} MiB of them", MAX_BYTES >> 20);
            return Err(Flaw::PastLimit(limit));
        }
        let id = self.texts.len() as NameId;
        self.texts.push(unescaped(written).into());
        self.ids.insert(written.into(), id);
        Ok(id)
    }

    pub(super) fn intern_range(&mut self, written: &[u8]) -> Result<NameId, Flaw> {
        if let Some(&id) = self.ids.get(written) {
            return Ok(id);
        }
        let pattern = pattern(&unescaped(written));
        let count = self.ranges_by_pattern.entry(pattern.clone()).or_default();
        *count += 1;
        if *count <= MAX_NUMBERED_RANGES {
            return self.intern(written);
        }
        let escaped = serde_json::Value::from(pattern).to_string();
        self.intern(&escaped.as_bytes()[1..escaped.len() - 1])
    }

    /// By their numbers.
    pub(super) fn texts(&self) -> &[Arc<str>] {
        &self.texts
    }

    /// The phase that a range of this name stands for.
    pub(super) fn phase(&self, name: &Arc<str>) -> Arc<str> {
        let pattern = pattern(name);
        let is_merged =
            self.ranges_by_pattern.get(&pattern).is_some_and(|&count| count > MAX_NUMBERED_RANGES);
        if is_merged || name.starts_with("ProfilerStep#") { pattern.into() } else { name.clone() }
    }
}

fn unescaped(written: &[u8]) -> String {
    let text = String::from_utf8_lossy(written);
    serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into_owned())
}

/// With `N` for each number.
pub(super) fn pattern(name: &str) -> String {
    let characters = Vec::from_iter(name.chars());
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect()
}
