//! Turns a chunk's spans into totals in which no time is counted twice.

use std::cmp::Reverse;

use super::span_tree::{ByKey, SpanTree, Visit};
use crate::model::{
    Chunk, Clock, CollectiveCall, Cost, Failure, LayerCost, LayerId, PhaseKey, PhaseStats, StatsByPhase,
};
use crate::row::Span;

/// The GPU was waiting for a span that it began this soon after the launch.
const IDLE_GPU_DELAY_NS: u64 = 200_000;

/// Memory that is used again for each chunk.
#[derive(Default)]
pub(super) struct Scratch {
    tree: SpanTree,
    sums: Vec<CostSum>,
    /// Where each phase is among `sums`.
    sum_indices: ByKey<Option<u32>>,
}

/// A [`Cost`] while it is added up.
struct CostSum {
    key: PhaseKey,
    count: u32,
    total_ms: f64,
    self_ms: f64,
    dry_ms: f64,
    longest: (f32, Option<LayerId>),
}

/// Adds the spans to their recording's `stats`, and gives `chunk` its own totals.
pub(super) fn aggregate(
    spans: &mut [Span],
    stats: &mut StatsByPhase,
    chunk: &mut Chunk,
    keeps_layer_costs: bool,
    scratch: &mut Scratch,
) {
    let Scratch { tree, sums, sum_indices } = scratch;
    let total = spans.iter().position(|span| span.key.is_chunk_total());
    let chunk_clock = total.map(|total| spans[total].key.clock());
    tree.rebuild(spans, total);
    let mut layer_costs = Vec::new();
    tree.walk(spans, |Visit { span, is_outermost, self_ms, dry_ms, is_uncovered }| {
        if keeps_layer_costs {
            layer_costs.push(LayerCost { key: span.key, layer: span.layer, self_ms: self_ms as f32 });
        }
        let total_ms = if is_outermost { span.ms } else { 0.0 };
        // Much faster than `entry` alone.
        let stats = match stats.get_mut(&(span.key, span.layer)) {
            Some(stats) => stats,
            None => stats.entry((span.key, span.layer)).or_default(),
        };
        add_span(stats, span, total_ms, self_ms);
        if chunk_clock == Some(span.key.clock()) {
            stats.in_chunks_ms += total_ms;
            if is_uncovered {
                stats.uncovered_ms += self_ms;
            }
        }

        let index = *sum_indices.entry(span.key).get_or_insert(sums.len() as u32) as usize;
        if index == sums.len() {
            sums.push(CostSum {
                key: span.key,
                count: 0,
                total_ms: 0.0,
                self_ms: 0.0,
                dry_ms: 0.0,
                longest: (0.0, None),
            });
        }
        let sum = &mut sums[index];
        sum.count += 1;
        sum.total_ms += total_ms;
        sum.self_ms += self_ms;
        if self_ms as f32 > sum.longest.0 {
            sum.longest = (self_ms as f32, span.layer);
        }
        sum.dry_ms +=
            dry_ms.unwrap_or_else(|| if is_launch_bound(span) { self_ms } else { 0.0 }).min(self_ms);
    });
    for sum in sums.iter() {
        *sum_indices.entry(sum.key) = None;
    }

    let cost = |sum: CostSum| Cost {
        key: sum.key,
        count: sum.count,
        total_ms: sum.total_ms as f32,
        self_ms: sum.self_ms as f32,
        dry_ms: sum.dry_ms as f32,
        longest: sum.longest,
    };
    chunk.costs = sums.drain(..).map(cost).collect();
    chunk.has_failed = total.is_some_and(|total| spans[total].failed);
    chunk.failure = failure(spans, chunk.has_failed);
    chunk.layer_costs = layer_costs.into();
    let events = spans.iter().filter_map(|span| span.event);
    chunk.events = events.clone().min().zip(events.max());
    chunk.collective_calls = collective_calls(spans);
}

#[inline]
fn add_span(stats: &mut PhaseStats, span: &Span, total_ms: f64, self_ms: f64) {
    stats.times.push(span.ms);
    stats.failed += usize::from(span.failed);
    stats.total_ms += total_ms;
    stats.self_ms += self_ms;
    if is_launch_bound(span) {
        stats.launch_bound += 1;
        stats.launch_bound_self_ms += self_ms;
    }
}

/// Whether the GPU had nothing queued when the span began, and finished as soon as the host did.
fn is_launch_bound(span: &Span) -> bool {
    let had_no_backlog = match span.start_ns {
        Some(start_ns) => {
            let tenth_of_span_ns = (span.ms * 1e5) as u64;
            start_ns.saturating_sub(span.host_start_ns) <= IDLE_GPU_DELAY_NS.max(tenth_of_span_ns)
        }
        None => span.wall_ms <= 1.25 * span.ms,
    };
    span.key.clock() == Clock::Cuda && span.ms > 0.0 && span.wall_ms >= 0.9 * span.ms && had_no_backlog
}

/// An error fails every span that it passes through, the innermost first.
fn failure(spans: &[Span], has_chunk_failed: bool) -> Option<Box<Failure>> {
    let failed = spans.iter().filter(|span| span.failed);
    let depth = |span: &Span| (!span.key.is_chunk_total(), span.host_start_ns, span.event);
    let innermost = if has_chunk_failed {
        // Earlier errors were caught.
        failed.max_by_key(|span| depth(span))
    } else {
        failed.min_by_key(|span| (span.host_end_ns(), Reverse(depth(span))))
    }?;
    Some(Box::new(Failure { key: innermost.key, layer: innermost.layer, at_ns: innermost.host_end_ns() }))
}

fn collective_calls(spans: &[Span]) -> Box<[CollectiveCall]> {
    let mut spans: Vec<_> = spans.iter().filter(|span| span.is_synchronizing).collect();
    // Those in a graph all have their replay's start, and are numbered as they ran.
    spans.sort_by_key(|span| (span.host_start_ns, span.event.filter(|_| span.is_in_graph)));
    let call = |span: &Span| CollectiveCall {
        key: span.key,
        group: span.group,
        ms: span.ms as f32,
        end_ns: span.end_ns().unwrap_or(0),
    };
    spans.into_iter().map(call).collect()
}
