//! A request's part in one step of the engine.

use std::fmt;

/// One request of a chunk's batch. The id is hashed before it is written, and is never printed.
#[derive(Clone)]
pub struct Member {
    pub(crate) id: Option<String>,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
    pub(crate) prefilling: bool,
}

impl Member {
    /// A request that has `prefix_tokens` cached, and prefills `new_tokens` more in this step.
    pub fn prefill(id: impl fmt::Display, prefix_tokens: usize, new_tokens: usize) -> Self {
        Self::new(Some(id.to_string()), prefix_tokens, new_tokens, true)
    }

    /// A request that decodes in this step. Only its token counts are written.
    pub fn decode(_id: impl fmt::Display, prefix_tokens: usize, new_tokens: usize) -> Self {
        Self::new(None, prefix_tokens, new_tokens, false)
    }

    /// A request of an engine that has no request ids. A prefix of 0 starts a request, and later
    /// chunks at the same place in the batch continue it. One token after a prefix is a decode step.
    pub fn unnamed(prefix_tokens: usize, new_tokens: usize) -> Self {
        Self::new(None, prefix_tokens, new_tokens, prefix_tokens == 0 || new_tokens > 1)
    }

    fn new(id: Option<String>, prefix_tokens: usize, new_tokens: usize, prefilling: bool) -> Self {
        Self { id, prefix_tokens: prefix_tokens as u64, new_tokens: new_tokens as u64, prefilling }
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("prefix_tokens", &self.prefix_tokens)
            .field("new_tokens", &self.new_tokens)
            .field("prefilling", &self.prefilling)
            .finish_non_exhaustive()
    }
}
