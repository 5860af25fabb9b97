//! Works out one file's figures. Its events come in any order, and may be more than fit in memory, so each step is a
//! pass over sorted records.
//!
//! 1. Each `host_thread` gives its operators' times, and the phase in which each launch was made.
//! 2. Launches and kernels meet by their correlation ids.
//! 3. The kernels' intervals, in order, give the busy time.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;

use super::event::{Category, Event};
use super::flaw::Flaw;
use super::host_thread::{HostThread, Place};
use super::kind::KernelKind;
use super::names::{NameId, Names};
use super::sorter::{Record, Sorter};
use super::totals::{Total, Totals};

// What a record of the host is. Of two with the same interval, the first of these is the outer.
const RANGE: u64 = 0;
const OPERATOR: u64 = 1;
const LAUNCH: u64 = 2;
// What else meets by correlation ids. It sorts after the launch.
const KERNEL: u64 = 3;
const COPY: u64 = 4;
/// A record's last word has its tag above this many bits.
const TAG_SHIFT: u32 = 61;
const UNTAGGED: u64 = (1 << TAG_SHIFT) - 1;
/// No launch has it.
const NO_CORRELATION: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Timeline {
    pub(super) names: Names,
    threads: HashMap<[Vec<u8>; 2], NameId>,
    /// Thread, start, the end inverted so that the longer comes first, and the tag with a name or a correlation id.
    host: Sorter,
    /// Correlation id and tag. Then a launch has its phase and operator, and a kernel its name and duration.
    correlated: Sorter,
    /// Start and end.
    busy: Sorter,
    has_kernels: bool,
    untimed_events: u64,
}

pub(super) struct Figures {
    /// Otherwise they are of its operators.
    pub(super) has_kernels: bool,
    /// How many are left out, since their times are no numbers.
    pub(super) untimed_events: u64,
    pub(super) busy_ns: u64,
    /// `None` if it has neither kernels nor operators.
    pub(super) bounds_ns: Option<(i64, i64)>,
    /// A key may come more than once.
    pub(super) totals: Vec<(Key, Total)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) name: Arc<str>,
    pub(super) phase: Option<Arc<str>>,
    pub(super) kind: KernelKind,
}

/// A `Key` in one file's numbers.
type KeyIds = (NameId, Option<NameId>, KernelKind);

/// Keeps the order of times that are negative.
fn sortable(ns: i64) -> u64 {
    ns.cast_unsigned() ^ (1 << 63)
}

fn signed(sortable_ns: u64) -> i64 {
    (sortable_ns ^ (1 << 63)).cast_signed()
}

impl Timeline {
    pub(super) fn add(&mut self, event: &Event) -> Result<(), Flaw> {
        if !event.has_times {
            self.untimed_events += u64::from(event.category.is_some());
            return Ok(());
        }
        let start = sortable(event.start_ns);
        let end = sortable(event.end_ns);
        let (tag, end, value) = match (event.category, event.correlation) {
            (Some(Category::Kernel), _) => return self.add_kernel(event, KERNEL, start, end),
            (Some(Category::Copy), _) => return self.add_kernel(event, COPY, start, end),
            (Some(Category::Range), _) => (RANGE, end, self.names.intern_range(&event.name)?.into()),
            (Some(Category::Operator), _) => (OPERATOR, end, self.names.intern(&event.name)?.into()),
            (Some(Category::Launch), Some(correlation)) => (LAUNCH, start, correlation & UNTAGGED),
            (Some(Category::Launch), None) | (None, _) => return Ok(()),
        };
        let thread = self.thread(event)?;
        Ok(self.host.push([thread.into(), start, !end, tag << TAG_SHIFT | value])?)
    }

    fn thread(&mut self, event: &Event) -> Result<NameId, Flaw> {
        if let Some(&id) = self.threads.get(&event.thread) {
            return Ok(id);
        }
        let id = self.names.intern(&event.thread.join(&b'\n'))?;
        self.threads.insert(event.thread.clone(), id);
        Ok(id)
    }

    fn add_kernel(&mut self, event: &Event, tag: u64, start: u64, end: u64) -> Result<(), Flaw> {
        self.has_kernels = true;
        let correlation = event.correlation.map_or(NO_CORRELATION, |id| id & UNTAGGED);
        self.correlated.push([correlation, tag, self.names.intern(&event.name)?.into(), end - start])?;
        Ok(self.busy.push([start, end, 0, 0])?)
    }

