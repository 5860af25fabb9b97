//! Opens a chunk, and decides whether it is recorded, unsampled, paused or shed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::cuda::{AsStream, Stream};
use crate::fields::Field;
use crate::frame::Frame;
use crate::lane::Lane;
use crate::member::Member;
use crate::message::chunk_begin_head;
use crate::nesting::{Inherited, Nesting};
use crate::os::{lock, monotonic_ns};
use crate::packing::pack_field;
use crate::queue::Room;
use crate::recorder::{Core, Seen};
use crate::recording::{Draft, Work};
use crate::settings::Scope;
use crate::step::{Fate, Step};
use crate::{registry, watching};

/// A chunk that is about to open, while its members and fields are being evaluated.
pub struct ChunkDraft {
    core: Arc<Core>,
    members: Vec<Member>,
    stream: Option<Stream>,
    fields: Vec<u64>,
}

impl ChunkDraft {
    /// `None` if no recorder is at this place.
    pub fn new(nesting: Option<&Nesting>) -> Option<Self> {
        let core = Nesting::core(nesting)?.clone();
        Some(Self { core, members: Vec::new(), stream: None, fields: Vec::new() })
    }

    /// Adds requests, in batch order.
    pub fn members(&mut self, members: impl IntoIterator<Item = impl std::borrow::Borrow<Member>>) {
        self.members.extend(members.into_iter().map(|member| member.borrow().clone()));
    }

    /// Adds a field to `chunk.begin`. The caller has checked that its name is not reserved.
    pub fn field(&mut self, name: &str, field: &(impl Field + ?Sized)) {
        pack_field(&mut self.fields, name, field.value());
    }

    /// Names the stream that times the chunk, and that its spans inherit.
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        self.stream = stream.as_stream();
    }

    /// Whether `start` would record anything.
    pub fn is_timed(&self) -> bool {
        self.core.settings.scope == Scope::All || self.members.iter().any(|member| member.prefilling)
    }

    /// Opens the chunk. One that is not timed is still watched, and hides any chunk around it.
    pub fn start(mut self) -> Work {
        let timed = self.is_timed();
        self.core.saw(if timed { Seen::TimedChunk } else { Seen::DecodeChunk });
        let Some(lane) = registry::live_lane_of(&self.core) else {
            return Work::entering(Nesting::outside(self.core));
        };
        if !timed {
            return watching::mark(lane, watching::DECODE_STEP, None, false);
        }
        let number = lane.steps.fetch_add(1, Relaxed);
        let is_sampled = lock(&lane.roster).enroll(&mut self.members, number) < self.core.settings.sample;
        if lane.is_paused.load(Relaxed) {
            lane.losses.paused_chunks.fetch_add(1, Relaxed);
            return watching::mark(lane, watching::PAUSED_STEP, None, false);
        }
        lane.activity.enter(&lane.writer);
        let fate = if is_sampled { self.announce(&lane, number) } else { Fate::Unsampled };
        lane.losses.unsampled_chunks.fetch_add((!is_sampled).into(), Relaxed);

        let prefilling = self.members.iter().filter(|member| member.prefilling);
        let prefix_tokens = prefilling.map(|member| member.prefix_tokens).max().unwrap_or(0);
        let new_tokens = self.members.iter().fold(0u64, |sum, member| sum.saturating_add(member.new_tokens));
        let event = (fate == Fate::Recorded).then(|| lane.span_room.take_number());
        let mut frame = Frame::take();
        let inherited = Inherited { stream: self.stream, ..Inherited::default() };
        frame.nesting = Nesting::inside(Step::new(lane, Some(number), fate, new_tokens), inherited);
        let mut total = Draft(frame);
        total.name("chunk.total");
        total.start_as(event, Some((prefix_tokens, new_tokens)))
    }

    /// Takes the chunk's place, and sends its `chunk.begin`.
    fn announce(&self, lane: &Lane, number: u64) -> Fate {
        if !lane.admit_chunk() {
            return Fate::Lost(lane.cause_of_drops());
        }
        let mut message = chunk_begin_head(number, monotonic_ns(), self.members.len()).to_vec();
        self.members.iter().for_each(|member| member.pack(&mut message));
        message.extend(&self.fields);
        let sent = lane.send(&message, Room::Ordinary);
        sent.inspect_err(|_| lane.chunk_room.give_back(1)).map_or_else(Fate::Lost, |()| Fate::Recorded)
    }
}
