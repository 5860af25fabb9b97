//! Writes a result to the file that the user named, or for `-` to stdout.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use trace_report::__private::{ensure_reached, source_of};
use trace_report::Trace;

/// A regular file appears whole or not at all, and never replaces a file of `inputs`.
pub(crate) fn write(
    path: &Path,
    inputs: &[&Trace],
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let target = path.canonicalize().unwrap_or(path.into());
    let mut input_files = inputs.iter().flat_map(|trace| trace.files());
    let is_input = input_files.any(|file| file.canonicalize().is_ok_and(|file| file == target));
    ensure!(!is_input, "{} is one of the trace files; write to another name", path.display());

    // An export reads its inputs again, and a service may fail meanwhile.
    let ensure_inputs_reached = || inputs.iter().try_for_each(|trace| ensure_reached(source_of(trace)));
    let fill_buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        fill(&mut out)?;
        ensure_inputs_reached().map_err(io::Error::other)?;
        out.flush()
    };
    let is_stream = path.starts_with("/dev/stdout") || (path.exists() && !path.is_file());
    let outcome = if path == "-" {
        fill_buffered(&mut io::stdout().lock())
    } else if is_stream {
        File::options().append(true).open(path).and_then(|mut file| fill_buffered(&mut file))
    } else {
        replace_atomically(&target, fill_buffered)
    };
    ensure_inputs_reached()?;
    outcome.with_context(|| format!("cannot write {}", path.display()))
}

fn replace_atomically(target: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    fill(&mut file)?;
    file.persist(target)?;
    Ok(())
}
