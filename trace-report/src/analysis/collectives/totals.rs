//! The waits, added up by collective and by late rank.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Collective, Straggler};
use crate::model::names::Name;
use crate::model::{Clock, PhaseKey, Trace};

#[derive(Default)]
pub(crate) struct WaitTotals {
    pub(super) collectives: HashMap<(PhaseKey, Option<Name>), Collective>,
    pub(super) stragglers: BTreeMap<(Clock, u32), Straggler>,
}

impl WaitTotals {
    /// Those of another portion of the trace.
    pub(crate) fn add(&mut self, other: Self) {
        for (key, mut collective) in other.collectives {
            if let Some(earlier) = self.collectives.get(&key) {
                collective.calls += earlier.calls;
                collective.transfer_ms += earlier.transfer_ms;
                collective.wait_ms += earlier.wait_ms;
            }
            self.collectives.insert(key, collective);
        }
        for (key, mut straggler) in other.stragglers {
            if let Some(earlier) = self.stragglers.get(&key) {
                straggler.caused_wait_ms += earlier.caused_wait_ms;
                straggler.last_at += earlier.last_at;
            }
            self.stragglers.insert(key, straggler);
        }
    }

    /// Each with the longest wait first.
    pub(crate) fn into_lists(self, trace: &Trace) -> (Vec<Collective>, Vec<Straggler>) {
        let mut collectives: Vec<_> = self.collectives.into_values().collect();
        collectives.retain(|collective| trace.filter.keeps_phase(&collective.phase));
        collectives.sort_by(|a, b| {
            b.wait_ms.total_cmp(&a.wait_ms).then((&a.phase, &a.group).cmp(&(&b.phase, &b.group)))
        });
        let mut stragglers: Vec<_> = self.stragglers.into_values().collect();
        stragglers.sort_by(|a, b| b.caused_wait_ms.total_cmp(&a.caused_wait_ms));
        // A rank that is late on both clocks keeps the worse entry.
        let mut listed = HashSet::default();
        stragglers.retain(|straggler| listed.insert(straggler.rank));
        (collectives, stragglers)
    }
}
