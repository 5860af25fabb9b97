//! The `trace.chunk` rows, which hold each chunk's evidence, and all that is kept of an unsampled one.

use super::{Rows, members};
use crate::channel::MAX_CHUNKS;
use crate::format::field::Value;
use crate::format::member::Member;
use crate::format::message::{SpanRecord, Timing};
use crate::format::packing::Packed;
use crate::format::schema::{key, phase};

impl Rows<'_> {
    pub(super) fn hold_unsampled(&mut self, step: u64, members: Vec<Member>, fields: Packed<'_>) {
        let mut capture = None;
        fields.for_each_field(|name, value| {
            if let (key::PT_CAPTURE, Value::Text(mark)) = (name, value) {
                capture = Some(mark.into());
            }
        });
        self.unsampled.insert(step, (members, capture));
        // A chunk whose total was lost would stay for ever.
        if self.unsampled.len() > 2 * MAX_CHUNKS {
            self.unsampled.pop_first();
        }
    }

    pub(super) fn add_chunk_total(
        &mut self,
        total: &SpanRecord,
        timing: Timing<'_>,
        name: &str,
        evidence: Packed<'_>,
    ) {
        if total.is_unsampled {
            return self.add_unsampled(total, timing, evidence);
        }
        let is_timed = matches!(timing, Timing::Host | Timing::Cuda(_));
        self.preamble.count_chunk_ending(total.step);
        self.add_span(total, timing, name, Packed(&[]));
        if is_timed {
            self.add_row_with_fields(phase::TRACE_CHUNK, evidence, |row| {
                row.put_if(key::STEP, total.step);
            });
        }
    }

    /// Its times and members lie under one key, so that no script takes the row for a span or a `chunk.begin`.
    fn add_unsampled(&mut self, total: &SpanRecord, timing: Timing<'_>, evidence: Packed<'_>) {
        let (members, capture) = total.step.and_then(|step| self.unsampled.remove(&step)).unwrap_or_default();
        let cuda = match timing {
            Timing::Host => None,
            Timing::Cuda(time) => Some(time),
            Timing::Captured => return,
            Timing::Lost(loss) => return self.channel.count_lost_note(loss),
        };
        if let Some(time) = &cuda {
            self.publish_clock(time);
        }
        let settings = self.channel.settings();
        self.add_row_with_fields(phase::TRACE_CHUNK, evidence, |row| {
            row.put_if(key::STEP, total.step).object(key::UNSAMPLED, |chunk| {
                chunk.put(key::HOST_START_NS, total.start_ns);
                chunk.milliseconds(key::WALL_MS, total.end_ns - total.start_ns);
                if let Some(time) = &cuda {
                    chunk.float(key::CUDA_MS, time.ms);
                    chunk.put(key::CUDA_START_NS, time.start_ns);
                }
                chunk.put_if(key::FAILED, total.failed.then_some(true));
                chunk.put_if(key::PT_CAPTURE, capture.as_ref());
                members::write(chunk, settings, &members);
            });
        });
    }
}
