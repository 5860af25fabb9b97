//! Whether the recorder tells the truth about a real GPU, and stays out of its way.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;
use trace_report::__private::median;
use trace_runtime::__private::monotonic_ns;
use trace_runtime::__private::schema::{key, phase};
use trace_runtime::{Settings, span};

use super::finding::Finding;
use super::gpu::Gpu;
use super::scratch::Scratch;

const MILLISECOND: Duration = Duration::from_millis(1);
const LONG_KERNEL: Duration = Duration::from_millis(500);

/// A kernel's own start and end add some microseconds to what events see.
pub(super) fn is_close(measured_ms: f64, true_ms: f64) -> bool {
    (measured_ms - true_ms).abs() <= 0.05 + 0.005 * true_ms
}

pub(super) fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Has the recorder make its events and its anchor before anything is measured.
fn warmed_up(gpu: &Gpu) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    drop([span!("warm_up", stream = gpu.main), span!("warm_up", stream = gpu.side)]);
    scratch.flush()?;
    Ok(scratch)
}

pub(super) fn known_durations(gpu: &Gpu) -> Result<Finding> {
    let scratch = warmed_up(gpu)?;
    let mut passed = true;
    let mut errors = Vec::new();
    for duration in [MILLISECOND / 10, MILLISECOND, MILLISECOND * 10] {
        let phase = format!("{}ms", ms(duration));
        // The spans queue up behind this kernel, so the GPU is never idle inside one.
        gpu.launch(&gpu.main, MILLISECOND * 20)?;
        for _ in 0..21 {
            let _span = span!(&phase, stream = gpu.main);
            gpu.launch(&gpu.main, duration)?;
        }
        let measured = median(scratch.numbers(&phase, key::CUDA_MS)?);
        passed &= is_close(measured, ms(duration));
        errors.push((measured - ms(duration)) * 1e3);
    }
    let detail = format!(
        "kernels of 0.1, 1 and 10 ms are off by {:+.1}, {:+.1} and {:+.1} us",
        errors[0], errors[1], errors[2]
    );
    Ok(Finding::judged(passed, detail).with("error_us", errors))
}

pub(super) fn host_runs_ahead(gpu: &Gpu) -> Result<Finding> {
    let scratch = warmed_up(gpu)?;
    let span = span!("long", stream = gpu.main);
    gpu.launch(&gpu.main, LONG_KERNEL)?;
    drop(span);
    sleep(MILLISECOND * 30);
    let was_deferred = scratch.written("long")?.is_empty();
    ensure!(
        gpu.is_busy(&gpu.main)?,
        "the host waited for the kernel; unset CUDA_LAUNCH_BLOCKING if it is set"
    );
    ensure!(was_deferred, "a row was written before its kernel had finished");
    let wall_ms = scratch.numbers("long", key::WALL_MS)?[0];
    let cuda_ms = scratch.numbers("long", key::CUDA_MS)?[0];
    let detail = format!("the host spent {wall_ms:.3} ms in a span of {cuda_ms:.1} ms, whose row came later");
    let holds_the_kernel = cuda_ms >= ms(LONG_KERNEL) * 0.995;
    Ok(Finding::judged(holds_the_kernel, detail).with("wall_ms", wall_ms).with("cuda_ms", cuda_ms))
}

pub(super) fn two_streams(gpu: &Gpu) -> Result<Finding> {
    let scratch = warmed_up(gpu)?;
    let traced_kernel = |phase: &str, stream: &Arc<CudaStream>, duration| {
        let _span = span!(phase, stream);
        gpu.launch(stream, duration)
    };
    traced_kernel("long", &gpu.main, LONG_KERNEL)?;
    traced_kernel("short", &gpu.side, MILLISECOND)?;
    while scratch.written("short")?.is_empty() && gpu.is_busy(&gpu.main)? {
        sleep(MILLISECOND);
    }
    ensure!(gpu.is_busy(&gpu.main)?, "a short span's row waited for another stream's long kernel");
    let short_ms = scratch.numbers("short", key::CUDA_MS)?[0];
    let long_ms = scratch.numbers("long", key::CUDA_MS)?[0];
    let detail =
        format!("a span of {short_ms:.2} ms was written while one of {long_ms:.0} ms ran on another stream");
    Ok(Finding::judged(short_ms < long_ms / 2.0, detail).with("short_ms", short_ms).with("long_ms", long_ms))
}

