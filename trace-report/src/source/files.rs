//! Finds the trace files among the paths that a user gave.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::Source;
use crate::error::{ReadError, unreadable};

const ENDINGS: [&str; 4] = [".jsonl", ".jsonl.gz", ".jsonl.zst", ".jsonl.zstd"];

pub(crate) fn is_trace_file(file: &Path) -> bool {
    ENDINGS.iter().any(|ending| file.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

pub(crate) fn is_ring_file(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "flight")
}

/// macOS puts these into archives.
fn is_apple_double(file: &Path) -> bool {
    file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"._")
}

pub(crate) fn files_in(source: &dyn Source, folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = source.list(folder).map_err(unreadable(folder))?;
    files.retain(|file| source.is_file(file) && !is_apple_double(file));
    Ok(files)
}

/// A folder's files. If it has no trace, those of its folders too, as where each host's were copied to its own.
pub(crate) fn files_below(source: &dyn Source, folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = files_in(source, folder)?;
    if !files.iter().any(|file| is_trace_file(file)) {
        let entries = source.list(folder).map_err(unreadable(folder))?;
        for inner in entries.iter().filter(|entry| source.is_folder(entry) && !is_hidden(entry)) {
            files.extend(files_in(source, inner)?);
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".")
}

/// Each file once, however often it is named. A rank's segments are in order.
pub(crate) fn trace_files(source: &dyn Source, paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut sorted = BTreeSet::new();
    for path in paths {
        for file in named_by(source, path)? {
            sorted.insert((stem_and_segment(&file), file));
        }
    }
    let mut files: Vec<_> = sorted.into_iter().map(|(_, file)| file).collect();
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(source.canonical(file)));
    Ok(files)
}

fn named_by(source: &dyn Source, path: &Path) -> Result<Vec<PathBuf>, ReadError> {
    if !source.is_folder(path) {
        // A shell's `*` names the flight rings too.
        return Ok(if is_ring_file(path) { Vec::new() } else { vec![path.into()] });
    }
    let mut files = files_below(source, path)?;
    files.retain(|file| is_trace_file(file));
    if files.is_empty() {
        return Err(ReadError::NoFiles(path.into()));
    }
    Ok(files)
}

/// A later segment is named like `prefill-r0-p7.12.jsonl`.
fn stem_and_segment(file: &Path) -> (String, u64) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut parts = name.split('.');
    let stem = parts.next().unwrap_or_default();
    let segment = parts.next().and_then(|number| number.parse().ok()).unwrap_or(0);
    (stem.into(), segment)
}
