//! Cuts three prompts into batches. The last comes late, and waits for room in the token budget.

use std::ops::Range;

use trace_runtime::{Member, RequestEvent, request};

pub(crate) const REQUESTS: [&str; 3] = ["long-prompt", "short-prompt", "late-prompt"];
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
    chunk_tokens: usize,
    /// It arrives just before this step.
    arrival_step: usize,
    /// The tokens that earlier batches held, decoded ones included.
    prefix: usize,
}

impl Prompt {
    fn new(tokens: usize, prefill_steps: usize, arrival_step: usize) -> Self {
        Self { tokens, chunk_tokens: tokens.div_ceil(prefill_steps), arrival_step, prefix: 0 }
    }
}

pub(crate) struct Scheduler {
    prompts: [Prompt; REQUESTS.len()],
    /// The most prompt tokens in one batch.
    pub(crate) token_budget: usize,
    step: usize,
    /// Every rank schedules alike, so one records the requests for all.
    records_requests: bool,
}

impl Scheduler {
    /// The first two prompts fill the budget, and advance in every step. The short one finishes a step early,
    /// which lets the late one in. So one batch mixes prefill and decode, and the last ones only decode.
    pub(crate) fn new(long_tokens: usize, records_requests: bool) -> Self {
        let prompts = [
            Prompt::new(long_tokens, PREFILL_STEPS, 0),
            Prompt::new(long_tokens / 3, PREFILL_STEPS - 1, 0),
            Prompt::new(long_tokens / 64, 1, PREFILL_STEPS / 4),
        ];
        let token_budget = prompts[0].chunk_tokens + prompts[1].chunk_tokens;
        Self { prompts, token_budget, step: 0, records_requests }
    }

    /// `None` once all requests have finished.
    pub(crate) fn next_batch(&mut self) -> Option<Vec<Slice>> {
        if self.step == PREFILL_STEPS + DECODE_STEPS {
            (0..REQUESTS.len()).for_each(|index| self.record(index, RequestEvent::Finished));
            return None;
        }
        let mut batch = Vec::new();
        let mut row = 0;
        let mut budget_left = self.token_budget;
        for index in 0..REQUESTS.len() {
            let Prompt { tokens, chunk_tokens, arrival_step, prefix } = self.prompts[index];
            if arrival_step == self.step {
                self.record(index, RequestEvent::Arrived);
                self.record(index, RequestEvent::Queued);
            }
            let prompt_tokens = tokens.saturating_sub(prefix).min(chunk_tokens);
            if arrival_step > self.step || prompt_tokens > budget_left {
                continue;
            }
            budget_left -= prompt_tokens;
            // A prompt that has no tokens left decodes one.
            let new = prompt_tokens.max(1);
            batch.push(Slice {
                request: index,
                prefix,
                rows: row..row + new,
                is_prefilling: prefix < tokens,
            });
            self.prompts[index].prefix += new;
            row += new;
        }
        self.step += 1;
        Some(batch)
    }

    /// To be called when the batch has run.
    pub(crate) fn deliver(&self, batch: &[Slice]) {
        for slice in batch.iter().filter(|slice| slice.context() == self.prompts[slice.request].tokens) {
            self.record(slice.request, RequestEvent::FirstToken);
        }
    }

    fn record(&self, index: usize, event: RequestEvent) {
        if self.records_requests {
            let mut row = request(REQUESTS[index], event);
            if event == RequestEvent::Queued {
                row.prompt_tokens(self.prompts[index].tokens);
            }
        }
    }
}
