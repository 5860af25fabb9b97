//! Finds the profiler files among the paths that a user gave.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use trace_runtime::__private::CAPTURES_FOLDER;

use super::KernelsError;
use crate::source::Source;

const ENDINGS: [&str; 4] = [".json", ".json.gz", ".json.zst", ".json.zstd"];

pub(super) struct Found {
    pub(super) path: PathBuf,
    /// One that was only found in a folder may be some other JSON.
    pub(super) was_named: bool,
}

/// Each file once. A trace folder stands for its latest capture, or with `all_captures` for every one.
pub(super) fn find(
    source: &dyn Source,
    paths: &[PathBuf],
    all_captures: bool,
) -> Result<Vec<Found>, KernelsError> {
    let mut found = Vec::new();
    for path in paths {
        if source.is_folder(path) {
            let files = in_folder(source, path, all_captures)?;
            if files.is_empty() {
                return Err(KernelsError::NoFiles(path.clone()));
            }
            found.extend(files.into_iter().map(|path| Found { path, was_named: false }));
        } else if path.extension().is_none_or(|extension| extension != "answer") {
            // A shell's `*` in a capture names the ranks' answers too.
            found.push(Found { path: path.clone(), was_named: true });
        }
    }
    let mut seen = HashSet::new();
    found.retain(|file| seen.insert(source.canonical(&file.path)));
    Ok(found)
}

fn in_folder(source: &dyn Source, folder: &Path, all_captures: bool) -> Result<Vec<PathBuf>, KernelsError> {
    let captures = folder.join(CAPTURES_FOLDER);
    if source.is_folder(&captures) {
        let files = in_folder(source, &captures, all_captures)?;
        if !files.is_empty() {
            return Ok(files);
        }
    }
    let mut files = json_files(source, folder)?;
    if !files.is_empty() {
        return Ok(files);
    }
    // Each host or rank may have a folder of its own. Captures are named by their time.
    let takes_latest = !all_captures && source.canonical(folder).ends_with(CAPTURES_FOLDER);
    for inner in entries(source, folder)?.iter().rev().filter(|entry| source.is_folder(entry)) {
        files.extend(json_files(source, inner)?);
        if takes_latest && !files.is_empty() {
            break;
        }
    }
    Ok(files)
}

fn json_files(source: &dyn Source, folder: &Path) -> Result<Vec<PathBuf>, KernelsError> {
    let mut files = entries(source, folder)?;
    files.retain(|file| {
        source.is_file(file) && ENDINGS.iter().any(|ending| file.to_string_lossy().ends_with(ending))
    });
    Ok(files)
}

/// In order, and without hidden ones, such as a file that is being written.
fn entries(source: &dyn Source, folder: &Path) -> Result<Vec<PathBuf>, KernelsError> {
    let listed = source.list(folder);
    let mut entries = listed.map_err(|cause| KernelsError::Unreadable { path: folder.into(), cause })?;
    entries.retain(|entry| !entry.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    entries.sort();
    Ok(entries)
}
