//! Names the requests that have no id, and counts how often each piece of a request has run.
//!
//! Every rank works this out alike, with no communication. It sees every chunk, recorded or not, so a
//! rank that drops or pauses stays in step with the rest.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::format::member::Member;

/// A repeat is recognised for at least this many other pieces.
const REMEMBERED_PIECES: usize = 14_000;

#[derive(Default)]
pub(super) struct RequestIds {
    /// How often each piece has run, by its hash. When `recent` is full it replaces `older`.
    recent: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
    /// For engines without ids: the number of the request last seen at each index of the batch.
    unnamed: HashMap<usize, u64>,
    unnamed_count: u64,
}

/// Names a request's part in one chunk. The hasher has fixed keys, and all ranks run one build.
pub(super) fn piece_hash(member: &Member) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&member.id, member.prefix_tokens, member.new_tokens).hash(&mut hasher);
    hasher.finish()
}

impl RequestIds {
    /// Gives each prefilling member an id and its occurrence.
    pub(super) fn complete(&mut self, members: &mut [Member]) {
        for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| member.prefilling) {
            if member.id.is_none() {
                member.id = Some(self.invent_id(index, member));
            }
            member.occurrence = self.count_occurrence(piece_hash(member));
        }
    }

    fn invent_id(&mut self, index: usize, member: &Member) -> String {
        if member.prefix_tokens == 0 || !self.unnamed.contains_key(&index) {
            self.unnamed.insert(index, self.unnamed_count);
            self.unnamed_count += 1;
        }
        format!("unnamed-{}", self.unnamed[&index])
    }

    /// Returns how often it has run before.
    fn count_occurrence(&mut self, piece: u64) -> u64 {
        let earlier_runs = self.recent.get(&piece).or(self.older.get(&piece)).copied().unwrap_or(0);
        if self.recent.len() >= REMEMBERED_PIECES {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(piece, earlier_runs + 1);
        earlier_runs
    }
}

#[cfg(test)]
mod tests {
    use super::{Member, REMEMBERED_PIECES, RequestIds};

    fn completed(ids: &mut RequestIds, member: Member) -> Member {
        let mut members = [member];
        ids.complete(&mut members);
        members[0].clone()
    }

    #[test]
    fn a_prefix_of_zero_starts_an_unnamed_request_and_any_other_continues_it() {
        let mut ids = RequestIds::default();
        let names = [0, 8, 0].map(|prefix| completed(&mut ids, Member::unnamed(prefix, 8)).id.unwrap());
        assert_eq!(names, ["unnamed-0", "unnamed-0", "unnamed-1"]);
    }

    #[test]
    fn a_repeat_is_counted_within_the_stated_distance_and_memory_is_bounded() {
        let mut ids = RequestIds::default();
        let mut others = 0..;
        let mut occurrence_after = |distance| {
            for other in others.by_ref().take(distance) {
                completed(&mut ids, Member::prefill(other, 0, 8));
            }
            completed(&mut ids, Member::prefill("A", 0, 8)).occurrence
        };
        assert_eq!(occurrence_after(REMEMBERED_PIECES - 1), 0);
        assert_eq!(occurrence_after(REMEMBERED_PIECES), 1);
        assert_eq!(occurrence_after(3 * REMEMBERED_PIECES), 0);
    }
}
