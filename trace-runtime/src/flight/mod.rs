//! The flight ring: what each thread is inside right now, in a file that outlives the process.
//!
//! A thread owns one section of the ring, so recording takes no lock and no atomic exchange. When
//! every section has an owner, a further thread borrows a shared one for each record.

mod file;
mod layout;
mod pulse;
mod slot;
mod snapshot;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::mapping::Words;
use crate::nesting::Layer;
use crate::packing::{Packed, pack_option, pack_text};
pub(crate) use file::create;
pub use file::{RING_FOLDER, SHARED_MEMORY, remove_ring};
pub use layout::Gauge;
use layout::*;
pub(crate) use pulse::start_pulse;
pub use snapshot::{FlightRecord, FlightSnapshot, Place};

pub(crate) struct Flight {
    words: Words,
    pub(crate) path: PathBuf,
    /// Its lock tells readers that this process lives.
    file: std::fs::File,
    /// A bit for each section that has an owner. It is not in the file, so a fork cannot touch it.
    owned: AtomicU64,
    /// Spreads records over the shared sections, so that one thread does not overwrite all the others' at once.
    shared_cursor: AtomicU64,
}

/// Names a slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotIndex(u32);

pub(crate) struct Entry<'a> {
    pub(crate) start_ns: u64,
    /// 0 for the GPU.
    pub(crate) thread: u32,
    pub(crate) step: Option<u64>,
    pub(crate) parent: Option<SlotIndex>,
    /// Starts with the phase.
    pub(crate) packed: Packed<'a>,
    pub(crate) what: What<'a>,
}

pub(crate) enum What<'a> {
    Span(Option<&'a Layer>),
    Chunk {
        prefix_tokens: u64,
        new_tokens: u64,
    },
    /// Work that gets no rows.
    Unrecorded {
        is_startup: bool,
    },
    /// The oldest span of a stream that the GPU has not finished.
    Gpu {
        layer: Option<&'a Layer>,
        has_started: bool,
    },
}

struct Section {
    flight: Arc<Flight>,
    number: usize,
    next: usize,
}

impl Drop for Section {
    fn drop(&mut self) {
        self.flight.owned.fetch_and(!(1 << self.number), Release);
    }
}

impl Section {
    #[cold]
    fn claim(flight: &Arc<Flight>) -> Option<Self> {
        let with_one_more =
            |owned: u64| ((owned.trailing_ones() as usize) < OWNED_SECTIONS).then(|| owned | (owned + 1));
        let before = flight.owned.fetch_update(AcqRel, Relaxed, with_one_more).ok()?;
        Some(Self {
            flight: flight.clone(),
            number: before.trailing_ones() as usize,
            next: SLOTS_PER_SECTION - 1,
        })
    }

    /// `None` while another thread has it.
    fn borrow(flight: &Arc<Flight>, number: usize, next: usize) -> Option<Self> {
        let was_free = flight.owned.fetch_or(1 << number, Acquire) & (1 << number) == 0;
        was_free.then(|| Self { flight: flight.clone(), number, next })
    }

    fn next_free(&mut self) -> Option<usize> {
        (0..SLOTS_PER_SECTION).find_map(|_| {
            let index = self.advance();
            slot(&self.flight.words, index).is_free().then_some(index)
        })
    }

    #[inline(always)]
    fn advance(&mut self) -> usize {
        self.next = (self.next + 1) % SLOTS_PER_SECTION;
        self.number * SLOTS_PER_SECTION + self.next
    }
}

thread_local!(static SECTION: RefCell<Option<Section>> = const { RefCell::new(None) });

/// Where a record goes.
struct FreeSlot {
    index: usize,
    /// A shared section, which is given back once the record is written.
    _borrowed: Option<Section>,
}

impl Flight {
    #[inline(always)]
    fn free_slot(self: &Arc<Self>) -> Option<FreeSlot> {
        let next = |section: &RefCell<Option<Section>>| {
            let mut section = section.try_borrow_mut().ok()?;
            Some(section.as_mut().filter(|own| Arc::ptr_eq(&own.flight, self))?.advance())
        };
        match SECTION.try_with(next).ok().flatten() {
            Some(index) if slot(&self.words, index).is_free() => Some(FreeSlot { index, _borrowed: None }),
            _ => self.search(),
        }
    }

