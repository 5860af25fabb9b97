//! One event in a request's life.

use std::ops::Deref;
use std::time::Duration;

use smallvec::SmallVec;

use super::packing::{Packed, pack_text};

macro_rules! request_events {
    ($($(#[$doc:meta])* $event:ident = $name:literal,)*) => {
        /// What has just happened to a request.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum RequestEvent {
            $($(#[$doc])* $event,)*
        }

        impl RequestEvent {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$event,)*];

            /// The `state` of its row, which is also its name in Python and in recipes.
            #[doc(hidden)]
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }
        }
    };
}

request_events! {
    /// The front end has it.
    Arrived = "arrived",
    /// It is handed to the scheduler. After `WaitingForKv`, its KV has come.
    Queued = "queued",
    /// It cannot run until its KV cache has been transferred.
    WaitingForKv = "waiting_for_kv",
    /// The scheduler has taken it out of the queue, to run it.
    Scheduled = "scheduled",
    /// It lost its KV cache, and is in the queue again.
    Preempted = "preempted",
    /// Its first token is on its way to the client.
    FirstToken = "first_token",
    /// It has all its tokens.
    Finished = "finished",
    /// The client or the server gave it up.
    Aborted = "aborted",
}

impl RequestEvent {
    /// The error lists the names that there are.
    #[doc(hidden)]
    pub fn from_name(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|event| event.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|event| event.name()).collect();
            format!("{name:?} is no event of a request; use one of {}", names.join(", "))
        })
    }
}

/// What a `trace.request` row says, before its ids are hashed.
#[allow(missing_docs)]
pub struct RequestRecord<Text> {
    pub id: Text,
    pub event: RequestEvent,
    pub at_ns: u64,
    pub prompt_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub aliases: SmallVec<[Text; 4]>,
    pub traceparent: Option<Text>,
}

/// A count that is absent.
const NO_COUNT: u64 = u64::MAX;

impl<Text: Deref<Target = str>> RequestRecord<Text> {
    /// Moves the event that far into the past.
    pub fn date_back(&mut self, age: Duration) {
        self.at_ns = self.at_ns.saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX));
    }

    pub(super) fn pack(&self, words: &mut Vec<u64>) {
        let counts = [self.prompt_tokens, self.cached_tokens].map(|count| count.map_or(NO_COUNT, u64::from));
        words.extend([self.event as u64, self.at_ns, counts[0], counts[1], self.aliases.len() as u64]);
        pack_text(words, &self.id);
        pack_text(words, self.traceparent.as_deref().unwrap_or_default());
        for alias in &self.aliases {
            pack_text(words, alias);
        }
    }
}

impl<'a> RequestRecord<&'a str> {
    pub(crate) fn unpack(mut packed: Packed<'a>) -> Self {
        let [event, at_ns, prompt_tokens, cached_tokens, alias_count] = packed.words();
        Self {
            event: RequestEvent::ALL[event as usize],
            at_ns,
            prompt_tokens: prompt_tokens.try_into().ok(),
            cached_tokens: cached_tokens.try_into().ok(),
            id: packed.text(),
            traceparent: valid_traceparent(packed.text()),
            aliases: (0..alias_count).map(|_| packed.text()).collect(),
        }
    }
}

/// The four parts that W3C Trace Context defines. A client wrote the header, and a trace must hold none of its
/// other text.
fn valid_traceparent(header: &str) -> Option<&str> {
    const LENGTHS: [usize; 4] = [2, 32, 16, 2];
    let (parts, rest) = header.trim().split_at_checked(55)?;
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_valid = parts.split('-').map(str::len).eq(LENGTHS)
        && parts.split('-').all(is_hex)
        && (rest.is_empty() || rest.starts_with('-'));
    is_valid.then_some(parts)
}

#[cfg(test)]
mod tests {
    use super::valid_traceparent;

    #[test]
    fn only_the_standard_parts_of_a_traceparent_are_kept() {
        let header = format!("00-{}-{}-01", "ab".repeat(16), "1".repeat(16));
        assert_eq!(valid_traceparent(&format!(" {header} ")), Some(&*header));
        assert_eq!(valid_traceparent(&format!("{header}-of a later version")), Some(&*header));
        for bad in [format!("{header}0"), header.to_uppercase(), header[1..].into(), "é".repeat(40)] {
            assert_eq!(valid_traceparent(&bad), None, "{bad}");
        }
    }
}
