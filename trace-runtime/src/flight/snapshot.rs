//! Reads a flight file from another process. Nothing in the file is trusted. It is read and not
//! mapped, since a mapped file that is truncated kills its reader.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{Ordering::Acquire, fence};

use super::layout::*;
use super::slot::Reading;
use crate::format::packing::unpack_option;
use crate::sys::clock::{monotonic_ns, unix_offset_ns};
use crate::sys::file_locks::is_held;
use crate::sys::host::text_before_nul;

const SECTION_WORDS: usize = SLOTS_PER_SECTION * SLOT_WORDS;
const ATTEMPTS_PER_SECTION: usize = 32;

/// A copy of a flight file. Each record is whole, but they are from slightly different moments.
pub struct FlightSnapshot {
    /// Whether the process that writes it lives.
    pub is_alive: bool,
    /// When it was copied, by the clock of that process's host.
    pub taken_unix_ns: u64,
    /// Its `trace.open` row, without the probes.
    pub open_row: String,
    /// The whole records.
    pub records: Vec<FlightRecord>,
    /// How many records were left out because they were torn or overwritten.
    pub unreadable: usize,
    /// The words that `gauge` reads.
    pub header: [u64; OPEN_ROW.start],
}

/// A span that is open, or that ended lately.
#[derive(Clone)]
pub struct FlightRecord {
    /// Where it lies in the ring.
    pub slot: usize,
    /// The section that holds it.
    pub section: usize,
    /// The number of the thread that started it. It is absent for the GPU, and in release one's rings.
    pub thread: Option<u32>,
    /// Where its parent lay when it started.
    pub parent_slot: Option<usize>,
    /// Its phase. A name that was cut ends in `...`.
    pub phase: String,
    /// Its layer.
    pub layer: Option<String>,
    /// Its chunk.
    pub step: Option<u64>,
    /// When it started, on its host's monotonic clock.
    pub start_ns: u64,
    /// When it ended.
    pub end_ns: Option<u64>,
    /// What kind of record it is.
    pub kind: RecordKind,
}

/// What a flight record stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum RecordKind {
    Span,
    Chunk {
        prefix_tokens: u64,
        new_tokens: u64,
    },
    /// Work that gets no rows, such as a decode step.
    Unrecorded {
        is_startup: bool,
    },
    /// The oldest span of a stream that the GPU has not finished.
    Gpu {
        has_started: bool,
    },
}

impl FlightSnapshot {
    /// Copies the file. It never delays the writer.
    pub fn read(path: &Path) -> io::Result<Self> {
        let foreign =
            || io::Error::new(io::ErrorKind::InvalidData, "it is not a whole flight ring of this version");
        if path.metadata()?.len() != FILE_WORDS as u64 * 8 {
            return Err(foreign());
        }
        let file = File::open(path)?;
        let is_alive = is_held(&file)?;
        let taken_unix_ns = monotonic_ns().wrapping_add(unix_offset_ns());
        let start = read_words(&file, 0, OPEN_ROW.end)?;
        let header: [u64; OPEN_ROW.start] = std::array::from_fn(|at| start[at]);
        if header[..2] != SIGNATURE {
            return Err(foreign());
        }
        let row: Vec<_> = start[OPEN_ROW].iter().flat_map(|word| word.to_ne_bytes()).collect();
        let mut snapshot = Self {
            is_alive,
            taken_unix_ns,
            open_row: text_before_nul(&row),
            records: Vec::new(),
            unreadable: 0,
            header,
        };
        for section in 0..SECTIONS {
            let readings = read_section(&file, section)?;
            for (index, reading) in (section * SLOTS_PER_SECTION..).zip(readings) {
                match reading {
                    Reading::Unused => {}
                    Reading::Torn | Reading::Overwritten => snapshot.unreadable += 1,
                    Reading::Whole { end, payload } => snapshot.records.push(decode(index, end, payload)),
                }
            }
        }
        Ok(snapshot)
    }

    /// A figure from the header.
    pub fn gauge(&self, gauge: Gauge) -> u64 {
        self.header[gauge as usize]
    }
}

fn read_words(file: &File, first: usize, count: usize) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; count * 8];
    file.read_exact_at(&mut bytes, first as u64 * 8)?;
    fence(Acquire);
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

/// A busy thread can overwrite its whole section between two reads. Without its recent records, its
/// open ones would look stuck, so the section is then read again.
fn read_section(file: &File, section: usize) -> io::Result<Vec<Reading<PAYLOAD_WORDS>>> {
    let copy = || read_words(file, OPEN_ROW.end + section * SECTION_WORDS, SECTION_WORDS);
    let mut readings = Vec::new();
    for _ in 0..ATTEMPTS_PER_SECTION {
        let copies = [copy()?, copy()?, copy()?];
        let read_slot = |index: usize| {
            let [before, copy, after] = copies.each_ref().map(|words| &words[index * SLOT_WORDS..]);
            Reading::of(before, copy, after)
        };
        readings = (0..SLOTS_PER_SECTION).map(read_slot).collect();
        let has_ended_record =
            readings.iter().any(|reading| matches!(reading, Reading::Whole { end: 1.., .. }));
        if has_ended_record || !readings.contains(&Reading::Overwritten) {
            break;
        }
    }
    Ok(readings)
}

fn decode(slot: usize, end: u64, payload: [u64; PAYLOAD_WORDS]) -> FlightRecord {
    let [start_ns, step, flags, first, second, label @ ..] = payload;
    let label = decode_label(label, (flags >> LENGTH_SHIFT) as usize);
    let (phase, layer) = match label.split_once('\0') {
        Some((phase, layer_name)) => (phase, Some(layer_name.into())),
        None if flags & HAS_LAYER_NUMBER != 0 => (&*label, Some((first as i64).to_string())),
        None => (&*label, None),
    };
    FlightRecord {
        slot,
        section: slot / SLOTS_PER_SECTION,
        parent_slot: (flags as u32 as usize).checked_sub(1),
        phase: phase.into(),
        layer,
        thread: Some((step >> THREAD_SHIFT) as u32).filter(|&thread| thread != 0),
        step: unpack_option(step & ((1 << THREAD_SHIFT) - 1)),
        start_ns,
        end_ns: (end != 0).then_some(end),
        kind: match flags {
            _ if flags & IS_CHUNK != 0 => RecordKind::Chunk { prefix_tokens: first, new_tokens: second },
            _ if flags & (GPU_BEFORE | GPU_INSIDE) != 0 => {
                RecordKind::Gpu { has_started: flags & GPU_INSIDE != 0 }
            }
            _ if flags & IS_UNRECORDED != 0 => RecordKind::Unrecorded { is_startup: flags & IS_STARTUP != 0 },
            _ => RecordKind::Span,
        },
    }
}

fn decode_label(words: [u64; LABEL_WORDS], length: usize) -> String {
    let bytes = words.map(u64::to_ne_bytes);
    let bytes = bytes.as_flattened();
    match bytes.get(..length) {
        Some(whole) => String::from_utf8_lossy(whole).into_owned(),
        None => format!("{}...", String::from_utf8_lossy(bytes)),
    }
}
