//! The chunks that one replica runs.

use fastrand::Rng;

use super::Fleet;
use super::fault::Fault;

pub(super) struct Batch {
    pub(super) request: u64,
    pub(super) prefix: u64,
    pub(super) new: u64,
    pub(super) decodes: u64,
    /// Whether the chunk before was of the same prompt.
    pub(super) continues: bool,
    pub(super) was_preempted: bool,
}

impl Batch {
    const DECODE_CONTEXT: u64 = 3000;

    pub(super) fn tokens(&self) -> f64 {
        (self.new + self.decodes) as f64
    }

    pub(super) fn context(&self) -> f64 {
        self.prefix as f64 + self.new as f64 / 2.0
    }

    pub(super) fn keys(&self) -> String {
        let Self { request, prefix, new, decodes, .. } = self;
        let member = format!(
            r#"{{"request":"{request:024x}","chunk":"{request:024x}:{prefix}:{new}:0","prefix_tokens":{prefix},"new_tokens":{new}}}"#
        );
        let context = decodes * Self::DECODE_CONTEXT;
        format!(r#""decode_tokens":{decodes},"decode_context_tokens":{context},"members":[{member}]"#)
    }
}

pub(super) fn batches(fleet: &Fleet, replica: usize) -> Vec<Batch> {
    // Replicas that wait for each other get like prompts, unless the fault is that they do not.
    let own_seed = if fleet.shares_experts { 0 } else { replica as u64 };
    let mut random = Rng::with_seed(fleet.seed ^ (own_seed + 1) << 32);
    let scale = match fleet.fault {
        Fault::HeavyReplica { replica: heavy, share } if heavy != replica => share,
        _ => 1.0,
    };
    let scaled = |tokens: u64| (tokens as f64 * scale).ceil() as u64;
    let mut batches = Vec::new();
    let mut request = (replica as u64) << 32;
    while batches.len() < fleet.chunks {
        request += 1;
        let length = random.u64(200..8 * fleet.token_budget);
        let cached = if random.usize(..4) == 0 { random.u64(..length) } else { 0 };
        let mut preempted_at = match fleet.fault {
            Fault::Preemptions { chance, .. } if random.f64() < chance => {
                Some(random.u64(cached.midpoint(length)..length))
            }
            _ => None,
        };
        let mut prefix = cached;
        let mut continues = false;
        let mut was_preempted = false;
        while prefix < length {
            let decodes = random.u64(0..32);
            let new = (fleet.token_budget - decodes).min(length - prefix);
            if continues && preempted_at.take_if(|at| prefix + new > *at).is_some() {
                (prefix, continues, was_preempted) = (0, false, true);
                continue;
            }
            let scaled_new = (scaled(prefix + new) - scaled(prefix)).max(1);
            batches.push(Batch {
                request,
                prefix: scaled(prefix),
                new: scaled_new,
                decodes,
                continues,
                was_preempted,
            });
            (prefix, continues, was_preempted) = (prefix + new, true, false);
        }
    }
    batches.truncate(fleet.chunks);
    batches
}
