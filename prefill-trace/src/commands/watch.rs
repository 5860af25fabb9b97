//! `prefill-trace watch`: looks at a live job from outside.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cli_support::{plain, say};
use trace_report::__private::{Disk, Source, ensure_reached, read_status};
use trace_report::ReadError;
use trace_service::{Fleet, Need};

use crate::arguments::hosts::Hosts;
use crate::arguments::numbers::amount;
use crate::arguments::time::Times;
use crate::{output_file, present};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The trace folder, or each host's service as http://HOST:PORT. Add the flight rings' folder if the engine sees that under another path
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Watch only the runs of this name, the run of this number, or `latest` [default: every server that has not been replaced]
    #[arg(long)]
    run: Option<String>,
    /// Call a rank stalled once its open work has not moved for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, value_parser = amount('s'))]
    stall_after: f64,
    /// How long to wait between looks
    #[arg(long, value_name = "SECONDS", default_value_t = 1.0, value_parser = amount('s'))]
    interval: f64,
    /// Look once, and exit
    #[arg(long)]
    once: bool,
    /// Print JSON, on one line for each look
    #[arg(long)]
    json: bool,
    /// Keep this file up to date for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    times: Times,
}

pub(super) fn run(options: &Options) -> Result<()> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
    let redraws = !options.once && !options.json && io::stdout().is_terminal();
    let stall_after = Duration::from_secs_f64(options.stall_after);
    let window = options.times.window()?;
    let mut last_complaint = String::new();
    let client = options.hosts.client(&options.paths)?;
    let mut said = HashSet::new();
    loop {
        let fleet = client.as_ref().map(|client| client.gather(Need::Ends));
        for note in fleet.iter().flat_map(Fleet::notes) {
            if said.insert(note.clone()) {
                say(plain(note));
            }
        }
        let source = fleet.as_ref().map_or(&Disk as &dyn Source, |fleet| fleet);
        let paths = fleet.as_ref().map_or_else(|| options.paths.clone(), Fleet::paths);
        let looked = read_status(source, &paths, options.run.as_deref(), window, stall_after);
        // What was looked for may be on a host that did not answer.
        let status = match looked.map_err(|error| ensure_reached(source).err().unwrap_or(error)) {
            Ok(status) => Some(status),
            // The engine may be yet to start.
            Err(error) if !options.once && !matches!(error, ReadError::NewerFormat { .. }) => {
                let complaint = error.to_string().lines().map(plain).collect::<Vec<_>>().join("\n");
                if complaint != last_complaint {
                    say(format_args!("waiting: {complaint}"));
                    last_complaint = complaint;
                }
                None
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(file) = &options.prometheus {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let metrics = present::prometheus(status.as_ref(), Some(&name))
                + &present::unreachable_host_metrics(&source.unreachable_hosts(), &name);
            output_file::write(file, &[], |out| out.write_all(metrics.as_bytes()))?;
        }
        if let Some(status) = &status {
            last_complaint.clear();
            let text = if options.json {
                serde_json::to_string(status)?
            } else {
                present::status(status).to_string()
            };
            writeln!(io::stdout(), "{}{text}", if redraws { CLEAR_SCREEN } else { "" })?;
        }
        if options.once {
            return Ok(ensure_reached(source)?);
        }
        std::thread::sleep(Duration::from_secs_f64(options.interval.max(0.05)));
    }
}
