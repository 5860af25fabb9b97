//! What the engine's threads and the pollers hand to the writer, and how it lies in a queue. The
//! first word of a record says which message it is.

use std::ops::Deref;

use super::field::Value;
use super::loss::Loss;
use super::member::Member;
use super::packing::{Packed, pack_field, pack_option, pack_text, unpack_option};
use super::request::RequestRecord;

const SPAN: u64 = 0;
const CUDA_SPAN: u64 = 1;
const CAPTURED_SPAN: u64 = 2;
const LOST_SPAN: u64 = 3;
const NOTE: u64 = 4;
const CHUNK_BEGIN: u64 = 5;
const CHUNK_END: u64 = 6;
const REQUEST: u64 = 7;
const UNSAMPLED_BEGIN: u64 = 8;
const LOST_IN_GRAPH: u64 = 9;

pub(crate) enum Message<'a> {
    ChunkBegin { step: u64, start_ns: u64, members: Vec<Member>, fields: Packed<'a> },
    ChunkEnd(ChunkEnd),
    UnsampledBegin { step: u64, members: Vec<Member>, fields: Packed<'a> },
    Note { step: Option<u64>, parent: Option<u64>, phase: &'a str, fields: Packed<'a> },
    Request(Packed<'a>),
    LostInGraph { step: Option<u64>, loss: Loss, spans: u64 },
    Span { record: SpanRecord, timing: Timing<'a>, phase: &'a str, fields: Packed<'a> },
}

impl<'a> Message<'a> {
    #[inline]
    pub(crate) fn unpack(words: &'a [u64]) -> Self {
        let mut packed = Packed(words);
        let timing = match packed.word() {
            SPAN => Timing::Host,
            CUDA_SPAN => Timing::Cuda(CudaTime::unpack(&mut packed)),
            CAPTURED_SPAN => Timing::Captured,
            LOST_SPAN => Timing::Lost(Loss::ALL[packed.word() as usize]),
            NOTE => {
                let [step, parent] = packed.words().map(unpack_option);
                return Self::Note { step, parent, phase: packed.text(), fields: packed };
            }
            REQUEST => return Self::Request(packed),
            LOST_IN_GRAPH => {
                let [step, loss, spans] = packed.words();
                return Self::LostInGraph {
                    step: unpack_option(step),
                    loss: Loss::ALL[loss as usize],
                    spans,
                };
            }
            kind @ (CHUNK_BEGIN | UNSAMPLED_BEGIN) => {
                let [step, start_ns, count] = packed.words();
                let members = (0..count).map(|_| Member::unpack(&mut packed)).collect();
                if kind == UNSAMPLED_BEGIN {
                    return Self::UnsampledBegin { step, members, fields: packed };
                }
                return Self::ChunkBegin { step, start_ns, members, fields: packed };
            }
            _ => {
                let [step, end_ns, spans, pending, dropped] = packed.words();
                return Self::ChunkEnd(ChunkEnd { step, end_ns, spans, pending, dropped });
            }
        };
        Self::Span {
            record: SpanRecord::unpack(packed.words()),
            timing,
            phase: packed.text(),
            fields: packed,
        }
    }
}

/// The start of a `ChunkBegin` or `UnsampledBegin` message. The packed members and fields follow.
pub(crate) fn chunk_begin_head(is_sampled: bool, step: u64, start_ns: u64, members: usize) -> [u64; 4] {
    [if is_sampled { CHUNK_BEGIN } else { UNSAMPLED_BEGIN }, step, start_ns, members as u64]
}

pub(crate) fn lost_in_graph_message(step: Option<u64>, loss: Loss, spans: u64) -> [u64; 4] {
    [LOST_IN_GRAPH, pack_option(step), loss as u64, spans]
}

pub(crate) fn request_message(record: &RequestRecord<impl Deref<Target = str>>) -> Vec<u64> {
    let mut words = Vec::with_capacity(64);
    words.push(REQUEST);
    record.pack(&mut words);
    words
}

pub(crate) struct ChunkEnd {
    pub(crate) step: u64,
    pub(crate) end_ns: u64,
    /// The spans that started in the chunk.
    pub(crate) spans: u64,
    /// The rank's spans that still wait for the GPU.
    pub(crate) pending: u64,
    /// The chunk's spans that got no permit.
    pub(crate) dropped: u64,
}

impl ChunkEnd {
    pub(crate) fn pack(&self) -> [u64; 6] {
        [CHUNK_END, self.step, self.end_ns, self.spans, self.pending, self.dropped]
    }
}

/// Everything about a span that the host knows when it ends, but for its phase and fields.
#[derive(Clone, Copy)]
pub(crate) struct SpanRecord {
    pub(crate) step: Option<u64>,
    pub(crate) event: u64,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: u32,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) failed: bool,
    /// The fields of such a span are its chunk's evidence.
    pub(crate) is_chunk_total: bool,
    /// The total of an unsampled chunk is timed, but is no span. It has no event number, and is in no count of spans.
    pub(crate) is_unsampled: bool,
    /// It was timed by marks in a graph. It has no permit, and is not among its chunk's `spans`.
    pub(crate) is_in_graph: bool,
}

// The last word of a packed `SpanRecord`.
const IS_CHUNK_TOTAL: u64 = 1;
const FAILED: u64 = 2;
const IS_UNSAMPLED: u64 = 4;
const IS_IN_GRAPH: u64 = 8;
const THREAD_SHIFT: u32 = 4;

impl SpanRecord {
    #[inline]
    pub(crate) fn pack(&self) -> [u64; 6] {
        let mut flags = u64::from(self.thread) << THREAD_SHIFT;
        if self.failed {
            flags |= FAILED;
        }
        if self.is_chunk_total {
            flags |= IS_CHUNK_TOTAL;
        }
        if self.is_unsampled {
            flags |= IS_UNSAMPLED;
        }
        if self.is_in_graph {
            flags |= IS_IN_GRAPH;
        }
        [pack_option(self.step), self.event, pack_option(self.parent), self.start_ns, self.end_ns, flags]
    }

    #[inline]
    pub(crate) fn unpack([step, event, parent, start_ns, end_ns, flags]: [u64; 6]) -> Self {
        Self {
            step: unpack_option(step),
            event,
            parent: unpack_option(parent),
            thread: (flags >> THREAD_SHIFT) as u32,
            start_ns,
            end_ns,
            failed: flags & FAILED != 0,
            is_chunk_total: flags & IS_CHUNK_TOTAL != 0,
            is_unsampled: flags & IS_UNSAMPLED != 0,
            is_in_graph: flags & IS_IN_GRAPH != 0,
        }
    }

    /// Its whole message. `body` is its phase and fields.
    pub(crate) fn message(&self, timing: &Timing<'_>, body: &[u64]) -> Vec<u64> {
        let mut words = Vec::with_capacity(32 + body.len());
        match timing {
            Timing::Host => words.push(SPAN),
            Timing::Captured => words.push(CAPTURED_SPAN),
            Timing::Lost(loss) => words.extend([LOST_SPAN, *loss as u64]),
            Timing::Cuda(time) => time.pack(&mut words),
        }
        words.extend(self.pack().iter().chain(body));
        words
    }
}

/// A span's or a note's message while it is being put together: room for a span's kind and record, and
/// then the phase and fields. A span on the host clock is sent just as it lies here.
pub(crate) struct MessageBuffer(Vec<u64>);

impl MessageBuffer {
    /// The words of the kind and the record.
    const HEAD: usize = 7;

    pub(crate) fn with_capacity(words: usize) -> Self {
        let mut message = Vec::with_capacity(words);
        message.resize(Self::HEAD, SPAN);
        Self(message)
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.0.truncate(Self::HEAD);
    }

    pub(crate) fn shrink_to(&mut self, words: usize) {
        self.0.shrink_to(words);
    }

    #[inline(always)]
    pub(crate) fn push_phase(&mut self, phase: &str) {
        pack_text(&mut self.0, phase);
    }

    #[inline(always)]
    pub(crate) fn push_field(&mut self, name: &str, value: Value<'_>) {
        pack_field(&mut self.0, name, value);
    }

    /// The phase and fields.
    #[inline(always)]
    pub(crate) fn body(&self) -> &[u64] {
        &self.0[Self::HEAD..]
    }

    #[inline(always)]
    fn packed_record(&mut self) -> &mut [u64; 6] {
        self.0[1..].first_chunk_mut().expect("the head is never removed")
    }

    #[inline(always)]
    pub(crate) fn start(&mut self, record: SpanRecord) {
        *self.packed_record() = record.pack();
    }

    /// Returns the end, which is never before the start, although that may be from another thread's cycle clock.
    #[inline(always)]
    pub(crate) fn end(&mut self, now_ns: u64, failed: bool) -> u64 {
        let [.., start_ns, end_ns, flags] = self.packed_record();
        *end_ns = now_ns.max(*start_ns);
        *flags |= if failed { FAILED } else { 0 };
        *end_ns
    }

    pub(crate) fn record(&mut self) -> SpanRecord {
        SpanRecord::unpack(*self.packed_record())
    }

    /// The message of a span on the host clock.
    #[inline(always)]
    pub(crate) fn as_host_span(&self) -> &[u64] {
        &self.0
    }

    /// The message of a note, whose shorter head overwrites the end of the span's.
    pub(crate) fn as_note(&mut self, step: Option<u64>, parent: Option<u64>) -> &[u64] {
        let note = &mut self.0[Self::HEAD - 3..];
        note[..3].copy_from_slice(&[NOTE, pack_option(step), pack_option(parent)]);
        note
    }
}

/// Where a span's time comes from, or why it has none.
pub(crate) enum Timing<'a> {
    Host,
    Cuda(CudaTime<'a>),
    /// The stream was being captured into a graph, so no work ran that could be timed.
    Captured,
    Lost(Loss),
}

pub(crate) struct CudaTime<'a> {
    pub(crate) ms: f32,
    pub(crate) start_ns: u64,
    /// How far `start_ns` can be from the truth.
    pub(crate) error_ns: u64,
    pub(crate) stream: u64,
    pub(crate) device: i32,
    pub(crate) device_name: &'a str,
}

impl<'a> CudaTime<'a> {
    fn pack(&self, words: &mut Vec<u64>) {
        let Self { ms, start_ns, error_ns, stream, device, device_name } = *self;
        words.extend([CUDA_SPAN, ms.to_bits().into(), start_ns, error_ns, stream, device as u64]);
        pack_text(words, device_name);
    }

    fn unpack(packed: &mut Packed<'a>) -> Self {
        let [ms, start_ns, error_ns, stream, device] = packed.words();
        let ms = f32::from_bits(ms as u32);
        Self { ms, start_ns, error_ns, stream, device: device as i32, device_name: packed.text() }
    }
}
