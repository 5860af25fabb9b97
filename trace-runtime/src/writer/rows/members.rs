//! Turns a batch into the `members` of `chunk.begin`.

use std::ops::Range;

use crate::format::hashing::request_hash;
use crate::format::json::Object;
use crate::format::member::Member;
use crate::format::schema::key;
use crate::settings::Settings;

struct Prefill<'a> {
    hashed_id: String,
    member: &'a Member,
    batch_rows: Range<u64>,
}

/// Prefilling requests are listed, and decoding ones only added up.
pub(super) fn write(row: &mut Object<'_>, settings: &Settings, members: &[Member]) {
    let mut prefills = Vec::new();
    let mut decode_tokens = 0u64;
    let mut decode_context_tokens = 0u64;
    let mut next_batch_row = 0u64;
    for member in members {
        let batch_rows = next_batch_row..next_batch_row.saturating_add(member.new_tokens);
        next_batch_row = batch_rows.end;
        if let Some(id) = &member.id {
            let hashed_id = request_hash(&settings.run, settings.key.as_deref(), id);
            prefills.push(Prefill { hashed_id, member, batch_rows });
        } else {
            decode_tokens = decode_tokens.saturating_add(member.new_tokens);
            decode_context_tokens = decode_context_tokens.saturating_add(member.prefix_tokens);
        }
    }
    row.put(key::DECODE_TOKENS, decode_tokens).put(key::DECODE_CONTEXT_TOKENS, decode_context_tokens);
    row.array(key::MEMBERS, &prefills, |text, prefill| Object::write(text, |entry| prefill.write(entry)));
}

impl Prefill<'_> {
    fn write(&self, entry: &mut Object<'_>) {
        let Self { hashed_id, member, batch_rows } = self;
        let Member { prefix_tokens, new_tokens, occurrence, .. } = member;
        entry.put(key::REQUEST, hashed_id);
        entry.put(key::CHUNK, format!("{hashed_id}:{prefix_tokens}:{new_tokens}:{occurrence}"));
        entry.put(key::PREFIX_TOKENS, prefix_tokens).put(key::NEW_TOKENS, new_tokens);
        entry.put(key::BATCH_ROW_START, batch_rows.start).put(key::BATCH_ROW_END, batch_rows.end);
    }
}
