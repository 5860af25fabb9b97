//! Records what happens to a request outside its chunks.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::time::Duration;

use smallvec::SmallVec;

use super::stack;
use crate::format::message::request_message;
use crate::format::request::{RequestEvent, RequestRecord};
use crate::session::global::is_active;
use crate::session::registry;
use crate::span::context::SpanContext;
use crate::sys::clock::monotonic_ns;

/// Records an event in the life of a request. `id` is the one that its [`Member`](crate::Member)s have, and
/// is hashed like theirs. Neither sampling nor a pause leaves these rows out.
///
/// ```
/// use trace_runtime::{RequestEvent, request};
///
/// request("cmpl-7-0", RequestEvent::Arrived).alias("cmpl-7");
/// request("cmpl-7-0", RequestEvent::Queued).prompt_tokens(4102);
/// request("cmpl-7-0", RequestEvent::FirstToken);
/// ```
#[inline]
pub fn request(id: impl Display, event: RequestEvent) -> RequestRow {
    if is_active() { RequestRow::new(&id, event) } else { RequestRow(None) }
}

/// Sends the row to the calling thread's recorder, if there is one.
pub fn send_request(record: &RequestRecord<impl Deref<Target = str>>) {
    let find_session = |outer: Option<&_>| registry::session_for_requests(SpanContext::recorder_of(outer)?);
    if let Some(session) = stack::with_innermost(find_session) {
        session.channel.send_request(&request_message(record));
    }
}

/// The row that [`request`] records. It is sent when this is dropped, at the end of the statement.
pub struct RequestRow(Option<RequestRecord<String>>);

impl RequestRow {
    fn new(id: &dyn Display, event: RequestEvent) -> Self {
        Self(Some(RequestRecord {
            id: id.to_string(),
            event,
            at_ns: monotonic_ns(),
            prompt_tokens: None,
            cached_tokens: None,
            aliases: SmallVec::new(),
            traceparent: None,
        }))
    }

    fn set(&mut self, change: impl FnOnce(&mut RequestRecord<String>)) -> &mut Self {
        if let Some(record) = &mut self.0 {
            change(record);
        }
        self
    }

    /// The length of its prompt, as any type of integer.
    pub fn prompt_tokens(&mut self, tokens: impl TryInto<u32>) -> &mut Self {
        self.set(|record| record.prompt_tokens = tokens.try_into().ok())
    }

    /// How many of those tokens the engine found in a cache.
    pub fn cached_tokens(&mut self, tokens: impl TryInto<u32>) -> &mut Self {
        self.set(|record| record.cached_tokens = tokens.try_into().ok())
    }

    /// Adds another id that finds the request, such as the one that its client sees. It is hashed too.
    pub fn alias(&mut self, id: impl Display) -> &mut Self {
        self.set(|record| record.aliases.push(id.to_string()))
    }

    /// Its W3C `traceparent` header. One that is not valid is ignored.
    pub fn traceparent(&mut self, header: impl Display) -> &mut Self {
        self.set(|record| record.traceparent = Some(header.to_string()))
    }

    /// Dates the event back, as for an arrival that came before the request had its id.
    pub fn ago(&mut self, age: Duration) -> &mut Self {
        self.set(|record| record.date_back(age))
    }
}

impl Drop for RequestRow {
    #[inline]
    fn drop(&mut self) {
        if let Some(record) = &self.0 {
            send_request(record);
        }
    }
}

impl fmt::Debug for RequestRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestRow").finish_non_exhaustive()
    }
}
