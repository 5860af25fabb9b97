//! Turns a line into a row. Keys that the reader has no use for are passed over.

use jiter::{Jiter, Peek};
use trace_runtime::__private::schema::key::{self, bytes, spelt};
use trace_runtime::__private::schema::{FORMAT, RowKind, capture, is_reserved_field, phase};

use super::head::Head;
use super::values::*;
use crate::model::control::Open;
use crate::model::names::{Interner, Name};
use crate::model::{Capture, Clock, LayerId, PhaseKey};
use crate::row::json;
use crate::row::{Batch, Body, EvidenceRow, Fault, Member, Parsed, Row, Sizes, Span};
use crate::source::MAX_LINE_BYTES;

/// Some ranks may leave these before others have arrived.
const ONE_SIDED: [&[u8]; 6] = [b"broadcast", b"send", b"recv", b"scatter", b"gather", b"reduce"];

/// What a line's keys said.
#[derive(Default)]
struct Keys {
    phase: Option<Phase>,
    rank: Option<u64>,
    step: Option<u64>,
    event: Option<u64>,
    parent: Option<u64>,
    thread: u64,
    stream: u64,
    host_start_ns: Option<u64>,
    cuda_start_ns: Option<u64>,
    wall_ms: Option<f64>,
    cuda_ms: Option<f64>,
    failed: bool,
    is_after_chunk: bool,
    is_in_graph: bool,
    layer: Option<LayerId>,
    group: Option<Name>,
    run: Option<Name>,
    spans: Option<u64>,
    format: Option<u64>,
    sizes: Sizes,
    batch: Option<Box<Batch>>,
}

/// What a row's phase says of it.
#[derive(Clone, Copy)]
struct Phase {
    name: Name,
    kind: RowKind,
    is_plan: bool,
    /// Whether it is a collective that all ranks leave together.
    is_synchronizing: bool,
}

impl Phase {
    #[inline(always)]
    fn new(name: Name, text: &[u8]) -> Self {
        let collective = text.strip_prefix(phase::COLLECTIVE_PREFIX.as_bytes());
        Self {
            name,
            kind: RowKind::of(text),
            is_plan: text == phase::INDEXER_PLAN.as_bytes(),
            is_synchronizing: collective.is_some_and(|operation| !ONE_SIDED.contains(&operation)),
        }
    }
}

pub(crate) fn parse(line: &[u8], names: &mut Interner<'_>) -> Parsed {
    if line.len() > MAX_LINE_BYTES {
        return Err(Fault::PastLimit(format!(
            "a line may have {} MiB; give one JSON row a line",
            MAX_LINE_BYTES >> 20
        )));
    }
    let line = line.trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let mut keys = Keys::default();
    let outcome = keys.read(line, names);
    // A later format may have changed everything but its number.
    if (outcome.is_err() || keys.format.is_some())
        && let Some(format) = stated_format(line)
        && format > FORMAT.into()
    {
        return Err(Fault::NewerFormat(format));
    }
    if let Err(fault) = outcome {
        keys = as_chunk_begin(line, names).ok_or(fault)?;
    }
    keys.into_row(line).map(Some)
}

/// A chunk's fields may be named like a span's keys, and hold anything.
#[cold]
fn as_chunk_begin(line: &[u8], names: &mut Interner<'_>) -> Option<Keys> {
    let mut row = json::object(line).ok()?;
    if row.get(key::PHASE)? != phase::CHUNK_BEGIN {
        return None;
    }
    row.retain(|name, _| is_reserved_field(name, RowKind::ChunkBegin));
    let without_fields = serde_json::Value::from(row).to_string();
    let mut keys = Keys::default();
    keys.read(without_fields.as_bytes(), names).ok()?;
    Some(keys)
}

/// The format that the line states, if it is a `trace.open` row.
fn stated_format(line: &[u8]) -> Option<u64> {
    memchr::memmem::find(line, phase::TRACE_OPEN.as_bytes())?;
    let row = json::object(line).ok()?;
    if row.get(key::PHASE)? != phase::TRACE_OPEN {
        return None;
    }
    row.get(key::FORMAT)?.as_u64()
}

impl Keys {
    #[inline]
    fn read(&mut self, line: &[u8], names: &mut Interner<'_>) -> Result<(), Fault> {
        let rest = self.read_head(line, names);
        if rest == b"}" && self.phase.is_some() {
            return Ok(());
        }
        let is_begun = rest.len() < line.len();
        if self.read_rest(&mut Jiter::new(rest).with_allow_inf_nan(), is_begun, names).is_ok() {
            return Ok(());
        }
        // Again from the start, so that the column in the message is right.
        Self::default().read_rest(&mut Jiter::new(line).with_allow_inf_nan(), false, names)?;
        Err(Fault::Torn)
    }

