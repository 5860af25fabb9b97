//! Reads a `torch.profiler` file from start to end, and hands its events to a `Timeline`.

use std::collections::BTreeSet;

use jiter::Jiter;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::event::{Event, text};
use super::flaw::Flaw;
use super::json_stream::JsonStream;
use super::timeline::Timeline;
use crate::source::Blocks;

/// What a file says beside its events.
#[derive(Default)]
pub(super) struct Header {
    /// Only a capture's files have it.
    pub(super) capture: Option<CapturedChunk>,
    pub(super) distributed_rank: Option<u32>,
    /// The Unix time that its events' times count from.
    pub(super) base_ns: i64,
}

#[derive(Deserialize)]
pub(super) struct CapturedChunk {
    pub(super) rank: u32,
    pub(super) host: String,
    pub(super) pid: u64,
    pub(super) step: u64,
    /// The names of the ranges that are our spans.
    pub(super) phases: BTreeSet<String>,
}

#[derive(Deserialize)]
struct DistributedInfo {
    rank: u32,
}

pub(super) fn parse(blocks: Blocks, timeline: &mut Timeline) -> Result<Header, Flaw> {
    let mut json = JsonStream::new(blocks)?;
    let mut header = Header::default();
    match json.peek()? {
        None => return Err(Flaw::CutShort(0)),
        Some(b'[') => read_events(&mut json, timeline)?,
        Some(b'{') => read_object(&mut json, &mut header, timeline)?,
        Some(_) => return Err(Flaw::NoTrace("it is not JSON")),
    }
    json.finish()?;
    Ok(header)
}

fn read_object(json: &mut JsonStream, header: &mut Header, timeline: &mut Timeline) -> Result<(), Flaw> {
    let mut has_events = false;
    let mut has_phase = false;
    json.expect(b'{')?;
    json.for_each_entry(b'}', |json| {
        let key = json.value(|json| json.next_bytes().map(<[u8]>::to_vec))?;
        json.expect(b':')?;
        match &key[..] {
            b"traceEvents" if json.peek()? == Some(b'[') => {
                has_events = true;
                read_events(json, timeline)?;
            }
            b"prefillTrace" => header.capture = typed(json)?,
            b"distributedInfo" => {
                header.distributed_rank = typed(json)?.map(|info: DistributedInfo| info.rank)
            }
            b"baseTimeNanoseconds" => header.base_ns = typed(json)?.unwrap_or(0),
            _ => {
                has_phase |= key == b"phase";
                json.value(|json| json.next_skip())?;
            }
        }
        Ok(())
    })?;
    match (has_events, has_phase) {
        (true, _) => Ok(()),
        (false, true) => Err(Flaw::NoTrace("it has rows of spans, which `prefill-trace report` reads")),
        (false, false) => Err(Flaw::NoTrace("it has no `traceEvents`")),
    }
}

/// `None` if the value is of another shape.
fn typed<T: DeserializeOwned>(json: &mut JsonStream) -> Result<Option<T>, Flaw> {
    json.value(|json: &mut Jiter<'_>| Ok(serde_json::from_slice(text(json)?).ok()))
}

fn read_events(json: &mut JsonStream, timeline: &mut Timeline) -> Result<(), Flaw> {
    let mut event = Event::default();
    json.expect(b'[')?;
    json.for_each_entry(b']', |json| {
        json.value(|json| event.read(json))?;
        timeline.add(&event)
    })
}
