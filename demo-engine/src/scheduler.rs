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

struct Prompt {
    tokens: usize,
    prefill_steps: usize,
    /// The tokens that earlier batches held, decoded ones included.
    prefix: usize,
}

/// Both prompts advance in every step. The short one finishes a step early, so one batch mixes
/// prefill and decode, and the last ones only decode.
pub(crate) fn batches(long_tokens: usize) -> Vec<Vec<Slice>> {
    let mut prompts = [
        Prompt { tokens: long_tokens, prefill_steps: PREFILL_STEPS, prefix: 0 },
        Prompt { tokens: long_tokens / 3, prefill_steps: PREFILL_STEPS - 1, prefix: 0 },
    ];
    let mut batches = Vec::new();
    for _ in 0..PREFILL_STEPS + DECODE_STEPS {
        batches.push(next_batch(&mut prompts));
    }
    batches
}

fn next_batch(prompts: &mut [Prompt]) -> Vec<Slice> {
    let mut batch = Vec::new();
    let mut row = 0;
    for (request, prompt) in prompts.iter_mut().enumerate() {
        let prefix = prompt.prefix;
        let chunk_size = prompt.tokens.div_ceil(prompt.prefill_steps);
        // A prompt that has no tokens left decodes one.
        let new = prompt.tokens.saturating_sub(prefix).clamp(1, chunk_size);
        batch.push(Slice { request, prefix, rows: row..row + new, is_prefilling: prefix < prompt.tokens });
        prompt.prefix += new;
        row += new;
    }
    batch
}