    #[inline(never)]
    fn search(self: &Arc<Self>) -> Option<FreeSlot> {
        let find = |section: &RefCell<Option<Section>>| {
            let mut section = section.try_borrow_mut().ok()?;
            if !section.as_ref().is_some_and(|own| Arc::ptr_eq(&own.flight, self)) {
                *section = Section::claim(self);
            }
            let Some(own) = section.as_mut() else { return self.search_shared() };
            Some(FreeSlot { index: own.next_free()?, _borrowed: None })
        };
        SECTION.try_with(find).ok().flatten().or_else(|| {
            self.add(Gauge::Unwatched, 1);
            None
        })
    }

    fn search_shared(self: &Arc<Self>) -> Option<FreeSlot> {
        const SHARED: usize = SECTIONS - OWNED_SECTIONS;
        let cursor = self.shared_cursor.fetch_add(1, Relaxed) as usize;
        (0..SHARED).find_map(|attempt| {
            let number = OWNED_SECTIONS + (cursor + attempt) % SHARED;
            let mut section = Section::borrow(self, number, cursor / SHARED)?;
            Some(FreeSlot { index: section.next_free()?, _borrowed: Some(section) })
        })
    }

    #[inline(always)]
    pub(crate) fn begin(self: &Arc<Self>, entry: Entry<'_>) -> Option<SlotIndex> {
        let free = self.free_slot()?;
        let (mut flags, layer, mut numbers) = match entry.what {
            What::Span(layer) => (0, layer, [0, 0]),
            What::Chunk { prefix_tokens, new_tokens } => (IS_CHUNK, None, [prefix_tokens, new_tokens]),
            What::Unrecorded { is_startup } => {
                (if is_startup { IS_UNRECORDED | IS_STARTUP } else { IS_UNRECORDED }, None, [0, 0])
            }
            What::Gpu { layer, has_started } => {
                (if has_started { GPU_INSIDE } else { GPU_BEFORE }, layer, [0, 0])
            }
        };
        flags |= pack_option(entry.parent.map(|parent| parent.0.into()));
        if let Some(&Layer::Number(number)) = layer {
            (flags, numbers[0]) = (flags | HAS_LAYER_NUMBER, number as u64);
        }
        let (labelled, mut packed) = (std::cell::OnceCell::new(), entry.packed);
        if let Some(Layer::Name(name)) = layer {
            packed = Packed(labelled.get_or_init(|| label_with_layer(packed.text(), name)));
        }
        let (length, label) = packed.raw_text();
        flags |= (length.min(LABEL_WORDS * 8 + 1) as u64) << LENGTH_SHIFT;
        let step = pack_option(entry.step) | u64::from(entry.thread) << THREAD_SHIFT;
        slot(&self.words, free.index).begin([entry.start_ns, step, flags, numbers[0], numbers[1]], label);
        Some(SlotIndex(free.index as u32))
    }

    #[inline]
    pub(crate) fn end(&self, index: SlotIndex, end_ns: u64) {
        slot(&self.words, index.0 as usize).end(end_ns);
    }

    pub(crate) fn set(&self, gauge: Gauge, value: u64) {
        self.words[gauge as usize].store(value, Relaxed);
    }

    pub(crate) fn get(&self, gauge: Gauge) -> u64 {
        self.words[gauge as usize].load(Relaxed)
    }

    pub(crate) fn add(&self, gauge: Gauge, count: u64) {
        self.words[gauge as usize].fetch_add(count, Relaxed);
    }

    pub(crate) fn set_open_row(&self, row: &[u8]) {
        let mut padded = row.to_vec();
        padded.resize(OPEN_ROW.len() * 8, 0);
        for (place, bytes) in self.words[OPEN_ROW].iter().zip(padded.as_chunks().0) {
            place.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }
}

#[cold]
fn label_with_layer(phase: &str, layer: &str) -> Vec<u64> {
    let mut words = Vec::new();
    pack_text(&mut words, &format!("{phase}\0{layer}"));
    words
}
