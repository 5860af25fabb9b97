//! One attention head, over the tokens that the indexer picked. Each rank has its own.

use trace_runtime::trace_execution;

use crate::matrix::{HIDDEN, Matrix, dot};
use crate::scheduler::{REQUESTS, Slice};

const HEAD_WIDTH: usize = 32;

pub(crate) struct Head {
    query_weights: Matrix,
    key_value_weights: Matrix,
    output_weights: Matrix,
    /// For each request, a row for each token: its key, then its value.
    caches: [Matrix; REQUESTS.len()],
}

impl Head {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            query_weights: Matrix::random(seed, HEAD_WIDTH, HIDDEN),
            key_value_weights: Matrix::random(seed + 1, 2 * HEAD_WIDTH, HIDDEN),
            output_weights: Matrix::random(seed + 2, HIDDEN, HEAD_WIDTH),
            caches: REQUESTS.map(|_| Matrix::zeros(0, 2 * HEAD_WIDTH)),
        }
    }

    #[trace_execution(phase = "sparse.attention")]
    pub(crate) fn attend(&mut self, hidden: &Matrix, batch: &[Slice], selected: &[Vec<usize>]) -> Matrix {
        let queries = hidden.project(&self.query_weights);
        let keys_and_values = hidden.project(&self.key_value_weights);
        let mut mixed = Matrix::zeros(hidden.height(), HEAD_WIDTH);
        for slice in batch {
            let cache = &mut self.caches[slice.request];
            for row in slice.rows.clone() {
                cache.values.extend(keys_and_values.row(row));
            }
            for row in slice.rows.clone() {
                let tokens =
                    || selected[row].iter().map(|&position| cache.row(position).split_at(HEAD_WIDTH));
                let weight = |key| (dot(queries.row(row), key) / (HEAD_WIDTH as f32).sqrt()).exp();
                let weights: Vec<_> = tokens().map(|(key, _)| weight(key)).collect();
                let total: f32 = weights.iter().sum();
                for (weight, (_, value)) in weights.iter().zip(tokens()) {
                    for (sum, value) in mixed.row_mut(row).iter_mut().zip(value) {
                        *sum += value * weight / total;
                    }
                }
            }
        }
        mixed.project(&self.output_weights)
    }
}
