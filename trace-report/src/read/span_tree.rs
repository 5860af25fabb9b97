//! A chunk's spans as a tree, in which each has its self time: the part that no child covers.

use foldhash::HashMap;

use super::flat;
use crate::model::{Clock, PhaseKey};
use crate::row::Span;

/// Its memory is used again for each chunk. Nodes have the indices of their spans.
#[derive(Default)]
pub(super) struct SpanTree {
    by_event: HashMap<u64, u32>,
    parents: Vec<Option<u32>>,
    nodes: Vec<Node>,
    by_start: Vec<(u64, u32)>,
    /// How many spans of each phase enclose the one being visited.
    depths: ByKey<u32>,
}

/// A table that grows to hold any phase key.
#[derive(Default)]
pub(super) struct ByKey<T>(Vec<T>);

impl<T: Default + Clone> ByKey<T> {
    pub(super) fn entry(&mut self, key: PhaseKey) -> &mut T {
        if self.0.len() <= key.index() {
            self.0.resize(key.index() + 1, T::default());
        }
        &mut self.0[key.index()]
    }
}

/// Only children on a span's own clock count towards these times.
#[derive(Clone, Copy, Default)]
struct Node {
    first_child: Option<u32>,
    next_sibling: Option<u32>,
    is_visited: bool,
    is_uncovered: bool,
    /// Their times, added up.
    children_ms: f64,
    /// The length of the union of their intervals.
    union_ms: f64,
    /// Where that union ends so far, from the span's start.
    union_end_ms: f64,
    /// When the GPU finished the latest child, and the time before that in which it had caught up with the host.
    latest_end_ns: u64,
    dry_ns: u64,
    children_may_overlap: bool,
    lacks_starts: bool,
}

impl Node {
    /// Children must come in order of starting.
    fn add_child(&mut self, parent: &Span, child: &Span) {
        if child.key.clock() != parent.key.clock() {
            return;
        }
        self.children_ms += child.ms;
        // On one stream they run one after another, and their durations are more exact than their starts. A graph's
        // branches all have their replay's stream.
        self.children_may_overlap |= parent.key.clock() == Clock::Host
            || child.is_in_graph
            || (child.stream, child.thread) != (parent.stream, parent.thread);
        let Some((start_ns, parent_start_ns)) = child.start_ns.zip(parent.start_ns) else {
            self.lacks_starts = true;
            return;
        };
        if parent.key.clock() == Clock::Cuda && child.stream == parent.stream && !child.is_in_graph {
            self.dry_ns = self.dry_until(parent_start_ns, child.host_start_ns.min(start_ns));
            self.latest_end_ns = self.latest_end_ns.max(child.end_ns().unwrap_or(0));
        }
        let start_ms = start_ns.wrapping_sub(parent_start_ns) as i64 as f64 / 1e6;
        let end_ms = (start_ms + child.ms).min(parent.ms);
        self.union_ms += (end_ms - start_ms.max(self.union_end_ms)).max(0.0);
        self.union_end_ms = self.union_end_ms.max(end_ms);
    }

    /// Adds the time from when the GPU had finished all before it until the host came to its next event.
    fn dry_until(&self, start_ns: u64, event_ns: u64) -> u64 {
        self.dry_ns.saturating_add(event_ns.saturating_sub(self.latest_end_ns.max(start_ns)))
    }

    /// `None` if the rows do not say when the GPU ran the span.
    fn dry_ms(&self, span: &Span) -> Option<f64> {
        let end_ns = span.host_end_ns().min(span.end_ns()?);
        Some(self.dry_until(span.start_ns?, end_ns) as f64 / 1e6)
    }

    fn covered_ms(&self) -> f64 {
        if self.children_may_overlap && !self.lacks_starts { self.union_ms } else { self.children_ms }
    }
}

pub(super) struct Visit<'a> {
    pub(super) span: &'a Span,
    /// Whether no span of its own phase encloses it.
    pub(super) is_outermost: bool,
    pub(super) self_ms: f64,
    /// On the GPU's clock, the part of that in which the GPU had caught up with the host.
    pub(super) dry_ms: Option<f64>,
    /// Whether it and every span around it only hold other work.
    pub(super) is_uncovered: bool,
}

impl SpanTree {
    /// `total` is the index of `chunk.total`, which becomes the parent of every span that has none.
    pub(super) fn rebuild(&mut self, spans: &[Span], total: Option<usize>) {
        self.find_parents(spans);
        if let Some(total) = total {
            for parent in &mut self.parents {
                parent.get_or_insert(total as u32);
            }
            self.parents[total] = None;
        }
        self.link_children(spans);
    }

