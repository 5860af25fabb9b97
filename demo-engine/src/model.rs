//! One rank's half of the model. Attention heads and MLP columns are split between the ranks, and
//! each runs the whole indexer.

use std::io;

use trace_runtime::{span, trace_execution};

use crate::attention::Head;
use crate::indexer::Indexer;
use crate::keys::Format;
use crate::link::Link;
use crate::matrix::{HIDDEN, Matrix};
use crate::planner::{self, Limits};
use crate::scheduler::Slice;

const MLP_WIDTH: usize = 512;
const LAYERS: u64 = 3;

struct Layer {
    indexer: Indexer,
    head: Head,
    up: Matrix,
    down: Matrix,
    mlp_repeats: u32,
}

impl Layer {
    #[trace_execution]
    fn mlp(&self, hidden: &Matrix) -> Matrix {
        for _ in 1..self.mlp_repeats {
            std::hint::black_box(self.feed_forward(hidden));
        }
        self.feed_forward(hidden)
    }

    fn feed_forward(&self, hidden: &Matrix) -> Matrix {
        let mut inner = hidden.normalized().project(&self.up);
        // SiLU.
        for value in &mut inner.values {
            *value /= 1.0 + (-*value).exp();
        }
        inner.project(&self.down)
    }
}

pub(crate) struct Model {
    layers: Vec<Layer>,
    limits: Limits,
    link: Link,
}

impl Model {
    pub(crate) fn new(rank: u32, keys: Format, mlp_repeats: u32, limits: Limits, link: Link) -> Self {
        let layer = |number: u64| {
            let shared_seed = number * 100;
            let own_seed = shared_seed + 10 * (1 + u64::from(rank));
            Layer {
                indexer: Indexer::new(shared_seed, keys),
                head: Head::new(own_seed),
                up: Matrix::random(own_seed + 3, MLP_WIDTH, HIDDEN),
                down: Matrix::random(own_seed + 4, HIDDEN, MLP_WIDTH),
                mlp_repeats,
            }
        };
        Self { layers: (1..=LAYERS).map(layer).collect(), limits, link }
    }

    #[trace_execution(chunk = batch.iter().map(Slice::member))]
    pub(crate) fn execute(&mut self, batch: &[Slice]) -> io::Result<Matrix> {
        let plan = planner::plan(batch, self.limits);
        let mut hidden = embed(batch);
        for (number, layer) in self.layers.iter_mut().enumerate() {
            let _span = span!("layer", layer = number);
            let input = hidden.normalized();
            let selected = layer.indexer.select(&input, batch, &plan);
            let attended = layer.head.attend(&input, batch, &selected);
            hidden.add(&self.link.all_reduce(attended)?);
            let transformed = layer.mlp(&hidden);
            hidden.add(&self.link.all_reduce(transformed)?);
        }
        Ok(hidden)
    }
}

fn embed(batch: &[Slice]) -> Matrix {
    let mut values = Vec::new();
    for slice in batch {
        for position in slice.prefix..slice.context() {
            let seed = (slice.request + 1) << 32 | position;
            values.extend(Matrix::random(seed as u64, 1, HIDDEN).values);
        }
    }
    Matrix { width: HIDDEN, values }
}
