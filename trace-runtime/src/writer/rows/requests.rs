//! The `trace.request` rows.

use super::Rows;
use crate::format::hashing::request_hash;
use crate::format::json;
use crate::format::packing::Packed;
use crate::format::request::RequestRecord;
use crate::format::schema::{key, phase};

impl Rows<'_> {
    pub(super) fn add_request(&mut self, packed: Packed<'_>) {
        let record = RequestRecord::unpack(packed);
        let settings = self.channel.settings();
        let hash = |id: &str| request_hash(&settings.run, settings.key.as_deref(), id);
        let mut aliases = record.aliases.clone();
        aliases.sort_unstable();
        aliases.dedup();
        aliases.retain(|alias| *alias != record.id);
        self.totals.request_rows += 1;
        self.add_row(phase::TRACE_REQUEST, |row| {
            row.put(key::REQUEST, hash(record.id)).put(key::STATE, record.event.name());
            row.put(key::HOST_START_NS, record.at_ns);
            row.put_if(key::PROMPT_TOKENS, record.prompt_tokens);
            row.put_if(key::CACHED_TOKENS, record.cached_tokens);
            if !aliases.is_empty() {
                row.array(key::ALIASES, &aliases, |text, alias| json::string(text, &hash(alias)));
            }
            row.put_if(key::TRACEPARENT, record.traceparent);
        });
    }
}
