//! Works out what flat rows leave unsaid: their step and their parent.

use std::collections::HashMap;

use crate::model::Recording;

/// Numbers each recording's chunks by their members, which flat rows repeat.
#[derive(Default)]
pub(crate) struct Steps(HashMap<(usize, String), u64>);

impl Steps {
    pub(crate) fn number(&mut self, recording: usize, identity: &str) -> Option<u64> {
        let next = self.0.len() as u64;
        (!identity.is_empty()).then(|| *self.0.entry((recording, identity.into())).or_insert(next))
    }
}

/// A span's parent is the innermost span of its thread whose host interval holds its own.
pub(crate) fn infer_parents(recording: &mut Recording) {
    let spans = &mut recording.spans;
    spans.sort_by(|a, b| {
        (a.thread, a.host_start_ns).cmp(&(b.thread, b.host_start_ns)).then(b.wall_ms.total_cmp(&a.wall_ms))
    });
    let mut open: Vec<(Option<u64>, f64, Option<u64>)> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for span in spans {
        let (start, end) = (span.host_start_ns as f64, span.host_start_ns as f64 + span.wall_ms * 1e6);
        // Times are rounded, so a child may seem to outlast its parent by a little.
        while open
            .pop_if(|(thread, until, _)| *thread != span.thread || *until <= start || *until + 1000.0 < end)
            .is_some()
        {}
        span.parent = open.last().and_then(|(.., event)| *event);
        // A repeated number cannot name a parent.
        span.event.take_if(|event| !seen.insert(*event));
        open.push((span.thread, end, span.event));
    }
}
