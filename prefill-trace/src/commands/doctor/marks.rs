//! Whether marks inside a graph tell the truth, and what they add to a replay.

use std::time::Duration;

use anyhow::{Result, ensure};
use trace_report::__private::median;
use trace_runtime::__private::schema::key;
use trace_runtime::span;

use super::accuracy::{is_close, ms};
use super::cost::alternate;
use super::finding::{Finding, Status};
use super::gpu::{Gpu, ns_between};
use super::scratch::Scratch;

const REPLAYS: usize = 3;
const LAYERS: usize = 4;

/// A layer of the graph whose cost is measured has this many kernels, each in a span. It then has as many spans as the
/// built-in recipes give a layer, and takes about as long as one of a dense 8B model at 8,192 tokens.
const KERNELS_IN_A_LAYER: usize = 9;
const KERNEL: Duration = Duration::from_micros(500);
const TARGET_PERCENT: f64 = 1.0;

fn with_marks(gpu: &Gpu) -> Result<Scratch> {
    let scratch = Scratch::changing(|settings| settings.graphs = true)?;
    drop(span!("warm_up", stream = gpu.main));
    scratch.flush()?;
    Ok(scratch)
}

pub(super) fn known_durations(gpu: &Gpu) -> Result<Finding> {
    let scratch = with_marks(gpu)?;
    let kernels = [("short", 100), ("long", 3000), ("branch", 500)]
        .map(|(phase, us)| (phase, Duration::from_micros(us)));
    let [short, long, branch] = kernels;
    let (fork, join) = (gpu.event()?, gpu.event()?);
    let graph = gpu.capture(|| {
        for layer in 0..LAYERS {
            let _layer = span!("layer", layer, stream = gpu.main);
            gpu.record(&fork, &gpu.main)?;
            gpu.wait(&gpu.side, &fork)?;
            // It ends after the join's event, as spans in engines may.
            let side = span!(branch.0, stream = gpu.side);
            gpu.launch(&gpu.side, branch.1)?;
            gpu.record(&join, &gpu.side)?;
            drop(side);
            for (phase, duration) in [short, long] {
                let _span = span!(phase);
                gpu.launch(&gpu.main, duration)?;
            }
            gpu.wait(&gpu.main, &join)?;
        }
        Ok(())
    })??;
    gpu.replaying(&graph, |replay| {
        // The replays queue up behind this kernel.
        gpu.launch(&gpu.main, Duration::from_millis(20))?;
        (0..REPLAYS).try_for_each(|_| {
            let _span = span!("graph.replay", stream = gpu.main);
            replay()
        })
    })?;
    let mut passed = true;
    let mut errors = Vec::new();
    for (phase, duration) in kernels {
        let times = scratch.numbers(phase, key::CUDA_MS)?;
        ensure!(times.len() == REPLAYS * LAYERS, "{} of {} spans have a row", times.len(), REPLAYS * LAYERS);
        passed &= times.iter().all(|&measured| is_close(measured, ms(duration)));
        errors.push((median(times) - ms(duration)) * 1e3);
    }
    let detail = format!(
        "in {REPLAYS} queued replays, kernels of 0.1 and 3 ms are off by {:+.1} and {:+.1} us, and on a branch by {:+.1}",
        errors[0], errors[1], errors[2]
    );
    Ok(Finding::judged(passed, detail).with("error_us", errors))
}

pub(super) fn cost(gpu: &Gpu) -> Result<Finding> {
    let scratch = with_marks(gpu)?;
    let model = |is_traced: bool| {
        gpu.capture(|| {
            for layer in 0..LAYERS {
                let _layer = is_traced.then(|| span!("layer", layer, stream = gpu.main));
                for _ in 0..KERNELS_IN_A_LAYER {
                    let _span = is_traced.then(|| span!("kernel"));
                    gpu.launch(&gpu.main, KERNEL)?;
                }
            }
            Ok(())
        })?
    };
    let (plain, marked) = (model(false)?, model(true)?);
    let (start, end) = (gpu.event()?, gpu.event()?);
    let time = |replay: &dyn Fn() -> Result<()>| {
        // The host gets ahead during this kernel, so that its own time is left out.
        gpu.launch(&gpu.main, Duration::from_millis(1))?;
        gpu.record(&start, &gpu.main)?;
        replay()?;
        gpu.record(&end, &gpu.main)?;
        ns_between(&start, &end)
    };
    let [plain_ns, marked_ns] = gpu.replaying(&plain, |replay_plain| {
        gpu.replaying(&marked, |replay_marked| {
            let traced = || {
                let _span = span!("graph.replay", stream = gpu.main);
                replay_marked()
            };
            alternate(|| Ok([time(replay_plain)?, time(&traced)?]))
        })
    })?;
    // This fails unless the graph really had marks.
    scratch.numbers("kernel", key::CUDA_MS)?;
    let mark_ns = (marked_ns - plain_ns) / (2 * LAYERS * (KERNELS_IN_A_LAYER + 1)) as f64;
    let percent = (marked_ns / plain_ns - 1.0) * 100.0;
    let is_within_target = percent < TARGET_PERCENT;
    let detail = format!(
        "a mark adds {mark_ns:.0} ns: {percent:.2}% of a replay with ten spans to a {} ms layer, {} the target of {TARGET_PERCENT}%",
        ms(KERNEL) * KERNELS_IN_A_LAYER as f64,
        if is_within_target { "within" } else { "OVER" },
    );
    let finding = Finding::new(Status::Measured, detail).with("mark_ns", mark_ns).with("percent", percent);
    Ok(finding.with("within_target", is_within_target))
}
