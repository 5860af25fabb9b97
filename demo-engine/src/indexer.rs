//! Picks the earlier tokens that each new token attends to. It scores every one of them, so its
//! cost grows with the prefix while that of attention does not.

use std::ops::Range;

use trace_runtime::{TensorShape, trace_execution};

use crate::keys::{Format, KeyCache};
use crate::matrix::{HIDDEN, Matrix, dot};
use crate::planner::Group;
use crate::scheduler::{REQUESTS, Slice};

const HEADS: usize = 2;
const KEY_WIDTH: usize = 32;
const TOP_K: usize = 64;

pub(crate) struct Indexer {
    query_weights: Matrix,
    key_weights: Matrix,
    caches: [KeyCache; REQUESTS.len()],
}

impl Indexer {
    pub(crate) fn new(seed: u64, format: Format) -> Self {
        Self {
            query_weights: Matrix::random(seed, HEADS * KEY_WIDTH, HIDDEN),
            key_weights: Matrix::random(seed + 1, KEY_WIDTH, HIDDEN),
            caches: REQUESTS.map(|_| KeyCache::new(format)),
        }
    }

    /// For each row of the batch, positions in its own request.
    #[trace_execution(phase = "indexer")]
    pub(crate) fn select(&mut self, hidden: &Matrix, batch: &[Slice], plan: &[Group]) -> Vec<Vec<usize>> {
        let queries = hidden.project(&self.query_weights);
        let keys = hidden.project(&self.key_weights);
        for slice in batch {
            for row in slice.rows.clone() {
                self.caches[slice.request].push(keys.row(row));
            }
        }
        let mut selected = Vec::new();
        for group in plan {
            let slices = &batch[group.slices.clone()];
            let workspace = self.gather(slices);
            for rows in &group.queries {
                let visible: Vec<_> = rows.clone().map(|row| visible_keys(slices, row)).collect();
                let logits = score(&queries, rows.start, &workspace, &visible);
                selected.extend(top_k(&logits, &visible));
            }
        }
        selected
    }

    #[trace_execution(phase = "indexer.gather", fields(key_rows = slices.iter().map(Slice::context).sum::<usize>()))]
    fn gather(&self, slices: &[Slice]) -> Matrix {
        let mut workspace = Matrix::zeros(0, KEY_WIDTH);
        for slice in slices {
            self.caches[slice.request].gather_into(&mut workspace.values);
        }
        workspace
    }
}

/// The workspace rows that a query may see: its own request's, up to itself.
fn visible_keys(slices: &[Slice], row: usize) -> Range<usize> {
    let own = slices.partition_point(|slice| slice.rows.end <= row);
    let first = slices[..own].iter().map(Slice::context).sum();
    first..first + slices[own].position(row) + 1
}

#[trace_execution(phase = "indexer.mqa", fields(logits = TensorShape::new(&[visible.len(), keys.height()], 4)))]
fn score(queries: &Matrix, first_row: usize, keys: &Matrix, visible: &[Range<usize>]) -> Matrix {
    let mut logits = Matrix::zeros(visible.len(), keys.height());
    for (row, visible) in visible.iter().enumerate() {
        let heads = queries.row(first_row + row).as_chunks::<KEY_WIDTH>().0;
        let keys = &keys.values.as_chunks::<KEY_WIDTH>().0[visible.clone()];
        for (logit, key) in logits.row_mut(row)[visible.clone()].iter_mut().zip(keys) {
            *logit = heads.iter().map(|head| dot(head, key).max(0.0)).sum();
        }
    }
    logits
}

#[trace_execution(phase = "indexer.topk", fields(k = TOP_K, logits = TensorShape::new(&[logits.height(), logits.width], 4)))]
fn top_k(logits: &Matrix, visible: &[Range<usize>]) -> Vec<Vec<usize>> {
    let best = |(row, visible): (usize, &Range<usize>)| {
        let mut ranked: Vec<_> = logits.row(row)[visible.clone()].iter().copied().zip(0..).collect();
        if ranked.len() > TOP_K {
            ranked.select_nth_unstable_by(TOP_K, |a, b| b.0.total_cmp(&a.0));
        }
        ranked.iter().take(TOP_K).map(|&(_, position)| position).collect()
    };
    visible.iter().enumerate().map(best).collect()
}
