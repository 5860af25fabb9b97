//! Reads a flight file from another process. Nothing in the file is trusted.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapOptions;

use super::file::is_held;
use super::layout::*;
use super::slot::Reading;
use crate::mapping::Words;
use crate::os::text_before_nul;
use crate::packing::unpack_option;

/// A copy of a flight file. Each record is whole, but they are from slightly different moments.
pub struct FlightSnapshot {
    /// Whether the process that writes it lives.
    pub is_alive: bool,
    /// Its `trace.open` row, without the probes.
    pub open_row: String,
    /// The whole records.
    pub records: Vec<FlightRecord>,
    /// How many records were left out because they were torn or overwritten.
    pub unreadable: usize,
    header: [u64; OPEN_ROW.start],
}

/// A span that is open, or that ended lately.
pub struct FlightRecord {
    /// Where it lies in the ring.
    pub slot: usize,
    /// The section that holds it, which is one thread's.
    pub section: usize,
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
    pub place: Place,
}

/// What a flight record stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Place {
    Span,
    Chunk {
        prefix_tokens: u64,
        new_tokens: u64,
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
        let words = Words(MmapOptions::new().len(FILE_WORDS * 8).map_raw_read_only(&file)?);
        let header: [u64; OPEN_ROW.start] = std::array::from_fn(|at| words[at].load(Relaxed));
        if header[..2] != SIGNATURE {
            return Err(foreign());
        }
        let row: Vec<_> = words[OPEN_ROW].iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).collect();
        let mut snapshot =
            Self { is_alive, open_row: text_before_nul(&row), records: Vec::new(), unreadable: 0, header };
        for index in 0..SECTIONS * SLOTS_PER_SECTION {
            match slot(&words, index).read() {
                Reading::Unused => {}
                Reading::Torn | Reading::Overwritten => snapshot.unreadable += 1,
                Reading::Whole { end, payload } => snapshot.records.push(decode(index, end, payload)),
            }
        }
        Ok(snapshot)
    }

    /// A figure from the header.
    pub fn gauge(&self, gauge: Gauge) -> u64 {
        self.header[gauge as usize]
    }
}

fn decode(slot: usize, end: u64, payload: [u64; PAYLOAD_WORDS]) -> FlightRecord {
    let [start_ns, step, flags, first, second, label @ ..] = payload;
    let (length, bytes) = ((flags >> LENGTH_SHIFT) as usize, label.map(u64::to_ne_bytes));
    let bytes = bytes.as_flattened();
    let label = String::from_utf8_lossy(&bytes[..length.min(bytes.len())])
        + if length > bytes.len() { "..." } else { "" };
    let (phase, layer_name) =
        label.split_once('\0').map_or((&*label, None), |(phase, name)| (phase, Some(name)));
    FlightRecord {
        slot,
        section: slot / SLOTS_PER_SECTION,
        parent_slot: (flags as u32 as usize).checked_sub(1),
        phase: phase.into(),
        layer: (flags & HAS_LAYER_NUMBER != 0)
            .then(|| (first as i64).to_string())
            .or(layer_name.map(String::from)),
        step: unpack_option(step),
        start_ns,
        end_ns: (end != 0).then_some(end),
        place: match flags {
            _ if flags & IS_CHUNK != 0 => Place::Chunk { prefix_tokens: first, new_tokens: second },
            _ if flags & (GPU_BEFORE | GPU_INSIDE) != 0 => {
                Place::Gpu { has_started: flags & GPU_INSIDE != 0 }
            }
            _ => Place::Span,
        },
    }
}
