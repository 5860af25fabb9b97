//! Turns a line into a row. Keys that the reader has no use for are passed over.

use jiter::{Jiter, Peek};
use trace_runtime::__private::{FORMAT, RowKind, is_reserved_field};

use super::head::Head;
use super::values::*;
use crate::model::names::{Interner, Name};
use crate::model::{Clock, LayerId, PhaseKey};
use crate::row::json;
use crate::row::{Batch, Body, Fault, Member, Parsed, Row, Sizes, Span};
use crate::source::MAX_LINE_BYTES;

/// Some ranks may leave these before others have arrived.
const ONE_SIDED: [&[u8]; 6] = [b"broadcast", b"send", b"recv", b"scatter", b"gather", b"reduce"];

/// What a line's keys said.
#[derive(Default)]
struct Keys {
    phase: Option<(Name, Kind)>,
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
    layer: Option<LayerId>,
    group: Option<Name>,
    run: Option<Name>,
    spans: Option<u64>,
    format: Option<u64>,
    sizes: Sizes,
    batch: Option<Box<Batch>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Ordinary,
    CollectiveCall,
    Plan,
    Begin,
    End,
    Open,
    Close,
    Idle,
    Busy,
    Gap,
    Skip,
    Pause,
    Resume,
    OtherOwn,
}

impl Kind {
    #[inline]
    fn of(phase: &[u8]) -> Self {
        match phase {
            b"chunk.begin" => Self::Begin,
            b"chunk.end" => Self::End,
            b"indexer.plan" => Self::Plan,
            b"trace.open" => Self::Open,
            b"trace.close" => Self::Close,
            b"trace.idle" => Self::Idle,
            b"trace.busy" => Self::Busy,
            b"trace.gap" => Self::Gap,
            b"trace.skip" => Self::Skip,
            b"trace.pause" => Self::Pause,
            b"trace.resume" => Self::Resume,
            _ if phase.starts_with(b"trace.") => Self::OtherOwn,
            _ if phase.strip_prefix(b"collective.").is_some_and(|kind| !ONE_SIDED.contains(&kind)) => {
                Self::CollectiveCall
            }
            _ => Self::Ordinary,
        }
    }
}

/// `None` for a blank line.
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
    if outcome.is_err() || keys.format.is_some() {
        refuse_newer_format(line)?;
    }
    if let Err(fault) = outcome {
        keys = as_chunk_begin(line, names).ok_or(fault)?;
    }
    keys.into_row(line).map(Some)
}

/// A chunk's fields may be named like a span's keys, and hold anything.
#[cold]
fn as_chunk_begin(line: &[u8], names: &mut Interner<'_>) -> Option<Keys> {
    let mut row =
        json::object(line).ok().filter(|row| row.get("phase").is_some_and(|phase| phase == "chunk.begin"))?;
    row.retain(|key, _| key.starts_with("pt_") || is_reserved_field(key, RowKind::ChunkBegin));
    let mut keys = Keys::default();
    keys.read(serde_json::Value::from(row).to_string().as_bytes(), names).ok().map(|()| keys)
}

fn refuse_newer_format(line: &[u8]) -> Result<(), Fault> {
    let mentions_open = memchr::memmem::find(line, b"trace.open").is_some();
    let row = mentions_open.then(|| json::object(line).ok()).flatten().unwrap_or_default();
    match row.get("format").and_then(|format| format.as_u64()) {
        Some(format)
            if format > FORMAT.into() && row.get("phase").is_some_and(|phase| phase == "trace.open") =>
        {
            Err(Fault::NewerFormat(format))
        }
        _ => Ok(()),
    }
}

impl Keys {
    #[inline]
    fn read(&mut self, line: &[u8], names: &mut Interner<'_>) -> Result<(), Fault> {
        let rest = self.read_head(line, names);
        if rest == b"}" && self.phase.is_some() {
            return Ok(());
        }
        let outcome =
            self.read_rest(&mut Jiter::new(rest).with_allow_inf_nan(), rest.len() < line.len(), names);
        // Again from the start, so that the column in the message is right.
        outcome.or_else(|_| {
            Self::default()
                .read_rest(&mut Jiter::new(line).with_allow_inf_nan(), false, names)
                .and(Err(Fault::Torn))
        })
    }