/// Two ends share an event if they are too close in time for anything to have been queued between them. This queues
/// the quickest things that there are: a launch, and a wait for another stream.
pub(super) fn shared_events(gpu: &Gpu) -> Result<Finding> {
    const TRIES: usize = 20;
    let share_events = Settings::from_env().map_or(true, |settings| settings.share_events);
    let scratch = Scratch::changing(|settings| settings.share_events = share_events)?;
    let done = gpu.event()?;
    for _ in 0..TRIES {
        let around_launch = span!("around_launch", stream = gpu.main);
        drop(span!("before"));
        gpu.launch(&gpu.main, MILLISECOND)?;
        drop(around_launch);

        let around_wait = span!("around_wait", stream = gpu.main);
        gpu.launch(&gpu.side, MILLISECOND * 3)?;
        gpu.record(&done, &gpu.side)?;
        drop(span!("before"));
        gpu.wait(&gpu.main, &done)?;
        drop(around_wait);
        gpu.main.synchronize()?;
    }
    let mut missed = 0;
    for phase in ["around_launch", "around_wait"] {
        missed += scratch.numbers(phase, key::CUDA_MS)?.iter().filter(|&&measured| measured < 0.5).count();
    }
    let fix = if missed > 0 { "; set PREFILL_TRACE_SHARE_EVENTS=0" } else { "" };
    let detail = format!("{missed} of {} spans missed what was queued just before their end{fix}", 2 * TRIES);
    Ok(Finding::judged(missed == 0, detail).with("missed", missed))
}

pub(super) fn graph_capture(gpu: &Gpu) -> Result<Finding> {
    let scratch = warmed_up(gpu)?;
    let graph = gpu.capture(|| {
        for (phase, stream) in [("inside", &gpu.main), ("beside", &gpu.side)].repeat(5) {
            let _span = span!(phase, stream);
            gpu.launch(stream, MILLISECOND)?;
        }
        // The poller queries and reads these events while the capture is open.
        scratch.numbers("beside", key::CUDA_MS).map(drop)
    })??;
    ensure!(scratch.written("inside")?.is_empty(), "a span inside a capture got a time");
    ensure!(
        scratch.written(phase::TRACE_SKIP)?.len() == 1,
        "spans inside a capture were not noted exactly once"
    );
    gpu.replaying(&graph, |replay| {
        for _ in 0..5 {
            let _span = span!("graph.replay", stream = gpu.main);
            replay()?;
        }
        Ok(())
    })?;
    let replay_ms = median(scratch.numbers("graph.replay", key::CUDA_MS)?);
    let detail = format!("a capture survived the poller; its 5 ms of kernels replay in {replay_ms:.3} ms");
    Ok(Finding::judged(is_close(replay_ms, 5.0), detail).with("replay_ms", replay_ms))
}

/// On an idle stream a span starts on the GPU between two readings of the host's clock. The other
/// stream is kept busy, and the test outlasts one anchor.
pub(super) fn clock_anchor(gpu: &Gpu) -> Result<Finding> {
    let scratch = Scratch::new()?;
    for _ in 0..150 {
        gpu.launch(&gpu.side, MILLISECOND * 10)?;
    }
    let mut brackets = Vec::new();
    for _ in 0..75 {
        let before = monotonic_ns() as f64;
        drop(span!("placed", stream = gpu.main));
        while gpu.is_busy(&gpu.main)? {}
        brackets.push((before, monotonic_ns() as f64));
        sleep(MILLISECOND * 20);
    }
    let starts = scratch.numbers("placed", key::CUDA_START_NS)?;
    ensure!(starts.len() == brackets.len(), "some spans are missing");
    let outside =
        |(start, (before, after)): (&f64, &(f64, f64))| (before - start).max(start - after).max(0.0);
    let worst_us = starts.iter().zip(&brackets).map(outside).fold(0.0, f64::max) / 1e3;
    let bounds = scratch.numbers(phase::TRACE_CLOCK, key::ERROR_NS)?;
    let min_us = bounds.iter().copied().fold(f64::INFINITY, f64::min) / 1e3;
    let max_us = bounds.iter().copied().fold(f64::NEG_INFINITY, f64::max) / 1e3;
    let width_us = median(brackets.iter().map(|(before, after)| after - before)) / 1e3;
    let detail = format!(
        "under load, starts lie at most {worst_us:.1} us outside {width_us:.0} us brackets; bound {min_us:.0} to {max_us:.0} us"
    );
    let finding =
        Finding::judged(worst_us <= max_us, detail).with("outside_us", worst_us).with("bracket_us", width_us);
    Ok(finding.with("least_bound_us", min_us).with("most_bound_us", max_us))
}
