//! Makes a request's span, which lasts until its first token, with a child for each stretch of it.

use std::collections::BTreeMap;
use std::ops::Range;

use sha2::{Digest, Sha256};

use super::messages::{KeyValue, Span, Status, Value};
use crate::analysis::batches;
use crate::analysis::requests::journey::Journey;
use crate::analysis::requests::{Part, Request, RequestState};
use crate::model::Trace;

/// A request with more stretches has no children for its chunks, or for the times between them.
const MAX_CHILDREN: usize = 64;
/// Receivers commonly take 128 attributes. The costliest phases are kept.
const MAX_PHASES: usize = 96;

const KIND_INTERNAL: i32 = 1;
const KIND_SERVER: i32 = 2;
const STATUS_ERROR: i32 = 2;
const SAMPLED: u32 = 0x1;
const HAS_IS_REMOTE: u32 = 0x100;
const IS_REMOTE: u32 = 0x200;

/// A part's name in spans and metrics.
pub fn part_name(part: Part) -> &'static str {
    match part {
        Part::FrontEnd => "frontend",
        Part::Queue => "queue",
        Part::KvWait => "kv_wait",
        Part::Compute => "compute",
        Part::BetweenChunks => "between_chunks",
        Part::Sampling => "sampling",
    }
}

/// Each phase's milliseconds in one rank's chunk. `None` unless all its spans were read.
pub(crate) fn chunk_phases<'a>(trace: &'a Trace, part: batches::Part<'_>) -> Option<Vec<(&'a str, f32)>> {
    let costs = part.costs().filter(|cost| !cost.key.is_chunk_total() && trace.shows(cost.key));
    let phases = costs.map(|cost| (trace.phase(cost.key), cost.total_ms));
    (part.chunk.is_whole && part.chunk.is_selected).then(|| phases.collect())
}

/// Over the request's chunks, costliest first. It is empty if one of them is missing, since a part of a sum would
/// read as the whole.
pub(crate) fn phase_totals<'a>(
    journey: &Journey<'_>,
    phases_of: impl Fn(batches::Part<'_>) -> Option<Vec<(&'a str, f32)>>,
) -> Vec<(&'a str, f64)> {
    if journey.request.parts.compute_ms.is_none() {
        return Vec::new();
    }
    let mut totals = BTreeMap::<_, f64>::new();
    for &part in &journey.chunks {
        let Some(phases) = phases_of(part) else { return Vec::new() };
        for (phase, ms) in phases {
            *totals.entry(phase).or_default() += f64::from(ms);
        }
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    totals.truncate(MAX_PHASES);
    totals
}

/// The request's own span comes first. The ids follow from the request, so every export gives it the same ones.
pub(crate) fn of_request(journey: &Journey<'_>, phases: Vec<(&str, f64)>) -> Vec<Span> {
    let request = &journey.request;
    let seed = format!("{}:{}", request.request, journey.host_ns(journey.ns.start));
    let id = |purpose: &str, bytes: usize| Sha256::digest(format!("{seed}:{purpose}"))[..bytes].to_vec();
    let caller = journey.traceparent.and_then(Caller::parse);
    let trace_id = caller.as_ref().map_or_else(|| id("trace", 16), |caller| caller.trace_id.into());
    let flags = HAS_IS_REMOTE | caller.as_ref().map_or(SAMPLED, |caller| caller.flags.into());
    let span = |name: &str, span_id: Vec<u8>, ns: &Range<u64>| Span {
        trace_id: trace_id.clone(),
        span_id,
        flags,
        name: name.into(),
        kind: KIND_INTERNAL,
        start_time_unix_nano: ns.start,
        end_time_unix_nano: ns.end,
        ..Span::default()
    };

    let mut own = span("request", id("request", 8), &journey.ns);
    own.kind = KIND_SERVER;
    own.attributes = attributes(request, phases);
    if let Some(caller) = &caller {
        own.parent_span_id = caller.span_id.into();
        own.flags |= IS_REMOTE;
    }
    if request.state == RequestState::Aborted && !request.had_first_token {
        own.status = Some(Status { message: "aborted before its first token".into(), code: STATUS_ERROR });
    }

    let mut stretches = Vec::from_iter(&request.stretches);
    if stretches.len() > MAX_CHILDREN {
        stretches.retain(|stretch| !matches!(stretch.part, Part::Compute | Part::BetweenChunks));
        stretches.truncate(MAX_CHILDREN);
    }
    let parent_span_id = own.span_id.clone();
    let mut spans = vec![own];
    for (number, stretch) in stretches.into_iter().enumerate() {
        let child = span(part_name(stretch.part), id(&number.to_string(), 8), &stretch.ns);
        spans.push(Span { parent_span_id: parent_span_id.clone(), ..child });
    }
    spans
}

/// Whatever was not recorded is left out.
fn attributes(request: &Request, phases: Vec<(&str, f64)>) -> Vec<KeyValue> {
    let count = |count: Option<u64>| count?.try_into().ok().map(Value::Integer);
    let figures = [
        ("request", Some(Value::Text(request.request.clone()))),
        ("had_first_token", Some(Value::Flag(request.had_first_token))),
        ("ttft_ms", request.ttft_ms.map(Value::Number)),
        ("elapsed_ms", request.elapsed_ms.map(Value::Number)),
        ("prompt_tokens", count(request.prompt_tokens)),
        ("cached_tokens", count(request.cached_tokens)),
        ("computed_tokens", count(request.computed_tokens)),
        ("uses", count(Some(request.uses as u64).filter(|uses| *uses > 1))),
    ];
    let figures = figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let parts =
        request.parts.recorded().map(|(part, ms)| (format!("{}_ms", part_name(part)), Value::Number(ms)));
    let phases = phases.into_iter().map(|(phase, ms)| (format!("phase_ms.{phase}"), Value::Number(ms)));
    let all = figures.chain(parts).chain(phases);
    all.map(|(name, value)| KeyValue::new(format!("prefill_trace.{name}"), value)).collect()
}

/// What a `traceparent` header says.
struct Caller {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
}

impl Caller {
    /// W3C Trace Context forbids the version `ff`, and ids of all zeros.
    fn parse(header: &str) -> Option<Self> {
        let parts: Vec<_> = header.split('-').collect();
        let [version, trace_id, span_id, flags] = parts[..] else { return None };
        let trace_id = u128::from_str_radix(trace_id, 16).ok()?;
        let span_id = u64::from_str_radix(span_id, 16).ok()?;
        let flags = u8::from_str_radix(flags, 16).ok()?;
        let is_valid = version != "ff" && trace_id != 0 && span_id != 0;
        is_valid.then(|| Self { trace_id: trace_id.to_be_bytes(), span_id: span_id.to_be_bytes(), flags })
    }
}
