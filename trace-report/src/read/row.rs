//! One line of a trace. Keys that the reader has no use for are passed over.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, NumberAny, NumberInt, Peek};
use smallvec::SmallVec;
use trace_runtime::__private::FORMAT;

use super::own_rows::{self, Close, Gap, Open, Skip};
use super::source::MOST_LINE_BYTES;
use crate::model::{Clock, Key, LayerId};
use crate::names::{Interner, MOST_NAME_BYTES, MOST_NAMES, Name};
use crate::plans::Plan;

/// Thirty years. Below it, no sum overflows.
const MOST_MS: f64 = 1e12;
/// Some ranks may leave these before others have arrived.
const ONE_SIDED: [&str; 6] = ["broadcast", "send", "recv", "scatter", "gather", "reduce"];

pub(crate) type Parsed = Result<Option<Row>, Fault>;

pub(crate) enum Fault {
    Torn,
    NotARow(String),
    NewerFormat(u64),
    PastLimit(String),
}

pub(crate) struct Row {
    pub(crate) rank: u32,
    pub(crate) step: Option<u64>,
    pub(crate) run: Option<Name>,
    pub(crate) batch: Option<Box<Batch>>,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Span(Span, Sizes),
    Note(Name, Option<Box<Plan>>),
    Begin,
    End { spans: Option<u64> },
    Open(Box<Open>),
    Close(Box<Close>),
    Gap(Box<Gap>),
    Skip(Box<Skip>),
    Pause(bool),
    Other,
}

/// A span's fields that count bytes or elements.
pub(crate) type Sizes = SmallVec<[(Name, f64); 2]>;

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) key: Key,
    pub(crate) layer: Option<LayerId>,
    pub(crate) group: Option<Name>,
    pub(crate) failed: bool,
    /// Whether it is a collective that all ranks leave together.
    pub(crate) is_meeting: bool,
    pub(crate) event: Option<u64>,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: u64,
    pub(crate) stream: u64,
    pub(crate) host_start_ns: u64,
    pub(crate) wall_ms: f64,
    /// Its time and start on its own clock.
    pub(crate) ms: f64,
    pub(crate) start_ns: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) members: Vec<Member>,
    pub(crate) decode_tokens: u64,
    pub(crate) decode_context_tokens: u64,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub(crate) request: String,
    chunk: String,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
}

/// What names a chunk on every rank.
pub(crate) fn identity(members: &[Member]) -> String {
    let id = |member: &Member| match &*member.chunk {
        "" => format!("{}:{}:{}", member.request, member.prefix_tokens, member.new_tokens),
        chunk => chunk.into(),
    };
    members.iter().map(id).collect::<Vec<_>>().join(" ")
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => Self::Torn,
            JiterErrorType::JsonError(RecursionLimitExceeded) => {
                Self::PastLimit("values may nest 200 deep".into())
            }
            cause => Self::NotARow(format!("{cause} at column {}", error.index + 1)),
        }
    }
}

#[cold]
fn too_many_names() -> Fault {
    Fault::PastLimit(format!(
        "a trace may have {MOST_NAMES} distinct phases and layer names, of {MOST_NAME_BYTES} bytes each; put what \
         varies in a field"
    ))
}

#[cold]
fn expected(key: &str, what: &str) -> Fault {
    Fault::NotARow(format!("`{key}` is not {what}"))
}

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
    Meeting,
    Plan,
    Begin,
    End,
    Open,
    Close,
    Gap,
    Skip,
    Pause,
    Resume,
    OtherOwn,
}

impl Kind {
    fn of(phase: &str) -> Self {
        match phase {
            "chunk.begin" => Self::Begin,
            "chunk.end" => Self::End,
            "indexer.plan" => Self::Plan,
            "trace.open" => Self::Open,
            "trace.close" => Self::Close,
            "trace.gap" => Self::Gap,
            "trace.skip" => Self::Skip,
            "trace.pause" => Self::Pause,
            "trace.resume" => Self::Resume,
            _ if phase.starts_with("trace.") => Self::OtherOwn,
            _ if phase.strip_prefix("collective.").is_some_and(|kind| !ONE_SIDED.contains(&kind)) => {
                Self::Meeting
            }
            _ => Self::Ordinary,
        }
    }
}

/// `None` for a blank line.
pub(crate) fn parse(line: &[u8], names: &mut Interner<'_>) -> Parsed {
    if line.len() > MOST_LINE_BYTES {
        return Err(Fault::PastLimit(format!(
            "a line may have {} MiB; give one JSON row a line",
            MOST_LINE_BYTES >> 20
        )));
    }
    let line = line.trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let mut keys = Keys::default();
    let outcome = keys.read(&mut Jiter::new(line).with_allow_inf_nan(), names);
    // A later format may have changed everything but its number.
    if outcome.is_err() || keys.format.is_some() {
        refuse_newer_format(line)?;
    }
    outcome?;
    keys.into_row(line).map(Some)
}

