//! `prefill-trace doctor`: does tracing work on this machine, and what does it cost?
//!
//! The checks are in `host`, `accuracy`, `cost`, `marks` and `driver_behaviour`. They launch kernels through `gpu`,
//! record into a `scratch` folder, and each return a `finding`.

mod accuracy;
mod cost;
mod driver_behaviour;
mod finding;
mod gpu;
mod host;
mod marks;
mod scratch;

use anyhow::Result;
use cli_support::Answer;

use finding::{Examination, Finding, Status};
use gpu::{Gpu, NoGpu};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Exit with 1 if there is no GPU to check
    #[arg(long)]
    require_gpu: bool,
    /// The CUDA device to check
    #[arg(long, default_value_t = 0, value_name = "ORDINAL")]
    device: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Check = fn(&Gpu) -> Result<Finding>;

const GPU_CHECKS: [(&str, Check); 14] = [
    ("cuda_ms", accuracy::known_durations),
    ("host_runs_ahead", accuracy::host_runs_ahead),
    ("two_streams", accuracy::two_streams),
    ("shared_events", accuracy::shared_events),
    ("graph_capture", accuracy::graph_capture),
    ("graph_marks", marks::known_durations),
    ("clock_anchor", accuracy::clock_anchor),
    ("host_cost", cost::on_the_host),
    ("gpu_cost", cost::on_the_gpu),
    ("mark_cost", marks::cost),
    ("polling_cost", cost::of_polling),
    ("calls_in_capture", driver_behaviour::calls_during_capture),
    ("elapsed_across", driver_behaviour::elapsed_across_streams_and_contexts),
    ("clock_drift", driver_behaviour::clock_drift),
];

pub(super) fn run(options: &Options) -> Result<Answer> {
    let found = examine(options);
    Ok(Answer::new(&found, options.json, || found.to_string())?.failing_if(!found.passed))
}

fn examine(options: &Options) -> Examination {
    let mut found = Examination::default();
    found.add("settings", host::settings());
    found.add("trace_dir", host::trace_dir());
    found.add("host_clock", host::span_cost());
    match gpu::describe(options.device) {
        Ok(driver) => {
            found.add("driver", Ok(driver));
            found.add("context_reset", driver_behaviour::context_reset(options.device));
            for (name, check) in GPU_CHECKS {
                // A fresh context for each, so that one failure cannot cause the next.
                found.add(name, Gpu::open(options.device).and_then(|gpu| check(&gpu)));
            }
        }
        Err(error) => {
            let is_excused = error.is::<NoGpu>() && !options.require_gpu;
            let driver = if is_excused { Ok(Finding::new(Status::NotChecked, error)) } else { Err(error) };
            found.add("driver", driver);
            for name in ["context_reset"].into_iter().chain(GPU_CHECKS.map(|(name, _)| name)) {
                found.add(name, Ok(Finding::new(Status::NotChecked, "needs a GPU")));
            }
        }
    }
    found
}
