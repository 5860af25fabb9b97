//! Turns a batch into the `members` of `chunk.begin`.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::json::Object;
use crate::member::Member;
use crate::settings::Settings;

/// The first 24 hex digits of the SHA-256, or with a key the HMAC-SHA-256, of `run:id`.
pub fn request_hash(run: &str, key: Option<&[u8]>, id: &str) -> String {
    let text = format!("{run}:{id}");
    let digest = match key {
        Some(key) => {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(text).finalize().into_bytes()
        }
        None => Sha256::digest(text),
    };
    hex(&digest[..12])
}

/// Bytes as lower-case hex digits.
pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

pub(super) fn write(row: &mut Object<'_>, settings: &Settings, members: &[Member]) {
    let (mut batch_row, mut decode_tokens, mut decode_context) = (0u64, 0u64, 0u64);
    let mut prefilling = Vec::new();
    for member in members {
        let rows = batch_row..batch_row.saturating_add(member.new_tokens);
        batch_row = rows.end;
        if let Some(id) = &member.id {
            prefilling.push((request_hash(&settings.run, settings.key.as_deref(), id), member, rows));
        } else {
            decode_tokens = decode_tokens.saturating_add(member.new_tokens);
            decode_context = decode_context.saturating_add(member.prefix_tokens);
        }
    }
    row.put("decode_tokens", decode_tokens).put("decode_context_tokens", decode_context);
    row.array("members", &prefilling, |text, (request, member, rows)| {
        let Member { prefix_tokens, new_tokens, occurrence, .. } = member;
        Object::write(text, |entry| {
            entry.put("request", request);
            entry.put("chunk", format!("{request}:{prefix_tokens}:{new_tokens}:{occurrence}"));
            entry.put("prefix_tokens", prefix_tokens).put("new_tokens", new_tokens);
            entry.put("batch_row_start", rows.start).put("batch_row_end", rows.end);
        });
    });
}