    fn find_parents(&mut self, spans: &[Span]) {
        self.parents.clear();
        if spans.iter().all(|span| span.parent.is_none()) {
            self.parents.resize(spans.len(), None);
            flat::infer_parents(spans, &mut self.parents);
            return;
        }
        // Clearing costs as much as the largest chunk that it has held.
        self.by_event.clear();
        self.by_event.shrink_to(4 * spans.len());
        self.by_event.extend(spans.iter().zip(0..).filter_map(|(span, index)| Some((span.event?, index))));
        self.parents.extend(spans.iter().map(|span| self.by_event.get(&span.parent?).copied()));
    }

    fn link_children(&mut self, spans: &[Span]) {
        self.nodes.clear();
        self.nodes.resize(spans.len(), Node::default());
        self.by_start.clear();
        self.by_start.extend(spans.iter().zip(0..).map(|(span, index)| (span.start_ns.unwrap_or(0), index)));
        self.by_start.sort_unstable();
        for &(_, child) in &self.by_start {
            let Some(parent) = self.parents[child as usize].map(|parent| parent as usize) else { continue };
            self.nodes[child as usize].next_sibling = self.nodes[parent].first_child.replace(child);
            self.nodes[parent].add_child(&spans[parent], &spans[child as usize]);
        }
    }

    /// Visits each span after its parent. A span with no layer is given its parent's.
    pub(super) fn walk(&mut self, spans: &mut [Span], mut visit: impl FnMut(Visit<'_>)) {
        let roots = (0..spans.len()).filter(|&index| self.parents[index].is_none());
        let mut ancestors: Vec<usize> = Vec::new();
        // In a damaged trace, parents may form a circle that no root leads to.
        for root in roots.chain(0..spans.len()) {
            let mut next = Some(root as u32);
            loop {
                let unvisited =
                    next.map(|index| index as usize).filter(|&index| !self.nodes[index].is_visited);
                if let Some(index) = unvisited {
                    spans[index].layer = spans[index].layer.or_else(|| spans[*ancestors.last()?].layer);
                    let span = &spans[index];
                    let is_uncovered = span.key.is_container()
                        && ancestors.last().is_none_or(|&parent| self.nodes[parent].is_uncovered);
                    let node = &mut self.nodes[index];
                    node.is_uncovered = is_uncovered;
                    let depth = self.depths.entry(span.key);
                    let self_ms = (span.ms - node.covered_ms()).max(0.0);
                    let dry_ms = if span.key.clock() == Clock::Cuda { node.dry_ms(span) } else { Some(0.0) };
                    visit(Visit { span, is_outermost: *depth == 0, self_ms, dry_ms, is_uncovered });
                    *depth += 1;
                    node.is_visited = true;
                    next = node.first_child;
                    ancestors.push(index);
                } else if let Some(finished) = ancestors.pop() {
                    *self.depths.entry(spans[finished].key) -= 1;
                    next = if ancestors.is_empty() { None } else { self.nodes[finished].next_sibling };
                } else {
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::Name;

    fn host_span(event: u64, parent: Option<u64>, start_ms: u64, ms: f64) -> Span {
        let start_ns = 1 + start_ms * 1_000_000;
        Span {
            key: PhaseKey::new(Name(1), Clock::Host),
            layer: None,
            group: None,
            failed: false,
            is_after_chunk: false,
            is_in_graph: false,
            is_synchronizing: false,
            event: Some(event),
            parent,
            thread: 0,
            stream: 0,
            host_start_ns: start_ns,
            wall_ms: ms,
            ms,
            start_ns: Some(start_ns),
        }
    }

    /// Whether each span is the outermost of its phase, and its self time, by event.
    fn visits(mut spans: Vec<Span>) -> Vec<(bool, f64)> {
        let mut tree = SpanTree::default();
        tree.rebuild(&spans, None);
        let mut seen = Vec::new();
        tree.walk(&mut spans, |visit| seen.push((visit.span.event, visit.is_outermost, visit.self_ms)));
        seen.sort_by_key(|visit| visit.0);
        seen.into_iter().map(|(_, is_outermost, self_ms)| (is_outermost, self_ms)).collect()
    }

    #[test]
    fn children_that_overlap_cover_their_parent_once() {
        let spans =
            vec![host_span(0, None, 0, 10.0), host_span(1, Some(0), 1, 4.0), host_span(2, Some(0), 3, 4.0)];
        assert_eq!(visits(spans), [(true, 4.0), (false, 4.0), (false, 4.0)]);
    }

    #[test]
    fn with_no_parents_stated_the_intervals_give_them() {
        let spans =
            vec![host_span(0, None, 2, 3.0), host_span(1, None, 0, 10.0), host_span(2, None, 10, 1.0)];
        assert_eq!(visits(spans), [(false, 3.0), (true, 7.0), (true, 1.0)]);
    }

    #[test]
    fn parents_in_a_circle_are_each_visited_once() {
        assert_eq!(visits(vec![host_span(0, Some(1), 0, 1.0), host_span(1, Some(0), 5, 1.0)]).len(), 2);
    }
}
