//! Writes records and gauges to a mapped flight file.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::*;
use super::sections::{Sections, free_slot};
use super::slot::Slot;
use crate::format::field::Layer;
use crate::format::packing::{Packed, pack_option, pack_text};
use crate::sys::mapping::Words;

pub(crate) struct FlightRing {
    pub(super) words: Words,
    pub(crate) path: PathBuf,
    /// Its lock tells readers that this process lives.
    pub(super) file: File,
    pub(super) sections: Sections,
}

/// Names a slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotIndex(u32);

/// Work that has just started.
pub(crate) struct Entry<'a> {
    pub(crate) start_ns: u64,
    /// 0 for the GPU.
    pub(crate) thread: u32,
    pub(crate) step: Option<u64>,
    pub(crate) parent: Option<SlotIndex>,
    /// A message's body, which starts with the phase.
    pub(crate) body: Packed<'a>,
    pub(crate) kind: EntryKind<'a>,
}

pub(crate) enum EntryKind<'a> {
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

impl EntryKind<'_> {
    #[inline(always)]
    fn flags(&self) -> u64 {
        match self {
            Self::Span(_) => 0,
            Self::Chunk { .. } => IS_CHUNK,
            Self::Unrecorded { is_startup: true } => IS_UNRECORDED | IS_STARTUP,
            Self::Unrecorded { is_startup: false } => IS_UNRECORDED,
            Self::Gpu { has_started: true, .. } => GPU_INSIDE,
            Self::Gpu { has_started: false, .. } => GPU_BEFORE,
        }
    }
}

impl FlightRing {
    /// `None` if there is no free slot, and the work is counted as unwatched instead.
    #[inline(always)]
    pub(crate) fn begin(self: &Arc<Self>, entry: Entry<'_>) -> Option<SlotIndex> {
        let free = free_slot(self)?;
        let mut flags = entry.kind.flags() | pack_option(entry.parent.map(|parent| parent.0.into()));
        let mut numbers = [0, 0];
        let mut label = entry.body;
        let label_with_layer;
        match entry.kind {
            EntryKind::Chunk { prefix_tokens, new_tokens } => numbers = [prefix_tokens, new_tokens],
            EntryKind::Span(Some(layer)) | EntryKind::Gpu { layer: Some(layer), .. } => match layer {
                Layer::Number(number) => {
                    flags |= HAS_LAYER_NUMBER;
                    numbers[0] = *number as u64;
                }
                Layer::Name(name) => {
                    label_with_layer = pack_label(label.text(), name);
                    label = Packed(&label_with_layer);
                }
            },
            _ => {}
        }
        let (length, label_words) = label.raw_text();
        // One more than fits tells the reader that the label was cut.
        flags |= (length.min(LABEL_WORDS * 8 + 1) as u64) << LENGTH_SHIFT;
        let step = pack_option(entry.step) | u64::from(entry.thread) << THREAD_SHIFT;
        self.slot(free.index).begin([entry.start_ns, step, flags, numbers[0], numbers[1]], label_words);
        Some(SlotIndex(free.index as u32))
    }

    #[inline]
    pub(crate) fn end(&self, index: SlotIndex, end_ns: u64) {
        self.slot(index.0 as usize).end(end_ns);
    }

    #[inline]
    pub(super) fn slot(&self, index: usize) -> Slot<'_> {
        Slot(&self.words[OPEN_ROW.end + index * SLOT_WORDS..][..SLOT_WORDS])
    }

    pub(crate) fn gauge(&self, gauge: Gauge) -> u64 {
        self.words[gauge as usize].load(Relaxed)
    }

    pub(crate) fn set_gauge(&self, gauge: Gauge, value: u64) {
        self.words[gauge as usize].store(value, Relaxed);
    }

    pub(crate) fn add_to_gauge(&self, gauge: Gauge, count: u64) {
        self.words[gauge as usize].fetch_add(count, Relaxed);
    }

    pub(crate) fn set_open_row(&self, row: &[u8]) {
        let mut padded = row.to_vec();
        padded.resize(OPEN_ROW.len() * 8, 0);
        for (word, bytes) in self.words[OPEN_ROW].iter().zip(padded.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }
}

#[cold]
fn pack_label(phase: &str, layer: &str) -> Vec<u64> {
    let mut words = Vec::new();
    pack_text(&mut words, &format!("{phase}\0{layer}"));
    words
}
