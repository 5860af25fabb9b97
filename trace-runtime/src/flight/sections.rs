//! Finds a free slot for the calling thread.
//!
//! A thread owns one section of the ring, so recording takes no lock and no atomic exchange. When
//! every section has an owner, a further thread borrows a shared one for each record.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::layout::{Gauge, OWNED_SECTIONS, SECTIONS, SLOTS_PER_SECTION};
use super::ring::FlightRing;

const SHARED_SECTIONS: usize = SECTIONS - OWNED_SECTIONS;

/// Who has which section. It is not in the file, so a forked child cannot change its parent's.
#[derive(Default)]
pub(super) struct Sections {
    /// A bit for each section that a thread has.
    taken: AtomicU64,
    /// Spreads records over the shared sections, so that one thread does not overwrite all the others' at once.
    shared_cursor: AtomicU64,
}

/// A section that one thread has to itself until this is dropped.
struct Section {
    ring: Arc<FlightRing>,
    number: usize,
    /// The slot of this section that was tried last.
    cursor: usize,
}

impl Drop for Section {
    fn drop(&mut self) {
        self.ring.sections.taken.fetch_and(!(1 << self.number), Release);
    }
}

impl Section {
    /// Takes the first section that has no owner.
    #[cold]
    fn claim(ring: &Arc<FlightRing>) -> Option<Self> {
        let with_one_more = |taken: u64| {
            let first_free = taken.trailing_ones() as usize;
            (first_free < OWNED_SECTIONS).then(|| taken | 1 << first_free)
        };
        let before = ring.sections.taken.fetch_update(AcqRel, Relaxed, with_one_more).ok()?;
        Some(Self {
            ring: ring.clone(),
            number: before.trailing_ones() as usize,
            cursor: SLOTS_PER_SECTION - 1,
        })
    }

    /// `None` while another thread has it.
    fn borrow(ring: &Arc<FlightRing>, number: usize, cursor: usize) -> Option<Self> {
        let was_free = ring.sections.taken.fetch_or(1 << number, Acquire) & (1 << number) == 0;
        was_free.then(|| Self { ring: ring.clone(), number, cursor })
    }

    fn next_free(&mut self) -> Option<usize> {
        (0..SLOTS_PER_SECTION).find_map(|_| {
            let index = self.advance();
            self.ring.slot(index).is_free().then_some(index)
        })
    }

    /// Returns the next slot's index in the whole ring.
    #[inline(always)]
    fn advance(&mut self) -> usize {
        self.cursor = (self.cursor + 1) % SLOTS_PER_SECTION;
        self.number * SLOTS_PER_SECTION + self.cursor
    }
}

thread_local!(static OWN_SECTION: RefCell<Option<Section>> = const { RefCell::new(None) });

/// Where a record goes.
pub(super) struct FreeSlot {
    pub(super) index: usize,
    /// A shared section, which is given back once the record is written.
    _borrowed: Option<Section>,
}

/// `None` if every slot that this thread may use holds an open span.
#[inline(always)]
pub(super) fn free_slot(ring: &Arc<FlightRing>) -> Option<FreeSlot> {
    let next_own = |section: &RefCell<Option<Section>>| {
        let mut section = section.try_borrow_mut().ok()?;
        Some(section.as_mut().filter(|own| Arc::ptr_eq(&own.ring, ring))?.advance())
    };
    match OWN_SECTION.try_with(next_own).ok().flatten() {
        Some(index) if ring.slot(index).is_free() => Some(FreeSlot { index, _borrowed: None }),
        _ => search(ring),
    }
}

#[inline(never)]
fn search(ring: &Arc<FlightRing>) -> Option<FreeSlot> {
    let find = |section: &RefCell<Option<Section>>| {
        let mut section = section.try_borrow_mut().ok()?;
        if !section.as_ref().is_some_and(|own| Arc::ptr_eq(&own.ring, ring)) {
            *section = Section::claim(ring);
        }
        let Some(own) = section.as_mut() else { return search_shared(ring) };
        Some(FreeSlot { index: own.next_free()?, _borrowed: None })
    };
    let found = OWN_SECTION.try_with(find).ok().flatten();
    if found.is_none() {
        ring.add_to_gauge(Gauge::Unwatched, 1);
    }
    found
}

fn search_shared(ring: &Arc<FlightRing>) -> Option<FreeSlot> {
    let cursor = ring.sections.shared_cursor.fetch_add(1, Relaxed) as usize;
    (0..SHARED_SECTIONS).find_map(|attempt| {
        let number = OWNED_SECTIONS + (cursor + attempt) % SHARED_SECTIONS;
        let mut section = Section::borrow(ring, number, cursor / SHARED_SECTIONS)?;
        Some(FreeSlot { index: section.next_free()?, _borrowed: Some(section) })
    })
}