    /// Reads as much as is spelt exactly as the recorder spells it, and returns the rest.
    #[inline(always)]
    fn read_head<'a>(&mut self, line: &'a [u8], names: &Interner<'_>) -> &'a [u8] {
        let Some((phase, mut head)) = Head::after_phase(line) else { return line };
        let Some(name) = names.known(phase) else { return line };
        self.phase = Some((name, Kind::of(phase)));
        self.rank = head.count(b",\"rank\":");
        self.step = head.count(b",\"step\":");
        self.event = head.count(b",\"event\":");
        self.parent = head.count(b",\"parent\":");
        self.thread = head.count(b",\"thread\":").unwrap_or(0);
        self.host_start_ns = head.count(b",\"host_start_ns\":");
        self.wall_ms = head.decimal(b",\"wall_ms\":");
        self.cuda_ms = head.decimal(b",\"cuda_ms\":");
        self.cuda_start_ns = head.count(b",\"cuda_start_ns\":");
        self.stream = head.count(b",\"stream\":").unwrap_or(0);
        let mut with_layer = Head(head.0);
        if let Some(layer) = with_layer.count(b",\"layer\":").and_then(|layer| layer.try_into().ok()) {
            (self.layer, head) = (Some(LayerId::Number(layer)), with_layer);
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
        while let Some(key) = next {
            match key {
                b"phase" => {
                    let phase = json.next_str()?;
                    self.phase =
                        Some((names.intern(phase).ok_or_else(too_many_names)?, Kind::of(phase.as_bytes())));
                }
                b"rank" => self.rank = count(json, "rank")?,
                b"step" | b"pt_step" => self.step = count(json, "step")?,
                b"event" => self.event = count(json, "event")?,
                b"parent" | b"pt_parent" => self.parent = count(json, "parent")?,
                b"thread" => self.thread = label(json, names)?,
                b"stream" => self.stream = label(json, names)?,
                b"host_start_ns" => self.host_start_ns = count(json, "host_start_ns")?,
                b"cuda_start_ns" => self.cuda_start_ns = count(json, "cuda_start_ns")?,
                b"wall_ms" => self.wall_ms = milliseconds(json, "wall_ms")?,
                b"cuda_ms" => self.cuda_ms = milliseconds(json, "cuda_ms")?,
                b"failed" => self.failed = matches!(scalar(json)?, Scalar::True | Scalar::Whole(1)),
                b"layer" => {
                    self.layer = match scalar(json)? {
                        Scalar::Whole(number) if let Ok(number) = number.try_into() => {
                            Some(LayerId::Number(number))
                        }
                        other => name(other, names)?.map(LayerId::Name),
                    }
                }
                b"group" => self.group = name(scalar(json)?, names)?,
                b"run" => self.run = name(scalar(json)?, names)?,
                b"spans" => self.spans = any_count(json)?,
                b"format" => self.format = any_count(json)?,
                b"members" => self.read_members(json)?,
                b"decode_tokens" => {
                    self.batch.get_or_insert_default().decode_tokens = any_count(json)?.unwrap_or(0)
                }
                b"decode_context_tokens" => {
                    self.batch.get_or_insert_default().decode_context_tokens = any_count(json)?.unwrap_or(0);
                }
                _ if is_size(key) => {
                    let field = names
                        .known(key)
                        .or_else(|| names.intern(&String::from_utf8_lossy(key)))
                        .ok_or_else(too_many_names)?;
                    self.sizes.extend(any_count(json)?.map(|size| (field, size as f64)));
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
                Err(expected("members", "a list"))
            };
        }
        let (members, mut item) = (&mut self.batch.get_or_insert_default().members, json.known_array()?);
        while item.is_some() {
            let (mut member, mut next) = (Member::default(), json.next_object_bytes()?);
            while let Some(key) = next {
                match key {
                    b"request" => member.request = json.next_str()?.into(),
                    b"chunk" => member.chunk = json.next_str()?.into(),
                    b"prefix_tokens" => member.prefix_tokens = count(json, "prefix_tokens")?.unwrap_or(0),
                    b"new_tokens" => member.new_tokens = count(json, "new_tokens")?.unwrap_or(0),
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
        fn own<T: serde::de::DeserializeOwned>(line: &[u8]) -> Result<Box<T>, Fault> {
            json::typed(line).map_err(Fault::NotARow)
        }
        let (phase, kind) = self.phase.ok_or_else(|| Fault::NotARow("it has no `phase`".into()))?;
        let rank = self.rank.ok_or_else(|| Fault::NotARow("it has no `rank`".into()))?;
        let rank = rank.try_into().map_err(|_| expected("rank", "below 2^32"))?;
        let body = match (kind, self.cuda_ms.or(self.wall_ms)) {
            (Kind::Begin, _) => Body::Begin,
            (Kind::End, _) => Body::End { spans: self.spans },
            (Kind::Open, _) => Body::Open(own(line)?),
            (Kind::Close, _) => Body::Close(own(line)?),
            (Kind::Idle, _) => Body::Idle(own(line)?),
            (Kind::Busy, _) => Body::Busy(own(line)?),
            (Kind::Gap, _) => Body::Gap(own(line)?),
            (Kind::Skip, _) => Body::Skip(own(line)?),
            (Kind::Pause | Kind::Resume, _) => Body::Pause(kind == Kind::Pause),
            (Kind::OtherOwn, _) => Body::Other,
            // Its fields are the user's, so odd ones cost only the planner's figures.
            (Kind::Plan, None) => Body::Note(phase, own(line).ok()),
            (_, None) => Body::Note(phase, None),
            (_, Some(ms)) => {
                let is_cuda = self.cuda_ms.is_some();
                let span = Span {
                    key: PhaseKey::new(phase, if is_cuda { Clock::Cuda } else { Clock::Host }),
                    layer: self.layer,
                    group: self.group,
                    failed: self.failed,
                    is_synchronizing: kind == Kind::CollectiveCall,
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

fn is_size(key: &[u8]) -> bool {
    matches!(key, b"bytes" | b"elements") || key.ends_with(b"_bytes") || key.ends_with(b"_elements")
}
