//! Turns a rank's spans into each chunk's phase totals as soon as the chunk is whole, so that no span is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pieces::{self, Piece};
use crate::analysis::batches::Part;
use crate::export::otlp::spans::chunk_phases;
use crate::model::filter::Filter;

/// Spans are added up whenever this much has come.
const STEP_BYTES: usize = 512 << 10;
/// A chunk with more, as one that never ends, gets no totals.
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct ChunkPhases {
    /// From the first chunk that is not whole yet.
    lines: Vec<u8>,
    new_bytes: usize,
    /// Where each step begins in those.
    starts: BTreeMap<u64, usize>,
    by_step: BTreeMap<u64, Totals>,
}

struct Totals {
    begin_ns: u64,
    phases: Box<[(Arc<str>, f32)]>,
}

impl ChunkPhases {
    pub(super) fn add(&mut self, line: &[u8], begun_step: Option<u64>) {
        if let Some(step) = begun_step {
            self.starts.entry(step).or_insert(self.lines.len());
        }
        self.lines.extend_from_slice(line);
        self.new_bytes += line.len();
    }

    pub(super) fn is_full(&self) -> bool {
        self.new_bytes >= STEP_BYTES
    }

    pub(super) fn add_up(&mut self, open_row: &[u8]) {
        if std::mem::take(&mut self.new_bytes) == 0 {
            return;
        }
        let piece = Piece::of_text([open_row, &self.lines].concat(), false);
        let traces = pieces::read(vec![piece], Filter::default()).unwrap_or_default();
        let mut names = BTreeSet::<Arc<str>>::new();
        let mut shared = |name: &str| {
            if !names.contains(name) {
                names.insert(name.into());
            }
            names.get(name).cloned().unwrap_or_default()
        };
        for trace in &traces {
            for recording in &trace.recordings {
                for chunk in recording.chunks.iter().filter(|chunk| chunk.total().is_some()) {
                    let Some(phases) = chunk_phases(trace, Part { recording, chunk }) else { continue };
                    let phases = phases.into_iter().map(|(name, ms)| (shared(name), ms)).collect();
                    self.by_step.entry(chunk.step).or_insert(Totals { begin_ns: chunk.begin_ns, phases });
                }
            }
        }
        self.drop_used_lines();
    }

    /// Chunks end in order, so one that a whole one has passed has lost spans.
    fn drop_used_lines(&mut self) {
        let last_whole = self.by_step.keys().next_back().copied();
        let length = self.lines.len();
        self.starts.retain(|&step, start| Some(step) > last_whole && length - *start <= MAX_BYTES);
        let used = self.starts.values().min().copied().unwrap_or(length);
        self.lines = self.lines.split_off(used);
        self.starts.values_mut().for_each(|start| *start -= used);
    }

    pub(super) fn of_step(&self, step: u64) -> Option<Vec<(&str, f32)>> {
        Some(self.by_step.get(&step)?.phases.iter().map(|(name, ms)| (&**name, *ms)).collect())
    }

    pub(super) fn forget_before(&mut self, ns: u64) {
        self.by_step.retain(|_, totals| totals.begin_ns >= ns);
    }
}
