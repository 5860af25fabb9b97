//! Says why a traced command recorded nothing, from what is known to have happened.

use std::collections::BTreeSet;
use std::process::ExitStatus;

use overlay_builder::{Language, Overlay};
use tempfile::NamedTempFile;

use super::child::exit_code;

/// The variable that gives the overlay's import hook a file, in which it notes what it does.
pub(super) const RECEIPT: &str = "PREFILL_TRACE_RECEIPT";

/// `None` for an overlay whose hook leaves no receipt, as in those of the first release.
pub(super) fn receipt_for(overlay: &Overlay) -> Option<NamedTempFile> {
    let hook = std::fs::read_to_string(overlay.entry_point().join("sitecustomize.py")).ok()?;
    if hook.contains(RECEIPT) { NamedTempFile::new().ok() } else { None }
}

pub(super) struct Facts<'a> {
    pub(super) overlay: Option<&'a Overlay>,
    pub(super) status: ExitStatus,
    pub(super) receipt: Option<&'a str>,
    pub(super) recorded: Recorded,
}

#[derive(PartialEq)]
pub(super) enum Recorded {
    NoFile,
    /// Some rank opened a trace, and put no span in it.
    NoSpan,
    /// There are spans, and none is from this overlay.
    OnlyOtherSpans,
}

pub(super) fn explain(facts: &Facts<'_>) -> String {
    let subject = if facts.recorded == Recorded::OnlyOtherSpans {
        "nothing was recorded by the overlay"
    } else {
        "nothing was recorded"
    };
    match progress(facts) {
        // What a failed command had not yet reached is no fault of the recipe's.
        Progress::Unfinished(_) if !facts.status.success() => {
            format!(
                "{subject}: the command ended with status {} before its first prefill",
                exit_code(facts.status)
            )
        }
        Progress::Blocked(cause) | Progress::Unfinished(cause) => format!("{subject}: {cause}"),
    }
}

enum Progress {
    /// Nothing could have been recorded, however long the command ran.
    Blocked(String),
    /// The command did not get as far as a prefill.
    Unfinished(String),
}

fn progress(facts: &Facts<'_>) -> Progress {
    if facts.recorded == Recorded::NoSpan {
        return Progress::Unfinished(
            "the engine ran, but no step had a prefilling request. Send it a prompt".into(),
        );
    }
    let Some(overlay) = facts.overlay else {
        return Progress::Unfinished(
            "no chunk was opened. If the engine has no probes, give a --recipe".into(),
        );
    };
    let package = overlay.package();
    let Some(receipt) = facts.receipt else {
        let hint = if overlay.language() == Language::Python { ", and keeps PYTHONPATH" } else { "" };
        return Progress::Unfinished(format!(
            "no chunk of the recipe was opened. Check that the command prefills through the code of {package} that \
             the recipe covers{hint}"
        ));
    };
    let noted = |what: &str| BTreeSet::from_iter(receipt.lines().filter_map(|line| line.strip_prefix(what)));
    let list = |files: BTreeSet<&str>| Vec::from_iter(files).join(", ");
    let chunk_files = overlay.chunk_files();
    let imported = noted("imported ");
    let differing = &noted("differs ") & &chunk_files;
    let reached = &imported & &chunk_files;
    if noted("started").is_empty() {
        Progress::Unfinished(
            "the overlay never ran, because no Python loaded its import hook. Keep PYTHONPATH, and run Python \
             without -I, -E or -S"
                .into(),
        )
    } else if !differing.is_empty() {
        Progress::Blocked(format!(
            "the command imported another version of {}; build the overlay from that",
            list(differing)
        ))
    } else if imported.is_empty() {
        Progress::Unfinished(format!(
            "the overlay never ran, because the command imported no file of {package} that the recipe covers. The \
             recipe may not cover this model"
        ))
    } else if chunk_files.is_empty() {
        Progress::Blocked("the recipe has no [[chunk]]; add one, or set PREFILL_TRACE_SCOPE=all".into())
    } else if reached.is_empty() {
        Progress::Unfinished(format!(
            "the recipe opens its chunks in {}, which the command never imported. The recipe may not cover this model",
            list(chunk_files)
        ))
    } else {
        Progress::Unfinished(format!(
            "the overlay was loaded, but the command never reached its chunk in {}",
            list(reached)
        ))
    }
}
