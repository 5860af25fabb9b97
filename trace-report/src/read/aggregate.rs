//! Turns a chunk's spans into totals in which no time is counted twice.

use foldhash::HashMap;

use super::flat;
use crate::model::{Chunk, Clock, CollectiveCall, Cost, LayerId, PhaseKey, PhaseStats};
use crate::row::Span;

/// The GPU was waiting for a span that it began this soon after the launch.
const PROMPT_NS: u64 = 200_000;

/// Memory that is used again for each chunk.
#[derive(Default)]
pub(super) struct Scratch {
    by_event: HashMap<u64, u32>,
    parents: Vec<Option<u32>>,
    nodes: Vec<Node>,
    order: Vec<(u64, u32)>,
    /// By key: how many spans of it enclose the one being visited, and its place among the costs.
    depths: Vec<u32>,
    cost_places: Vec<Option<u32>>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    first_child: Option<u32>,
    next_sibling: Option<u32>,
    is_visited: bool,
    /// Its children on the same clock: their times added up, and the part of it that they cover.
    children_ms: f64,
    covered_ms: f64,
    reached_ms: f64,
    may_overlap: bool,
    lacks_starts: bool,
}

pub(super) fn aggregate(
    spans: &mut [Span],
    cells: &mut HashMap<(PhaseKey, Option<LayerId>), PhaseStats>,
    chunk: &mut Chunk,
    scratch: &mut Scratch,
) {
    let total = spans.iter().position(|span| span.key.is_chunk_total());
    scratch.find_parents(spans, total);
    scratch.cover(spans);
    let (chunk_clock, mut costs) =
        (total.map(|total| spans[total].key.clock()), Vec::<(PhaseKey, u32, f64, f64)>::new());
    let mut cost_places = std::mem::take(&mut scratch.cost_places);
    scratch.walk(spans, |span, is_outermost, self_ms| {
        let total_ms = if is_outermost { span.ms } else { 0.0 };
        // Much faster than `entry` alone.
        let cell = match cells.get_mut(&(span.key, span.layer)) {
            Some(cell) => cell,
            None => cells.entry((span.key, span.layer)).or_default(),
        };
        // Doubling would waste as much memory as the times take.
        if cell.times.len() == cell.times.capacity() {
            cell.times.reserve_exact(4 + cell.times.len() / 4);
        }
        cell.times.push(span.ms);
        cell.failed += usize::from(span.failed);
        cell.total_ms += total_ms;
        cell.self_ms += self_ms;
        cell.in_chunks_ms += if chunk_clock == Some(span.key.clock()) { total_ms } else { 0.0 };
        if is_launch_bound(span) {
            cell.launch_bound += 1;
            cell.launch_bound_self_ms += self_ms;
        }
        let place = *grown(&mut cost_places, span.key).get_or_insert_with(|| {
            costs.push((span.key, 0, 0.0, 0.0));
            costs.len() as u32 - 1
        });
        let cost = &mut costs[place as usize];
        *cost = (span.key, cost.1 + 1, cost.2 + total_ms, cost.3 + self_ms);
    });
    costs.iter().for_each(|cost| cost_places[cost.0.index()] = None);
    scratch.cost_places = cost_places;

    let cost = |(key, count, total_ms, self_ms)| Cost {
        key,
        count,
        total_ms: total_ms as f32,
        self_ms: self_ms as f32,
    };
    chunk.costs = costs.into_iter().map(cost).collect();
    chunk.has_failed = total.is_some_and(|total| spans[total].failed);
    let events = || spans.iter().filter_map(|span| span.event);
    chunk.events = events().min().zip(events().max());
    chunk.collective_calls = collective_calls(spans);
}

fn grown<T: Default + Clone>(by_key: &mut Vec<T>, key: PhaseKey) -> &mut T {
    if by_key.len() <= key.index() {
        by_key.resize(key.index() + 1, T::default());
    }
    &mut by_key[key.index()]
}

/// Whether the GPU had nothing queued when the span began, and finished as soon as the host did.
fn is_launch_bound(span: &Span) -> bool {
    let had_no_backlog = match span.start_ns {
        Some(start_ns) => {
            start_ns.saturating_sub(span.host_start_ns) <= PROMPT_NS.max((span.ms * 1e5) as u64)
        }
        None => span.wall_ms <= 1.25 * span.ms,
    };
    span.key.clock() == Clock::Cuda && span.ms > 0.0 && span.wall_ms >= 0.9 * span.ms && had_no_backlog
}

