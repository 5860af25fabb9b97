//! Which kernels took the time, from a capture or from any `torch.profiler` files.
//!
//! `files` finds them, and each becomes a `profile`: `parse` streams its events, and `timeline` ties each kernel to the
//! range that launched it. `kind` says what a kernel does.

mod event;
mod files;
mod flaw;
mod host_thread;
mod json_stream;
mod kind;
mod names;
mod parse;
mod profile;
mod sorter;
mod summary;
mod timeline;
mod totals;

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use crate::model::filter::Filter;
use crate::source::{Blocks, Disk, Source};
use flaw::Flaw;
pub use kind::KernelKind;
use profile::Profile;
use summary::Summary;

/// What some profiler files show. Times are added up over the files.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Kernels {
    /// The files that these figures are from.
    pub files: Vec<PathBuf>,
    /// Files and events that are left out, one sentence each.
    pub omissions: Vec<String>,
    /// What the figures are of.
    pub device: Device,
    /// How long some kernel, copy or memset ran. On a CPU, some operator.
    pub busy_ms: f64,
    /// The rest of `span_ms`.
    pub idle_ms: f64,
    /// From the start of the first of them to the end of the last, in each file.
    pub span_ms: f64,
    /// The same for each rank.
    pub ranks: Vec<RankKernels>,
    /// Costliest first.
    pub by_kind: Vec<KindTotal>,
    /// Costliest first.
    pub by_phase: Vec<PhaseKernels>,
    /// Each kernel in each phase, costliest first.
    pub kernels: Vec<Kernel>,
}

/// What a profile's figures are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// Kernels, copies and memsets.
    Gpu,
    /// Operators, since no file has a kernel.
    Cpu,
}

/// One rank's files.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RankKernels {
    /// `None` for the files that do not say.
    pub rank: Option<u32>,
    /// In a capture, its host's name.
    pub host: Option<String>,
    /// In a capture, its process.
    pub pid: Option<u64>,
    /// In a capture, the chunks that it profiled.
    pub steps: Vec<u64>,
    /// See [`Kernels::busy_ms`].
    pub busy_ms: f64,
    /// See [`Kernels::idle_ms`].
    pub idle_ms: f64,
    /// See [`Kernels::span_ms`].
    pub span_ms: f64,
}

/// The kernels of one kind.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KindTotal {
    /// What they do.
    pub kind: KernelKind,
    /// How often one ran.
    pub count: u64,
    /// Their time.
    pub total_ms: f64,
}

/// The kernels of one phase, without those of the phases inside it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseKernels {
    /// See [`Kernel::phase`].
    pub phase: Option<String>,
    /// How often one ran.
    pub count: u64,
    /// Their time.
    pub total_ms: f64,
    /// Costliest first.
    pub by_kind: Vec<KindTotal>,
}

/// One kernel in one phase. On a CPU it is an operator.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// As the profiler has it.
    pub name: String,
    /// What it does.
    pub kind: KernelKind,
    /// The innermost span around its launch, or outside a capture the innermost `record_function` range.
    pub phase: Option<String>,
    /// How often it ran.
    pub count: u64,
    /// Its time. An operator's is without that of the operators inside it.
    pub total_ms: f64,
}

/// Why no kernels could be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum KernelsError {
    #[error("cannot read {}: {cause}; give a capture, or a torch.profiler file", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{} holds no capture and no torch.profiler file; make one with `prefill-trace capture` while the engine runs",
        .0.display()
    )]
    NoFiles(PathBuf),
    #[error("{} {flaw}", path.display())]
    Flawed { path: PathBuf, flaw: String },
    #[error("{0}")]
    EmptySelection(&'static str),
}

impl Kernels {
    /// Reads profiler files, folders of them, or a trace folder's latest capture, in a fixed amount of memory.
    ///
    /// The filter's ranks, steps and window choose among the files, and its phases among the kernels.
    pub fn read(paths: &[PathBuf], filter: &Filter) -> Result<Self, KernelsError> {
        read_kernels(&Disk, paths, filter)
    }
}

fn read_kernels(source: &dyn Source, paths: &[PathBuf], filter: &Filter) -> Result<Kernels, KernelsError> {
    let mut summary = Summary::default();
    let mut other_json = Vec::new();
    let mut has_profiles = false;
    for files::Found { path, was_named } in files::find(source, paths, !filter.window.is_all_time())? {
        let blocks = Blocks::open(source, &path)
            .map_err(|cause| KernelsError::Unreadable { path: path.clone(), cause })?;
        match Profile::read(blocks) {
            Ok(profile) => {
                has_profiles = true;
                if profile.is_kept_by(filter) {
                    summary.add(path, profile);
                }
            }
            Err(Flaw::NoTrace(why)) if !was_named => other_json.push((path, why)),
            Err(flaw) => return Err(flawed(path, &flaw)),
        }
    }
    if !has_profiles && let Some((path, why)) = other_json.pop() {
        return Err(flawed(path, &Flaw::NoTrace(why)));
    }
    let mut kernels = summary.finish(filter)?;
    let omissions =
        other_json.iter().map(|(path, why)| format!("{} is no profiler trace: {why}", path.display()));
    kernels.omissions.extend(omissions);
    Ok(kernels)
}

fn flawed(path: PathBuf, flaw: &Flaw) -> KernelsError {
    KernelsError::Flawed { path, flaw: flaw.to_string() }
}
