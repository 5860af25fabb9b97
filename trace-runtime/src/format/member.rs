//! A request's part in one step of the engine.

use std::fmt;

use super::packing::{Packed, pack_text};

/// One request of a chunk's batch. The id is hashed before it is written, and is never printed.
#[derive(Clone)]
pub struct Member {
    pub(crate) id: Option<String>,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
    pub(crate) prefilling: bool,
    /// How often this piece of the request has run before. The sampler fills it in.
    pub(crate) occurrence: u64,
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
    /// chunks at the same index in the batch continue it. One token after a prefix is a decode step.
    pub fn unnamed(prefix_tokens: usize, new_tokens: usize) -> Self {
        Self::new(None, prefix_tokens, new_tokens, prefix_tokens == 0 || new_tokens > 1)
    }

    /// An unnamed request that is known to prefill, even if with one token.
    #[doc(hidden)]
    pub fn unnamed_prefill(prefix_tokens: usize, new_tokens: usize) -> Self {
        Self::new(None, prefix_tokens, new_tokens, true)
    }

    fn new(id: Option<String>, prefix_tokens: usize, new_tokens: usize, prefilling: bool) -> Self {
        Self {
            id,
            prefix_tokens: prefix_tokens as u64,
            new_tokens: new_tokens as u64,
            prefilling,
            occurrence: 0,
        }
    }

    pub(crate) fn pack(&self, words: &mut Vec<u64>) {
        words.extend([self.prefix_tokens, self.new_tokens, self.occurrence, self.prefilling.into()]);
        if self.prefilling {
            pack_text(words, self.id.as_deref().unwrap_or_default());
        }
    }

    pub(crate) fn unpack(packed: &mut Packed<'_>) -> Self {
        let [prefix_tokens, new_tokens, occurrence, prefilling] = packed.words();
        let id = (prefilling == 1).then(|| packed.text().into());
        Self { id, prefix_tokens, new_tokens, prefilling: prefilling == 1, occurrence }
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