    /// Reads as much as is spelt exactly as the recorder spells it, and returns the rest.
    #[inline(always)]
    fn read_head<'a>(&mut self, line: &'a [u8], names: &Interner<'_>) -> &'a [u8] {
        let Some((phase, mut head)) = Head::after_phase(line) else { return line };
        let Some(name) = names.known(phase) else { return line };
        self.phase = Some(Phase::new(name, phase));
        self.rank = head.count(spelt::RANK);
        self.step = head.count(spelt::STEP);
        self.event = head.count(spelt::EVENT);
        self.parent = head.count(spelt::PARENT);
        self.thread = head.count(spelt::THREAD).unwrap_or(0);
        self.host_start_ns = head.count(spelt::HOST_START_NS);
        self.wall_ms = head.decimal(spelt::WALL_MS);
        self.cuda_ms = head.decimal(spelt::CUDA_MS);
        self.cuda_start_ns = head.count(spelt::CUDA_START_NS);
        self.stream = head.count(spelt::STREAM).unwrap_or(0);
        let mut with_layer = Head(head.0);
        if let Some(layer) = with_layer.count(spelt::LAYER).and_then(|layer| layer.try_into().ok()) {
            self.layer = Some(LayerId::Number(layer));
            head = with_layer;
        }
        head.0
    }

    #[inline]
    fn read_rest(
        &mut self,
        json: &mut Jiter<'_>,
        is_begun: bool,
        names: &mut Interner<'_>,
    ) -> Result<(), Fault> {
        let mut next = if is_begun { json.next_key_bytes() } else { json.next_object_bytes() }?;
        while let Some(name) = next {
            match name {
                bytes::PHASE => {
                    let text = json.next_str()?;
                    let name = names.intern(text).ok_or_else(too_many_names)?;
                    self.phase = Some(Phase::new(name, text.as_bytes()));
                }
                bytes::RANK => self.rank = count(json, key::RANK)?,
                bytes::STEP | bytes::PT_STEP => self.step = count(json, key::STEP)?,
                bytes::EVENT => self.event = count(json, key::EVENT)?,
                bytes::PARENT | bytes::PT_PARENT => self.parent = count(json, key::PARENT)?,
                bytes::THREAD => self.thread = label(json, names)?,
                bytes::STREAM => self.stream = label(json, names)?,
                bytes::HOST_START_NS => self.host_start_ns = count(json, key::HOST_START_NS)?,
                bytes::CUDA_START_NS => self.cuda_start_ns = count(json, key::CUDA_START_NS)?,
                bytes::WALL_MS => self.wall_ms = milliseconds(json, key::WALL_MS)?,
                bytes::CUDA_MS => self.cuda_ms = milliseconds(json, key::CUDA_MS)?,
                bytes::FAILED => self.failed = matches!(scalar(json)?, Scalar::True | Scalar::Whole(1)),
                bytes::PT_IN_GRAPH => self.is_in_graph = matches!(scalar(json)?, Scalar::True),
                bytes::PT_AFTER_CHUNK => self.is_after_chunk = matches!(scalar(json)?, Scalar::True),
                bytes::LAYER => {
                    self.layer = match scalar(json)? {
                        Scalar::Whole(number) if let Ok(number) = number.try_into() => {
                            Some(LayerId::Number(number))
                        }
                        other => interned(other, names)?.map(LayerId::Name),
                    }
                }
                bytes::GROUP => self.group = interned(scalar(json)?, names)?,
                bytes::RUN => self.run = interned(scalar(json)?, names)?,
                bytes::SPANS => self.spans = any_count(json)?,
                bytes::FORMAT => self.format = any_count(json)?,
                bytes::MEMBERS => self.read_members(json)?,
                bytes::DECODE_TOKENS => {
                    self.batch.get_or_insert_default().decode_tokens = any_count(json)?.unwrap_or(0)
                }
                bytes::DECODE_CONTEXT_TOKENS => {
                    self.batch.get_or_insert_default().decode_context_tokens = any_count(json)?.unwrap_or(0);
                }
                bytes::PT_CAPTURE => {
                    self.batch.get_or_insert_default().pt_capture = match scalar(json)? {
                        Scalar::Absent => None,
                        Scalar::Text(capture::PROFILED) => Some(Capture::Profiled),
                        _ => Some(Capture::Delayed),
                    }
                }
                bytes::PT_TIME => self.batch.get_or_insert_default().unix_ns = time_of_day(json)?,
                _ if is_size(name) => {
                    let field = names
                        .known(name)
                        .or_else(|| names.intern(&String::from_utf8_lossy(name)))
                        .ok_or_else(too_many_names)?;
                    if let Some(size) = any_count(json)? {
                        self.sizes.push((field, size as f64));
                    }
                }
                _ => json.next_skip()?,
            }
            next = json.next_key_bytes()?;
        }
        Ok(json.finish()?)
    }

