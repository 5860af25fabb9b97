//! Turns a batch into the `members` of `chunk.begin`. The result depends only on the settings and
//! on the chunks so far, so ranks agree without talking to each other.

use std::collections::HashMap;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::json::Object;
use crate::member::Member;
use crate::settings::Settings;

/// A repeat is recognised for at least this many other request chunks.
const REMEMBERED_CHUNKS: usize = 14_000;

/// The first 24 hex digits of the SHA-256, or with a key the HMAC-SHA-256, of `run:id`.
fn request_hash(run: &str, key: Option<&[u8]>, id: &str) -> String {
    let text = format!("{run}:{id}");
    let digest = match key {
        Some(key) => {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            mac.chain_update(text).finalize().into_bytes()
        }
        None => Sha256::digest(text),
    };
    digest[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Default)]
pub(super) struct Roster {
    recent: HashMap<String, u64>,
    older: HashMap<String, u64>,
    /// For engines without ids: the request last seen at each place in the batch.
    unnamed: HashMap<usize, u64>,
    unnamed_count: u64,
}

impl Roster {
    pub(super) fn write(&mut self, row: &mut Object<'_>, settings: &Settings, members: &[Member]) {
        let (mut batch_row, mut decode_tokens, mut decode_context) = (0u64, 0u64, 0u64);
        let mut prefilling = Vec::new();
        for (place, member) in members.iter().enumerate() {
            let rows = batch_row..batch_row.saturating_add(member.new_tokens);
            batch_row = rows.end;
            if member.prefilling {
                let id = member.id.clone().unwrap_or_else(|| self.invent_id(place, member));
                let request = request_hash(&settings.run, settings.key.as_deref(), &id);
                let shape = format!("{request}:{}:{}", member.prefix_tokens, member.new_tokens);
                let chunk = format!("{shape}:{}", self.count_occurrence(&shape));
                prefilling.push((request, chunk, member, rows));
            } else {
                decode_tokens = decode_tokens.saturating_add(member.new_tokens);
                decode_context = decode_context.saturating_add(member.prefix_tokens);
            }
        }
        row.put("decode_tokens", decode_tokens).put("decode_context_tokens", decode_context);
        row.array("members", &prefilling, |text, (request, chunk, member, rows)| {
            Object::write(text, |entry| {
                entry.put("request", request).put("chunk", chunk);
                entry.put("prefix_tokens", member.prefix_tokens).put("new_tokens", member.new_tokens);
                entry.put("batch_row_start", rows.start).put("batch_row_end", rows.end);
            });
        });
    }

    fn invent_id(&mut self, place: usize, member: &Member) -> String {
        if member.prefix_tokens == 0 || !self.unnamed.contains_key(&place) {
            self.unnamed.insert(place, self.unnamed_count);
            self.unnamed_count += 1;
        }
        format!("unnamed-{}", self.unnamed[&place])
    }

    fn count_occurrence(&mut self, shape: &str) -> u64 {
        let seen = self.recent.get(shape).or(self.older.get(shape)).copied().unwrap_or(0);
        if self.recent.len() >= REMEMBERED_CHUNKS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(shape.into(), seen + 1);
        seen
    }
}
