//! Picks the chunks of a sample. A hash of the members decides, so every rank picks the same ones.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::request_ids::piece_hash;
use crate::format::member::Member;

/// The members must have their ids and occurrences.
pub(super) fn is_sampled(members: &[Member], step: u64, fraction: f64) -> bool {
    if fraction >= 1.0 {
        return true;
    }
    let mut hasher = DefaultHasher::new();
    for member in members.iter().filter(|member| member.prefilling) {
        (piece_hash(member), member.occurrence).hash(&mut hasher);
    }
    if members.iter().all(|member| !member.prefilling) {
        step.hash(&mut hasher);
    }
    // An `f64` holds 53 bits exactly.
    let between_0_and_1 = (hasher.finish() >> 11) as f64 / (1u64 << 53) as f64;
    between_0_and_1 < fraction
}

#[cfg(test)]
mod tests {
    use super::{Member, is_sampled};

    #[test]
    fn it_picks_its_fraction_by_the_members_whatever_the_step() {
        let picked = |step| -> Vec<_> {
            (0..10_000).filter(|id| is_sampled(&[Member::prefill(id, 0, 8)], step, 0.1)).collect()
        };
        // Five standard deviations to either side.
        assert!((850..1150).contains(&picked(0).len()));
        assert_eq!(picked(0), picked(7));
    }

    #[test]
    fn decode_steps_are_picked_by_their_step() {
        let picked = (0..10_000).filter(|&step| is_sampled(&[Member::decode("A", 8, 1)], step, 0.1)).count();
        assert!((850..1150).contains(&picked));
    }
}
