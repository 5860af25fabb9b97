//! How far the requests of each period reach into others.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use trace_runtime::RequestEvent::{Aborted, Finished};

use super::periods::Periods;
use super::spool::Spool;
use crate::error::ReadError;
use crate::model::Trace;
use crate::model::control::RequestRow;

/// For each period, those that hold the rows of the requests that are under way in it.
pub(super) struct Reach(Vec<Range<usize>>);

impl Reach {
    pub(super) fn new(trace: &Trace, periods: &Periods, spool: &mut Spool) -> Result<Self, ReadError> {
        let mut pages = Vec::new();
        for recording in trace.all_recordings() {
            pages.extend(recording.inventory.request_pages.iter().map(|page| (recording, page)));
        }
        pages.sort_by_key(|(_, page)| *page.unix_ns.start());
        let mut under_way = HashMap::<Box<str>, Range<usize>>::default();
        let mut lives = BTreeSet::new();
        for together in
            pages.chunk_by(|(_, a), (_, b)| periods.at(*a.unix_ns.start()) == periods.at(*b.unix_ns.start()))
        {
            // Another process's page may still have earlier rows of them.
            let mut ended = Vec::new();
            for (recording, page) in together {
                for row in spool.get::<RequestRow>(page)? {
                    let period = periods.at(recording.unix_ns(row.host_start_ns));
                    if matches!(row.state, Some(Finished | Aborted)) {
                        ended.push(row.request.clone());
                    }
                    let life = under_way.entry(row.request).or_insert(period..period + 1);
                    *life = hull(life, &(period..period + 1));
                    lives.insert((life.start, life.end));
                }
            }
            for request in ended {
                under_way.remove(&request);
            }
        }
        let mut reach: Vec<_> = (0..periods.len()).map(|period| period..period + 1).collect();
        for (start, end) in lives {
            reach[start..end].iter_mut().for_each(|own| *own = hull(own, &(start..end)));
        }
        Ok(Self(reach))
    }

    /// The periods that must be in memory to explain the requests of these. One more on each side has the chunks of
    /// requests with no rows, and those that the last requests waited behind.
    pub(super) fn of(&self, periods: &Range<usize>) -> Range<usize> {
        let widened = periods.start.saturating_sub(1)..(periods.end + 1).min(self.0.len());
        self.0[widened.clone()].iter().fold(widened, |all, own| hull(&all, own))
    }
}

fn hull(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.min(other.start)..one.end.max(other.end)
}
