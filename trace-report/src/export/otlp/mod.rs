//! Requests as OpenTelemetry spans. `spans` makes them, `resource` says where they come from, `messages` has
//! the protocol's types, and `encoding` its bodies.

pub(crate) mod encoding;
pub(crate) mod messages;
pub(crate) mod resource;
pub(crate) mod spans;

use std::io::{self, Write};

use crate::analysis::batches::batches;
use crate::analysis::requests::journey::journeys;
use crate::model::Trace;
use messages::Scope;
use resource::StatedResource;

/// One `ExportTraceServiceRequest` on one line. It is written a request at a time, since spans take far more memory
/// than the trace does.
pub(super) fn write(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let resource = StatedResource::from_environment().map_err(io::Error::other)?.of(trace);
    let journeys = journeys(trace, &batches(trace));
    if journeys.iter().any(|journey| journey.request.first_seen.is_none()) {
        let cause = "a span needs a time of day, and these rows have no trace.open or pt_time; export the engine's \
                     own files";
        return Err(io::Error::other(cause));
    }
    let resource = serde_json::to_string(&resource)?;
    let scope = serde_json::to_string(&Scope::ours())?;
    write!(out, r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{scope},"spans":["#)?;
    let mut separator = "";
    for journey in &journeys {
        let phases = spans::phase_totals(journey, |part| spans::chunk_phases(trace, part));
        for span in spans::of_request(journey, phases) {
            write!(out, "{separator}")?;
            serde_json::to_writer(&mut *out, &span)?;
            separator = ",";
        }
    }
    writeln!(out, "]}}]}}]}}")
}
