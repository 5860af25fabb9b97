//! What it cost to compute tokens again after a preemption.

use foldhash::HashMap;
use trace_runtime::RequestEvent::Preempted;

use super::CauseKind::Recompute;
use super::ledger::{Ledger, Loss};
use super::stage::Stage;
use crate::analysis::batches::Batch;
use crate::analysis::requests::life::{Life, Lives, Piece};
use crate::analysis::requests::tokens::repeated_in_each;

/// An id that starts over more often than this is being used again.
const MAX_RESTARTS: usize = 3;

pub(super) fn charge(stages: &[Stage<'_>], batches: &[Batch<'_>], lives: &Lives<'_>, ledger: &mut Ledger) {
    let is_inferred = !lives.records(Preempted);
    let is_in_window =
        |life: &Life<'_>| life.pieces.iter().any(|piece| batches[piece.batch].chunk().is_in_window);
    let restarted: Vec<_> = lives
        .all
        .iter()
        .filter(|life| is_in_window(life) && restarts(&life.pieces).next().is_some())
        .collect();
    let preempted: Vec<_> = if is_inferred {
        restarted.iter().filter(|life| looks_preempted(life)).collect()
    } else {
        restarted.iter().filter(|life| life.time_of(Preempted).is_some()).collect()
    };
    // A request that the end of the trace cut off may still have got further.
    let is_cut_off = |life: &Life<'_>| {
        let last_batch = life.pieces.last().map(|piece| piece.batch);
        stages.iter().any(|stage| stage.chunks.last().map(|chunk| chunk.batch) == last_batch)
    };
    let unlike = restarted.iter().filter(|life| is_inferred && !looks_preempted(life) && !is_cut_off(life));
    let are_ids_reused = lives.all.len() < 2 || preempted.len() < 3 * unlike.count();
    if is_inferred && are_ids_reused {
        return;
    }
    let mut tokens_by_batch = HashMap::<usize, f64>::default();
    for life in preempted {
        for (piece, tokens) in
            life.pieces.iter().zip(repeated_in_each(&life.pieces)).filter(|(_, tokens)| *tokens > 0)
        {
            *tokens_by_batch.entry(piece.batch).or_default() += tokens as f64;
        }
    }
    for stage in stages {
        for chunk in &stage.chunks {
            if let Some(tokens) = tokens_by_batch.get(&chunk.batch) {
                let transfer_ms = chunk.ranks[0].waits.transfer_ms;
                let ms = (chunk.typical_ms() + transfer_ms) * tokens / chunk.shape.tokens;
                ledger.add(Loss { is_inferred, ..Loss::new(Recompute, ms, stage.id, chunk) });
            }
        }
    }
}

/// The indices of the pieces that go back to tokens which the one before had reached.
fn restarts(pieces: &[Piece]) -> impl Iterator<Item = usize> {
    (1..pieces.len()).filter(|&index| pieces[index].prefix_tokens < pieces[index - 1].end_tokens())
}

/// A preempted request always gets further the last time: to the end of its prompt, or through what it had decoded.
fn looks_preempted(life: &Life<'_>) -> bool {
    let restarts: Vec<_> = restarts(&life.pieces).collect();
    let Some(&last) = restarts.last() else { return false };
    let reach = |pieces: &[Piece]| pieces.iter().map(Piece::end_tokens).max();
    life.further_uses == 0
        && restarts.len() <= MAX_RESTARTS
        && reach(&life.pieces[last..]) > reach(&life.pieces[..last])
}
