//! Where the time went, by phase.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Clock, Recording, Span, Trace};

/// One phase on one clock, over all ranks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseSummary {
    /// The phase's name.
    pub phase: String,
    /// The clock behind every time here.
    pub clock: Clock,
    /// How many spans there are.
    pub count: usize,
    /// How many of them failed.
    pub failed: usize,
    /// Their time. A span inside another of the same phase is not added again.
    pub total_ms: f64,
    /// The part of their time that no child on the same clock covers.
    pub self_ms: f64,
    /// The median span.
    pub median_ms: f64,
    /// The 95th percentile.
    pub p95_ms: f64,
}

/// The value at `fraction` of sorted values, interpolated linearly. NaN if there are none.
pub fn percentile(sorted: &[f64], fraction: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let place = fraction * last as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// A span, and what it adds to its phase's figures.
pub(crate) struct Share<'a> {
    pub(crate) span: &'a Span,
    pub(crate) total_ms: f64,
    self_ms: f64,
}

pub(crate) fn shares(recording: &Recording) -> Vec<Share<'_>> {
    let (spans, parents) = (&recording.spans, recording.parents());
    let mut children = vec![Vec::new(); spans.len()];
    for (span, parent) in spans.iter().zip(&parents) {
        if let Some(parent) = parent.filter(|&parent| spans[parent].clock == span.clock) {
            children[parent].push(span);
        }
    }
    let share = |(place, span): (usize, _)| {
        let span: &Span = span;
        let mut ancestors = std::iter::successors(parents[place], |&parent| parents[parent]);
        let is_repeat =
            ancestors.any(|above| (&spans[above].phase, spans[above].clock) == (&span.phase, span.clock));
        let self_ms = (span.ms - covered_ms(span, &children[place])).max(0.0);
        Share { span, total_ms: if is_repeat { 0.0 } else { span.ms }, self_ms }
    };
    spans.iter().enumerate().map(share).collect()
}

/// How much of `parent` its children cover, counting overlaps once.
fn covered_ms(parent: &Span, children: &[&Span]) -> f64 {
    // These run one after another, and their durations are more exact than their starts.
    let is_in_line = |child: &&Span| {
        parent.clock == Clock::Cuda && (child.stream, child.thread) == (parent.stream, parent.thread)
    };
    let interval = |child: &&Span| {
        let start = (i128::from(child.start_ns?) - i128::from(parent.start_ns?)) as f64 / 1e6;
        Some((start.max(0.0), (start + child.ms).min(parent.ms)))
    };
    let intervals: Option<Vec<_>> = children.iter().map(interval).collect();
    let Some(mut intervals) = intervals.filter(|_| !children.iter().all(is_in_line)) else {
        return children.iter().map(|child| child.ms).sum();
    };
    intervals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut covered, mut reached) = (0.0, 0.0f64);
    for (start, end) in intervals {
        covered += (end - start.max(reached)).max(0.0);
        reached = reached.max(end);
    }
    covered
}

impl Trace {
    /// Costliest first.
    pub(crate) fn phases(&self) -> Vec<PhaseSummary> {
        let mut phases = BTreeMap::<_, Vec<Share>>::new();
        for share in self.recordings.iter().flat_map(shares) {
            phases.entry((share.span.clock, &*share.span.phase)).or_default().push(share);
        }
        let summarize = |((clock, phase), shares): ((Clock, &str), Vec<Share>)| {
            let mut times: Vec<_> = shares.iter().map(|share| share.span.ms).collect();
            times.sort_by(f64::total_cmp);
            PhaseSummary {
                phase: phase.into(),
                clock,
                count: shares.len(),
                failed: shares.iter().filter(|share| share.span.failed).count(),
                total_ms: shares.iter().map(|share| share.total_ms).sum(),
                self_ms: shares.iter().map(|share| share.self_ms).sum(),
                median_ms: percentile(&times, 0.5),
                p95_ms: percentile(&times, 0.95),
            }
        };
        let mut summaries: Vec<_> = phases.into_iter().map(summarize).collect();
        summaries.sort_by(|a, b| a.clock.cmp(&b.clock).then(b.total_ms.total_cmp(&a.total_ms)));
        summaries
    }
}
