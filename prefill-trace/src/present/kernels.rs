//! The layout of `kernels`.

use std::collections::BTreeSet;

use trace_report::{Device, Kernel, KernelKind, Kernels, KindTotal, PhaseKernels, RankKernels};
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

use super::document::{Document, Table};
use super::figures::*;

/// Names are cut to these, so that each kernel has one line.
const NAME_WIDTH: usize = 38;
const PHASE_WIDTH: usize = 21;

/// `count` is how many kernels there were before the list was cut.
pub(crate) fn kernels(kernels: &Kernels, count: usize) -> Document {
    let thing = if kernels.device == Device::Gpu { "kernel" } else { "operator" };
    let all_ms: f64 = kernels.by_kind.iter().map(|kind| kind.total_ms).sum();
    let mut document = Document::default();
    document.say(headline(kernels));
    document.list(
        "Left out:",
        Vec::from_iter((!kernels.omissions.is_empty()).then(|| some_of(&kernels.omissions))),
    );
    if kernels.ranks.len() > 1 {
        document.table(cut_title("By rank", kernels.ranks.len()), by_rank(&kernels.ranks));
    }

    let kind_row = |kind: &KindTotal| {
        vec![
            kind_words(kind.kind).into(),
            kind.count.to_string(),
            ms(kind.total_ms),
            share(kind.total_ms, all_ms),
        ]
    };
    document.table(
        "By kind",
        Table::new(["kind", "count", "total ms", "%"], kernels.by_kind.iter().map(kind_row)),
    );

    let phase_row = |phase: &PhaseKernels| {
        let name = cut(phase_words(phase.phase.as_deref()), 30);
        vec![
            name,
            phase.count.to_string(),
            ms(phase.total_ms),
            share(phase.total_ms, all_ms),
            main_kinds(phase),
        ]
    };
    if kernels.by_phase.iter().any(|phase| phase.phase.is_some()) {
        let rows = kernels.by_phase.iter().take(MAX_ROWS).map(phase_row);
        document.table(
            cut_title("By phase, without the phases inside it", kernels.by_phase.len()),
            Table::new(["phase", "count", "total ms", "%", "mostly"], rows),
        );
    }

    let kernel_row = |kernel: &Kernel| {
        vec![
            cut(&short_name(&kernel.name), NAME_WIDTH),
            kind_words(kernel.kind).into(),
            cut(phase_words(kernel.phase.as_deref()), PHASE_WIDTH),
            kernel.count.to_string(),
            ms(kernel.total_ms),
        ]
    };
    let shown = kernels.kernels.len();
    let more = if shown < count {
        format!(", {shown} of {count} (see --top, and --json for whole names)")
    } else {
        String::new()
    };
    document.table(
        format!("The costliest {thing}s{more}"),
        Table::new([thing, "kind", "phase", "count", "total ms"], kernels.kernels.iter().map(kernel_row)),
    );
    document
}

fn headline(kernels: &Kernels) -> String {
    let Kernels { busy_ms, idle_ms, span_ms, .. } = *kernels;
    let times = format!("{busy_ms:.3} ms of {span_ms:.3} ms ({}%)", share(busy_ms, span_ms));
    let mut text = match kernels.device {
        Device::Gpu => format!("The GPU was busy for {times}, and idle for {idle_ms:.3} ms."),
        Device::Cpu => format!(
            "No kernel ran on a GPU. PyTorch's operators ran for {times}, and none for {idle_ms:.3} ms."
        ),
    };
    if kernels.files.len() > 1 {
        text += &format!(" Times are added up over {} files.", kernels.files.len());
    }
    let folders: BTreeSet<_> = kernels
        .files
        .iter()
        .filter_map(|file| file.parent().filter(|folder| !folder.as_os_str().is_empty()))
        .collect();
    if kernels.ranks.iter().all(|rank| !rank.steps.is_empty()) && !folders.is_empty() {
        text += &format!(" The capture is in {}.", some_of(folders.iter().map(|name| name.display())));
    }
    text
}

fn by_rank(ranks: &[RankKernels]) -> Table {
    let are_ranks_shared = ranks.windows(2).any(|pair| pair[0].rank == pair[1].rank);
    let row = |rank: &RankKernels| {
        let mut name = or_dash(rank.rank, |rank| rank.to_string());
        if let (true, Some(host), Some(pid)) = (are_ranks_shared, &rank.host, rank.pid) {
            name += &format!(" ({host}, pid {pid})");
        }
        let times = [rank.busy_ms, rank.idle_ms, rank.span_ms].map(|ms| format!("{ms:.3}"));
        [name].into_iter().chain(times).collect()
    };
    Table::new(["rank", "busy ms", "idle ms", "span ms"], ranks.iter().take(MAX_ROWS).map(row))
}

fn cut_title(title: &str, rows: usize) -> String {
    if rows > MAX_ROWS { format!("{title}, {MAX_ROWS} of {rows} (see --json)") } else { title.into() }
}

fn share(part_ms: f64, all_ms: f64) -> String {
    percent((all_ms > 0.0).then(|| 100.0 * part_ms / all_ms))
}

fn main_kinds(phase: &PhaseKernels) -> String {
    let large = phase.by_kind.iter().take(2).filter(|kind| kind.total_ms > 0.1 * phase.total_ms);
    let words =
        large.map(|kind| format!("{} {:.0}%", kind_words(kind.kind), 100.0 * kind.total_ms / phase.total_ms));
    Vec::from_iter(words).join(", ")
}

fn phase_words(phase: Option<&str>) -> &str {
    match phase {
        Some(CHUNK_TOTAL) => "(no probe)",
        Some(phase) => phase,
        None => "(no phase)",
    }
}

fn kind_words(kind: KernelKind) -> &'static str {
    match kind {
        KernelKind::MatrixProduct => "matrix product",
        KernelKind::Attention => "attention",
        KernelKind::Collective => "collective",
        KernelKind::Copy => "copy",
        KernelKind::KvCache => "KV cache",
        KernelKind::Routing => "routing",
        KernelKind::Normalization => "normalization",
        KernelKind::Quantization => "quantization",
        KernelKind::Convolution => "convolution",
        KernelKind::Reduction => "reduction",
        KernelKind::Indexing => "indexing",
        KernelKind::Elementwise => "elementwise",
        KernelKind::Mark => "graph mark",
        _ => "other",
    }
}

/// Without what most C++ kernels' names begin with.
fn short_name(name: &str) -> String {
    name.trim_start_matches("void ").replace("(anonymous namespace)::", "").replace("at::native::", "")
}

fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.into();
    }
    String::from_iter(text.chars().take(width - 2)) + ".."
}
