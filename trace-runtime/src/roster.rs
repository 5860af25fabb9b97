//! What every rank works out alike about a batch, with no communication: the names of requests that
//! have none, how often a piece has run before, and whether the chunk is in the sample.
//!
//! It sees every chunk, recorded or not, so a rank that sheds or pauses stays in step with the rest.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::member::Member;

/// A repeat is recognised for at least this many other request chunks.
const REMEMBERED_CHUNKS: usize = 14_000;

#[derive(Default)]
pub(crate) struct Roster {
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    /// For engines without ids: the request last seen at each place in the batch.
    unnamed: HashMap<usize, u64>,
    unnamed_count: u64,
}

impl Roster {
    /// Completes the members, and returns where the chunk falls between 0 and 1.
    pub(crate) fn enroll(&mut self, members: &mut [Member], step: u64) -> f64 {
        // These hashers have fixed keys, and all ranks run one build.
        let mut chunk = DefaultHasher::new();
        for (place, member) in members.iter_mut().enumerate().filter(|(_, member)| member.prefilling) {
            if member.id.is_none() {
                member.id = Some(self.invent_id(place, member));
            }
            let mut piece = DefaultHasher::new();
            (&member.id, member.prefix_tokens, member.new_tokens).hash(&mut piece);
            member.occurrence = self.count_occurrence(piece.finish());
            (piece.finish(), member.occurrence).hash(&mut chunk);
        }
        if members.iter().all(|member| !member.prefilling) {
            step.hash(&mut chunk);
        }
        (chunk.finish() >> 11) as f64 / (1u64 << 53) as f64
    }

    fn invent_id(&mut self, place: usize, member: &Member) -> String {
        if member.prefix_tokens == 0 || !self.unnamed.contains_key(&place) {
            self.unnamed.insert(place, self.unnamed_count);
            self.unnamed_count += 1;
        }
        format!("unnamed-{}", self.unnamed[&place])
    }

    fn count_occurrence(&mut self, piece: u64) -> u64 {
        let seen = self.recent.get(&piece).or(self.older.get(&piece)).copied().unwrap_or(0);
        if self.recent.len() >= REMEMBERED_CHUNKS {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(piece, seen + 1);
        seen
    }
}
