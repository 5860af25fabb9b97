//! `prefill-trace export`, and writing a result to a file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cli_support::say;
use trace_report::{Format, Trace};

use crate::input::{Filters, Input};
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    input: Input,
    /// What to write
    #[arg(long, value_enum)]
    format: Kind,
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// The report with charts, as one offline web page
    Html,
    /// Flat rows, each with its run and members
    Jsonl,
    /// A table of spans and notes
    Csv,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let trace = options.input.read(&options.filters)?;
    let problems = trace.problems();
    if !problems.is_empty() {
        say(present::check(&problems, &[]));
    }
    let format = match options.format {
        Kind::Perfetto => Format::Perfetto,
        Kind::Jsonl => Format::Jsonl,
        Kind::Csv => Format::Csv,
        Kind::Html => {
            let page = present::report_page(&trace)?;
            return write_to(&options.output, &[&trace], |out| out.write_all(page.as_bytes()));
        }
    };
    write_to(&options.output, &[&trace], |mut out| trace.export(format, &mut out))
}

/// A regular file appears whole or not at all, and never replaces one of the traces' own.
pub(crate) fn write_to(
    path: &Path,
    traces: &[&Trace],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let target = path.canonicalize().unwrap_or(path.into());
    let is_input = traces
        .iter()
        .flat_map(|trace| trace.files())
        .any(|file| file.canonicalize().is_ok_and(|file| file == target));
    ensure!(!is_input, "{} is one of the trace files; write to another name", path.display());
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    let outcome = if path == "-" {
        buffered(&mut io::stdout().lock())
    } else if path.starts_with("/dev/stdout") || (path.exists() && !path.is_file()) {
        File::options().append(true).open(path).and_then(|mut file| buffered(&mut file))
    } else {
        let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder).and_then(
            |mut file| {
                buffered(&mut file)?;
                file.persist(&target).map(drop).map_err(|failure| failure.error)
            },
        )
    };
    outcome.with_context(|| format!("cannot write {}", path.display()))
}
