//! The layouts of `runs` and `clean`.

use std::path::Path;

use serde::Serialize;
use trace_report::__private::local_time;
use trace_report::Run;

use super::document::{Document, Table};
use super::figures::*;
use super::status::state_word;

pub(crate) fn runs(runs: &[Run]) -> Document {
    let names_engine = runs.iter().any(|run| run.engine.is_some());
    let row = |run: &Run| {
        let mut row = vec![
            run.number.to_string(),
            run.run.clone(),
            state_word(run.state).into(),
            run.ranks.len().to_string(),
            or_dash(run.started, local_time),
            or_dash(run.ended, local_time),
            or_dash(run.host.as_ref(), String::clone),
        ];
        if names_engine {
            let model = run.model.as_deref().map(without_folders);
            let engine_and_model: Vec<_> = run.engine.as_deref().into_iter().chain(model).collect();
            row.push(engine_and_model.join(" "));
        }
        row
    };
    let mut document = Document::default();
    let header = ["--run", "name", "state", "ranks", "started", "ended", "host"];
    document.table(
        format!("{}, newest first", counted(runs.len(), "run")),
        Table::new(header.into_iter().chain(names_engine.then_some("engine")), runs.iter().map(row)),
    );
    document
}

/// A whole path would not fit in the table.
fn without_folders(model: &str) -> &str {
    let name = Path::new(model).file_name().and_then(|name| name.to_str());
    name.filter(|_| model.starts_with('/')).unwrap_or(model)
}

/// What `clean` did.
#[derive(Serialize)]
pub(crate) struct Cleaned {
    pub(crate) dry_run: bool,
    pub(crate) removed: Vec<String>,
    pub(crate) bytes: u64,
    pub(crate) live_processes: usize,
    pub(crate) undecided: Vec<String>,
}

pub(crate) fn cleaned(cleaned: &Cleaned) -> Document {
    let mut document = Document::default();
    let verb = if cleaned.dry_run { "Would remove" } else { "Removed" };
    match cleaned.removed.len() {
        0 => document.say("There is nothing to remove."),
        count => {
            let title = format!("{verb} {}, {}B:", counted(count, "file"), scaled(cleaned.bytes as f64));
            document.list(&title, cleaned.removed.clone());
        }
    }
    if cleaned.live_processes > 0 {
        document.say(format!("Kept the files of {} process(es) that still run.", cleaned.live_processes));
    }
    document.list(
        "Kept, since nothing shows whether their process has ended. Add the folder of their flight rings, or \
         delete them by hand:",
        cleaned.undecided.clone(),
    );
    document
}