fn refuse_newer_format(line: &[u8]) -> Result<(), Fault> {
    let mentions_open = memchr::memmem::find(line, b"trace.open").is_some();
    let row = mentions_open.then(|| own_rows::object(line).ok()).flatten().unwrap_or_default();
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
    fn read(&mut self, json: &mut Jiter<'_>, names: &mut Interner<'_>) -> Result<(), Fault> {
        let mut next = json.next_object_bytes()?;
        while let Some(key) = next {
            match key {
                b"phase" => {
                    let phase = json.next_str()?;
                    self.phase = Some((names.intern(phase).ok_or_else(too_many_names)?, Kind::of(phase)));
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
                    let field = names.intern(&String::from_utf8_lossy(key)).ok_or_else(too_many_names)?;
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
            own_rows::typed(line).map_err(Fault::NotARow)
        }
        let (phase, kind) = self.phase.ok_or_else(|| Fault::NotARow("it has no `phase`".into()))?;
        let rank = self.rank.ok_or_else(|| Fault::NotARow("it has no `rank`".into()))?;
        let rank = rank.try_into().map_err(|_| expected("rank", "below 2^32"))?;
        let body = match (kind, self.cuda_ms.or(self.wall_ms)) {
            (Kind::Begin, _) => Body::Begin,
            (Kind::End, _) => Body::End { spans: self.spans },
            (Kind::Open, _) => Body::Open(own(line)?),
            (Kind::Close, _) => Body::Close(own(line)?),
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
                    key: Key::new(phase, if is_cuda { Clock::Cuda } else { Clock::Host }),
                    layer: self.layer,
                    group: self.group,
                    failed: self.failed,
                    is_meeting: kind == Kind::Meeting,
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

enum Scalar<'a> {
    /// Null, or the NaN that Python writes for one.
    Absent,
    Whole(i64),
    Fraction(f64),
    Text(&'a str),
    True,
    Other,
}

#[inline(always)]
fn scalar<'a>(json: &'a mut Jiter<'_>) -> Result<Scalar<'a>, Fault> {
    Ok(match json.peek()? {
        peek if peek.is_num() => match json.known_number(peek)? {
            NumberAny::Int(NumberInt::Int(number)) => Scalar::Whole(number),
            NumberAny::Int(NumberInt::BigInt(number)) => match i64::try_from(&number) {
                Ok(number) => Scalar::Whole(number),
                Err(_) => Scalar::Fraction(NumberInt::BigInt(number).into()),
            },
            NumberAny::Float(number) if !number.is_finite() => Scalar::Absent,
            NumberAny::Float(number) if number as i64 as f64 == number => Scalar::Whole(number as i64),
            NumberAny::Float(number) => Scalar::Fraction(number),
        },
        Peek::String => Scalar::Text(json.known_str()?),
        peek => {
            json.known_skip(peek)?;
            match peek {
                Peek::Null => Scalar::Absent,
                Peek::True => Scalar::True,
                _ => Scalar::Other,
            }
        }
    })
}

#[inline(always)]
fn count(json: &mut Jiter<'_>, key: &str) -> Result<Option<u64>, Fault> {
    match scalar(json)? {
        Scalar::Whole(number @ 0..) => Ok(Some(number as u64)),
        Scalar::Absent => Ok(None),
        _ => Err(expected(key, "a whole number that is not negative")),
    }
}

/// For a key that a user's field may have too.
fn any_count(json: &mut Jiter<'_>) -> Result<Option<u64>, Fault> {
    Ok(if let Scalar::Whole(number) = scalar(json)? { number.try_into().ok() } else { None })
}

#[inline(always)]
fn milliseconds(json: &mut Jiter<'_>, key: &str) -> Result<Option<f64>, Fault> {
    let ms = match json.peek()? {
        peek if peek.is_num() => json.known_float(peek)?,
        _ if matches!(scalar(json)?, Scalar::Absent) => f64::NAN,
        _ => -1.0,
    };
    match ms {
        0.0..=MOST_MS => Ok(Some(ms)),
        _ if !ms.is_finite() => Ok(None),
        _ => Err(expected(key, "a time in milliseconds")),
    }
}

/// Tells one thread or stream from another, however the tracer names them.
#[inline(always)]
fn label(json: &mut Jiter<'_>, names: &mut Interner<'_>) -> Result<u64, Fault> {
    match scalar(json)? {
        Scalar::Whole(number) => Ok(number as u64),
        other => Ok(name(other, names)?.map_or(0, |name| !u64::from(name.0))),
    }
}

fn name(value: Scalar<'_>, names: &mut Interner<'_>) -> Result<Option<Name>, Fault> {
    let name = match value {
        Scalar::Text(text) => names.intern(text),
        Scalar::Whole(number) => names.intern(&number.to_string()),
        Scalar::Fraction(number) => names.intern(&number.to_string()),
        _ => return Ok(None),
    };
    name.map(Some).ok_or_else(too_many_names)
}
