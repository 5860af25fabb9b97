//! Divides a long run into periods of about equal weight, so that no batch is split between two.

use std::ops::Range;

use super::spool::{PAGE_ITEMS, Spool};
use crate::error::ReadError;
use crate::model::{Chunk, Recording, Trace};
use crate::read::weight;

pub(super) const PERIODS_PER_PORTION: usize = 16;
/// However many the ranks are, a portion needs enough steps to judge by.
const MIN_PAGES_PER_PERIOD: u64 = 2;
/// How far apart the numbers may be that two ranks give to one batch.
const MAX_STEP_OFFSET: u64 = 1024;

pub(super) struct Periods {
    /// When each starts, in Unix nanoseconds, and then when the last ends.
    times: Vec<u64>,
    /// The same as steps, for each of the trace's ranks.
    steps: Vec<Vec<u64>>,
    pub(super) weights: Vec<u64>,
    pub(super) has_selected_chunk: Vec<bool>,
}

impl Periods {
    pub(super) fn new(trace: &Trace, spool: &mut Spool) -> Result<Self, ReadError> {
        let leads = leads(&trace.recordings);
        let mut periods = Self::by_weight(trace, &leads);
        periods.steps = vec![vec![0]; leads.len()];
        for &unix_ns in &periods.times[1..periods.len()] {
            for lead in (0..leads.len()).filter(|index| leads.contains(index)) {
                let first = first_chunk_since(&trace.recordings[lead], unix_ns, spool)?;
                for index in (0..leads.len()).filter(|&index| leads[index] == lead) {
                    let step = match &first {
                        Some(chunk) => step_of_batch(&trace.recordings[index], chunk, spool)?,
                        None => u64::MAX,
                    };
                    let steps = &mut periods.steps[index];
                    steps.push(step.max(steps[steps.len() - 1]));
                }
            }
        }
        Ok(periods)
    }

    fn by_weight(trace: &Trace, leads: &[usize]) -> Self {
        let mut pages = Vec::new();
        let mut one_page_each = 0;
        for (index, recording) in trace.recordings.iter().enumerate() {
            let start = pages.len();
            for page in &recording.inventory.chunk_pages {
                let members_weight = if leads[index] == index { page.members_weight } else { 0 };
                pages.push((page, u64::from(page.weight) + u64::from(members_weight)));
            }
            let own = &pages[start..];
            one_page_each += own.iter().map(|(_, weight)| weight).sum::<u64>() / own.len().max(1) as u64;
        }
        let request_pages = trace.all_recordings().flat_map(|recording| &recording.inventory.request_pages);
        pages.extend(request_pages.map(|page| (page, page.weight.into())));
        pages.sort_by_key(|(page, _)| *page.unix_ns.start());

        let full_weight =
            (weight::PORTION / PERIODS_PER_PORTION as u64).max(MIN_PAGES_PER_PERIOD * one_page_each);
        let mut times = vec![0];
        let mut weights = vec![0];
        for same_start in pages.chunk_by(|(a, _), (b, _)| a.unix_ns.start() == b.unix_ns.start()) {
            if weights[weights.len() - 1] >= full_weight {
                times.push(*same_start[0].0.unix_ns.start());
                weights.push(0);
            }
            let last = weights.len() - 1;
            weights[last] += same_start.iter().map(|(_, weight)| weight).sum::<u64>();
        }
        times.push(u64::MAX);

        let has_selected_chunk = vec![false; weights.len()];
        let mut periods = Self { times, steps: Vec::new(), weights, has_selected_chunk };
        for (page, _) in pages.iter().filter(|(page, _)| page.has_selected_chunk) {
            let touched = periods.at(*page.unix_ns.start())..=periods.at(*page.unix_ns.end());
            periods.has_selected_chunk[touched].fill(true);
        }
        periods
    }

    pub(super) fn len(&self) -> usize {
        self.weights.len()
    }

    pub(super) fn at(&self, unix_ns: u64) -> usize {
        (self.times.partition_point(|&start| start <= unix_ns) - 1).min(self.len() - 1)
    }

    pub(super) fn unix_ns(&self, periods: &Range<usize>) -> Range<u64> {
        self.times[periods.start]..self.times[periods.end]
    }

    /// `rank` is an index into the trace's recordings. The range is wide enough to end past any step.
    pub(super) fn steps(&self, rank: usize, periods: &Range<usize>) -> Range<u128> {
        let start_of = |period: usize| self.steps[rank].get(period).map_or(u128::MAX, |&step| step.into());
        start_of(periods.start)..start_of(periods.end)
    }
}

/// For each rank, the one whose clock divides its replica's steps. Hosts' clocks differ, so only one can.
fn leads(recordings: &[Recording]) -> Vec<usize> {
    let lifetime = |recording: &Recording| {
        let work_ns = recording.inventory.work_ns.clone().unwrap_or(0..=0);
        recording.unix_ns(*work_ns.start())..=recording.unix_ns(*work_ns.end())
    };
    let lead_of = |(index, own): (usize, &Recording)| {
        // A replica that was started again counts its steps anew.
        let ran_together = |other: &Recording| {
            let [own, other] = [own, other].map(lifetime);
            own.start() <= other.end() && other.start() <= own.end()
        };
        let peers = recordings.iter().enumerate().filter(|(_, other)| other.replica() == own.replica());
        let peers = peers.filter(|(_, other)| ran_together(other));
        peers.max_by_key(|(_, other)| other.inventory.chunk_pages.len()).map_or(index, |(lead, _)| lead)
    };
    recordings.iter().enumerate().map(lead_of).collect()
}

fn first_chunk_since(
    recording: &Recording,
    unix_ns: u64,
    spool: &mut Spool,
) -> Result<Option<Chunk>, ReadError> {
    let pages = recording.inventory.chunk_pages.iter().filter(|page| *page.unix_ns.end() >= unix_ns);
    // Chunks that never got all their spans are put away last, and their page reaches all over the run.
    let is_dense =
        |steps: &std::ops::RangeInclusive<u64>| steps.end() - steps.start() < 4 * PAGE_ITEMS as u64;
    let Some(page) = pages.min_by_key(|page| (!is_dense(&page.steps), page.steps.start())) else {
        return Ok(None);
    };
    Ok(spool.get::<Chunk>(page)?.into_iter().find(|chunk| recording.unix_ns(chunk.begin_ns) >= unix_ns))
}

/// The step that this rank gave to another's chunk. It is nearly always the same.
fn step_of_batch(recording: &Recording, chunk: &Chunk, spool: &mut Spool) -> Result<u64, ReadError> {
    for offset in [0, MAX_STEP_OFFSET].into_iter().filter(|_| chunk.has_prefill()) {
        let near = chunk.step.saturating_sub(offset)..=chunk.step.saturating_add(offset);
        let pages = recording.inventory.chunk_pages.iter();
        for page in pages.filter(|page| page.steps.start() <= near.end() && near.start() <= page.steps.end())
        {
            let is_same = |own: &Chunk| near.contains(&own.step) && own.identity == chunk.identity;
            if let Some(own) = spool.get::<Chunk>(page)?.into_iter().find(is_same) {
                return Ok(own.step);
            }
        }
    }
    Ok(chunk.step)
}
