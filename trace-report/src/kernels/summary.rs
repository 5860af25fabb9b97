//! Adds up the figures of several profiler files.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::profile::Profile;
use super::timeline::Key;
use super::totals::{Total, Totals};
use super::{
    Device, Kernel, KernelKind, Kernels, KernelsError, KindTotal, PhaseKernels, RankKernels, flawed,
};
use crate::model::filter::Filter;

/// Replicas may each have a rank 0, so a capture's ranks go by their host and process too.
type RankId = (Option<u32>, Option<(String, u64)>);

/// Kernels and operators are never added together.
#[derive(Default)]
pub(super) struct Summary {
    gpu: Sums,
    cpu: Sums,
    omissions: Vec<String>,
}

#[derive(Default)]
struct Sums {
    files: Vec<PathBuf>,
    ranks: BTreeMap<RankId, RankSums>,
    totals: Totals<Key>,
}

#[derive(Default)]
struct RankSums {
    steps: Vec<u64>,
    busy_ns: u64,
    span_ns: u64,
}

impl Summary {
    pub(super) fn add(&mut self, file: PathBuf, profile: Profile) {
        if let count @ 1.. = profile.figures.untimed_events {
            self.omissions.push(format!("{} has {count} event(s) with no start or duration", file.display()));
        }
        let sums = if profile.figures.has_kernels { &mut self.gpu } else { &mut self.cpu };
        sums.files.push(file);
        let rank = sums.ranks.entry((profile.rank(), profile.process())).or_default();
        rank.steps.extend(profile.step());
        rank.busy_ns = rank.busy_ns.saturating_add(profile.figures.busy_ns);
        rank.span_ns = rank.span_ns.saturating_add(profile.span_ns());
        for (key, total) in profile.figures.totals {
            sums.totals.add(key, total);
        }
    }

    pub(super) fn finish(self, filter: &Filter) -> Result<Kernels, KernelsError> {
        let (device, sums, without_kernels) = match self.gpu.files.is_empty() {
            true => (Device::Cpu, self.cpu, Vec::new()),
            false => (Device::Gpu, self.gpu, self.cpu.files),
        };
        let Some(last_file) = sums.files.last() else {
            return Err(KernelsError::EmptySelection(
                "no profiler file is of these ranks, steps and times; only a capture's files have steps",
            ));
        };
        let mut totals = sums.totals.into_entries().map_err(|flaw| flawed(last_file.clone(), &flaw))?;
        totals.retain(|(key, _)| {
            key.phase.as_ref().map_or(filter.phases.is_empty(), |phase| filter.keeps_phase(phase))
        });
        if totals.is_empty() && !filter.phases.is_empty() {
            return Err(KernelsError::EmptySelection(
                "no kernel is in such a phase; leave --phase out to see them all",
            ));
        }
        totals.sort_by(|(a, a_total), (b, b_total)| (b_total.ns, a).cmp(&(a_total.ns, b)));

        let busy_ns = sums.ranks.values().map(|rank| rank.busy_ns).fold(0, u64::saturating_add);
        let span_ns = sums.ranks.values().map(|rank| rank.span_ns).fold(0, u64::saturating_add);
        let mut omissions = self.omissions;
        omissions.extend(without_kernels.iter().map(|file| format!("{} has no kernel", file.display())));
        Ok(Kernels {
            files: sums.files,
            omissions,
            device,
            busy_ms: ms(busy_ns),
            idle_ms: ms(span_ns - busy_ns),
            span_ms: ms(span_ns),
            ranks: sums.ranks.into_iter().map(rank_kernels).collect(),
            by_kind: by_kind(totals.iter().map(|(key, total)| (key.kind, *total))),
            by_phase: by_phase(&totals),
            kernels: totals.into_iter().map(kernel).collect(),
        })
    }
}

fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

fn rank_kernels(((rank, process), sums): (RankId, RankSums)) -> RankKernels {
    let RankSums { mut steps, busy_ns, span_ns } = sums;
    steps.sort_unstable();
    let (host, pid) = process.unzip();
    RankKernels {
        rank,
        host,
        pid,
        steps,
        busy_ms: ms(busy_ns),
        idle_ms: ms(span_ns - busy_ns),
        span_ms: ms(span_ns),
    }
}

fn kernel((Key { name, phase, kind }, total): (Key, Total)) -> Kernel {
    let phase = phase.as_deref().map(String::from);
    Kernel { name: name.to_string(), kind, phase, count: total.count, total_ms: ms(total.ns) }
}

fn by_kind(totals: impl Iterator<Item = (KernelKind, Total)>) -> Vec<KindTotal> {
    let mut sums = BTreeMap::<_, Total>::new();
    for (kind, total) in totals {
        sums.entry(kind).or_default().add(total);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, total)| Reverse(total.ns));
    sums.into_iter()
        .map(|(kind, total)| KindTotal { kind, count: total.count, total_ms: ms(total.ns) })
        .collect()
}

fn by_phase(totals: &[(Key, Total)]) -> Vec<PhaseKernels> {
    let mut phases = BTreeMap::<_, (Total, Vec<_>)>::new();
    for (key, total) in totals {
        let (sum, kinds) = phases.entry(&key.phase).or_default();
        sum.add(*total);
        kinds.push((key.kind, *total));
    }
    let mut phases = Vec::from_iter(phases);
    phases.sort_by_key(|(_, (sum, _))| Reverse(sum.ns));
    let phases = phases.into_iter().map(|(phase, (sum, kinds))| PhaseKernels {
        phase: phase.as_deref().map(String::from),
        count: sum.count,
        total_ms: ms(sum.ns),
        by_kind: by_kind(kinds.into_iter()),
    });
    phases.collect()
}
