//! Says why an entry matches nothing, and what the source has instead.

use anyhow::Result;

use super::candidates::Candidates;
use super::sites::first_line;
use crate::files::sources::{Sources, is_glob};
use crate::recipe::entry::{Anchor, Entry};
use crate::recipe::suggest::nearest;
use crate::syntax::language::Language;

/// Names the first thing that is not there: the file, the function, a variable, or the anchor.
pub(super) fn why_unmatched(candidates: &Candidates, entry_index: usize) -> Result<String> {
    let entry = &candidates.recipe.entries[entry_index];
    if candidates.files_of_entry[entry_index].is_empty() {
        return missing_file(entry, candidates.sources);
    }
    let named: Vec<_> = candidates.named_functions(entry_index).collect();
    if named.is_empty() {
        let present = candidates.functions(entry_index).map(|(_, function)| &function.name);
        return Ok(missing("function", &entry.functions, present));
    }
    let variables: Vec<_> = named.iter().flat_map(|(_, function)| function.variables()).collect();
    if entry.requires.iter().any(|needed| !variables.contains(&needed)) {
        return Ok(missing("variable", &entry.requires, variables));
    }
    Ok(match &entry.anchor {
        Anchor::Whole => "none of the functions can take a probe".into(),
        Anchor::Call(callees) => {
            let calls = named.iter().flat_map(|(_, function)| &function.calls);
            missing("call to", callees, calls.map(|call| &call.callee))
        }
        Anchor::After(wanted) => missing("assignment to", wanted, variables),
        Anchor::Statements { from, .. } => {
            let first_lines = named.iter().flat_map(|&(path, function)| {
                function
                    .statements()
                    .map(move |statement| first_line(&candidates.parsed[path].text, statement))
            });
            missing("statement that starts with", from, first_lines)
        }
    })
}

fn missing_file(entry: &Entry, sources: &Sources) -> Result<String> {
    let top_folder = entry.files[0].split('/').next().filter(|top| !is_glob(top)).unwrap_or("");
    let mut present = sources.files_under(top_folder)?;
    if present.is_empty() {
        present = sources.files_under("")?;
    }
    present.retain(|file| Language::of(file) == Some(entry.language));
    let message = missing("file", &entry.files, present);
    Ok(format!("{message} (paths are relative to {}, where it is missing)", sources.describe()))
}

fn missing(what: &str, wanted: &[String], present: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let nearest = nearest(wanted.first().map_or("", String::as_str), present, 5);
    let hint = if nearest.is_empty() {
        "there is none at all".into()
    } else {
        format!("nearest: {}", nearest.join(", "))
    };
    format!("no {what} `{}`; {hint}", wanted.join("` or `"))
}
