//! Opens a chunk, and decides whether it is recorded, unsampled, paused or dropped.

use std::sync::Arc;

use super::buffer::SpanBuffer;
use super::builder::{ChunkSize, SpanBuilder};
use super::context::{Inherited, SpanContext};
use super::open_span::OpenSpan;
use super::watch;
use crate::channel::Omission;
use crate::cuda::{AsStream, Stream};
use crate::format::capture::CaptureRequest;
use crate::format::field::Field;
use crate::format::loss::Loss;
use crate::format::member::Member;
use crate::format::message::chunk_begin_head;
use crate::format::packing::pack_field;
use crate::format::schema::phase;
use crate::session::chunk_state::{ChunkState, Disposition};
use crate::session::rank_session::RankSession;
use crate::session::recorder::{RecorderState, Seen};
use crate::session::registry;
use crate::settings::Scope;
use crate::sys::clock::monotonic_ns;

/// A chunk that is about to open, while its members and fields are being evaluated.
pub struct ChunkBuilder {
    recorder: Arc<RecorderState>,
    members: Vec<Member>,
    stream: Option<Stream>,
    packed_fields: Vec<u64>,
}

impl ChunkBuilder {
    /// `None` if this context has no recorder.
    pub fn new(outer: Option<&SpanContext>) -> Option<Self> {
        let recorder = SpanContext::recorder_of(outer)?.clone();
        Some(Self { recorder, members: Vec::new(), stream: None, packed_fields: Vec::new() })
    }

    /// Adds requests, in batch order.
    pub fn members(&mut self, members: impl IntoIterator<Item = impl std::borrow::Borrow<Member>>) {
        self.members.extend(members.into_iter().map(|member| member.borrow().clone()));
    }

    /// Adds a field to `chunk.begin`. The caller has checked that its name is not reserved.
    pub fn field(&mut self, name: &str, field: &(impl Field + ?Sized)) {
        pack_field(&mut self.packed_fields, name, field.value());
    }

    /// Names the stream that times the chunk, and that its spans inherit.
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        self.stream = stream.as_stream();
    }

    /// Whether `start` would record anything.
    pub fn is_timed(&self) -> bool {
        self.recorder.settings.scope == Scope::All || self.members.iter().any(|member| member.prefilling)
    }

    /// For a timed chunk. `None` if it will be paused, or if no kernel capture is asked for, unless `even_if_none`.
    pub fn capture_request(&self, even_if_none: bool) -> Option<CaptureRequest> {
        let session = registry::session(&self.recorder)?;
        let channel = &session.channel;
        let controls = channel.controls();
        let version = controls.capture_version;
        if controls.is_paused || (version.is_none() && !even_if_none) {
            return None;
        }
        let dir = channel.settings().dir.clone();
        Some(CaptureRequest { dir, version, rank: channel.rank()?, step: channel.chunks_opened() })
    }

    /// Opens the chunk. One that is not timed is still watched, and hides any chunk around it.
    pub fn start(mut self) -> OpenSpan {
        let is_timed = self.is_timed();
        self.recorder.saw(if is_timed { Seen::TimedChunk } else { Seen::DecodeChunk });
        let Some(session) = registry::session(&self.recorder) else {
            return OpenSpan::entering(SpanContext::in_recorder(self.recorder));
        };
        session.set_recorded_step(None);
        if !is_timed {
            session.count_unrecorded_step();
            let decoding = Inherited { is_decode_only: true, ..Inherited::default() };
            return watch::start(session, phase::CHUNK_DECODE, &decoding, false);
        }
        let channel = &session.channel;
        let controls = channel.controls();
        let step = channel.next_step();
        let is_sampled = session.identify_and_sample(&mut self.members, step, controls.sample);
        if controls.is_paused {
            channel.count_omitted_chunk(Omission::Paused);
            session.count_unrecorded_step();
            return watch::start(session, phase::CHUNK_PAUSED, &Inherited::default(), false);
        }
        channel.enter_step();
        let begun = self.send_begin(&session, step, is_sampled);
        let disposition = if is_sampled {
            begun.map_or_else(Disposition::Lost, |()| Disposition::Recorded)
        } else {
            channel.count_omitted_chunk(Omission::Unsampled);
            if let Err(loss) = begun {
                channel.count_lost_note(loss);
            }
            Disposition::Unsampled
        };
        session.set_recorded_step((disposition == Disposition::Recorded).then_some(step));
        self.start_total(session, step, disposition, begun.is_ok())
    }

    /// Acquires the chunk's permit, and sends its members.
    fn send_begin(&self, session: &RankSession, step: u64, is_sampled: bool) -> Result<(), Loss> {
        let channel = &session.channel;
        if !channel.admit_chunk(|| session.timers.collect_complete()) {
            return Err(channel.cause_of_drops());
        }
        let mut message = chunk_begin_head(is_sampled, step, monotonic_ns(), self.members.len()).to_vec();
        for member in &self.members {
            member.pack(&mut message);
        }
        message.extend(&self.packed_fields);
        channel.send_chunk_begin(&message)
    }

    /// Starts the `chunk.total` span, whose end closes the chunk. It is timed if the chunk has a permit.
    fn start_total(
        self,
        session: Arc<RankSession>,
        step: u64,
        disposition: Disposition,
        has_permit: bool,
    ) -> OpenSpan {
        let prefilling = self.members.iter().filter(|member| member.prefilling);
        let size = ChunkSize {
            prefix_tokens: prefilling.map(|member| member.prefix_tokens).max().unwrap_or(0),
            new_tokens: self.members.iter().map(|member| member.new_tokens).fold(0, u64::saturating_add),
        };
        let event = match disposition {
            Disposition::Recorded => Some(session.channel.chunk_total_event()),
            Disposition::Unsampled if has_permit => Some(0),
            Disposition::Lost(_) | Disposition::Unsampled => None,
        };
        let counters = has_permit.then(|| session.read_counters());
        let chunk = ChunkState::new(session, Some(step), disposition, counters, size.new_tokens);
        let mut buffer = SpanBuffer::take();
        buffer.context =
            SpanContext::in_chunk(chunk, Inherited { stream: self.stream, ..Inherited::default() });
        let mut total = SpanBuilder(buffer);
        total.name(phase::CHUNK_TOTAL);
        total.start_as(event, Some(size))
    }
}
