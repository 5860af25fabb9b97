//! What was compared, and on what. Whatever cannot be found out is null.

use std::process::Command;

use serde_json::{Value, json};

use super::Options;
use super::secrets::without_secrets;
use crate::launch::Launch;

pub(super) fn of(launch: &Launch, options: &Options) -> Value {
    let read = |path| std::fs::read_to_string(path).ok();
    let cpu = read("/proc/cpuinfo").and_then(|info| {
        Some(info.lines().find(|line| line.starts_with("model name"))?.split_once(':')?.1.trim().to_owned())
    });
    let asked = Command::new("nvidia-smi")
        .args(["--query-gpu=name,driver_version", "--format=csv,noheader"])
        .output();
    let listed =
        asked.ok().filter(|output| output.status.success()).map(|output| output.stdout).unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let (gpus, drivers): (Vec<_>, Vec<_>) = listed.lines().filter_map(|line| line.rsplit_once(", ")).unzip();
    json!({
        "prefill_trace": env!("CARGO_PKG_VERSION"),
        "command": without_secrets(options.launch.command.iter().map(|word| word.to_string_lossy().into_owned())),
        "toolchain": launch.toolchain,
        "recipe": options.launch.recipe,
        "overlay": launch.overlay.as_ref().map(|overlay| overlay.hash()),
        "source_sha256": launch.overlay.as_ref().map(|overlay| overlay.source_hash()),
        "kernel": read("/proc/sys/kernel/osrelease").map(|release| release.trim().to_owned()),
        "cpu": cpu,
        "cpu_count": std::thread::available_parallelism().ok(),
        "gpus": gpus,
        "driver": drivers.first(),
    })
}
