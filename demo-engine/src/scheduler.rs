//! Cuts a long and a short prompt into batches.

use std::ops::Range;

use trace_runtime::Member;

pub(crate) const REQUESTS: [&str; 2] = ["long-prompt", "short-prompt"];
const PREFILL_STEPS: usize = 16;
const DECODE_STEPS: usize = 2;

/// One request's tokens in a batch.
pub(crate) struct Slice {
    pub(crate) request: usize,
    pub(crate) prefix: usize,
    /// Where its tokens stand in the batch.
    pub(crate) rows: Range<usize>,
    is_prefilling: bool,
}

impl Slice {
    pub(crate) fn context(&self) -> usize {
        self.prefix + self.rows.len()
    }

    pub(crate) fn position(&self, row: usize) -> usize {
        self.prefix + row - self.rows.start
    }

    pub(crate) fn member(&self) -> Member {
        let member = if self.is_prefilling { Member::prefill } else { Member::decode };
        member(REQUESTS[self.request], self.prefix, self.rows.len())
    }
}

/// Both prompts advance in every step. The short one finishes a step early, so one batch mixes
/// prefill and decode, and the last ones only decode.
pub(crate) fn batches(long_tokens: usize) -> impl Iterator<Item = Vec<Slice>> {
    let prompts = [(long_tokens, PREFILL_STEPS), (long_tokens / 3, PREFILL_STEPS - 1)];
    let mut done = [0; 2];
    (0..PREFILL_STEPS + DECODE_STEPS).map(move |_| {
        let mut row = 0;
        let slice = |(request, (tokens, steps)): (usize, (usize, usize))| {
            let prefix = done[request];
            let new = tokens.saturating_sub(prefix).clamp(1, tokens.div_ceil(steps));
            (done[request], row) = (prefix + new, row + new);
            Slice { request, prefix, rows: row - new..row, is_prefilling: prefix < tokens }
        };
        prompts.into_iter().enumerate().map(slice).collect()
    })
}
