//! What was compared, and on what. Whatever cannot be found out is null.

use std::fs::read_to_string;
use std::process::Command;

use serde_json::{Value, json};

use super::Options;
use super::secrets::without_secrets;
use crate::launch::Launch;

pub(super) fn of(launch: &Launch, options: &Options) -> Value {
    let gpu_list = gpus_and_drivers().unwrap_or_default();
    let (gpus, drivers): (Vec<_>, Vec<_>) =
        gpu_list.lines().filter_map(|line| line.rsplit_once(", ")).unzip();
    let kernel = read_to_string("/proc/sys/kernel/osrelease").ok();
    json!({
        "prefill_trace": env!("CARGO_PKG_VERSION"),
        "command": without_secrets(options.launch.command.iter().map(|word| word.to_string_lossy().into_owned())),
        "toolchain": launch.toolchain,
        "recipe": options.launch.recipe,
        "overlay": launch.overlay.as_ref().map(|overlay| overlay.hash()),
        "source_sha256": launch.overlay.as_ref().map(|overlay| overlay.source_hash()),
        "kernel": kernel.as_deref().map(str::trim),
        "cpu": cpu_model(),
        "cpu_count": std::thread::available_parallelism().ok(),
        "gpus": gpus,
        "driver": drivers.first(),
    })
}

fn cpu_model() -> Option<String> {
    let info = read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    let (_, model) = line.split_once(':')?;
    Some(model.trim().to_owned())
}

/// A line `name, driver version` for each GPU.
fn gpus_and_drivers() -> Option<String> {
    let query = ["--query-gpu=name,driver_version", "--format=csv,noheader"];
    let output = Command::new("nvidia-smi").args(query).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
