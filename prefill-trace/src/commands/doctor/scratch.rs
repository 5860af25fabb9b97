//! A real recorder in a temporary folder, with a chunk open, whose rows a check can read back.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use trace_runtime::__private::schema::{key, phase};
use trace_runtime::{Chunk, Member, Recorder, Settings};

use crate::trace_folder;

/// Its fields are dropped in this order.
pub(super) struct Scratch {
    _chunk: Chunk,
    recorder: Recorder,
    folder: TempDir,
}

impl Scratch {
    pub(super) fn new() -> Result<Self> {
        Self::changing(|_| {})
    }

    /// With other settings than the defaults.
    pub(super) fn changing(change: impl FnOnce(&mut Settings)) -> Result<Self> {
        Self::within(&std::env::temp_dir(), change)
    }

    pub(super) fn within(parent: &Path, change: impl FnOnce(&mut Settings)) -> Result<Self> {
        let folder = TempDir::with_prefix_in(".prefill-trace-doctor", parent)?;
        let mut settings = Settings::new(folder.path());
        change(&mut settings);
        let recorder = Recorder::new(settings)?;
        Ok(Self { _chunk: recorder.chunk([Member::unnamed(0, 1)]), recorder, folder })
    }

    pub(super) fn flush(&self) -> Result<()> {
        ensure!(self.recorder.flush(Duration::from_secs(10)), "spans were still unwritten after ten seconds");
        Ok(())
    }

    /// The rows of a phase that are in the file now.
    pub(super) fn written(&self, phase: &str) -> Result<Vec<Value>> {
        let mut rows = Vec::new();
        for file in trace_folder::files(self.folder.path()) {
            for line in std::fs::read_to_string(file)?.split_inclusive('\n') {
                if line.ends_with('\n') {
                    rows.push(serde_json::from_str::<Value>(line)?);
                }
            }
        }
        ensure!(
            rows.iter().all(|row| row[key::PHASE] != phase::TRACE_GAP),
            "spans were lost; the cause is on stderr"
        );
        Ok(rows.into_iter().filter(|row| row[key::PHASE] == phase).collect())
    }

    /// One key of every row of a phase, once all are written. There must be some.
    pub(super) fn numbers(&self, phase: &str, key: &str) -> Result<Vec<f64>> {
        self.flush()?;
        let numbers: Option<Vec<_>> = self.written(phase)?.iter().map(|row| row[key].as_f64()).collect();
        numbers
            .filter(|numbers| !numbers.is_empty())
            .with_context(|| format!("the trace has no {key} for {phase}"))
    }
}