    fn read_members(&mut self, json: &mut Jiter<'_>) -> Result<(), Fault> {
        if json.peek()? != Peek::Array {
            return if matches!(scalar(json)?, Scalar::Absent) {
                Ok(())
            } else {
                Err(expected(key::MEMBERS, "a list"))
            };
        }
        let members = &mut self.batch.get_or_insert_default().members;
        let mut item = json.known_array()?;
        while item.is_some() {
            let mut member = Member::default();
            let mut next = json.next_object_bytes()?;
            while let Some(name) = next {
                match name {
                    bytes::REQUEST => member.request = json.next_str()?.into(),
                    bytes::CHUNK => member.chunk = json.next_str()?.into(),
                    bytes::PREFIX_TOKENS => {
                        member.prefix_tokens = count(json, key::PREFIX_TOKENS)?.unwrap_or(0)
                    }
                    bytes::NEW_TOKENS => member.new_tokens = count(json, key::NEW_TOKENS)?.unwrap_or(0),
                    _ => json.next_skip()?,
                }
                next = json.next_key_bytes()?;
            }
            members.push(member);
            item = json.array_step()?;
        }
        Ok(())
    }

    #[inline]
    fn into_row(self, line: &[u8]) -> Result<Row, Fault> {
        fn whole_row<T: serde::de::DeserializeOwned>(line: &[u8]) -> Result<Box<T>, Fault> {
            json::typed(line).map_err(Fault::NotARow)
        }
        let phase = self.phase.ok_or_else(|| missing(key::PHASE))?;
        let rank = self.rank.map(u32::try_from).transpose().map_err(|_| expected(key::RANK, "below 2^32"))?;
        if rank.is_none() && matches!(phase.kind, RowKind::Span | RowKind::ChunkBegin | RowKind::ChunkEnd) {
            return Err(missing(key::RANK));
        }
        let body = match (phase.kind, self.cuda_ms.or(self.wall_ms)) {
            (RowKind::ChunkBegin, _) => Body::Begin { start_ns: self.host_start_ns.unwrap_or(0) },
            (RowKind::ChunkEnd, _) => Body::End { spans: self.spans },
            (RowKind::Open, _) => {
                Body::Open(Box::new(Open { is_front_end: rank.is_none(), ..*whole_row(line)? }))
            }
            (RowKind::Close, _) => Body::Close(whole_row(line)?),
            (RowKind::Idle, _) => Body::Idle(whole_row(line)?),
            (RowKind::Busy, _) => Body::Busy(whole_row(line)?),
            (RowKind::Gap, _) => Body::Gap(whole_row(line)?),
            (RowKind::Skip, _) => Body::Skip(whole_row(line)?),
            (RowKind::Pause, _) => Body::Pause { is_paused: true },
            (RowKind::Resume, _) => Body::Pause { is_paused: false },
            (RowKind::Request, _) => Body::Request(whole_row(line)?),
            (RowKind::Evidence, _) => Body::Evidence(evidence(line)?),
            (RowKind::Engine, _) => Body::Engine(whole_row(line)?),
            (RowKind::Clock, _) => whole_row(line).map_or(Body::Other, Body::Card),
            (RowKind::Unknown, _) => Body::Other,
            // Its fields are the user's, so odd ones cost only the planner's figures.
            (RowKind::Span, None) if phase.is_plan => Body::Note(phase.name, whole_row(line).ok()),
            (RowKind::Span, None) => Body::Note(phase.name, None),
            (RowKind::Span, Some(ms)) => {
                let is_cuda = self.cuda_ms.is_some();
                let span = Span {
                    key: PhaseKey::new(phase.name, if is_cuda { Clock::Cuda } else { Clock::Host }),
                    layer: self.layer,
                    group: self.group,
                    failed: self.failed,
                    is_after_chunk: self.is_after_chunk,
                    is_in_graph: self.is_in_graph,
                    is_synchronizing: phase.is_synchronizing,
                    event: self.event,
                    parent: self.parent,
                    thread: self.thread,
                    stream: self.stream,
                    host_start_ns: self.host_start_ns.unwrap_or(0),
                    wall_ms: self.wall_ms.unwrap_or(0.0),
                    ms,
                    start_ns: if is_cuda { self.cuda_start_ns } else { self.host_start_ns },
                };
                Body::Span(span, self.sizes)
            }
        };
        Ok(Row { rank, step: self.step, run: self.run, batch: self.batch, body })
    }
}

fn evidence(line: &[u8]) -> Result<Box<EvidenceRow>, Fault> {
    let row: Box<EvidenceRow> = json::typed(line).map_err(Fault::NotARow)?;
    let totals = row.unsampled.iter().flat_map(|chunk| [chunk.wall_ms, chunk.cuda_ms.unwrap_or(0.0)]);
    if totals.chain(row.evidence.times_ms().map(f64::from)).all(|ms| (0.0..=MAX_MS).contains(&ms)) {
        Ok(row)
    } else {
        Err(expected(phase::TRACE_CHUNK, "a row of times that are not negative"))
    }
}

fn is_size(key: &[u8]) -> bool {
    matches!(key, b"bytes" | b"elements") || key.ends_with(b"_bytes") || key.ends_with(b"_elements")
}