    /// `phases` has, by its number, the phase that a range of each name stands for. Other ranges are passed over.
    pub(super) fn figures(mut self, phases: &[Option<Arc<str>>]) -> Result<Figures, Flaw> {
        let kinds: Vec<_> = self.names.texts().iter().map(|name| KernelKind::of(name)).collect();
        let mut by_ids = Totals::default();
        self.walk_host_threads(phases, &kinds, &mut by_ids)?;
        add_kernels(self.correlated, &kinds, &mut by_ids)?;

        let named = |((name, phase, kind), total): (KeyIds, Total)| {
            let phase = phase.and_then(|id| phases[id as usize].clone());
            (Key { name: self.names.texts()[name as usize].clone(), phase, kind }, total)
        };
        let totals = by_ids.into_entries()?.into_iter().map(named).collect();
        let (busy_ns, bounds_ns) = union(self.busy)?;
        Ok(Figures {
            has_kernels: self.has_kernels,
            untimed_events: self.untimed_events,
            busy_ns,
            bounds_ns,
            totals,
        })
    }

    fn walk_host_threads(
        &mut self,
        phases: &[Option<Arc<str>>],
        kinds: &[KernelKind],
        totals: &mut Totals<KeyIds>,
    ) -> io::Result<()> {
        let has_kernels = self.has_kernels;
        let mut add_operator = |Place { phase, operator }, total| {
            if let Some(name) = operator.filter(|_| !has_kernels) {
                totals.add((name, phase, kinds[name as usize]), total);
            }
        };
        let mut thread = HostThread::default();
        let mut current = None;
        std::mem::take(&mut self.host).for_each(|[thread_id, start, inverted_end, tagged]| {
            if current.replace(thread_id) != Some(thread_id) {
                std::mem::take(&mut thread).advance(u64::MAX, &mut add_operator);
            }
            let end = !inverted_end;
            let value = tagged & UNTAGGED;
            thread.advance(start, &mut add_operator);
            match tagged >> TAG_SHIFT {
                RANGE if phases[value as usize].is_some() => thread.enter_range(value as NameId, end),
                OPERATOR => {
                    if !has_kernels && end > thread.busy_until() {
                        self.busy.push([start, end, 0, 0])?;
                    }
                    thread.enter_operator(value as NameId, end, &mut add_operator);
                }
                LAUNCH => {
                    let Place { phase, operator } = thread.place();
                    self.correlated.push([value, LAUNCH, packed(phase), packed(operator)])?;
                }
                _ => {}
            }
            Ok(())
        })?;
        thread.advance(u64::MAX, &mut add_operator);
        Ok(())
    }
}

fn packed(id: Option<NameId>) -> u64 {
    id.map_or(u64::MAX, u64::from)
}

fn add_kernels(correlated: Sorter, kinds: &[KernelKind], totals: &mut Totals<KeyIds>) -> io::Result<()> {
    let mut launch = None;
    correlated.for_each(|[correlation, tag, first, second]: Record| {
        if tag == LAUNCH {
            launch =
                Some((correlation, Place { phase: first.try_into().ok(), operator: second.try_into().ok() }));
            return Ok(());
        }
        let place = launch.filter(|(id, _)| *id == correlation).map(|(_, place)| place).unwrap_or_default();
        let kind = match (kinds[first as usize], place.operator) {
            _ if tag == COPY => KernelKind::Copy,
            (KernelKind::Other, Some(operator)) => kinds[operator as usize],
            (kind, _) => kind,
        };
        totals.add((first as NameId, place.phase, kind), Total { count: 1, ns: second });
        Ok(())
    })
}

/// The length of the intervals' union, and their first start and last end.
fn union(intervals: Sorter) -> io::Result<(u64, Option<(i64, i64)>)> {
    let mut length = 0;
    let mut bounds = None;
    intervals.for_each(|[start, end, ..]| {
        let (_, reached) = bounds.get_or_insert((start, start));
        length += end.saturating_sub(start.max(*reached));
        *reached = end.max(*reached);
        Ok(())
    })?;
    Ok((length, bounds.map(|(first, last)| (signed(first), signed(last)))))
}
