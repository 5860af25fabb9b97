//! `prefill-trace export`: writes a trace as a timeline, a web page, a table or OpenTelemetry spans.

use std::path::PathBuf;

use anyhow::Result;
use cli_support::say;
use trace_report::Format;

use crate::arguments::input::{Filters, Input};
use crate::{output_file, present};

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
    /// Each request as an OpenTelemetry span, in OTLP/JSON
    Otlp,
}

pub(super) fn run(options: &Options) -> Result<()> {
    let trace = options.input.read(&options.filters)?;
    let problems = trace.problems();
    if !problems.is_empty() {
        say(present::check(&problems, &[]));
    }
    let format = match options.format {
        Kind::Perfetto => Format::Perfetto,
        Kind::Jsonl => Format::Jsonl,
        Kind::Csv => Format::Csv,
        Kind::Otlp => Format::Otlp,
        Kind::Html => {
            let page = present::report_page(&trace)?;
            return output_file::write(&options.output, &[&trace], |out| out.write_all(page.as_bytes()));
        }
    };
    output_file::write(&options.output, &[&trace], |mut out| trace.export(format, &mut out))
}
