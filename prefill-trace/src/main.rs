//! The command that users type. It launches and presents; the answers come from `trace-report`.
//!
//! A module imports only those above it in this table.
//!
//! | Module | Its job |
//! |---|---|
//! | `arguments` | Arguments and value parsers that several subcommands share |
//! | `output_file` | Writes a result to a file, whole or not at all |
//! | `trace_folder` | Creates a folder for a trace, and lists the trace files in it |
//! | `present` | Lays answers out as text, web pages and metrics |
//! | `envfile` | Reads env files, and writes them for shells and container runtimes |
//! | `launch` | Starts a user's command, traced or untraced |
//! | `commands` | One file or folder for each subcommand |

mod arguments;
mod commands;
mod envfile;
mod launch;
mod output_file;
mod present;
mod trace_folder;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use cli_support::Progress;

fn main() -> ExitCode {
    if std::io::stderr().is_terminal() {
        trace_report::__private::show_progress(progress_line);
    }
    cli_support::finish(commands::run(commands::Command::parse()))
}

fn progress_line(task: String, size: Option<u64>) -> Arc<dyn Fn(u64) + Send + Sync> {
    let progress = match size {
        Some(size) => Progress::bar(task, size),
        None => Progress::bytes(task),
    };
    Arc::new(move |amount| progress.advance(amount))
}
