//! What the indexer's planner split or overflowed.

use serde::{Deserialize, Serialize};

/// An `indexer.plan` note.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Plan {
    compressed_key_rows: Option<i64>,
    workspace_rows: Option<i64>,
    workspace_exceeded: bool,
    workspace_group_split: bool,
    query_subchunked: bool,
}

/// Counts of planned pieces of indexer work, over all ranks.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Plans {
    /// All pieces.
    pub pieces: u64,
    /// Those with more key rows than the workspace holds.
    pub workspace_exceeded: u64,
    /// Those that fit, but were split from other requests that did not fit with them.
    pub workspace_group_split: u64,
    /// Those that cover only part of their query rows, to stay in the logits budget.
    pub query_subchunked: u64,
    /// The key rows and workspace rows of the piece that exceeded its workspace most.
    pub worst_overflow: Option<(i64, i64)>,
}

impl Plans {
    pub(crate) fn add(&mut self, plan: &Plan) {
        let rows = plan.compressed_key_rows.zip(plan.workspace_rows);
        self.merge(Self {
            pieces: 1,
            workspace_exceeded: plan.workspace_exceeded.into(),
            workspace_group_split: plan.workspace_group_split.into(),
            query_subchunked: plan.query_subchunked.into(),
            worst_overflow: if plan.workspace_exceeded { rows } else { None },
        });
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.pieces += other.pieces;
        self.workspace_exceeded += other.workspace_exceeded;
        self.workspace_group_split += other.workspace_group_split;
        self.query_subchunked += other.query_subchunked;
        let both = self.worst_overflow.into_iter().chain(other.worst_overflow);
        self.worst_overflow = both.max_by_key(|&(keys, workspace)| keys.saturating_sub(workspace));
    }
}
