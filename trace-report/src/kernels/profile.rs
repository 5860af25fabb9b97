//! One profiler file, with its figures.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::flaw::Flaw;
use super::names::{Names, pattern};
use super::parse::{Header, parse};
use super::timeline::{Figures, Timeline};
use crate::model::filter::Filter;
use crate::source::Blocks;

/// PyTorch puts these ranges around its own collectives, inside the engine's.
const PYTORCH_RANGES: [&str; 3] = ["nccl:", "gloo:", "xccl:"];

pub(super) struct Profile {
    header: Header,
    pub(super) figures: Figures,
}

impl Profile {
    pub(super) fn read(blocks: Blocks) -> Result<Self, Flaw> {
        let mut timeline = Timeline::default();
        let header = parse(blocks, &mut timeline)?;
        let phases = phases(&timeline.names, &header);
        let figures = timeline.figures(&phases)?;
        // A captured chunk may have run none.
        if figures.bounds_ns.is_none() && header.capture.is_none() {
            return Err(Flaw::NoTrace("it has neither kernels nor operators"));
        }
        Ok(Self { header, figures })
    }

    pub(super) fn rank(&self) -> Option<u32> {
        self.header.capture.as_ref().map(|chunk| chunk.rank).or(self.header.distributed_rank)
    }

    /// The host and the process id, if it is of a capture.
    pub(super) fn process(&self) -> Option<(String, u64)> {
        self.header.capture.as_ref().map(|chunk| (chunk.host.clone(), chunk.pid))
    }

    pub(super) fn step(&self) -> Option<u64> {
        self.header.capture.as_ref().map(|chunk| chunk.step)
    }

    pub(super) fn span_ns(&self) -> u64 {
        self.figures.bounds_ns.map_or(0, |(first, last)| last.abs_diff(first))
    }

    pub(super) fn is_kept_by(&self, filter: &Filter) -> bool {
        let unix_ns = |ns: i64| ns.saturating_add(self.header.base_ns).max(0).cast_unsigned();
        let (first, last) = self.figures.bounds_ns.unwrap_or_default();
        filter.keeps_rank(self.rank().unwrap_or(0))
            && self.step().map_or(filter.steps.is_empty(), |step| filter.keeps_step(step))
            && filter.window.overlaps(unix_ns(first), unix_ns(last))
    }
}

/// For each name, the phase that a range of that name stands for. In a capture only our spans are phases.
fn phases(names: &Names, header: &Header) -> Vec<Option<Arc<str>>> {
    let ours = header
        .capture
        .as_ref()
        .map(|chunk| BTreeSet::from_iter(chunk.phases.iter().map(|phase| pattern(phase))));
    let is_phase = |name: &str| match &ours {
        Some(ours) => ours.contains(&pattern(name)),
        None => !PYTORCH_RANGES.iter().any(|prefix| name.starts_with(prefix)),
    };
    names.texts().iter().map(|name| is_phase(name).then(|| names.phase(name))).collect()
}
