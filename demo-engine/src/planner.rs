//! Splits a batch's indexer work into pieces that fit the key workspace and the logits budget.

use std::ops::Range;

use trace_runtime::{note, trace_execution};

use crate::scheduler::Slice;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    workspace_rows: usize,
    logits_budget_bytes: usize,
}

impl Limits {
    /// Tight enough that a run meets every kind of split.
    pub(crate) fn for_prompt(tokens: usize) -> Self {
        Self { workspace_rows: tokens * 3 / 4, logits_budget_bytes: tokens * tokens / 8 }
    }
}

/// Requests whose keys are gathered together, and the runs of query rows to score at a time.
pub(crate) struct Group {
    pub(crate) slices: Range<usize>,
    pub(crate) queries: Vec<Range<usize>>,
}

#[trace_execution(phase = "metadata.prepare")]
pub(crate) fn plan(batch: &[Slice], limits: Limits) -> Vec<Group> {
    let key_rows = |slices: &[Slice]| slices.iter().map(Slice::context).sum::<usize>();
    let mut groups = Vec::new();
    let mut first = 0;
    let mut plan_chunk = 0;
    while first < batch.len() {
        let fits = |&stop: &usize| key_rows(&batch[first..stop]) <= limits.workspace_rows;
        let stop = (first + 1..=batch.len()).rfind(fits).unwrap_or(first + 1);
        let keys = key_rows(&batch[first..stop]);
        let rows = batch[first].rows.start..batch[stop - 1].rows.end;
        let max_rows = (limits.logits_budget_bytes / size_of::<f32>() / keys).max(1);
        let queries: Vec<_> =
            rows.clone().step_by(max_rows).map(|row| row..rows.end.min(row + max_rows)).collect();
        for piece in &queries {
            note!(
                "indexer.plan",
                plan_chunk,
                req_start = first,
                req_stop = stop,
                query_start = piece.start - rows.start,
                query_stop = piece.end - rows.start,
                compressed_key_rows = keys,
                all_requested_key_rows = key_rows(batch),
                query_rows_before_split = rows.len(),
                workspace_rows = limits.workspace_rows,
                logits_budget_bytes = limits.logits_budget_bytes,
            );
            plan_chunk += 1;
        }
        groups.push(Group { slices: first..stop, queries });
        first = stop;
    }
    groups
}