fn collective_calls(spans: &[Span]) -> Box<[CollectiveCall]> {
    let mut spans: Vec<_> = spans.iter().filter(|span| span.is_synchronizing).collect();
    spans.sort_by_key(|span| span.host_start_ns);
    let meeting = |span: &Span| CollectiveCall {
        key: span.key,
        group: span.group,
        ms: span.ms as f32,
        end_ns: span.start_ns.map_or(0, |start_ns| start_ns.saturating_add((span.ms * 1e6) as u64)),
    };
    spans.into_iter().map(meeting).collect()
}

impl Scratch {
    fn find_parents(&mut self, spans: &[Span], total: Option<usize>) {
        self.parents.clear();
        if spans.iter().all(|span| span.parent.is_none()) {
            self.parents.resize(spans.len(), None);
            flat::infer_parents(spans, &mut self.parents);
        } else {
            // Clearing costs as much as the largest chunk that it has held.
            self.by_event.clear();
            self.by_event.shrink_to(4 * spans.len());
            self.by_event
                .extend(spans.iter().zip(0..).filter_map(|(span, place)| Some((span.event?, place))));
            self.parents.extend(spans.iter().map(|span| self.by_event.get(&span.parent?).copied()));
        }
        for (place, parent) in self.parents.iter_mut().enumerate() {
            *parent = parent.or(total.map(|total| total as u32)).filter(|_| Some(place) != total);
        }
    }

    /// Links each span to its parent, and works out how much of the parent its children cover.
    fn cover(&mut self, spans: &[Span]) {
        self.nodes.clear();
        self.nodes.resize(spans.len(), Node::default());
        self.order.clear();
        self.order.extend(spans.iter().zip(0..).map(|(span, place)| (span.start_ns.unwrap_or(0), place)));
        self.order.sort_unstable();
        for &(_, place) in &self.order {
            let Some(above) = self.parents[place as usize].map(|above| above as usize) else { continue };
            self.nodes[place as usize].next_sibling = self.nodes[above].first_child.replace(place);
            let (child, parent, node) = (&spans[place as usize], &spans[above], &mut self.nodes[above]);
            if child.key.clock() != parent.key.clock() {
                continue;
            }
            node.children_ms += child.ms;
            // On one stream they run one after another, and their durations are more exact than their starts.
            node.may_overlap |= parent.key.clock() == Clock::Host
                || (child.stream, child.thread) != (parent.stream, parent.thread);
            let Some((start_ns, parent_start_ns)) = child.start_ns.zip(parent.start_ns) else {
                node.lacks_starts = true;
                continue;
            };
            let start = start_ns.wrapping_sub(parent_start_ns) as i64 as f64 / 1e6;
            let end = (start + child.ms).min(parent.ms);
            node.covered_ms += (end - start.max(node.reached_ms)).max(0.0);
            node.reached_ms = node.reached_ms.max(end);
        }
    }

    /// Visits each span after its parent, with whether none of its own phase encloses it, and its self time.
    fn walk(&mut self, spans: &mut [Span], mut visit: impl FnMut(&Span, bool, f64)) {
        let roots = (0..spans.len()).filter(|&place| self.parents[place].is_none());
        let mut path: Vec<usize> = Vec::new();
        // In a damaged trace, parents may form a circle that no root leads to.
        for root in roots.chain(0..spans.len()) {
            let mut next = Some(root);
            loop {
                if let Some(place) = next.filter(|&place| !self.nodes[place].is_visited) {
                    spans[place].layer = spans[place].layer.or_else(|| spans[*path.last()?].layer);
                    let (span, node) = (&spans[place], &mut self.nodes[place]);
                    let covered = if node.may_overlap && !node.lacks_starts {
                        node.covered_ms
                    } else {
                        node.children_ms
                    };
                    let depth = grown(&mut self.depths, span.key);
                    visit(span, *depth == 0, (span.ms - covered).max(0.0));
                    (*depth, node.is_visited) = (*depth + 1, true);
                    next = node.first_child.map(|child| child as usize);
                    path.push(place);
                } else if let Some(done) = path.pop() {
                    self.depths[spans[done].key.index()] -= 1;
                    next = self.nodes[done]
                        .next_sibling
                        .map(|sibling| sibling as usize)
                        .filter(|_| !path.is_empty());
                } else {
                    break;
                }
            }
        }
    }
}
