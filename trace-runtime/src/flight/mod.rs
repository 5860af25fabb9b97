//! The flight ring: what each thread is inside right now, in a file that outlives the process.
//!
//! A thread owns one section of the ring, so recording takes no lock and no atomic exchange.

mod file;
mod layout;
mod slot;
mod snapshot;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::mapping::Words;
use crate::nesting::Layer;
use crate::packing::{Packed, pack_option, pack_text};
pub(crate) use file::create;
pub use layout::Gauge;
use layout::*;
pub use snapshot::{FlightRecord, FlightSnapshot, Place};

pub(crate) struct Flight {
    words: Words,
    pub(crate) path: PathBuf,
    /// Its lock tells readers that this process lives.
    file: std::fs::File,
    /// A bit for each section that has an owner. It is not in the file, so a fork cannot touch it.
    owned: AtomicU64,
}

/// Names a slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotIndex(u32);

pub(crate) struct Entry<'a> {
    pub(crate) start_ns: u64,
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
        let with_one_more = |owned: u64| Some(owned | owned.checked_add(1)?);
        let before = flight.owned.fetch_update(AcqRel, Relaxed, with_one_more).ok()?;
        Some(Self {
            flight: flight.clone(),
            number: before.trailing_ones() as usize,
            next: SLOTS_PER_SECTION - 1,
        })
    }

    #[inline(always)]
    fn advance(&mut self) -> usize {
        self.next = (self.next + 1) % SLOTS_PER_SECTION;
        self.number * SLOTS_PER_SECTION + self.next
    }
}

thread_local!(static SECTION: RefCell<Option<Section>> = const { RefCell::new(None) });

impl Flight {
    #[inline(always)]
    fn free_slot(self: &Arc<Self>) -> Option<usize> {
        let next = |section: &RefCell<Option<Section>>| {
            Some(
                section
                    .try_borrow_mut()
                    .ok()?
                    .as_mut()
                    .filter(|own| Arc::ptr_eq(&own.flight, self))?
                    .advance(),
            )
        };
        SECTION
            .try_with(next)
            .ok()
            .flatten()
            .filter(|&index| slot(&self.words, index).is_free())
            .or_else(|| self.search())
    }

    #[inline(never)]
    fn search(self: &Arc<Self>) -> Option<usize> {
        let find = |section: &RefCell<Option<Section>>| {
            let mut section = section.try_borrow_mut().ok()?;
            if !section.as_ref().is_some_and(|own| Arc::ptr_eq(&own.flight, self)) {
                *section = Section::claim(self);
            }
            let own = section.as_mut()?;
            (0..SLOTS_PER_SECTION).map(|_| own.advance()).find(|&index| slot(&self.words, index).is_free())
        };
        SECTION.try_with(find).ok().flatten().or_else(|| {
            self.add(Gauge::Unwatched, 1);
            None
        })
    }

    #[inline(always)]
    pub(crate) fn begin(self: &Arc<Self>, entry: Entry<'_>) -> Option<SlotIndex> {
        let index = self.free_slot()?;
        let (mut flags, layer, mut numbers) = match entry.what {
            What::Span(layer) => (0, layer, [0, 0]),
            What::Chunk { prefix_tokens, new_tokens } => (IS_CHUNK, None, [prefix_tokens, new_tokens]),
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
        slot(&self.words, index)
            .begin([entry.start_ns, pack_option(entry.step), flags, numbers[0], numbers[1]], label);
        Some(SlotIndex(index as u32))
    }

    #[inline]
    pub(crate) fn end(&self, index: SlotIndex, end_ns: u64) {
        slot(&self.words, index.0 as usize).end(end_ns);
    }

    pub(crate) fn set(&self, gauge: Gauge, value: u64) {
        self.words[gauge as usize].store(value, Relaxed);
    }

    pub(crate) fn add(&self, gauge: Gauge, count: u64) -> u64 {
        self.words[gauge as usize].fetch_add(count, Relaxed)
    }
}

#[cold]
fn label_with_layer(phase: &str, layer: &str) -> Vec<u64> {
    let mut words = Vec::new();
    pack_text(&mut words, &format!("{phase}\0{layer}"));
    words
}
