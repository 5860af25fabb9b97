//! Follows one thread of the host through its ranges and operators, in order of time.

use smallvec::SmallVec;

use super::names::NameId;
use super::totals::Total;

/// Deeper nesting than this is a damaged file's, and is passed over.
const MAX_DEPTH: usize = 1024;

/// The innermost range and operator at some moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) phase: Option<NameId>,
    pub(super) operator: Option<NameId>,
}

struct Operator {
    name: NameId,
    end: u64,
    /// A custom operator may hold our spans. It is counted once in each phase in which it has time of its own.
    counted_in: SmallVec<[Option<NameId>; 2]>,
}

#[derive(Default)]
pub(super) struct HostThread {
    now: u64,
    /// Those that are open, outermost first, with their ends.
    ranges: Vec<(NameId, u64)>,
    operators: Vec<Operator>,
}

impl HostThread {
    pub(super) fn place(&self) -> Place {
        Place {
            phase: self.ranges.last().map(|&(name, _)| name),
            operator: self.operators.last().map(|operator| operator.name),
        }
    }

    /// The end of its outermost operator.
    pub(super) fn busy_until(&self) -> u64 {
        self.operators.first().map_or(0, |operator| operator.end)
    }

    pub(super) fn enter_range(&mut self, name: NameId, end: u64) {
        if self.ranges.len() < MAX_DEPTH {
            self.ranges.push((name, end));
        }
    }

    pub(super) fn enter_operator(&mut self, name: NameId, end: u64, add: &mut impl FnMut(Place, Total)) {
        if self.operators.len() < MAX_DEPTH {
            self.operators.push(Operator { name, end, counted_in: SmallVec::new() });
            self.spend(0, add);
        }
    }

    /// Closes what has ended by then, and gives each moment to the innermost operator.
    pub(super) fn advance(&mut self, to: u64, add: &mut impl FnMut(Place, Total)) {
        loop {
            while self.ranges.pop_if(|(_, end)| *end <= self.now).is_some() {}
            while self.operators.pop_if(|operator| operator.end <= self.now).is_some() {}
            if self.now >= to {
                return;
            }
            let range_end = self.ranges.last().map_or(to, |&(_, end)| end);
            let operator_end = self.operators.last().map_or(to, |operator| operator.end);
            let until = to.min(range_end).min(operator_end);
            self.spend(until - self.now, add);
            self.now = until;
        }
    }

    fn spend(&mut self, ns: u64, add: &mut impl FnMut(Place, Total)) {
        let place = self.place();
        let Some(operator) = self.operators.last_mut() else { return };
        let is_new = !operator.counted_in.contains(&place.phase);
        if is_new {
            operator.counted_in.push(place.phase);
        }
        add(place, Total { count: is_new.into(), ns });
    }
}
